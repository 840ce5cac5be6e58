// SPDX-License-Identifier: GPL-2.0

//! A QP's verbs that sleep, and its life from creation to destruction.

use super::{QpChange, QpKind, QpState};
use crate::{
    device::{objects::Revoke, Device},
    driver::{DeviceOps, QpOps, QpSpec},
    verbs::{
        cq::{
            outstanding::Outstanding,
            queues::{RecvQueue, SendQueue},
        },
        Cq, Posted,
    },
};
use ib_wire::{Gid, Lid, PortNum, Qpn};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Mutex,
};
use kernel_ext::new_generic_lock;

/// The part of a QP that its device can revoke. Its two queues live in their CQs.
#[pin_data]
pub(super) struct Shared<S: Posted, R: Posted> {
    pub(super) number: Qpn,
    kind: QpKind,
    #[pin]
    control: Mutex<Control<S, R>>,
    pub(super) send_cq: Cq<S>,
    pub(super) recv_cq: Cq<R>,
}

struct Control<S, R> {
    /// Gone once the QP has been revoked.
    driver: Option<KBox<dyn QpOps>>,
    state: QpState,
    port: Option<PortNum>,
    groups: RBTree<Gid, Lid>,
    /// What was posted when the QP was revoked, kept for its owner to drop.
    leftovers: Option<Leftovers<S, R>>,
}

/// Requests that the card is done with.
struct Leftovers<S, R>(Outstanding<S>, Outstanding<R>);

impl<S, R> Drop for Leftovers<S, R> {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
        while self.1.pop().is_some() {}
    }
}

impl<S, R> Unpin for Control<S, R> {}

