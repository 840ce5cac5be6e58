// SPDX-License-Identifier: GPL-2.0

//! A QP's verbs that sleep, and its life from creation to destruction.

use super::{Groups, QpChange, QpConfig, QpKind, QpState, QpStatus};
use crate::{
    device::{
        objects::Revoke,
        resource::{Details, Freshness, Resource},
        Device, ObjectEvent, ObjectEvents, Subject, Unwatched,
    },
    driver::{DeviceOps, QpOps, QpSpec},
    verbs::{
        cq::{
            addresses::Addresses,
            outstanding::Outstanding,
            queues::Feeder,
            work_queues::{RecvQueue, SendQueue},
        },
        srq::Pool,
        Cq, Posted,
    },
};
use ib_wire::{Gid, Lid, Qpn};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::{Arc, Mutex},
    time::Delta,
};
use kernel_ext::new_generic_lock;

/// How often a wait for the card looks.
const POLL_INTERVAL: Delta = Delta::from_micros(200);
/// How long a reset waits for the card to give back what the QP has taken from its SRQ.
const LAST_RECEIVE_TIMEOUT: Delta = Delta::from_secs(5);

/// The part of a QP that its device can revoke. Its two queues live in their CQs.
#[pin_data]
pub(super) struct Shared<S: Posted, R: Posted> {
    pub(super) number: Qpn,
    kind: QpKind,
    pd: u32,
    srq: Option<u32>,
    /// Keeps other moves out of a reset. Payloads are handed back under it, and their drops may
    /// take the device's list of objects, so it comes before that and a revocation does without it.
    #[pin]
    moving: Mutex<()>,
    #[pin]
    control: Mutex<Control<S, R>>,
    pub(super) events: ObjectEvents,
    pub(super) send_cq: Cq<S>,
    pub(super) recv_cq: Cq<R>,
    /// That of its SRQ.
    pool: Option<Arc<Pool<R>>>,
}

struct Control<S, R> {
    /// Gone once the QP has been revoked.
    driver: Option<KBox<dyn QpOps>>,
    /// The state, and the attributes so far.
    settings: QpChange,
    groups: Groups,
    /// What was posted when the QP was revoked, kept for its owner to drop.
    leftovers: Option<Leftovers<S, R>>,
}

/// Requests that the card is done with.
struct Leftovers<S, R> {
    sends: Outstanding<S>,
    addresses: Addresses,
    recvs: Option<Outstanding<R>>,
}

impl<S, R> Drop for Leftovers<S, R> {
    fn drop(&mut self) {
        while self.sends.pop().is_some() {}
        self.addresses.release(&self.sends);
        while self.recvs.as_mut().and_then(Outstanding::pop).is_some() {}
    }
}

impl<S, R> Unpin for Control<S, R> {}

