// SPDX-License-Identifier: GPL-2.0

//! A device as its open files know it, which may be for longer than it is there.

use crate::ops::xrc::Domains;
use ib_core::device::{Device, Event, EventListener};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// Something of a program's that must hear what becomes of the device.
pub(crate) trait Member: Send + Sync {
    fn on_event(&self, _event: Event) {}

    /// The device is about to be removed.
    fn disconnect(&self);
}

#[pin_data]
pub(crate) struct Node {
    pub(crate) device: Arc<Device>,
    pub(crate) domains: Domains,
    /// Set under the lock of `members`.
    is_gone: Atomic<bool>,
    /// By their addresses.
    #[pin]
    members: Mutex<RBTree<usize, Arc<dyn Member>>>,
}

impl Node {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let node = try_pin_init!(Self {
            device: device.clone(),
            domains: Domains::new()?,
            is_gone: Atomic::new(false),
            members <- new_mutex!(RBTree::new(), "ib_uverbs::members"),
        });
        Arc::pin_init(node, GFP_KERNEL)
    }

    /// Fails with `EIO` once the device has gone.
    pub(crate) fn check_present(&self) -> Result {
        match self.is_gone.load(Relaxed) {
            true => Err(EIO),
            false => Ok(()),
        }
    }

    /// Tells `member` of events until the result is dropped.
    pub(crate) fn join(self: &Arc<Self>, member: Arc<dyn Member>) -> Result<Membership> {
        let mut members = self.members.lock();
        self.check_present()?;
        members.try_create_and_insert(Arc::as_ptr(&member).addr(), member.clone(), GFP_KERNEL)?;
        Ok(Membership {
            node: self.clone(),
            member,
        })
    }

    /// The core destroys the programs' objects afterwards, and leaves them their handles.
    pub(crate) fn disconnect(&self) {
        let members = self.members.lock();
        self.is_gone.store(true, Relaxed);
        members.values().for_each(|member| member.disconnect());
    }
}

impl EventListener for Node {
    fn on_event(&self, event: Event) {
        self.members
            .lock()
            .values()
            .for_each(|member| member.on_event(event));
    }
}

pub(crate) struct Membership {
    node: Arc<Node>,
    /// This reference keeps the member from being dropped under the lock.
    member: Arc<dyn Member>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.node
            .members
            .lock()
            .remove(&Arc::as_ptr(&self.member).addr());
    }
}
