// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work queues, in either mode.

use std::time::Duration;

use super::driver::*;
use crate::{
    engine::opcode::*,
    tests::rig::{INIT2RTR, QKEY, RST2INIT, RTR2RTS, segment},
};

pub const SLOTS: u32 = 512;
pub const RQ_STRIDE: u32 = 64;
pub const SQ_STRIDE: u32 = 128;
pub const SRQN: u32 = 0x80;
const SRQ_SLOTS: u32 = 8;
pub const WAITS: u32 = 1 << 7;

pub const SIGNALLED: u8 = 0x09;
pub const SOLICITED: u8 = 0x02;

pub struct Qp {
    pub qpn: u32,
    pub cq: Ring,
    /// Of its receive queue, which the send queue follows.
    pub address: u64,
    pub send_record: u64,
    pub receive_record: u64,
    /// For its transitions: the mask of optional parameters, and from byte 8 the context.
    pub mailbox: [u8; 256],
    pub sent: u32,
    pub posted: u32,
}

impl Qp {
    pub fn receive_slot(&self, count: u32) -> u64 {
        self.address + u64::from(count % SLOTS * RQ_STRIDE)
    }

    pub fn send_slot(&self, count: u32) -> u64 {
        self.address + u64::from(SLOTS * RQ_STRIDE + count % SLOTS * SQ_STRIDE)
    }
}

#[derive(Clone)]
pub struct Send {
    pub opcode: u32,
    pub fenced: bool,
    pub wqe: Vec<u8>,
}

/// The vector of the port's own LID, so that packets come straight back.
pub fn vector() -> [u8; 32] {
    let mut vector = [0; 32];
    vector.put32(0, (1 << 24) | PD);
    vector.put16(6, LID);
    vector[10] = 0x30;
    vector[31] = 2;
    vector
}

/// An open HCA with two UD QPs on its first port.
pub struct Pair {
    pub driver: Driver,
    pub a: Qp,
    pub b: Qp,
}

impl AsMut<Rig> for Pair {
    fn as_mut(&mut self) -> &mut Rig {
        &mut self.driver.rig
    }
}

impl Pair {
    pub fn seeded(card: &str, seed: u64) -> Self {
        let mut driver = Driver::open(card, seed);
        // The high bits of a QPN, and of its CQ's number, are the driver's to choose.
        let (a, b) = (driver.create_qp(0x408), driver.create_qp(0x7_0409));
        Self { driver, a, b }
    }

    pub fn new(card: &str) -> Self {
        Self::seeded(card, 0)
    }

    /// Sends a packet from `a` that `b` has room for.
    pub fn ping(&mut self) {
        self.driver.receive(&mut self.b, 1);
        let send = self.driver.datagram(self.b.qpn, b"ping");
        self.driver.send(&mut self.a, &[send]);
    }
}

impl Driver {
    /// A QP's memory, context and own CQ, ready for RST2INIT.
    pub fn prepare_qp(&mut self, qpn: u32) -> Qp {
        let (cq, context) = self.cq_context(qpn, 10);
        self.rig.command_with(SW2HW_CQ, qpn, &context);
        let address = self.rig.allocate((SLOTS * (RQ_STRIDE + SQ_STRIDE)).into());
        let mut qp = Qp {
            qpn,
            cq,
            address,
            send_record: 0,
            receive_record: 0,
            mailbox: [0; 256],
            sent: 0,
            posted: 0,
        };
        let send_base = qp.send_slot(0) as u32;
        let context = &mut qp.mailbox[8..];
        context[1] = if qpn & !3 == SPECIAL_QPS { 7 } else { 3 };
        context.put(8, &[(4 << 5) | 11, (9 << 3) | 2, (9 << 3) | 3]);
        let words = [
            (12, UAR),
            (32, 1 << 24),
            (100, PD),
            (104, (address >> 32) as u32),
            (108, self.key(MPT)),
            (124, qpn),
            (128, send_base),
            (144, 1 << 3),
            (156, qpn),
            (160, address as u32),
            (168, QKEY),
        ];
        words
            .into_iter()
            .for_each(|(offset, value)| context.put32(offset, value));
        if self.mem_free {
            let (send, receive) = (self.record(3, qpn), self.record(4, qpn));
            context.put32(132, send.0);
            context.put32(164, receive.0);
            (qp.send_record, qp.receive_record) = (send.1, receive.1);
        }
        for count in 0..SLOTS {
            let mut slot = segment(0, 0x100, 0).repeat(4);
            slot.put32(
                0,
                qp.receive_slot(count + 1) as u32 | u32::from(!self.mem_free),
            );
            slot.put32(4, if self.mem_free { 4 } else { 0 });
            self.rig.poke(qp.receive_slot(count), &slot);
        }
        qp
    }

    pub fn start_qp(&mut self, qp: &Qp) {
        for transition in [RST2INIT, INIT2RTR, RTR2RTS] {
            self.rig.command_with(transition, qp.qpn, &qp.mailbox);
        }
    }

    pub fn create_qp(&mut self, qpn: u32) -> Qp {
        let qp = self.prepare_qp(qpn);
        self.start_qp(&qp);
        qp
    }

    /// Puts `bytes` in memory, and returns their gather entry.
    pub fn gathered(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut entry = self.rig.gathered(bytes);
        entry.put32(4, self.key(MPT));
        entry
    }

