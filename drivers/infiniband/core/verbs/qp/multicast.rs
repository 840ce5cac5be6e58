// SPDX-License-Identifier: GPL-2.0

//! The multicast groups that a QP receives.

use super::QpType;
use crate::driver::QpOps;
use ib_wire::{Gid, Lid};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};

#[derive(Default)]
pub(super) struct Groups(RBTree<Gid, Lid>);

impl Groups {
    /// Attaching twice is the same as once.
    pub(super) fn attach(
        &mut self,
        driver: &mut dyn QpOps,
        qp_type: QpType,
        group: Gid,
        lid: Lid,
    ) -> Result {
        if qp_type != QpType::Ud || !group.is_attachable() || !lid.is_multicast() {
            return Err(EINVAL);
        }
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.0.get(&group) {
            Some(&attached) if attached == lid => return Ok(()),
            Some(_) => return Err(EINVAL),
            None => driver.attach_multicast(group, lid)?,
        }
        self.0.insert(node.into_node(group, lid));
        Ok(())
    }

    pub(super) fn detach(&mut self, driver: &mut dyn QpOps, group: Gid) -> Result {
        driver.detach_multicast(group, *self.0.get(&group).ok_or(EINVAL)?)?;
        self.0.remove(&group);
        Ok(())
    }

    /// For a QP that is about to be destroyed.
    pub(super) fn detach_all(&mut self, driver: &mut dyn QpOps) {
        for (&group, &lid) in &core::mem::take(&mut self.0) {
            // A card that cannot detach the QP cannot be helped, and the QP must go regardless.
            let _ = driver.detach_multicast(group, lid);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
