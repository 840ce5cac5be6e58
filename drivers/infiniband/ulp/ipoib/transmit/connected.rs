// SPDX-License-Identifier: GPL-2.0

//! Sending in connected mode.

use super::{
    destinations::{Destinations, Failure, Verdict},
    Link, Transmitter,
};
use crate::{address::Peer, header::LinkHeader, mtu, transport::SendQp};
use core::mem;
use ib_core::verbs::Doorbell;
use kernel::sync::Arc;
use kernel_ext::net::{LockedQueue, SkBuff};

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

/// How packets reach a peer that offers connections.
#[derive(Clone)]
pub(crate) enum PeerRoute {
    Connection(Route),
    /// It could not be connected to. A sender keeps a lower path MTU for ten minutes, so it is told
    /// of one only if the failure `is_lasting`.
    Datagrams {
        is_lasting: bool,
    },
}

/// The transmitter's state for connected mode.
#[derive(Default)]
pub(crate) struct Connected {
    pub(crate) routes: Destinations<Peer, PeerRoute>,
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
                return self.ring.refuse(skb, datagram_mtu);
            }
            return self.send_datagram(queue, skb, link, peer, Doorbell::Later);
        }
        let verdict = match self.connected.routes.route(*peer) {
            Some(route) => Verdict::Send(route, skb),
            None => self.connected.routes.look_up(*peer, skb, self.shared.now()),
        };
        match verdict {
            Verdict::Send(PeerRoute::Connection(route), skb) if exceeds(&skb, route.mtu) => {
                self.ring.refuse(skb, route.mtu)
            }
            Verdict::Send(PeerRoute::Connection(route), skb) => {
                self.ring.post_connected(skb, &route.qp)
            }
            Verdict::Send(_, skb) if !exceeds(&skb, datagram_mtu) => {
                self.send_datagram(queue, skb, link, peer, Doorbell::Later);
            }
            Verdict::Send(PeerRoute::Datagrams { is_lasting: true }, skb) => {
                self.ring.refuse(skb, datagram_mtu)
            }
            Verdict::Send(PeerRoute::Datagrams { is_lasting: false }, skb) => {
                self.await_next_try(peer, skb)
            }
            Verdict::Dropped => self.shared.sent.dropped.add(1),
            Verdict::Held => self.count_dropped(),
        }
        if self.connected.routes.has_requests() {
            self.shared.control.schedule();
        }
    }

    #[cold]
    fn await_next_try(&mut self, peer: &Peer, skb: SkBuff) {
        if let Verdict::Dropped = self.connected.routes.hold(*peer, skb) {
            self.shared.sent.dropped.add(1);
        }
        self.count_dropped();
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
        self.connected
            .routes
            .resolve(peer, PeerRoute::Connection(route));
        self.make_progress(queue);
    }

    /// Sends datagrams to `peer`, and asks for a connection again in a while.
    pub(crate) fn fall_back(&mut self, queue: &LockedQueue, peer: Peer, is_lasting: bool) {
        self.connected
            .routes
            .resolve(peer, PeerRoute::Datagrams { is_lasting });
        self.connected
            .routes
            .fail(peer, Failure::Unanswered, self.shared.now());
        self.make_progress(queue);
    }
}