impl<S: Posted, R: Posted> Shared<S, R> {
    pub(super) fn new<'a>(
        device: &'a dyn DeviceOps,
        spec: &'a QpSpec,
        send_cq: &'a Cq<S>,
        recv_cq: &'a Cq<R>,
    ) -> impl PinInit<Self, Error> + 'a {
        pin_init::pin_init_scope(move || {
            let driver = Self::create(device, spec, send_cq, recv_cq)?;
            Ok(try_pin_init!(Self {
                number: driver.number(),
                kind: spec.kind,
                control <- new_generic_lock!(
                    Mutex,
                    Control {
                        driver: Some(driver),
                        state: QpState::Reset,
                        port: spec.kind.special_port(),
                        groups: RBTree::new(),
                        leftovers: None,
                    },
                    c"ib_core::qp"
                ),
                send_cq: send_cq.clone(),
                recv_cq: recv_cq.clone(),
            }))
        })
    }

    /// Asks the driver for a QP, and gives its queues to their CQs.
    fn create(
        device: &dyn DeviceOps,
        spec: &QpSpec,
        send_cq: &Cq<S>,
        recv_cq: &Cq<R>,
    ) -> Result<KBox<dyn QpOps>> {
        let sends = Outstanding::new(spec.send.depth)?;
        let recvs = Outstanding::new(spec.recv.depth)?;
        let send_node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let recv_node = RBTreeNodeReservation::new(GFP_KERNEL)?;

        let new = device.create_qp(spec)?;
        let (number, slots) = (new.ops.number(), new.send_slots);
        if !slots.is_power_of_two() || !(spec.send.depth..=1 << 16).contains(&slots) {
            return Err(EIO);
        }
        // A second queue under one number would be given the first one's completions.
        let is_taken = send_cq.lock().sends.get(&number).is_some();
        if is_taken || recv_cq.lock().recvs.get(&number).is_some() {
            return Err(EEXIST);
        }

        let send = SendQueue {
            ring: new.send,
            requests: sends,
            slot_mask: slots - 1,
            is_open: false,
            owes_doorbell: false,
            has_failed: false,
        };
        let recv = RecvQueue {
            ring: new.recv,
            requests: recvs,
            is_open: false,
        };
        send_cq
            .lock()
            .sends
            .insert(send_node.into_node(number, send));
        recv_cq
            .lock()
            .recvs
            .insert(recv_node.into_node(number, recv));
        Ok(new.ops)
    }

    fn with_sends<V>(&self, verb: impl FnOnce(&mut SendQueue<S>) -> V) -> Option<V> {
        self.send_cq.lock().sends.get_mut(&self.number).map(verb)
    }

    fn with_recvs<V>(&self, verb: impl FnOnce(&mut RecvQueue<R>) -> V) -> Option<V> {
        self.recv_cq.lock().recvs.get_mut(&self.number).map(verb)
    }

    pub(super) fn state(&self) -> QpState {
        self.state_of(&self.control.lock())
    }

    /// The card leaves `ReadyToSend` by itself when a send fails.
    fn state_of(&self, control: &Control<S, R>) -> QpState {
        let has_failed = || self.with_sends(|queue| queue.has_failed) == Some(true);
        match control.state {
            QpState::ReadyToSend if has_failed() => QpState::SendQueueError,
            state => state,
        }
    }

    /// Lets the queues take the requests that `state` allows.
    fn admit(&self, state: QpState) {
        self.with_sends(|queue| queue.is_open = state.takes_sends());
        self.with_recvs(|queue| queue.is_open = state.takes_receives());
    }

    pub(super) fn modify(&self, device: &Device, change: &QpChange) -> Result {
        let mut control = self.control.lock();
        control.driver.as_ref().ok_or(ENODEV)?;
        let from = self.state_of(&control);
        change.check(self.kind, from)?;
        if change.state == QpState::Reset {
            return self.reset_locked(&mut control, drop, drop);
        }
        let port = change.port.or(control.port).ok_or(EINVAL)?;
        device.port(port)?.pkey(change.pkey_index.unwrap_or(0))?;

        let driver = control.driver.as_mut().ok_or(ENODEV)?;
        let recovers = from == QpState::SendQueueError;
        if recovers {
            // Beforehand, since the next send may fail before the driver returns.
            self.with_sends(|queue| queue.has_failed = false);
        }
        driver.modify(from, change).inspect_err(|_| {
            self.with_sends(|queue| queue.has_failed |= recovers);
        })?;
        (control.state, control.port) = (change.state, Some(port));
        self.admit(change.state);
        Ok(())
    }

    pub(super) fn reset(&self, unsent: impl FnMut(S), unfilled: impl FnMut(R)) -> Result {
        self.reset_locked(&mut self.control.lock(), unsent, unfilled)
    }

    fn reset_locked(
        &self,
        control: &mut Control<S, R>,
        mut unsent: impl FnMut(S),
        mut unfilled: impl FnMut(R),
    ) -> Result {
        self.stop(control)?;
        while let Some(request) = self.with_sends(|queue| queue.requests.pop()).flatten() {
            unsent(request.payload);
        }
        while let Some(request) = self.with_recvs(|queue| queue.requests.pop()).flatten() {
            unfilled(request.payload);
        }
        self.with_sends(SendQueue::rewind);
        self.with_recvs(RecvQueue::rewind);
        Ok(())
    }

    /// Makes the card let go of every request, and forgets their completions.
    fn stop(&self, control: &mut Control<S, R>) -> Result {
        let from = self.state_of(control);
        let driver = control.driver.as_mut().ok_or(ENODEV)?;
        if from == QpState::Reset {
            return Ok(());
        }
        self.admit(QpState::Reset);
        driver
            .modify(from, &QpChange::to(QpState::Reset))
            .inspect_err(|_| self.admit(from))?;
        control.state = QpState::Reset;
        self.send_cq.lock().purge(self.number);
        self.recv_cq.lock().purge(self.number);
        Ok(())
    }

    pub(super) fn attach_multicast(&self, group: Gid, lid: Lid) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let control = &mut *self.control.lock();
        let driver = control.driver.as_mut().ok_or(ENODEV)?;
        match control.groups.get(&group) {
            Some(&attached) if attached == lid => return Ok(()),
            Some(_) => return Err(EINVAL),
            None => driver.attach_multicast(group, lid)?,
        }
        control.groups.insert(node.into_node(group, lid));
        Ok(())
    }

    pub(super) fn detach_multicast(&self, group: Gid) -> Result {
        let control = &mut *self.control.lock();
        let driver = control.driver.as_mut().ok_or(ENODEV)?;
        driver.detach_multicast(group, *control.groups.get(&group).ok_or(EINVAL)?)?;
        control.groups.remove(&group);
        Ok(())
    }
}

impl<S: Posted, R: Posted> Revoke for Shared<S, R> {
    fn revoke(&self) {
        let control = &mut *self.control.lock();
        let Some(driver) = &mut control.driver else {
            return;
        };
        for (&group, &lid) in &control.groups {
            // A card that cannot detach the QP cannot be helped, and the QP must go regardless.
            let _ = driver.detach_multicast(group, lid);
        }
        let stopped = self.stop(control);

        let send = self.send_cq.lock().sends.remove(&self.number);
        let recv = self.recv_cq.lock().recvs.remove(&self.number);
        control.driver = None;
        match (stopped, send, recv) {
            (Ok(()), Some(send), Some(recv)) => {
                control.leftovers = Some(Leftovers(send.requests, recv.requests));
            }
            _ => pr_err!(
                "QP {:#x} did not reset: leaking its buffers\n",
                self.number.get()
            ),
        }
    }
}