impl<S: Posted, R: Posted> Shared<S, R> {
    pub(super) fn new<'a>(
        device: &'a dyn DeviceOps,
        spec: &'a QpSpec,
        config: &'a QpConfig<'a, S, R>,
        pool: Option<&'a Arc<Pool<R>>>,
    ) -> impl PinInit<Self, Error> + 'a {
        pin_init::pin_init_scope(move || {
            let (send_cq, recv_cq, events) = (config.send_cq, config.recv_cq, Unwatched::new()?);
            let driver = Self::create(device, spec, send_cq, recv_cq, pool)?;
            let number = driver.number();
            Ok(try_pin_init!(Self {
                number,
                kind: spec.kind,
                pd: spec.pd,
                srq: spec.srq,
                moving <- new_generic_lock!(Mutex, (), c"ib_core::qp_moving"),
                control <- new_generic_lock!(
                    Mutex,
                    Control {
                        driver: Some(driver),
                        settings: QpChange::to(QpState::Reset),
                        groups: Groups::default(),
                        leftovers: None,
                    },
                    c"ib_core::qp"
                ),
                events: events.watch(send_cq.device().events(), Subject::Qp(*number)),
                send_cq: send_cq.clone(),
                recv_cq: recv_cq.clone(),
                pool: pool.cloned(),
            }))
        })
    }

    /// Asks the driver for a QP, and gives its queues to their CQs.
    fn create(
        device: &dyn DeviceOps,
        spec: &QpSpec,
        send_cq: &Cq<S>,
        recv_cq: &Cq<R>,
        pool: Option<&Arc<Pool<R>>>,
    ) -> Result<KBox<dyn QpOps>> {
        let sends = Outstanding::new(spec.send.depth)?;
        let addresses = Addresses::new(match spec.kind.is_connected() {
            true => 0,
            false => spec.send.depth,
        })?;
        let recvs = Outstanding::new(spec.recv.depth)?;
        let send_node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let recv_node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let pool_node = RBTreeNodeReservation::new(GFP_KERNEL)?;

        let new = device.create_qp(spec)?;
        let (number, slots) = (new.ops.number(), new.send_slots);
        if !slots.is_power_of_two()
            || !(spec.send.depth..=1 << 16).contains(&slots)
            || new.recv.is_some() != (spec.recv.depth > 0)
        {
            return Err(EIO);
        }
        // A second queue under one number would be given the first one's completions.
        let is_taken = send_cq.lock().sends.get(&number).is_some();
        if is_taken || recv_cq.lock().receives_for(number) {
            return Err(EEXIST);
        }

        let send = SendQueue::new(new.send, sends, addresses, slots);
        (send_cq.lock().sends).insert(send_node.into_node(number, send));
        if let Some(ring) = new.recv {
            let recv = RecvQueue {
                ring,
                requests: recvs,
                is_open: false,
                is_abandoned: false,
            };
            (recv_cq.lock().recvs).insert(recv_node.into_node(number, recv));
        } else if let Some(pool) = pool {
            (recv_cq.lock().pools).insert(pool_node.into_node(Feeder::Qp(number), pool.clone()));
        }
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

    /// The card changes the state by itself when a send fails.
    fn state_of(&self, control: &Control<S, R>) -> QpState {
        let has_failed = || self.with_sends(|queue| queue.has_failed) == Some(true);
        match control.settings.state {
            QpState::ReadyToSend | QpState::SendQueueDrained if has_failed() => {
                match self.kind.is_reliable() {
                    true => QpState::Error,
                    false => QpState::SendQueueError,
                }
            }
            state => state,
        }
    }

    pub(super) fn query(&self) -> Result<QpStatus> {
        let control = &mut *self.control.lock();
        let known = control.settings.state;
        let mut status = QpStatus::query(
            &**control.driver.as_ref().ok_or(ENODEV)?,
            &mut control.settings,
        )?;
        if control.settings.state != known {
            self.with_sends(SendQueue::expect_failure);
        }
        status.settings.state = self.state_of(control);
        Ok(status)
    }

    /// Lets the queues take the requests that `state` allows.
    fn admit(&self, state: QpState) {
        self.with_sends(|queue| queue.is_open = state.takes_sends() && !queue.is_abandoned);
        self.with_recvs(|queue| queue.is_open = state.takes_receives() && !queue.is_abandoned);
    }

    pub(super) fn modify(&self, device: &Device, change: &QpChange) -> Result {
        if *change == QpChange::to(QpState::Reset) {
            return self.reset(drop, drop);
        }
        let _moving = self.moving.lock();
        let control = &mut *self.control.lock();
        let driver = control.driver.as_ref().ok_or(ENODEV)?;
        if control.settings.may_migrate() {
            QpStatus::query(&**driver, &mut control.settings)?;
        }
        change.check(self.kind, self.state_of(control))?;
        change.check_values(device, self.kind.special_port().or(control.settings.port))?;
        self.modify_locked(control, change)
    }

    fn modify_locked(&self, control: &mut Control<S, R>, change: &QpChange) -> Result {
        let from = self.state_of(control);
        let driver = control.driver.as_mut().ok_or(ENODEV)?;
        let recovers = from == QpState::SendQueueError;
        if recovers {
            // Beforehand, since the next send may fail before the driver returns.
            self.with_sends(|queue| queue.has_failed = false);
        }
        driver.modify(from, change).inspect_err(|_| {
            self.with_sends(|queue| queue.has_failed |= recovers);
        })?;
        control.settings.apply(change);
        self.admit(change.state);
        Ok(())
    }

    /// Moves a QP that is in use to the error state, and returns whether it was in use.
    fn fail(&self, control: &mut Control<S, R>) -> Result<bool> {
        control.driver.as_ref().ok_or(ENODEV)?;
        match control.settings.state {
            QpState::Reset => Ok(false),
            QpState::Error => Ok(true),
            _ => (self.modify_locked(control, &QpChange::to(QpState::Error))).map(|()| true),
        }
    }

    pub(super) fn drain(&self, timeout: Delta, mut poll: impl FnMut()) -> Result {
        if !self.fail(&mut self.control.lock())? {
            return Ok(());
        }
        let is_drained = || {
            // The event follows the last completion, so look for it first.
            let has_let_go = self.has_let_go();
            poll();
            let sends = self.with_sends(|queue| queue.awaits_completion());
            let recvs = self.with_recvs(|queue| queue.requests.len() > 0);
            let shared = self.pool.is_some()
                && self
                    .recv_cq
                    .with_all_entries(|cq| cq.has_entry_of(self.number));
            Ok(has_let_go && !sends.ok_or(ENODEV)? && recvs != Some(true) && !shared)
        };
        read_poll_timeout(is_drained, |&done| done, POLL_INTERVAL, timeout).map(drop)
    }

    /// Whether the card can hold no more receives that it has taken from an SRQ for this QP.
    fn has_let_go(&self) -> bool {
        let shares = self.pool.is_some() || self.kind == QpKind::XrcTarget;
        !shares || self.events.has(ObjectEvent::LastReceive)
    }

    /// Hands back what it has taken from its SRQ, and what nobody will poll.
    pub(super) fn hand_back_shared(&self, unfilled: impl FnMut(R)) {
        core::iter::from_fn(|| self.pool.as_ref()?.take_orphan(self.number)).for_each(unfilled);
    }

    pub(super) fn reset(&self, mut unsent: impl FnMut(S), mut unfilled: impl FnMut(R)) -> Result {
        let _moving = self.moving.lock();
        self.stop(&mut self.control.lock())?;
        while let Some(payload) = self.with_sends(SendQueue::take_back).flatten() {
            unsent(payload);
        }
        while let Some(payload) = self.with_recvs(|queue| queue.requests.pop()).flatten() {
            unfilled(payload);
        }
        self.hand_back_shared(unfilled);
        self.events.clear();
        self.with_sends(SendQueue::rewind);
        self.with_recvs(RecvQueue::rewind);
        Ok(())
    }

    /// Makes the card let go of every request, and forgets their completions.
    fn stop(&self, control: &mut Control<S, R>) -> Result {
        // A receive that the card has taken from an SRQ comes back only in the error state. If that
        // fails too, the receive stays in the SRQ until the end of both.
        if !self.has_let_go() && self.fail(control) == Ok(true) {
            let has_let_go = || Ok(self.has_let_go());
            let _ = read_poll_timeout(
                has_let_go,
                |&done| done,
                POLL_INTERVAL,
                LAST_RECEIVE_TIMEOUT,
            );
        }
        let from = self.state_of(control);
        control.driver.as_ref().ok_or(ENODEV)?;
        if from == QpState::Reset {
            return Ok(());
        }
        self.reset_in_card(control, from)?;
        control.settings = QpChange::to(QpState::Reset);
        self.send_cq.with_all_entries(|cq| cq.purge_qp(self.number));
        self.recv_cq.with_all_entries(|cq| cq.purge_qp(self.number));
        Ok(())
    }

    fn reset_in_card(&self, control: &mut Control<S, R>, from: QpState) -> Result {
        let driver = control.driver.as_mut().ok_or(ENODEV)?;
        self.admit(QpState::Reset);
        driver
            .modify(from, &QpChange::to(QpState::Reset))
            .inspect_err(|_| self.admit(from))
    }

    pub(super) fn attach_multicast(&self, group: Gid, lid: Lid) -> Result {
        let Control { driver, groups, .. } = &mut *self.control.lock();
        groups.attach(&mut **driver.as_mut().ok_or(ENODEV)?, self.kind, group, lid)
    }

    pub(super) fn detach_multicast(&self, group: Gid) -> Result {
        let Control { driver, groups, .. } = &mut *self.control.lock();
        groups.detach(&mut **driver.as_mut().ok_or(ENODEV)?, group)
    }
}

