// SPDX-License-Identifier: MIT OR Apache-2.0

//! Connected QPs: their requests and contexts on any card, and a pair of them on ConnectX.

use std::time::Duration;

use super::*;

pub const RC: u8 = 0;
pub const UC: u8 = 1;
pub const XRC: u8 = 6;

pub const WRITE: u32 = 0x08;
pub const WRITE_WITH_IMMEDIATE: u32 = 0x09;
pub const SEND_WITH_IMMEDIATE: u32 = 0x0b;
pub const READ: u32 = 0x10;
pub const COMPARE_AND_SWAP: u32 = 0x11;
pub const FETCH_AND_ADD: u32 = 0x12;
pub const IMMEDIATE: u32 = 0x0102_0304;

// What a peer may do, as in a region. A QP's context has them in the other order.
pub const MAY_READ: u8 = 1;
pub const MAY_WRITE: u8 = 2;
pub const MAY_UPDATE: u8 = 4;
pub const MAY_ALL: u8 = 7;

// The syndromes of completions.
pub const TOO_LONG: u8 = 0x01;
pub const BAD_OPERATION: u8 = 0x02;
pub const BAD_LOCAL_KEY: u8 = 0x04;
pub const FLUSHED: u8 = 0x05;
pub const BAD_RESPONSE: u8 = 0x10;
pub const INVALID_REQUEST: u8 = 0x12;
pub const ACCESS_DENIED: u8 = 0x13;
pub const REMOTE_FAILURE: u8 = 0x14;
pub const NO_ANSWER: u8 = 0x15;
pub const NEVER_READY: u8 = 0x16;

pub const MTU: usize = 256;
pub const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 10);
pub const RNR_DELAY: Duration = Duration::from_micros(640);

/// Both ends of a connection get the same.
#[derive(Clone, Copy)]
pub struct Settings {
    pub service: u8,
    pub psn: u32,
    /// The code of [`ACK_TIMEOUT`], or 0 for none.
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub log_own_reads: u8,
    pub log_peer_reads: u8,
    pub rights: u8,
}

/// The states of path migration, as in byte 2 of a context.
pub const ARMED: u8 = 0x00;
pub const REARM: u8 = 0x08;
pub const MIGRATED: u8 = 0x18;

pub const RELIABLE: Settings = Settings {
    service: RC,
    psn: 0x12_3456,
    timeout: 10,
    retries: 7,
    rnr_retries: 7,
    log_own_reads: 2,
    log_peer_reads: 2,
    rights: MAY_ALL,
};

pub const UNRELIABLE: Settings = Settings {
    service: UC,
    ..RELIABLE
};

impl Settings {
    /// Writes what both families have in the same place. `path` is where the family has that.
    pub fn apply(self, context: &mut [u8], path: usize, lid: u16, qpn: u32) {
        context[1] = self.service;
        context[2] = MIGRATED;
        context[8] = (1 << 5) | 30;
        context.put32(20, qpn);
        context.put16(path + 6, lid);
        context[path + 8] = self.timeout << 3;
        context[113] = (self.log_own_reads << 5) | self.retries;
        context.put32(120, self.psn);
        context[145] = self.log_peer_reads << 5;
        context[146] = self.rights.reverse_bits();
        context.put32(148, (12 << 24) | self.psn);
    }
}

/// Memory that a peer is told of.
#[derive(Clone, Copy)]
pub struct Window {
    pub address: u64,
    pub key: u32,
}

impl Window {
    pub fn at(self, offset: usize) -> Self {
        Self {
            address: self.address + offset as u64,
            ..self
        }
    }

    /// The remote address segment.
    pub fn segment(self) -> Vec<u8> {
        let mut segment = vec![0; 16];
        segment.put64(0, self.address);
        segment.put32(8, self.key);
        segment
    }
}

/// The segment with the operands of an atomic operation.
pub fn operands(new: u64, expected: u64) -> Vec<u8> {
    [new, expected].map(u64::to_be_bytes).concat()
}

/// Bytes that differ from those of any other length, and have no period.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.u8(1..)).collect()
}

/// A signalled WQE of ConnectX.
pub fn request(opcode: u32, segments: &[&[u8]]) -> Vec<u8> {
    let mut wqe = vec![0; 16];
    wqe.put32(0, opcode);
    wqe.put32(8, 0xc);
    wqe.put32(12, IMMEDIATE);
    wqe.extend(segments.concat());
    wqe
}

