// SPDX-License-Identifier: MIT OR Apache-2.0

//! The send queues: from doorbell to packets and completion.

use std::mem;

use super::{
    Host,
    completion::{Completion, Ending, Syndrome, syndrome},
    flow_counters::Direction,
    hca::Hca,
    offload,
    payload::Payload,
    port,
    qp::{Qp, Service, rung},
    qp_state::QpState,
    tables::Kind,
    wqe::{
        DATAGRAM_SEGMENT, OPCODE_LSO, OPCODE_NOP, OPCODE_SEND, OPCODE_SEND_WITH_IMMEDIATE,
        SendRequest,
    },
};
use crate::{
    agent::Node,
    fields::{Fields, MASK_24, bit},
    link::{Datagram, MANAGEMENT_VL, Packet, Port},
    rules::{Checked, fault, require},
};

/// The WQEs or packets that one QP may send before the next has its turn.
pub(super) const BURST: usize = 16;
/// The most that the headers and ICRC of a special QP's packet add to its payload.
const MAX_HEADERS: usize = 76;

/// What a WQE puts on the wire.
#[derive(Default)]
struct Message {
    packets: Vec<Packet>,
    force_loopback: bool,
}

impl Hca {
    pub fn ring_send(&mut self, host: &mut Host, page: u32, qpn: u32, doorbell: u64) -> Checked {
        host.stats.send_doorbells += 1;
        let index = self.tables.index(Kind::Qp, qpn);
        let qp = rung(self.qps.get_mut(&index), page, qpn)?;
        require!(
            !matches!(qp.state, QpState::Init | QpState::ReadyToReceive),
            DoorbellTarget,
            "QP {qpn:#x} is in state {:?}",
            qp.state
        );
        qp.send
            .ring(host, &self.regions, doorbell)
            .map_err(|fault| qp.blame(fault))?;
        self.schedule(index);
        Ok(())
    }

    pub(super) fn schedule(&mut self, index: u32) {
        if !self.sending.contains(&index) {
            self.sending.push_back(index);
        }
    }

    /// Holds or releases the sends of all present QPs but QP0 and QP1.
    pub fn stall(&mut self, is_stalled: bool) {
        let ordinary =
            (self.qps.values_mut()).filter(|qp| !matches!(qp.service, Service::Special(_)));
        ordinary.for_each(|qp| qp.is_stalled = is_stalled);
    }

    /// Gives each scheduled QP a turn. Returns whether any took a WQE or sent a packet.
    ///
    /// Those that did go to the back, since one QP can use up all the room at a port.
    pub(super) fn run_send_queues(&mut self, host: &mut Host, node: &mut Node) -> bool {
        let (mut worked, mut served) = (false, Vec::new());
        for index in mem::take(&mut self.sending) {
            if self.qps[&index].is_stalled && self.qps[&index].state == QpState::ReadyToSend {
                self.schedule(index);
                continue;
            }
            let before = (self.qps[&index].sent, host.stats.tx_packets);
            let more = match self.qps[&index].connection {
                Some(_) => self.run_connection(host, node, index),
                None => self.take_turn(host, node, index),
            };
            let progressed = (self.qps[&index].sent, host.stats.tx_packets) != before;
            match more {
                Ok(true) if progressed => served.push(index),
                Ok(true) => self.schedule(index),
                Ok(false) => {}
                Err(fault) => self.break_qp(host, index, fault),
            }
            worked |= progressed;
        }
        served.into_iter().for_each(|index| self.schedule(index));
        worked
    }

    /// Sends datagrams, or flushes the requests of any QP that is in error. Returns whether the
    /// queue may have more to do.
    pub(super) fn take_turn(
        &mut self,
        host: &mut Host,
        node: &mut Node,
        index: u32,
    ) -> Checked<bool> {
        for _ in 0..BURST {
            let Some(qp) = self
                .qps
                .get_mut(&index)
                .filter(|qp| qp.state != QpState::SendDrained)
            else {
                return Ok(false);
            };
            let port = node.port(qp.port);
            let live = qp.state == QpState::ReadyToSend;
            let blocked = qp.service != Service::Special(0) && !port::can_send(port);
            if live && (blocked || qp.send.due().is_some_and(|due| due > host.now)) {
                return Ok(true);
            }
            let Some(wqe) = qp.send.fetch(host)? else {
                return Ok(false);
            };
            let (qpn, cqn) = (qp.qpn, qp.send_cq);
            qp.sent = qp.sent.wrapping_add(1);
            let ending = if live {
                self.execute(host, port, index, wqe.request)
            } else {
                Some(Ending::SendFailed(Syndrome::Flushed))
            };
            if let Some(ending) = ending {
                let failed = self
                    .qps
                    .get_mut(&index)
                    .filter(|_| matches!(ending, Ending::SendFailed(_)));
                let doorbells = failed.and_then(|qp| qp.send.abandon_chain());
                let completion = Completion {
                    doorbells: doorbells.unwrap_or(0),
                    ..Completion::new(qpn, wqe.id, ending)
                };
                self.complete(host, cqn, completion);
            }
        }
        Ok(true)
    }

