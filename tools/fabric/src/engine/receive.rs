// SPDX-License-Identifier: MIT OR Apache-2.0

//! The receive queues: from packet to buffers and completion.

use std::time::Duration;

use super::{
    Host,
    completion::{Completion, Ending, Syndrome, syndrome},
    datagram::{self, Addressee},
    event::Event,
    hca::Hca,
    offload,
    qp::{Service, rung},
    regions::{Domain, Segment},
    tables::Kind,
    wqe::ReceiveRequest,
};
use crate::{
    fields::{MASK_24, bit},
    link::{Counter, Datagram, GRH_SIZE, Packet, Port},
    rules::{Checked, fault, require},
};

/// How long a data packet may wait for a receive request, holding back those behind it. A guest is
/// far slower than this card, and would otherwise lose most of every burst.
const PATIENCE: Duration = Duration::from_millis(500);
/// In a group's member word: the QP does not want its own packets.
const BLOCKS_LOOPBACK: u32 = 30;

impl Hca {
    pub fn ring_receive(&mut self, host: &Host, page: u32, qpn: u32, doorbell: u64) -> Checked {
        let qp = rung(
            self.qps.get_mut(&self.tables.index(Kind::Qp, qpn)),
            page,
            qpn,
        )?;
        let queue = qp
            .receive
            .as_mut()
            .ok_or_else(|| fault!(DoorbellTarget, "QP {qpn:#x} receives through an SRQ"))?;
        queue.ring(host, doorbell).map_err(|fault| qp.blame(fault))
    }

    pub fn ring_srq(&mut self, host: &Host, page: u32, srqn: u32, doorbell: u64) -> Checked {
        let srq = self
            .srqs
            .get_mut(&srqn)
            .ok_or_else(|| fault!(DoorbellTarget, "SRQ {srqn:#x} does not exist"))?;
        require!(
            srq.doorbell_page == Some(page),
            DoorbellPage,
            "SRQ {srqn:#x} was rung through UAR {page}"
        );
        srq.queue
            .ring(host, doorbell)
            .map_err(|fault| fault.during(format_args!("SRQ {srqn:#x}")))
    }

    /// Delivers what has arrived at a port. Returns whether anything left its buffers.
    pub(super) fn receive(&mut self, host: &mut Host, number: u8, port: &mut Port) -> bool {
        let mut worked = false;
        while let Some(packet) = port.inbound.management.pop_front() {
            self.offer(host, number, port, &packet, false);
            worked = true;
        }
        let mut since = self.waiting_since[usize::from(number - 1)].take();
        while let Some(packet) = port.inbound.data.pop_front() {
            let arrived = since.take().unwrap_or(host.now);
            if !self.offer(host, number, port, &packet, host.now < arrived + PATIENCE) {
                port.inbound.data.push_front(packet);
                self.waiting_since[usize::from(number - 1)] = Some(arrived);
                break;
            }
            worked = true;
        }
        worked
    }

    /// Delivers or drops a packet. Returns false if it is to wait instead.
    fn offer(
        &mut self,
        host: &mut Host,
        number: u8,
        port: &mut Port,
        packet: &Packet,
        may_wait: bool,
    ) -> bool {
        let Some((headers, payload)) = packet
            .datagram()
            .filter(|(_, payload)| payload.len() <= port.info.mtu())
        else {
            port.counters.count(Counter::ReceiveErrors);
            host.stats.rx_dropped += 1;
            return true;
        };
        let targets = self.targets(number, port, &headers, packet.travelled);
        if may_wait
            && targets
                .iter()
                .any(|index| !self.qps[index].starved && matches!(self.posted(host, *index), Ok(0)))
        {
            return false;
        }
        let mut delivered = false;
        for index in targets {
            match self.deliver(host, port, index, packet, &headers, payload) {
                Ok(taken) => delivered |= taken,
                Err(fault) => self.break_qp(host, index, fault),
            }
        }
        host.stats.rx_packets += u64::from(delivered);
        host.stats.rx_dropped += u64::from(!delivered && packet.travelled);
        if !delivered && packet.is_management() {
            port.counters.count(Counter::Vl15Dropped);
        }
        true
    }