/// Of ConnectX's completions: each request's count, and its opcode or else the syndrome.
pub fn outcomes(entries: &[[u8; 32]]) -> Vec<(u16, Result<u32, u8>)> {
    let outcome = |entry: &[u8; 32]| match entry[31] & 0x1f {
        0x1e => Err(entry[27]),
        opcode => Ok(opcode.into()),
    };
    let outcomes = entries.iter().map(|entry| (entry.be16(24), outcome(entry)));
    outcomes.collect()
}

impl Rig {
    /// Registers new memory that holds `bytes`. Its key is ConnectX's, or a mem-free card's.
    pub fn expose(&mut self, index: u32, bytes: &[u8], rights: u8) -> Window {
        let address = self.allocate(bytes.len() as u64);
        self.poke(address, bytes);
        let mut entry = region(index);
        entry[2] |= rights << 4;
        entry.put64(16, address);
        entry.put64(24, bytes.len() as u64);
        self.command_with(SW2HW_MPT, index, &entry);
        let key = index << 8;
        Window { address, key }
    }

    /// New memory, and its scatter entry.
    pub fn room(&mut self, length: usize) -> (u64, Vec<u8>) {
        let address = self.allocate(length as u64);
        (address, segment(length, KEY, address))
    }

    pub fn context_of(&mut self, qpn: u32) -> [u8; 248] {
        self.query::<256>(QUERY_QP, qpn).array(8)
    }

    pub fn state_of(&mut self, qpn: u32) -> u8 {
        self.context_of(qpn)[0] >> 4
    }
}

/// A QP on each port of a ConnectX card, connected through the switch.
pub struct Connected {
    pub rig: Rig,
    pub a: Qp,
    pub b: Qp,
}

impl Connected {
    /// The QPs are ready for RST2INIT.
    pub fn prepare(rig: Rig, settings: Settings) -> Self {
        Self::numbered(rig, settings, [0x120, 0x5_0121])
    }

    pub fn numbered(mut rig: Rig, settings: Settings, qpns: [u32; 2]) -> Self {
        let (mut a, mut b) = (rig.prepare_qp(qpns[0], 1), rig.prepare_qp(qpns[1], 2));
        for (qp, port, qpn) in [(&mut a, 2, qpns[1]), (&mut b, 1, qpns[0])] {
            settings.apply(&mut qp.mailbox[8..], 24, lid(port), qpn);
            qp.mailbox[8 + 114] = settings.rnr_retries << 5;
        }
        Self { rig, a, b }
    }

    pub fn start(mut self) -> Self {
        self.rig.start_qp(&self.a);
        self.rig.start_qp(&self.b);
        self
    }

    pub fn new(settings: Settings) -> Self {
        Self::prepare(Subnet::cx3().rig, settings).start()
    }

    /// Posts from `a`.
    pub fn post(&mut self, opcode: u32, segments: &[&[u8]]) {
        self.rig.send_wqe(&mut self.a, &request(opcode, segments));
    }

    /// Posts several requests from `a` with one doorbell.
    pub fn post_all(&mut self, wqes: &[Vec<u8>]) {
        for wqe in wqes {
            self.rig.publish(&mut self.a, wqe);
            self.rig.stamp(&self.a, self.a.sent + HEADROOM - 1);
        }
        self.rig.ring_send(&self.a);
    }

    pub fn send(&mut self, bytes: &[u8]) {
        let gather = self.rig.gathered(bytes);
        self.post(SEND, &[&gather]);
    }

    /// Gives `b` a receive request, and returns its buffer.
    pub fn receive(&mut self, length: usize) -> u64 {
        let (address, entry) = self.rig.room(length);
        let list = [entry, segment(0, 0x100, 0)].concat();
        self.rig.post_scatter_list(&mut self.b, &list);
        address
    }

    pub fn lose(&mut self, percent: u8) {
        self.rig.fabric.set_loss("a", percent).unwrap();
    }

    pub fn at_a(&mut self) -> Vec<(u16, Result<u32, u8>)> {
        outcomes(&self.rig.poll(&mut self.a.cq))
    }

    pub fn at_b(&mut self) -> Vec<(u16, Result<u32, u8>)> {
        outcomes(&self.rig.poll(&mut self.b.cq))
    }

    /// The kind and the subject of each event.
    pub fn events(&mut self) -> Vec<(u8, u32)> {
        let events = self.rig.events();
        let pairs = events.iter().map(|event| (event[1], event.low24(4)));
        pairs.collect()
    }

    pub fn states(&mut self) -> [u8; 2] {
        [self.a.qpn, self.b.qpn].map(|qpn| self.rig.state_of(qpn))
    }
}

impl AsMut<Rig> for Connected {
    fn as_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}
