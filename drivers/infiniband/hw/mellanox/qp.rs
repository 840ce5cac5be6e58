// SPDX-License-Identifier: GPL-2.0

//! Moving a QP between its states, and what comes with that.

#![allow(unsafe_code)]

use crate::{
    command::{Commands, Request},
    commands,
    layout::Layout,
    multicast::{Member, Multicast},
};
use ib_core::{
    driver::{QpOps, QpProgress, QpSpec},
    verbs::{QpAttr, QpState, QpType},
};
use ib_wire::{Gid, Lid, PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};

mod context;
mod numbers;
pub mod recv;
pub mod special;
mod transition;
pub mod wqe;

pub use context::{shape_byte, Context, Path};
pub use numbers::Numbers;
use special::SpecialQp;
pub use transition::{SavedAttr, Transition};

commands! {
    struct Reset { number: Qpn, op_modifier: u8 } = (0x021, "2RST_QP") -> (),
        |this| Request::NONE.in_modifier(this.number.get()).op_modifier(this.op_modifier);
    struct Query { number: Qpn } = (0x022, "QUERY_QP") -> [u8; 0x100],
        |this| Request::NONE.in_modifier(this.number.get());

    struct ClosePort { port: PortNum } = (0x00a, "CLOSE_PORT") -> (),
        |this| Request::NONE.in_modifier(this.port.get().into());
}

/// A driver's part of a [`Qp`], which holds what the card uses until the QP has been reset.
pub trait Resources: Send {
    /// Adds the family's own fields to a transition from state `from`, of a QP that will have
    /// `saved`.
    fn complete(
        &self,
        to: &mut Transition,
        saved: &SavedAttr,
        from: QpState,
        attr: &QpAttr,
    ) -> Result;

    /// Lets the link of `port` come up.
    fn open_port(&self, port: PortNum) -> Result;
}

/// A QP's verbs that sleep.
pub struct Qp {
    context: Context,
    qp_type: QpType,
    /// `None` in the reset state.
    saved: Option<SavedAttr>,
    /// For QP0, whose readiness to receive is what keeps the link up.
    opened_port: Option<PortNum>,
    special: Option<Arc<SpecialQp>>,
    blocks_loopback: bool,
    multicast: Multicast,
    commands: Arc<Commands>,
    resources: KBox<dyn Resources>,
}

impl Qp {
    /// A QP in the reset state. QP0 and QP1 share `special` with their send ring.
    pub fn new(
        commands: &Arc<Commands>,
        multicast: &Multicast,
        spec: &QpSpec,
        context: Context,
        special: Option<Arc<SpecialQp>>,
        resources: KBox<dyn Resources>,
    ) -> Self {
        Self {
            context,
            qp_type: spec.init.qp_type,
            saved: None,
            opened_port: None,
            special,
            blocks_loopback: spec.init.block_multicast_loopback,
            multicast: multicast.clone(),
            commands: commands.clone(),
            resources,
        }
    }

    fn reset(&mut self) {
        if self.saved.take().is_some() {
            let (number, op_modifier) =
                (self.number(), self.commands.family().qp_reset_op_modifier());
            self.commands.revoke(&Reset {
                number,
                op_modifier,
            });
        }
        self.close_port();
    }

    fn close_port(&mut self) {
        if let Some(port) = self.opened_port.take() {
            // A link that stays up is only a nuisance to its peer, and the failure is logged.
            let _ = self.commands.execute(&ClosePort { port });
        }
    }
}

// SAFETY: A reset goes through `Commands::revoke`, after which the card has either let go of the
// QP or been cut off from memory.
unsafe impl QpOps for Qp {
    fn number(&self) -> Qpn {
        Qpn::from_low_bits(self.context.number)
    }

    fn modify(&mut self, from: QpState, attr: &QpAttr) -> Result {
        if attr.state == QpState::Reset {
            self.reset();
            return Ok(());
        }
        let first = attr
            .port
            .or(self.qp_type.special_port())
            .map(SavedAttr::new);
        let saved = self.saved.or(first).ok_or(EINVAL)?.after(attr);
        // rdma_cm makes this transition for every connection, only to set the rights. They mean
        // nothing before RTR, and the move of an RC QP to that state always carries them.
        let stays_in_init = (from, attr.state) == (QpState::Init, QpState::Init);
        let is_in_place = self.saved.is_some_and(|old| old.has_place_of(&saved));
        if self.qp_type == QpType::Rc && stays_in_init && is_in_place {
            self.saved = Some(saved);
            return Ok(());
        }
        let mut to = Transition::new(&self.context, &saved, attr);
        self.resources.complete(&mut to, &saved, from, attr)?;
        to.execute(&self.commands, from, attr.state)?;
        self.saved = Some(saved);
        if let Some(special) = &self.special {
            special.update(attr);
        }

        match (self.qp_type, attr.state) {
            (QpType::Smi(_), QpState::Rtr) => {
                self.resources.open_port(saved.port)?;
                self.opened_port = Some(saved.port);
            }
            (_, QpState::Error) => self.close_port(),
            _ => {}
        }
        Ok(())
    }

    fn query(&self) -> Result<QpProgress> {
        let number = self.number();
        let reply = self.commands.execute(&Query { number })?;
        Ok(Context::decode_at(&reply, transition::CONTEXT_OFFSET).progress())
    }

    fn attach_multicast(&mut self, group: Gid, _lid: Lid) -> Result {
        let member = Member {
            qpn: self.number(),
            blocks_loopback: self.blocks_loopback,
        };
        self.multicast.attach(group, member)
    }

    fn detach_multicast(&mut self, group: Gid, _lid: Lid) -> Result {
        match self.multicast.detach(group, self.number()) {
            // A card that has failed has no groups, and the QP must leave them to be destroyed.
            Err(_) if self.commands.has_failed() => Ok(()),
            outcome => outcome,
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.reset();
    }
}