    /// The indices of the QPs that a packet is for.
    fn targets(&self, number: u8, port: &Port, headers: &Datagram, travelled: bool) -> Vec<u32> {
        let listening = |qpn: u32, special: bool| {
            self.find_qp(qpn).filter(|index| {
                let qp = &self.qps[index];
                qp.state.receives()
                    && qp.port == number
                    && (qp.service != Service::Datagram) == special
            })
        };
        match datagram::addressee(port, headers, travelled) {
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

    fn posted(&self, host: &Host, index: u32) -> Checked<u16> {
        let qp = &self.qps[&index];
        let shared = qp.srq.map(|srqn| &self.srqs[&srqn].queue);
        shared
            .or(qp.receive.as_ref())
            .map_or(Ok(0), |queue| queue.posted(host))
    }

    /// Drops the requests that the error completion of the one just taken also stands for.
    fn abandon_receives(&mut self, index: u32) -> u16 {
        let queue = self.qps.get_mut(&index).and_then(|qp| qp.receive.as_mut());
        queue.map_or(0, |queue| queue.abandon_chain())
    }

    /// Takes a QP's next receive request, with the domain in which its keys are checked.
    fn take_request(
        &mut self,
        host: &mut Host,
        index: u32,
    ) -> Checked<Option<(ReceiveRequest, Domain)>> {
        let posted = self.posted(host, index)?;
        let Some(qp) = self.qps.get_mut(&index) else {
            return Ok(None);
        };
        qp.starved = posted == 0;
        if qp.starved {
            return Ok(None);
        }
        let domain = qp.domain;
        let Some(srqn) = qp.srq else {
            qp.received = qp.received.wrapping_add(1);
            let request = qp.receive.as_mut().map(|queue| queue.take(host));
            return Ok(request.transpose()?.map(|request| (request, domain)));
        };
        let srq = self.srq(srqn)?;
        let (request, pd) = (srq.queue.take(host), srq.pd);
        srq.consumed = srq.consumed.wrapping_add(request.is_ok().into());
        if request.is_err() {
            self.eqs.raise(host, Event::SrqFatal { srqn });
        } else if srq.crossed_limit(host) {
            self.eqs.raise(host, Event::SrqLimit { srqn });
        }
        Ok(Some((request?, Domain { pd, ..domain })))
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
        let qp = &self.qps[&index];
        let (qpn, cqn, service) = (qp.qpn, qp.receive_cq, qp.service);
        let pkey_index = match service {
            Service::Special(0) => Some(0),
            Service::Special(_) => datagram::check_keys(port, headers, None, qp.qkey),
            Service::Datagram => datagram::check_keys(port, headers, Some(qp.pkey_index), qp.qkey),
        };
        let Some(pkey_index) = pkey_index else {
            return Ok(false);
        };
        let Some((request, domain)) = self.take_request(host, index)? else {
            return Ok(false);
        };

        // The first 40 bytes are the GRH's, and undefined if there is none.
        let undefined: [u8; GRH_SIZE] = host.junk();
        let grh = if headers.grh.is_some() {
            packet.grh_bytes()
        } else {
            &undefined
        };
        let outcome = request
            .segments
            .and_then(|segments| self.scatter(host, domain, &segments, [grh, payload]));
        let ending = match &outcome {
            Ok(true) => Ending::Received {
                headers,
                length: (GRH_SIZE + payload.len()) as u32,
                path_bits: (headers.dlid & port.info.path_mask()) as u8,
                pkey_index,
                checksums: (self.offloads.checksums && service == Service::Datagram)
                    .then(|| offload::verify(payload))
                    .flatten(),
            },
            Ok(false) => Ending::ReceiveFailed(Syndrome::Length),
            Err(fault) => Ending::ReceiveFailed(syndrome(fault)),
        };
        let doorbells = if outcome.is_err() {
            self.abandon_receives(index)
        } else {
            0
        };
        self.complete(
            host,
            cqn,
            Completion {
                qpn,
                wqe: request.id,
                doorbells,
                ending,
            },
        );
        if let (Err(fault), Some(qp)) = (&outcome, self.qps.get_mut(&index)) {
            host.ledger.report(qp.blame(fault.clone()));
            qp.faulted = true;
            self.enter_error(host, index);
        }
        Ok(outcome.unwrap_or(false))
    }

    /// Writes `parts` one after another into a request's buffers. Returns whether they fitted.
    fn scatter(
        &self,
        host: &Host,
        domain: Domain,
        segments: &[Segment],
        mut parts: [&[u8]; 2],
    ) -> Checked<bool> {
        for &segment in segments {
            let grant = self.regions.grant(domain, segment, true)?;
            let mut filled = 0;
            for part in &mut parts {
                let (now, later) = part.split_at(part.len().min(segment.length as usize - filled));
                grant.write(host, filled, now)?;
                filled += now.len();
                *part = later;
            }
        }
        Ok(parts.iter().all(|part| part.is_empty()))
    }

    pub(super) fn flush_receive_queues(&mut self, host: &mut Host) {
        for index in self.flushing.clone() {
            let (qpn, cqn) = (self.qps[&index].qpn, self.qps[&index].receive_cq);
            loop {
                match self.take_request(host, index) {
                    Ok(Some((request, _))) => {
                        let ending = Ending::ReceiveFailed(Syndrome::Flushed);
                        let doorbells = self.abandon_receives(index);
                        self.complete(
                            host,
                            cqn,
                            Completion {
                                qpn,
                                wqe: request.id,
                                doorbells,
                                ending,
                            },
                        );
                    }
                    Ok(None) => break,
                    Err(fault) => break self.break_qp(host, index, fault),
                }
            }
        }
    }
}
