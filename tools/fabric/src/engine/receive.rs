// SPDX-License-Identifier: MIT OR Apache-2.0

//! The packets that arrive at a port: which transport gets each, and when.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::{Host, hca::Hca};
use crate::link::{
    Base, Counter, Datagram, Packet, Port,
    connected::{Header, Transport},
};

/// A guest is far slower than this card, and would lose most of every burst if packets did not wait
/// for its receive requests.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Incoming<'a> {
    pub packet: &'a Packet,
    /// The number of the port that it has reached.
    pub port: u8,
    /// Since when it has waited for a receive request, if it has.
    pub waiting_since: Option<Instant>,
}

/// What became of a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Taken,
    Dropped,
    Malformed,
    /// It stays at the head of the port's buffer.
    Waits,
}

fn is_reliable(packet: &Packet) -> bool {
    let transport = packet.opcode().and_then(Transport::of);
    transport.is_some_and(Transport::is_reliable)
}

impl Hca {
    /// Delivers what has arrived at a port. Returns whether anything left its buffers.
    pub(super) fn receive(&mut self, host: &mut Host, number: u8, port: &mut Port) -> bool {
        let mut worked = false;
        while let Some(packet) = port.inbound.management.pop_front() {
            worked |= self.offer(host, number, port, &packet, None);
        }
        let mut since = self.waiting_since[usize::from(number - 1)].take();
        while let Some(packet) = port.inbound.data.pop_front() {
            let since = since.take();
            if !self.offer(host, number, port, &packet, since) {
                port.inbound.data.push_front(packet);
                self.waiting_since[usize::from(number - 1)] = since.or(Some(host.now));
                return worked | self.let_reliable_pass(host, number, port);
            }
            worked = true;
        }
        worked
    }

    /// Whether a packet for these QPs had better wait, because the guest may be about to post for
    /// it. The first time that it finds no request, it counts as starved.
    pub(super) fn must_wait(&self, host: &mut Host, incoming: &Incoming, qps: &[u32]) -> bool {
        let is_empty = |&index: &u32| self.lacks_request(host, index);
        if !qps.iter().any(is_empty) {
            return false;
        }
        let is_awaited = |index: &u32| !self.qps[index].starved && is_empty(index);
        let waits = !incoming.packet.is_management()
            && host.now < incoming.waiting_since.unwrap_or(host.now) + host.patience
            && qps.iter().any(is_awaited);
        host.stats.starved_packets += u64::from(incoming.waiting_since.is_none());
        waits
    }

    /// A reliable connection would time out behind a packet that waits.
    fn let_reliable_pass(&mut self, host: &mut Host, number: u8, port: &mut Port) -> bool {
        let mut worked = false;
        for packet in mem::take(&mut port.inbound.data) {
            if is_reliable(&packet) {
                worked |= self.offer(host, number, port, &packet, None);
            } else {
                port.inbound.data.push_back(packet);
            }
        }
        worked
    }

    /// Delivers or drops a packet, and counts it. Returns false if it is to wait instead.
    fn offer(
        &mut self,
        host: &mut Host,
        number: u8,
        port: &mut Port,
        packet: &Packet,
        waiting_since: Option<Instant>,
    ) -> bool {
        let incoming = Incoming {
            packet,
            port: number,
            waiting_since,
        };
        let fate = packet.open().map_or(Fate::Malformed, |(base, body)| {
            self.dispatch(host, port, &incoming, base, body)
        });
        match fate {
            Fate::Waits => return false,
            Fate::Taken => host.stats.rx_packets += 1,
            Fate::Dropped => {
                host.stats.rx_dropped += u64::from(packet.travelled);
                if packet.is_management() {
                    port.counters.count(Counter::Vl15Dropped);
                }
            }
            Fate::Malformed => {
                port.counters.count(Counter::ReceiveErrors);
                host.stats.rx_dropped += 1;
            }
        }
        true
    }

    fn dispatch(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        incoming: &Incoming,
        base: Base,
        body: &[u8],
    ) -> Fate {
        let mtu = port.info.mtu();
        if let Some((header, payload)) = Header::parse(base.opcode, body) {
            if payload.len() <= mtu {
                return self.offer_connected(host, port, incoming, base, header, payload);
            }
        } else if let Some((headers, payload)) = Datagram::with_base(base, body) {
            if payload.len() <= mtu {
                return self.offer_datagram(host, port, incoming, &headers, payload);
            }
        }
        Fate::Malformed
    }
}