impl<S: Posted, R: Posted> Revoke for Shared<S, R> {
    fn revoke(&self) {
        let control = &mut *self.control.lock();
        let Some(driver) = &mut control.driver else {
            return;
        };
        control.groups.detach_all(&mut **driver);
        let stopped = self.stop(control);

        let send = self.send_cq.lock().sends.remove(&self.number);
        let recv = self.recv_cq.lock().recvs.remove(&self.number);
        self.recv_cq.lock().pools.remove(&Feeder::Qp(self.number));
        self.events.close();
        control.driver = None;
        if let (Ok(()), Some(send)) = (stopped, send) {
            control.leftovers = Some(Leftovers {
                sends: send.requests,
                addresses: send.addresses,
                recvs: recv.map(|recv| recv.requests),
            });
        } else {
            self.pool.iter().for_each(|pool| pool.condemn());
            pr_err!(
                "QP {:#x} did not reset: leaking its buffers\n",
                self.number.get()
            );
        }
    }

    /// To its owner the QP is in the error state afterwards, and to the driver it has been reset.
    fn abandon(&self) {
        let control = &mut *self.control.lock();
        let from = self.state_of(control);
        if from == QpState::Reset || self.reset_in_card(control, from).is_err() {
            return;
        }
        control.settings.state = QpState::Error;
        self.with_sends(|queue| queue.is_abandoned = true);
        self.with_recvs(|queue| queue.is_abandoned = true);
        if !self.has_let_go() {
            let events = self.send_cq.device().events();
            events.report_object(Subject::Qp(self.number), ObjectEvent::LastReceive);
        }
        self.send_cq.announce_abandoned();
        self.recv_cq.announce_abandoned();
    }

    fn describe(&self, freshness: Freshness) -> Option<Resource> {
        let queried = (freshness == Freshness::Queried)
            .then(|| self.query().ok())
            .flatten();
        let settings =
            queried.map_or_else(|| self.control.lock().settings, |status| status.settings);
        let (pd, srq, kind) = (self.pd, self.srq, self.kind);
        Some(Resource {
            number: self.number.get(),
            owner: None,
            details: Details::Qp {
                pd,
                srq,
                kind,
                settings,
            },
        })
    }
}
