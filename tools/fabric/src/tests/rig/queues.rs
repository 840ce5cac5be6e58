// SPDX-License-Identifier: MIT OR Apache-2.0

//! Event, completion and work queues.

use super::*;

pub const RST2INIT: u16 = 0x19;
pub const INIT2RTR: u16 = 0x1a;
pub const RTR2RTS: u16 = 0x1b;
pub const RTS2RTS: u16 = 0x1c;
pub const SQERR2RTS: u16 = 0x1d;
pub const TO_ERROR: u16 = 0x1e;
pub const RTS2SQD: u16 = 0x1f;
pub const SQD2RTS: u16 = 0x20;
pub const TO_RESET: u16 = 0x21;

pub const SEND: u32 = 0x0a;
pub const LSO: u32 = 0x0e;
/// In byte 7 of a WQE.
pub const FENCE: u8 = 0x40;
pub const QKEY: u32 = 0x0b1b;
pub const SQ_SIZE: u32 = 64;
pub const SQ_STRIDE: u64 = 256;
pub const HEADROOM: u32 = 2048 / SQ_STRIDE as u32 + 1;
pub const RQ_SIZE: u32 = 128;
const RQ_STRIDE: u64 = 32;
const FIRST_BLUEFLAME_PAGE: u32 = 1024;
pub const SRQ_SIZE: u16 = 8;

/// An EQ or a CQ.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub number: u32,
    pub address: u64,
    pub size: u32,
    pub record: u64,
    pub consumer: u32,
}

pub struct Qp {
    pub qpn: u32,
    pub port: u8,
    pub address: u64,
    pub record: u64,
    pub cq: Ring,
    /// For its transitions: the mask of optional parameters, and from byte 8 the context.
    pub mailbox: [u8; 256],
    pub sent: u32,
    pub posted: u32,
}

pub struct Srq {
    pub address: u64,
    pub record: u64,
    pub context: [u8; 64],
}

pub fn segment(length: usize, key: u32, address: u64) -> Vec<u8> {
    [
        &(length as u32).to_be_bytes()[..],
        &key.to_be_bytes(),
        &address.to_be_bytes(),
    ]
    .concat()
}

pub fn inline(bytes: &[u8]) -> Vec<u8> {
    let mut segment = [&((1 << 31) | bytes.len() as u32).to_be_bytes(), bytes].concat();
    segment.resize(segment.len().next_multiple_of(16), 0);
    segment
}

/// The control segment of a signalled send, and the datagram segment from `from` to `to`.
pub fn addressed(opcode: u32, from: &Qp, to: &Qp) -> Vec<u8> {
    let mut wqe = vec![0; 64];
    wqe.put32(0, opcode);
    wqe.put32(8, 0xc);
    wqe.put32(16, (u32::from(from.port) << 24) | PD);
    wqe.put16(22, lid(to.port));
    wqe.put32(48, to.qpn);
    wqe.put32(52, QKEY);
    wqe
}

impl Rig {
    /// A ring's memory, and the part of its context that EQs and CQs share.
    pub fn ring(&mut self, number: u32, log_size: u8) -> (Ring, [u8; 64]) {
        let (address, translation) = self.buffer(self.entry_size() << log_size);
        let mut context = [0; 64];
        context[12] = log_size;
        context.put(24, &translation);
        (
            Ring {
                number,
                address,
                size: 1 << log_size,
                record: self.allocate(8),
                consumer: 0,
            },
            context,
        )
    }

    pub fn create_eq(&mut self, eqn: u32, log_size: u8) -> Ring {
        let (eq, mut context) = self.ring(eqn, log_size);
        context[2] = 9;
        self.command_with(SW2HW_EQ, eqn, &context);
        eq
    }

    pub fn cq_context(&mut self, cqn: u32, log_size: u8) -> (Ring, [u8; 64]) {
        let (cq, mut context) = self.ring(cqn, log_size);
        context.put16(14, UAR as u16);
        context[23] = EQN as u8;
        context.put64(56, cq.record);
        (cq, context)
    }

    pub fn create_cq(&mut self, cqn: u32, log_size: u8) -> Ring {
        let (cq, context) = self.cq_context(cqn, log_size);
        self.command_with(SW2HW_CQ, cqn, &context);
        cq
    }

