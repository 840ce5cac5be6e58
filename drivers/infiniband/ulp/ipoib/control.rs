// SPDX-License-Identifier: GPL-2.0

//! The worker that owns an interface's state.
//!
//! Each run reads the [`Conditions`] afresh, and moves the interface towards the [`Level`] that
//! they ask for. It waits for the card, but never for the subnet manager, and never takes RTNL.

use crate::{
    listing::Listing,
    receive::{Receiver, Ring},
    shared::{Shared, Status},
    transmit::Transmitter,
    transport::SendQp,
};
use ib_wire::{Gid, PortState, Qkey};
use kernel::{prelude::*, sync::Arc, time::Delta};
use kernel_ext::{
    mm::without_io,
    net::{napi::Napi, TxQueue},
    workqueue::{OrderedQueue, Trigger},
};

mod acceptor;
mod connections;
pub(crate) mod eviction;
mod group;
mod groups;
mod member;
mod paths;
mod senders;
pub(crate) mod state;

use member::Member;
pub(crate) use state::Identity;
use state::{Conditions, Level, Step};

/// How long after a failure the worker tries again, and the least time between two restarts.
const RETRY: Delta = Delta::from_secs(1);

/// A destination is forgotten after one to two idle periods of this length.
const SWEEP_PERIOD: Delta = Delta::from_secs(60);

/// What the worker's parts act on.
pub(crate) struct Context {
    shared: Arc<Shared>,
    queue: Arc<TxQueue<Transmitter>>,
    /// The one that the worker runs on.
    work_queue: Arc<OrderedQueue>,
}

impl Context {
    /// Hands up to `room` of the transmitter's requests to `serve`. The rest keep waiting.
    fn serve_requests<K>(
        &self,
        room: usize,
        take: impl Fn(&mut Transmitter) -> Option<K>,
        mut serve: impl FnMut(K),
    ) {
        for _ in 0..room {
            match self.queue.with(|transmitter, _| take(transmitter)) {
                Some(request) => serve(request),
                None => return,
            }
        }
        // Those that were answered at once have left room, and no other news of that will come.
        if room > 0 {
            self.shared.control.schedule();
        }
    }

    fn report_too_long(&self) {
        for (skb, mtu) in self
            .queue
            .with(|transmitter, _| transmitter.take_too_long())
        {
            self.shared.netdev.report_too_long(skb, mtu);
        }
    }

    /// Resets a QP, and gives the transmitter back the buffers that it had.
    fn reset(&self, qp: &SendQp) {
        let unsent = |buffer| {
            self.queue
                .with(|transmitter, queue| transmitter.abandon(queue, buffer))
        };
        if let Err(error) = qp.reset(unsent, drop) {
            self.shared.warn(fmt!("cannot reset the queues: {error:?}"));
        }
    }
}

pub(crate) struct Control {
    context: Context,
    receiver: Napi<Receiver>,
    publisher: Trigger,
    /// Whom the QP has been started for.
    started: Option<Identity>,
    member: Option<Member>,
    /// The groups that the stack listens to.
    groups: KVVec<Gid>,
    card_works: bool,
    next_start: Delta,
    next_sweep: Delta,
}

impl Control {
    pub(crate) fn new(
        shared: Arc<Shared>,
        queue: Arc<TxQueue<Transmitter>>,
        work_queue: Arc<OrderedQueue>,
        receiver: Napi<Receiver>,
        publisher: Trigger,
    ) -> Self {
        Self {
            context: Context {
                shared,
                queue,
                work_queue,
            },
            receiver,
            publisher,
            started: None,
            member: None,
            groups: KVVec::new(),
            card_works: true,
            next_start: Delta::ZERO,
            next_sweep: Delta::ZERO,
        }
    }

    /// Writeback may be waiting for the way to a peer, so no allocation here may wait for I/O.
    pub(crate) fn run(&mut self) {
        without_io(|| {
            self.advance();
            self.context.report_too_long();
            if self.context.shared.alarms.listing_wanted.take() {
                *self.context.shared.listing.lock() = self.list();
            }
        });
    }

    fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        if let Some(member) = &self.member {
            member.list(&self.context, &mut listing)?;
        }
        Ok(listing)
    }

    fn advance(&mut self) {
        let shared = self.context.shared.clone();
        let conditions = self.read_conditions();
        let outcome = conditions.and_then(|conditions| self.converge(conditions.goal()));

        let mut status = shared.status.lock();
        let reached = Status {
            identity: conditions.map_or(status.identity, |conditions| conditions.identity),
            link: self.member.as_ref().and_then(Member::link_mtu),
        };
        if core::mem::replace(&mut *status, reached) != reached {
            shared.set_pkey(reached.identity.pkey);
            self.publisher.schedule();
        }
        drop(status);

        if outcome.is_err() {
            shared.control.schedule_after(RETRY);
        } else if self.member.is_some() {
            shared.control.schedule_after(SWEEP_PERIOD);
        }
    }

    fn read_conditions(&mut self) -> Result<Conditions> {
        let shared = &self.context.shared;
        let mut admin_state = shared.admin_state.lock();
        if let Some(groups) = admin_state.groups.take() {
            self.groups = groups;
            self.member.iter_mut().for_each(Member::groups_have_changed);
        }
        self.card_works &= !shared.alarms.fatal.take();

        let port = shared.port()?;
        Ok(Conditions {
            is_up: admin_state.is_up,
            card_works: self.card_works,
            port_is_active: matches!(
                port.attr().state,
                PortState::Active | PortState::ActiveDefer
            ),
            identity: Identity::of(port, &admin_state, shared.partition)?,
        })
    }

    /// A failure has been logged where it arose, and leaves a state from which to try again.
    #[doc(alias = "__ipoib_ib_dev_flush")]
    fn converge(&mut self, goal: Level) -> Result {
        let now = self.context.shared.now();
        if self.context.shared.alarms.stuck.take() && self.started.is_some() {
            self.context
                .shared
                .warn(fmt!("the queues are stuck: resetting them"));
            self.go_to(Level::Stopped)?;
            self.next_start = now + RETRY;
        }
        if goal != Level::Stopped && now < self.next_start {
            return Err(EAGAIN);
        }
        self.go_to(goal)?;

        let Some(member) = &mut self.member else {
            return Ok(());
        };
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_PERIOD;
            member.sweep(&self.context);
        }
        member.update(&self.context, &self.groups)
    }

    fn level(&self) -> Level {
        match (self.started, &self.member) {
            (None, _) => Level::Stopped,
            (Some(identity), None) => Level::Started(identity),
            (Some(identity), Some(_)) => Level::Member(identity),
        }
    }

    fn go_to(&mut self, goal: Level) -> Result {
        while let Some(step) = self.level().step_towards(goal) {
            match step {
                Step::Start(identity) => self.start(identity).inspect_err(|error| {
                    self.context
                        .shared
                        .warn(fmt!("cannot start the queues: {error:?}"));
                    self.stop();
                })?,
                Step::Join(identity) => self.member = Some(Member::new(&self.context, identity)?),
                Step::Leave => self.leave(),
                Step::Stop => self.stop(),
            }
        }
        Ok(())
    }

    #[doc(alias = "ipoib_ib_dev_open")]
    fn start(&mut self, identity: Identity) -> Result {
        let shared = &self.context.shared;
        // The broadcast group will bring the Q_Key.
        let qkey = Qkey::default();
        let pkey_index = identity.pkey_index.ok_or(ENOENT)?;
        shared
            .transport
            .qp
            .make_ready(shared.port, pkey_index, qkey)?;
        self.receiver.disable().ring = Some(Ring::post(shared, identity.broadcast)?);
        self.receiver.enable();
        self.started = Some(identity);
        Ok(())
    }

    fn leave(&mut self) {
        if let Some(member) = self.member.take() {
            member.leave(&self.context);
        }
    }

    /// If the reset fails the QP keeps its buffers, and the next start fails and comes back here.
    #[doc(alias = "ipoib_ib_dev_stop")]
    fn stop(&mut self) {
        self.started = None;
        self.receiver.disable().ring = None;
        self.context.reset(&self.context.shared.transport.qp);
    }
}
