// SPDX-License-Identifier: MIT OR Apache-2.0

//! The packets that arrive at a port: which transport gets each, and when.

use std::{mem, time::Duration};

use super::{Host, hca::Hca};
use crate::link::{
    Base, Counter, Datagram, Packet, Port,
    connected::{Header, Transport},
};

/// How long a data packet may wait for a receive request, holding back those behind it. A guest is
/// far slower than this card, and would otherwise lose most of every burst.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Incoming<'a> {
    pub packet: &'a Packet,
    /// The number of the port that it has reached.
    pub port: u8,
    pub may_wait: bool,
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
            worked |= self.offer(host, number, port, &packet, false);
        }
        let mut since = self.waiting_since[usize::from(number - 1)].take();
        while let Some(packet) = port.inbound.data.pop_front() {
            let arrived = since.take().unwrap_or(host.now);
            if !self.offer(host, number, port, &packet, host.now < arrived + PATIENCE) {
                port.inbound.data.push_front(packet);
                self.waiting_since[usize::from(number - 1)] = Some(arrived);
                return worked | self.let_reliable_pass(host, number, port);
            }
            worked = true;
        }
        worked
    }

    /// A reliable connection would time out behind a packet that waits.
    fn let_reliable_pass(&mut self, host: &mut Host, number: u8, port: &mut Port) -> bool {
        let mut worked = false;
        for packet in mem::take(&mut port.inbound.data) {
            if is_reliable(&packet) {
                worked |= self.offer(host, number, port, &packet, false);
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
        may_wait: bool,
    ) -> bool {
        let incoming = Incoming {
            packet,
            port: number,
            may_wait,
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