    /// Consumes all entries, and publishes the index in the ring's record.
    pub fn poll(&mut self, ring: &mut Ring) -> Vec<[u8; 32]> {
        let mut entries = Vec::new();
        loop {
            let end = ring.address + u64::from(ring.consumer % ring.size + 1) * self.entry_size();
            let entry: [u8; 32] = self.peek(end - 32);
            if (entry[31] >= 0x80) != (ring.consumer & ring.size != 0) {
                self.poke32(ring.record, ring.consumer & 0xff_ffff);
                return entries;
            }
            entries.push(entry);
            ring.consumer += 1;
        }
    }

    pub fn ring_eq(&mut self, value: u32) {
        self.doorbell(EQN / 4, 0x800, &value.to_be_bytes());
    }

    /// Consumes the events, and arms the EQ again.
    pub fn events(&mut self) -> Vec<[u8; 32]> {
        let mut eq = self.eq;
        let events = self.poll(&mut eq);
        self.eq = eq;
        self.ring_eq((1 << 31) | eq.consumer);
        events
    }

    pub fn event_kinds(&mut self) -> Vec<u8> {
        self.events().iter().map(|event| event[1]).collect()
    }

    /// `kind` is 1 for solicited completions and 2 for any.
    pub fn ring_cq(&mut self, cq: &Ring, sequence: u32, kind: u32) {
        let request = (sequence << 28) | (kind << 24) | cq.number;
        self.doorbell(
            UAR,
            0x20,
            &((u64::from(request) << 32) | u64::from(cq.consumer)).to_be_bytes(),
        );
    }

    pub fn arm(&mut self, cq: &Ring, sequence: u32, kind: u32) {
        self.poke32(cq.record + 4, (sequence << 28) | (kind << 24) | cq.consumer);
        self.ring_cq(cq, sequence, kind);
    }

    pub fn stamp(&mut self, qp: &Qp, index: u32) {
        for chunk in (64..SQ_STRIDE).step_by(64) {
            self.poke32(qp.slot(index) + chunk, u32::MAX);
        }
    }

    /// A QP's memory, context and own CQ, ready for RST2INIT.
    pub fn prepare_qp(&mut self, qpn: u32, port: u8) -> Qp {
        let cq = self.create_cq(qpn & 0x3ff, 8);
        let (address, translation) =
            self.buffer(u64::from(SQ_SIZE) * SQ_STRIDE + u64::from(RQ_SIZE) * RQ_STRIDE);
        let mut qp = Qp {
            qpn,
            port,
            address,
            record: self.allocate(4),
            cq,
            mailbox: [0; 256],
            sent: 0,
            posted: 0,
        };
        let context = &mut qp.mailbox[8..];
        context[1] = if qpn & !7 == SPECIAL_QPS { 7 } else { 3 };
        context.put32(4, PD);
        context.put(8, &[(5 << 5) | 17, (7 << 3) | 1, (6 << 3) | 4, 0x10]);
        context.put32(12, UAR);
        context[56] = (port - 1) << 6;
        context.put32(124, cq.number);
        context.put32(156, cq.number);
        context.put64(160, qp.record);
        context.put32(168, QKEY);
        context.put(200, &translation);
        for index in 0..SQ_SIZE {
            self.poke32(qp.slot(index), 1 << 31);
            self.stamp(&qp, index);
        }
        qp
    }

    /// Divides a prepared send queue into slots of 1,024 bytes, which have no stamps.
    pub fn lengthen_slots(&mut self, qp: &mut Qp) {
        qp.mailbox[8 + 10] = (4 << 3) | 6;
        for slot in (qp.address..).step_by(1024).take(16) {
            self.poke(slot + 4, &[0; 1020]);
        }
    }

    pub fn start_qp(&mut self, qp: &Qp) {
        for transition in [RST2INIT, INIT2RTR, RTR2RTS] {
            self.command_with(transition, qp.qpn, &qp.mailbox);
        }
    }

    pub fn create_qp(&mut self, qpn: u32, port: u8) -> Qp {
        let qp = self.prepare_qp(qpn, port);
        self.start_qp(&qp);
        qp
    }

