// SPDX-License-Identifier: GPL-2.0

//! Sending in connected mode.

use super::{
    destinations::{Destinations, Failure, Verdict},
    Link, Transmitter,
};
use crate::{address::Peer, header::LinkHeader, mtu, transport::SendQp};
use core::mem;
use ib_core::verbs::Doorbell;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{LockedQueue, SkBuff};

/// How many packets may wait for their senders to be told that they are too long.
const MAX_TOO_LONG: usize = 64;

/// A connection that is ready.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) qp: Arc<SendQp>,
    /// The peer's.
    pub(crate) mtu: u32,
}

impl Route {
    #[inline]
    pub(super) fn takes(&self, skb: &SkBuff) -> bool {
        !exceeds(skb, self.mtu) && !wants_offload(skb)
    }
}

/// The transmitter's state for connected mode.
#[derive(Default)]
pub(crate) struct Connected {
    /// A peer that could not be connected to has `None`, and gets datagrams meanwhile.
    pub(crate) routes: Destinations<Peer, Option<Route>>,
    /// Each with the MTU that it exceeds.
    too_long: KVec<(SkBuff, u32)>,
}

impl Connected {
    pub(crate) fn take_too_long(&mut self) -> KVec<(SkBuff, u32)> {
        mem::take(&mut self.too_long)
    }
}

/// Such a packet was made before the mode changed, and no connection offloads.
#[inline]
fn wants_offload(skb: &SkBuff) -> bool {
    skb.needs_checksum() || skb.segmentation().is_some()
}

#[inline]
fn exceeds(skb: &SkBuff, mtu: u32) -> bool {
    skb.total_len() > size_of::<LinkHeader>() + mtu as usize
}

impl Transmitter {
    #[inline]
    pub(super) fn send_in_connected_mode(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        peer: &Peer,
        may_connect: bool,
    ) {
        let datagram_mtu = mtu::for_ip(link.mtu);
        if wants_offload(&skb) {
            return self.send_datagram(queue, skb, link, peer, Doorbell::Later);
        }
        if !may_connect || peer.0.is_multicast() {
            if exceeds(&skb, datagram_mtu) {
                return self.refuse(skb, datagram_mtu);
            }
            return self.send_datagram(queue, skb, link, peer, Doorbell::Later);
        }
        let verdict = match self.connected.routes.route(*peer) {
            Some(route) => Verdict::Send(route, skb),
            None => self.connected.routes.look_up(*peer, skb, self.shared.now()),
        };
        match verdict {
            Verdict::Send(&Some(Route { mtu, .. }), skb) if exceeds(&skb, mtu) => {
                self.refuse(skb, mtu)
            }
            Verdict::Send(Some(route), skb) => self.ring.post_connected(skb, &route.qp),
            Verdict::Send(None, skb) if !exceeds(&skb, datagram_mtu) => {
                self.send_datagram(queue, skb, link, peer, Doorbell::Later);
            }
            // The stack would keep a lower path MTU for long after a connection has come.
            Verdict::Send(None, _) | Verdict::Dropped => self.shared.sent.dropped.add(1),
            Verdict::Held => {}
        }
        if self.connected.routes.has_requests() {
            self.shared.control.schedule();
        }
    }

    /// Telling the sender may send a packet, so it is left to the control worker.
    #[cold]
    fn refuse(&mut self, skb: SkBuff, mtu: u32) {
        self.shared.sent.errors.add(1);
        self.shared.sent.dropped.add(1);
        let waiting = &mut self.connected.too_long;
        if waiting.len() < MAX_TOO_LONG
            && waiting.push((skb, mtu), GFP_ATOMIC | __GFP_NOWARN).is_ok()
        {
            self.shared.control.schedule();
        }
    }

    /// Changes the mode. Returns the old state, so that it need not be dropped under the lock.
    pub(crate) fn set_connected(&mut self, is_connected: bool) -> Connected {
        self.is_connected = is_connected;
        self.shared.sent.dropped.add(self.connected.routes.held());
        mem::take(&mut self.connected)
    }

    pub(crate) fn connected(&mut self) -> &mut Connected {
        &mut self.connected
    }

    /// Sends to `peer` over `route` from now on, and first what has waited.
    pub(crate) fn connect(&mut self, queue: &LockedQueue, peer: Peer, route: Route) {
        self.connected.routes.resolve(peer, Some(route));
        self.make_progress(queue);
    }

    /// Sends datagrams to `peer`, and asks for a connection again in a while.
    pub(crate) fn fall_back(&mut self, queue: &LockedQueue, peer: Peer) {
        self.connected.routes.resolve(peer, None);
        self.connected
            .routes
            .fail(peer, Failure::Unanswered, self.shared.now());
        self.make_progress(queue);
    }
}