    /// Returns what to complete the WQE with, if anything.
    fn execute(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        index: u32,
        request: Checked<SendRequest>,
    ) -> Option<Ending> {
        let qp = &self.qps[&index];
        let outcome = request.and_then(|mut request| {
            let message = match qp.service {
                _ if request.opcode == OPCODE_NOP => Message::default(),
                Service::Special(number) => {
                    self.special_message(host, port, qp, number, &mut request)?
                }
                _ => self.datagram_message(host, port, qp, &mut request)?,
            };
            Ok((
                message,
                request.signalled.then_some(Ending::Sent {
                    opcode: request.opcode,
                    length: None,
                }),
            ))
        });
        let qp = self.qps.get_mut(&index)?;
        match outcome {
            Ok((
                Message {
                    packets,
                    force_loopback,
                },
                ending,
            )) => {
                qp.psn = (qp.psn + packets.len() as u32) & MASK_24;
                host.stats.tx_packets += packets.len() as u64;
                for packet in packets {
                    self.count_flow(index, Direction::Sent, &packet);
                    port::send(port, packet, force_loopback);
                }
                ending
            }
            Err(fault) => {
                let ending = Ending::SendFailed(syndrome(&fault));
                host.ledger.report(qp.blame(fault));
                (qp.state, qp.faulted) = (QpState::SendError, true);
                Some(ending)
            }
        }
    }

    /// Reads the rest of the WQE's data. This is as late as a card could read it.
    fn gather(
        &self,
        host: &Host,
        qp: &Qp,
        request: &mut SendRequest,
        most: usize,
    ) -> Checked<Vec<u8>> {
        let payload = Payload::parse(request, most)?;
        payload.read(host, &self.regions, qp.domain, 0, payload.length)
    }

    fn datagram_message(
        &self,
        host: &mut Host,
        port: &Port,
        qp: &Qp,
        request: &mut SendRequest,
    ) -> Checked<Message> {
        let opcode = request.opcode;
        require!(
            matches!(opcode, OPCODE_SEND | OPCODE_SEND_WITH_IMMEDIATE)
                || opcode == OPCODE_LSO && self.offloads.segmentation,
            WqeFormat,
            "opcode {opcode:#x} on a UD QP"
        );
        let segment = request.take(DATAGRAM_SEGMENT)?;
        let (destination_qp, qkey) = (segment.low24(32), segment.be32(36));
        let to = qp.send.address(host, &self.regions, segment)?;
        require!(
            to.pd == qp.domain.pd,
            AddressVector,
            "PD {} in the address, {} in the QP",
            to.pd,
            qp.domain.pd
        );
        require!(
            to.port == qp.port,
            AddressVector,
            "port {} in the address, {} in the QP",
            to.port,
            qp.port
        );
        let mut headers = Datagram {
            vl: port.vl_for(to.sl),
            sl: to.sl,
            dlid: to.dlid,
            slid: port.source_lid(to.path_bits.into()),
            grh: to.grh(port)?,
            solicited: request.solicited(),
            pkey: port.pkeys[qp.pkey_index],
            destination_qp,
            psn: qp.psn,
            // A Q_Key with its top bit set stands for the QP's own.
            qkey: if bit(qkey, 31) { qp.qkey } else { qkey },
            source_qp: qp.qpn,
            immediate: request.immediate(),
        };

        let mtu = port.info.mtu();
        let frames = if opcode == OPCODE_LSO {
            let (header, mss) = request.lso()?;
            require!(
                header.len() + mss <= mtu,
                SendLength,
                "segments of {} bytes with an MTU of {mtu}",
                header.len() + mss
            );
            host.stats.lso_sends += 1;
            offload::segment(
                &header,
                &self.gather(host, qp, request, qp.max_message)?,
                mss,
            )?
        } else {
            vec![self.gather(
                host,
                qp,
                request,
                mtu.min(qp.max_message).min(to.max_message),
            )?]
        };
        let checksums = request.checksums();
        let offloaded = checksums.ip || checksums.transport;
        require!(
            !offloaded || self.offloads.checksums,
            OffloadRequest,
            "INIT_HCA did not enable checksum offload"
        );
        let mut packets = Vec::with_capacity(frames.len());
        for mut frame in frames {
            host.stats.checksum_sends += u64::from(offloaded && checksums.insert(&mut frame)?);
            // A service level that is mapped to VL15 is discarded.
            packets.extend((headers.vl != MANAGEMENT_VL).then(|| headers.packet(&frame)));
            headers.psn += 1;
        }
        Ok(Message {
            packets,
            force_loopback: request.force_loopback || to.force_loopback,
        })
    }

    /// The driver has built the packet, with a placeholder for the ICRC.
    fn special_message(
        &self,
        host: &Host,
        port: &Port,
        qp: &Qp,
        number: u32,
        request: &mut SendRequest,
    ) -> Checked<Message> {
        let opcode = request.opcode;
        require!(
            matches!(opcode, OPCODE_SEND | OPCODE_SEND_WITH_IMMEDIATE),
            WqeFormat,
            "opcode {opcode:#x} on a special QP"
        );
        let mut bytes = self.gather(host, qp, request, port.info.mtu() + MAX_HEADERS)?;
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        let (mut headers, payload) = Datagram::parse(&bytes).ok_or_else(|| {
            let words = bytes.get(4..6).map_or(0, |field| field.be16(0));
            fault!(
                SpecialHeader,
                "{} bytes, {words} words by the LRH, are not a UD packet with room for its ICRC",
                bytes.len()
            )
        })?;
        let is_smp = number == 0;
        require!(
            request.uses_vl15() == is_smp && (headers.vl == MANAGEMENT_VL) == is_smp,
            SpecialHeader,
            "VL15 is for QP0, and QP0 for VL15"
        );
        require!(
            request.remote_lid() == headers.dlid,
            SpecialHeader,
            "LID {:#x} in the WQE, {:#x} in the LRH",
            request.remote_lid(),
            headers.dlid
        );
        require!(
            headers.source_qp == number,
            SpecialHeader,
            "QP{number} sends as QP {:#x}",
            headers.source_qp
        );
        if !request.keeps_source_lid() {
            headers.slid = port.source_lid(headers.slid);
        }
        Ok(Message {
            packets: vec![headers.packet(payload)],
            force_loopback: request.force_loopback,
        })
    }
}
