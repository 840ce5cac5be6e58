// SPDX-License-Identifier: MIT OR Apache-2.0

//! The delivery of datagrams.

use super::{
    Host,
    completion::{Arrival, Ending, Syndrome, syndrome},
    flow_counters::Direction,
    hca::Hca,
    offload,
    port::{self, Addressee},
    qp::Service,
    receive::{Fate, Incoming},
};
use crate::{
    fields::{MASK_24, bit},
    link::{Datagram, GRH_SIZE, Packet, Port},
    rules::Checked,
};

/// In a group's member word: the QP does not want its own packets.
const BLOCKS_LOOPBACK: u32 = 30;

impl Hca {
    pub(super) fn offer_datagram(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        incoming: &Incoming,
        headers: &Datagram,
        payload: &[u8],
    ) -> Fate {
        let packet = incoming.packet;
        let targets = self.targets(incoming.port, port, headers, packet.travelled);
        if self.must_wait(host, incoming, &targets) {
            return Fate::Waits;
        }
        let mut fate = Fate::Dropped;
        for index in targets {
            match self.deliver(host, port, index, packet, headers, payload) {
                Ok(true) => {
                    self.count_flow(index, Direction::Received, packet);
                    fate = Fate::Taken;
                }
                Ok(false) => {}
                Err(fault) => self.break_qp(host, index, fault),
            }
        }
        fate
    }

    /// The indices of the QPs that a packet is for.
    fn targets(&self, number: u8, port: &Port, headers: &Datagram, travelled: bool) -> Vec<u32> {
        let listening = |qpn: u32, special: bool| {
            self.find_qp(qpn).filter(|index| {
                let qp = &self.qps[index];
                let serves = match qp.service {
                    Service::Datagram => !special,
                    Service::Special(_) => special,
                    Service::Connected(_) => false,
                };
                serves && qp.state.receives() && qp.port == number
            })
        };
        match port::addressee(port, &headers.base(), travelled) {
            None => Vec::new(),
            Some(Addressee::Special(which)) => Vec::from_iter(
                self.special_qpn(which, number)
                    .and_then(|qpn| listening(qpn, true)),
            ),
            Some(Addressee::Qp(qpn)) => Vec::from_iter(listening(qpn, false)),
            Some(Addressee::Group(gid)) => {
                let blocked = |member: u32| {
                    !travelled
                        && bit(member, BLOCKS_LOOPBACK)
                        && member & MASK_24 == headers.source_qp
                };
                self.groups
                    .members(&gid)
                    .filter(|&member| !blocked(member))
                    .filter_map(|member| listening(member & MASK_24, false))
                    .collect()
            }
        }
    }

    /// Returns whether the QP took the packet.
    fn deliver(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        index: u32,
        packet: &Packet,
        headers: &Datagram,
        payload: &[u8],
    ) -> Checked<bool> {
        let (qp, base) = (&self.qps[&index], headers.base());
        let service = qp.service;
        let pkey_index = match service {
            Service::Special(0) => Some(0),
            Service::Special(_) => port::check_pkey(port, &base, None),
            _ => port::check_pkey(port, &base, Some(qp.pkey_index)),
        };
        let Some(pkey_index) = pkey_index else {
            return Ok(false);
        };
        if service != Service::Special(0) && headers.qkey != qp.qkey {
            port.info.count_q_key_violation();
            return Ok(false);
        }
        let Some(taken) = self.take_request(host, index, None)? else {
            host.stats.starved_drops += 1;
            return Ok(false);
        };

        // The first 40 bytes are the GRH's, and undefined if there is none.
        let undefined: [u8; GRH_SIZE] = host.junk();
        let grh = if headers.grh.is_some() {
            packet.grh_bytes()
        } else {
            &undefined
        };
        let fill = |offset, data| taken.fill(host, &self.regions, offset, data);
        let fitted = match fill(0, grh).and_then(|fits| Ok(fits && fill(GRH_SIZE, payload)?)) {
            Ok(fitted) => fitted,
            Err(fault) => {
                self.fail_request(host, index, taken, syndrome(&fault));
                host.ledger.report(self.qps[&index].blame(fault));
                self.fail_qp(host, index);
                return Ok(false);
            }
        };
        let ending = if fitted {
            Ending::Received(Arrival {
                base,
                source_qp: headers.source_qp,
                immediate: headers.immediate,
                invalidated: None,
                is_write: false,
                length: (GRH_SIZE + payload.len()) as u32,
                path_bits: (headers.dlid & port.info.path_mask()) as u8,
                pkey_index,
                checksums: (self.offloads.checksums && service == Service::Datagram)
                    .then(|| offload::verify(payload))
                    .flatten(),
            })
        } else {
            Ending::ReceiveFailed(Syndrome::Length)
        };
        self.finish_request(host, index, taken, ending);
        Ok(fitted)
    }
}
