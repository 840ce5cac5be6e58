// SPDX-License-Identifier: GPL-2.0

//! The send path. All of it runs under the lock of the transmit queue, which the stack holds when
//! it hands over a packet.
//!
//! A finished send raises no interrupt unless something waits for it. It is reaped by a later
//! send, or else by a timer. A short datagram is copied into its request and freed at once, if the
//! card allows. The byte queue limit keeps the rest of a bulk sender's packets in the qdisc, where
//! others can pass them.

use crate::{
    address::Peer,
    header::{Content, LinkHeader},
    shared::Shared,
};
use ib_core::verbs::{Ah, Doorbell, Notify};
use ib_wire::{Gid, Mtu, Pkey, Qkey};
use kernel::{prelude::*, sync::Arc, time::Delta};
use kernel_ext::{
    net::{napi, LockedQueue, SendBuffer, SkBuff, Transmit, TxQueue},
    workqueue::Trigger,
};

pub(crate) mod connected;
pub(crate) mod destinations;
mod ring;
pub(crate) mod routes;

use connected::{Connected, PeerRoute};
use destinations::Verdict;
use ring::Ring;
use routes::{Class, Routes};

/// How long a finished send may keep its packet when no other follows.
const REAP_DELAY: Delta = Delta::from_millis(50);

/// What every datagram on the link shares.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) pkey: Pkey,
    pub(crate) qkey: Qkey,
    pub(crate) mtu: Mtu,
    pub(crate) broadcast: Gid,
}

impl Link {
    #[inline]
    fn class_of(&self, to: Gid, skb: &SkBuff) -> Class {
        let is_probe = || {
            LinkHeader::ref_from_prefix(skb.head())
                .is_ok_and(|(header, payload)| header.content(payload) == Content::Probe)
        };
        if !to.is_multicast() {
            Class::Peer
        } else if to == self.broadcast || is_probe() {
            Class::Discovery
        } else {
            Class::Group
        }
    }
}

pub(crate) struct Transmitter {
    shared: Arc<Shared>,
    /// Without one, packets are dropped.
    link: Option<Link>,
    routes: Routes,
    is_connected: bool,
    /// Empty in datagram mode.
    connected: Connected,
    ring: Ring,
    is_stopped: bool,
    is_armed: bool,
    is_timer_set: bool,
    timer: Trigger,
    poller: napi::Scheduler,
}

impl Transmit for Transmitter {
    #[inline(always)]
    fn transmit(&mut self, queue: &LockedQueue, skb: SkBuff, more: bool) {
        let doorbell = if more { Doorbell::Later } else { Doorbell::Now };
        if let Some(skb) = self.send_like_the_last(queue, skb, doorbell) {
            self.send(queue, skb, doorbell);
        }
        if self.ring.has_segments() {
            return self.make_progress(queue);
        }
        // The rest is done once for a burst, unless a full ring is about to cut that short.
        if more && !self.ring.is_full() {
            return;
        }
        self.ring.settle_doorbell();
        if self.ring.is_due_for_reaping() || queue.is_over_limit() {
            self.ring.reap(queue);
        }
        self.await_completions(queue);
    }
}

impl Transmitter {
    /// `timer` must lead to [`Self::on_timer`], and `poller` to [`SendCompletions`].
    pub(crate) fn new(
        shared: Arc<Shared>,
        timer: Trigger,
        poller: napi::Scheduler,
    ) -> Result<Self> {
        Ok(Self {
            ring: Ring::new(shared.clone())?,
            shared,
            link: None,
            routes: Routes::default(),
            is_connected: false,
            connected: Connected::default(),
            is_stopped: false,
            is_armed: false,
            is_timer_set: false,
            timer,
            poller,
        })
    }

    /// Sends plain data that goes where the last packets went, and returns any other packet.
    /// [`Self::send`] would do the same, for 43 more instructions.
    #[inline(always)]
    fn send_like_the_last(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        doorbell: Doorbell,
    ) -> Option<SkBuff> {
        let (Some(link), Ok((header, payload))) =
            (&self.link, LinkHeader::ref_from_prefix(skb.head()))
        else {
            return Some(skb);
        };
        let to = &header.destination;
        if header.content(payload) != Content::Data || to.gid().is_multicast() {
            return Some(skb);
        }
        let (gid, qpn) = (to.gid(), to.qpn());
        if !self.is_connected {
            let Some(ah) = self.routes[Class::Peer].recent(gid) else {
                return Some(skb);
            };
            self.ring
                .post_datagram(queue, skb, link, (ah, qpn), doorbell);
            return None;
        }
        match self.connected.routes.recent((gid, qpn)) {
            Some(PeerRoute::Connection(route)) if to.offers_connections() => {
                self.ring.post_message(queue, skb, route, doorbell);
                None
            }
            _ => Some(skb),
        }
    }

    #[inline(never)]
    fn send(&mut self, queue: &LockedQueue, skb: SkBuff, doorbell: Doorbell) {
        let (Some(link), Ok((header, payload))) =
            (self.link, LinkHeader::ref_from_prefix(skb.head()))
        else {
            return self.shared.sent.dropped.add(1);
        };
        let content = header.content(payload);
        let peer = header.destination.destination(link.pkey);
        match content {
            Content::Probe if !peer.0.is_multicast() => {
                self.routes[Class::Peer].note_probe(peer.0, self.shared.now());
            }
            Content::Probe | Content::Data => {}
            Content::Foreign => return self.shared.sent.dropped.add(1),
        }
        // A probe must get through to a peer whose connection is dead.
        let may_connect = content == Content::Data
            && header.destination.offers_connections()
            && !peer.0.is_multicast();
        match (self.is_connected, may_connect) {
            (false, _) => self.send_datagram(queue, skb, &link, &peer, doorbell),
            (true, false) => self.send_unconnected(queue, skb, &link, &peer, true),
            (true, true) => self.send_connected(queue, skb, &link, &peer, doorbell),
        }
    }