    /// A signalled send. In Tavor mode its vector is in host memory, at the address in byte 24.
    pub fn datagram_by(&mut self, vector: [u8; 32], qpn: u32, payload: &[u8]) -> Send {
        let mut wqe = vec![0; 64];
        wqe[11] = SIGNALLED;
        if self.mem_free {
            wqe.put(16, &vector);
        } else {
            wqe.put(20, &self.gathered(&vector)[4..]);
        }
        wqe.put32(48, qpn);
        wqe.put32(52, QKEY);
        wqe.extend(self.gathered(payload));
        Send {
            opcode: 0x0a,
            fenced: false,
            wqe,
        }
    }

    pub fn datagram(&mut self, qpn: u32, payload: &[u8]) -> Send {
        self.datagram_by(vector(), qpn, payload)
    }

    /// Writes a chain, its links and the record. Returns the doorbell that announces it.
    pub fn link_sends(&mut self, qp: &mut Qp, chain: &[Send]) -> u64 {
        let head = qp.sent;
        for send in chain {
            let (slot, previous) = (qp.send_slot(qp.sent), qp.send_slot(qp.sent + SLOTS - 1));
            let waits = if self.mem_free || qp.sent == head {
                WAITS
            } else {
                0
            };
            let kept = if self.mem_free { 8 } else { 0 };
            self.rig.poke(slot + kept, &send.wqe[kept as usize..]);
            self.rig.poke32(previous, slot as u32 | send.opcode);
            self.rig.poke32(
                previous + 4,
                waits | (u32::from(send.fenced) << 6) | (send.wqe.len() as u32 / 16),
            );
            qp.sent += 1;
        }
        let place = if self.mem_free {
            self.rig.poke32(qp.send_record, qp.sent & 0xffff);
            ((chain.len() as u32) << 24) | ((head & 0xffff) << 8)
        } else {
            qp.send_slot(head) as u32
        };
        let Send {
            opcode,
            fenced,
            wqe,
        } = &chain[0];
        doorbell(
            place | (u32::from(*fenced) << 5) | opcode,
            (qp.qpn << 8) | (wqe.len() as u32 / 16),
        )
    }

    /// Lets the card fetch what it fetches late.
    pub fn finish(&mut self) {
        self.rig.wait(Duration::from_millis(1));
    }

    pub fn send(&mut self, qp: &mut Qp, chain: &[Send]) {
        let doorbell = self.link_sends(qp, chain);
        self.ring(SEND_DOORBELL, doorbell);
        self.finish();
    }

    /// Writes requests for one buffer. Returns where the payload will be, and Tavor's doorbell.
    pub fn link_receives(&mut self, qp: &mut Qp, count: u32) -> (u64, u64) {
        let (buffer, first) = (self.rig.allocate(PAGE), qp.receive_slot(qp.posted));
        let entry = segment(PAGE as usize, self.key(MPT), buffer);
        for _ in 0..count {
            let slot = qp.receive_slot(qp.posted);
            self.rig.poke(slot + 16, &entry);
            if !self.mem_free {
                self.rig.poke32(slot + 4, WAITS);
                self.rig
                    .poke32(qp.receive_slot(qp.posted + SLOTS - 1) + 4, WAITS | 2);
            }
            qp.posted += 1;
        }
        (
            buffer + 40,
            doorbell(first as u32 | 2, (qp.qpn << 8) | (count % 256)),
        )
    }

    /// Returns where the payload will be.
    pub fn receive(&mut self, qp: &mut Qp, count: u32) -> u64 {
        let (payload, doorbell) = self.link_receives(qp, count);
        if self.mem_free {
            self.rig.poke32(qp.receive_record, qp.posted & 0xffff);
        } else {
            self.ring(RECEIVE_DOORBELL, doorbell);
        }
        payload
    }

    /// An SRQ whose entries are linked backwards: 0, 7, 6 and so on. Returns its address, that of
    /// its record, and a QP that uses it.
    pub fn create_srq(&mut self) -> (u64, u64, Qp) {
        let address = self.rig.allocate((SRQ_SLOTS * RQ_STRIDE).into());
        let slot = |index: u32| address + u64::from(index % SRQ_SLOTS * RQ_STRIDE);
        for index in 0..SRQ_SLOTS {
            let mut entry = segment(0, 0x100, 0).repeat(4);
            entry.put64(0, doorbell(slot(index + SRQ_SLOTS - 1) as u32 | 1, WAITS));
            self.rig.poke(slot(index), &entry);
        }
        let (mut context, mut record) = ([0; 64], 0);
        let words = if self.mem_free {
            let index;
            (index, record) = self.record(5, SRQN);
            context.put64(16, address);
            [
                (0, (3 << 24) | SRQN),
                (4, self.key(MPT)),
                (8, index),
                (12, (2 << 29) | UAR),
                (24, PD),
            ]
        } else {
            [
                (0, (address >> 32) as u32),
                (4, 4),
                (8, PD),
                (12, self.key(MPT)),
                (16, UAR),
            ]
        };
        words
            .into_iter()
            .for_each(|(offset, value)| context.put32(offset, value));
        self.rig.command_with(SW2HW_SRQ, SRQN, &context);
        let mut qp = self.prepare_qp(0x410);
        qp.mailbox.put32(8 + 172, (1 << 24) | SRQN);
        self.start_qp(&qp);
        (address, record, qp)
    }
}