    /// Writes a WQE with its size and owner bit, but neither stamps nor rings.
    pub fn publish(&mut self, qp: &mut Qp, wqe: &[u8]) {
        let mut wqe = wqe.to_vec();
        wqe[0] = if qp.sent & SQ_SIZE == 0 { 0 } else { 0x80 };
        wqe[7] = wqe[7] & FENCE | (wqe.len() / 16) as u8;
        self.poke(qp.slot(qp.sent), &wqe);
        qp.sent += 1;
    }

    pub fn ring_send(&mut self, qp: &Qp) {
        self.announce(qp.qpn);
        self.settle();
    }

    /// Rings the send doorbell, and gives the card no time to act on it.
    pub fn announce(&mut self, qpn: u32) {
        let doorbell = u64::from(UAR) * PAGE + 0x14;
        self.card().write(2, doorbell, &(qpn << 8).to_be_bytes());
    }

    /// Writes a part of a WQE to the BlueFlame page, in the words that a CPU would.
    pub fn write_blueflame(&mut self, offset: u64, bytes: &[u8]) {
        for (offset, word) in (offset..).step_by(8).zip(bytes.chunks(8)) {
            self.doorbell(FIRST_BLUEFLAME_PAGE + UAR, offset, word);
        }
    }

    pub fn send_wqe(&mut self, qp: &mut Qp, wqe: &[u8]) {
        self.publish(qp, wqe);
        self.ring_send(qp);
        self.stamp(qp, qp.sent + HEADROOM - 1);
    }

    /// Puts `bytes` in memory, and returns their gather entry.
    pub fn gathered(&mut self, bytes: &[u8]) -> Vec<u8> {
        let address = self.allocate(bytes.len() as u64);
        self.poke(address, bytes);
        segment(bytes.len(), KEY, address)
    }

    pub fn send(&mut self, from: &mut Qp, to: &Qp, payload: &[u8]) {
        let wqe = [addressed(SEND, from, to), self.gathered(payload)].concat();
        self.send_wqe(from, &wqe);
    }

    pub fn post_scatter_list(&mut self, qp: &mut Qp, list: &[u8]) {
        self.poke(
            qp.address
                + u64::from(SQ_SIZE) * SQ_STRIDE
                + u64::from(qp.posted % RQ_SIZE) * RQ_STRIDE,
            list,
        );
        qp.posted += 1;
        self.poke32(qp.record, qp.posted & 0xffff);
    }

    /// Posts a receive request, and returns where the payload will be.
    pub fn receive(&mut self, qp: &mut Qp) -> u64 {
        let buffer = self.allocate(PAGE);
        self.post_scatter_list(
            qp,
            &[segment(PAGE as usize, KEY, buffer), segment(0, 0x100, 0)].concat(),
        );
        buffer + 40
    }

    /// An SRQ whose entries are linked backwards: 0, 7, 6 and so on.
    pub fn prepare_srq(&mut self) -> Srq {
        let (address, translation) = self.buffer(32 * u64::from(SRQ_SIZE));
        for index in 0..SRQ_SIZE {
            self.poke32(
                address + 32 * u64::from(index),
                ((index + SRQ_SIZE - 1) % SRQ_SIZE).into(),
            );
            self.poke32(address + 32 * u64::from(index) + 20, 0x100);
        }
        let mut srq = Srq {
            address,
            record: self.allocate(4),
            context: [0; 64],
        };
        srq.context[0] = SRQ_SIZE.ilog2() as u8;
        srq.context[4] = 1;
        srq.context.put(16, &translation);
        srq.context.put32(24, PD);
        srq.context.put64(40, srq.record);
        srq
    }

    /// An SRQ, and a QP on port 2 that uses it.
    pub fn create_srq(&mut self, srqn: u32) -> (Srq, Qp) {
        let srq = self.prepare_srq();
        self.command_with(SW2HW_SRQ, srqn, &srq.context);
        let mut qp = self.prepare_qp(0x110, 2);
        qp.mailbox.put32(8 + 172, (1 << 24) | srqn);
        self.start_qp(&qp);
        (srq, qp)
    }
}

impl Qp {
    pub fn slot(&self, index: u32) -> u64 {
        self.address + u64::from(index % SQ_SIZE) * SQ_STRIDE
    }
}