    #[inline(never)]
    fn send_datagram(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        &(gid, qpn): &Peer,
        doorbell: Doorbell,
    ) {
        let table = &mut self.routes[link.class_of(gid, &skb)];
        if let Some(ah) = table.route(gid) {
            return self
                .ring
                .post_datagram(queue, skb, link, (ah, qpn), doorbell);
        }
        match table.look_up(gid, skb, self.shared.now()) {
            Verdict::Send(ah, skb) => {
                self.ring
                    .post_datagram(queue, skb, link, (ah, qpn), doorbell)
            }
            Verdict::Held => {}
            Verdict::Dropped => self.shared.sent.dropped.add(1),
        }
        if table.has_requests() {
            self.shared.control.schedule();
        }
        self.count_dropped();
    }

    /// Counts the packets that the tables have given up.
    fn count_dropped(&mut self) {
        let dropped = self.routes.take_dropped() + self.connected.routes.take_dropped();
        self.shared.sent.dropped.add(dropped);
    }

    /// Stops the queue if the ring is full, and makes sure that what is in the ring will be reaped.
    #[inline(always)]
    fn await_completions(&mut self, queue: &LockedQueue) {
        if self.ring.is_full() && !self.is_stopped {
            self.is_stopped = true;
            queue.stop();
        }
        let is_awaited = self.is_stopped || queue.is_over_limit() || self.ring.is_awaited();
        if is_awaited && !self.is_armed {
            self.is_armed = true;
            if !self.shared.transport.send_cq.arm(Notify::Next) {
                self.poller.schedule();
            }
        }
        if !self.is_timer_set && !self.ring.is_idle() {
            self.is_timer_set = true;
            self.timer.schedule_after(REAP_DELAY);
        }
    }

    /// Reaps, and gives the room first to the packets that the driver holds.
    fn make_progress(&mut self, queue: &LockedQueue) {
        self.ring.reap(queue);
        match self.link {
            Some(_) => self.ring.post_segments(queue),
            None => self.ring.stop_cutting(queue),
        }
        while !self.ring.is_full() {
            let next = (self.ring.take_finished())
                .or_else(|| self.routes.take_released())
                .or_else(|| self.connected.routes.take_released());
            let Some(skb) = next else { break };
            self.send(queue, skb, Doorbell::Later);
        }
        self.ring.settle_doorbell();
        if self.is_stopped && self.ring.is_half_empty() {
            self.is_stopped = false;
            queue.wake();
        }
        self.await_completions(queue);
    }

    pub(crate) fn on_timer(&mut self, queue: &LockedQueue) {
        self.is_timer_set = false;
        self.make_progress(queue);
        self.ring.write_off_if_stalled(queue);
        self.ring.age_sends();
    }

    /// Starts or ends sending, with no routes. Returns the old ones, so that they need not be
    /// dropped under the lock.
    pub(crate) fn set_link(&mut self, link: Option<Link>) -> Routes {
        self.link = link;
        self.shared.sent.dropped.add(self.routes.held());
        core::mem::take(&mut self.routes)
    }

    /// Sends to `gid` through `ah` from now on, and first what has waited.
    pub(crate) fn resolve(&mut self, queue: &LockedQueue, gid: Gid, ah: &Ah) {
        self.routes.resolve(gid, ah);
        self.make_progress(queue);
    }

    /// Takes the news that no route to `gid` was found.
    pub(crate) fn fail(&mut self, gid: Gid, failure: destinations::Failure) {
        self.routes.fail(gid, failure, self.shared.now());
        self.count_dropped();
    }

    /// Forgets the destinations that nothing has gone to since the last sweep.
    pub(crate) fn sweep(&mut self) {
        self.routes.sweep();
        self.connected.routes.sweep();
        self.count_dropped();
    }

    pub(crate) fn routes(&mut self) -> &mut Routes {
        &mut self.routes
    }

    /// The packets whose senders are to be told that they are too long, each with its path's MTU.
    pub(crate) fn take_too_long(&mut self) -> KVec<(SkBuff, u32)> {
        self.ring.take_too_long()
    }

    /// Takes back a send that a reset has cut short.
    pub(crate) fn abandon(&mut self, queue: &LockedQueue, buffer: KBox<SendBuffer>) {
        self.ring.recycle(queue, buffer);
        self.make_progress(queue);
    }
}

/// Polls for finished sends, when their CQ has been armed.
pub(crate) struct SendCompletions(pub(crate) Arc<TxQueue<Transmitter>>);

impl napi::Poll for SendCompletions {
    const RECEIVES: bool = false;

    type State = ();

    fn poll(&self, _state: &mut (), _napi: &napi::Context, _budget: usize) -> usize {
        self.0.with(|transmitter, queue| {
            transmitter.is_armed = false;
            transmitter.make_progress(queue);
        });
        0
    }

    /// The transmitter has done that, if it needs to.
    fn arm(&self) -> bool {
        true
    }
}
