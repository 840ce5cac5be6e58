// SPDX-License-Identifier: GPL-2.0

//! Sending in connected mode.

use super::{
    destinations::{Destinations, Failure, Verdict},
    Link, Transmitter,
};
use crate::{
    address::Peer,
    header::{LinkHeader, Terms},
    mtu,
    transport::SendQp,
};
use core::mem;
use ib_core::verbs::Doorbell;
use kernel::sync::Arc;
use kernel_ext::net::{LockedQueue, SkBuff};

/// A connection that is ready.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) qp: Arc<SendQp>,
    /// The peer's.
    pub(crate) terms: Terms,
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

#[inline]
pub(super) fn exceeds(skb: &SkBuff, mtu: u32) -> bool {
    skb.total_len() > size_of::<LinkHeader>() + mtu as usize
}

impl Transmitter {
    /// Sends to a peer that offers connections.
    #[inline]
    pub(super) fn send_connected(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        peer: &Peer,
        doorbell: Doorbell,
    ) {
        let verdict = match self.connected.routes.route(*peer) {
            Some(route) => Verdict::Send(route, skb),
            None => self.connected.routes.look_up(*peer, skb, self.shared.now()),
        };
        match verdict {
            Verdict::Send(PeerRoute::Connection(route), skb) => {
                self.ring.post_message(queue, skb, route, doorbell)
            }
            Verdict::Send(&PeerRoute::Datagrams { is_lasting }, skb) => {
                self.send_unconnected(queue, skb, link, peer, is_lasting)
            }
            Verdict::Dropped => self.shared.sent.dropped.add(1),
            Verdict::Held => self.count_dropped(),
        }
        if self.connected.routes.has_requests() {
            self.shared.control.schedule();
        }
    }

    /// Sends a datagram in connected mode. One that is too long waits for the next try to connect,
    /// unless the lack of a connection `is_lasting`.
    pub(super) fn send_unconnected(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        peer: &Peer,
        is_lasting: bool,
    ) {
        let datagram_mtu = mtu::for_ip(link.mtu);
        match self.ring.finish(queue, skb) {
            Some(skb) if !exceeds(&skb, datagram_mtu) => {
                self.send_datagram(queue, skb, link, peer, Doorbell::Later)
            }
            Some(skb) if is_lasting => self.ring.refuse(skb, datagram_mtu),
            Some(skb) => self.await_next_try(peer, skb),
            None => {}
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
