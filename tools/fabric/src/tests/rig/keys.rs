// SPDX-License-Identifier: MIT OR Apache-2.0

//! ConnectX's fast regions and memory windows, and the requests that change their keys.

use super::*;

pub const SEND_WITH_INVALIDATE: u32 = 0x01;
pub const BIND: u32 = 0x18;
pub const FAST_REGISTER: u32 = 0x19;
pub const LOCAL_INVALIDATE: u32 = 0x1b;

/// The syndrome of a memory management error.
pub const KEY_REFUSED: u8 = 0x06;

/// The index of the rig's fast region, and the key that it is made with.
pub const FAST_MPT: u32 = 0x190;
pub const FAST_KEY: u32 = FAST_MPT << 8;
pub const FAST_PAGES: usize = 4;
/// An address in a fast region's first page, which is not one on the bus.
pub const IOVA: u64 = 0x7000_0123;

fn strongly_ordered(opcode: u32, segment: &[u8]) -> Vec<u8> {
    let mut wqe = request(opcode, &[segment]);
    wqe[11] |= 0x80;
    wqe
}

pub fn local_invalidate(key: u32) -> Vec<u8> {
    let mut segment = [0; 32];
    segment.put32(8, key);
    strongly_ordered(LOCAL_INVALIDATE, &segment)
}

pub fn send_with_invalidate(key: u32, segments: &[&[u8]]) -> Vec<u8> {
    let mut wqe = request(SEND_WITH_INVALIDATE, segments);
    wqe.put32(12, key);
    wqe
}

#[derive(Clone, Copy)]
pub struct FastRegister {
    pub key: u32,
    /// Bit 0 for reading, and bit 1 for writing.
    pub local_rights: u8,
    pub rights: u8,
    pub list: u64,
    pub page_shift: u32,
    pub start: u64,
    pub length: u64,
}

impl FastRegister {
    pub fn wqe(self) -> Vec<u8> {
        let mut segment = [0; 48];
        segment[0] = (self.rights << 5) | (self.local_rights << 3);
        segment.put32(4, self.key);
        segment.put64(8, self.list);
        segment.put64(16, self.start);
        segment.put64(24, self.length);
        segment.put32(36, self.page_shift);
        strongly_ordered(FAST_REGISTER, &segment)
    }

    pub fn window(self) -> Window {
        Window {
            address: self.start,
            key: self.key,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Bind {
    pub is_type_2: bool,
    pub is_zero_based: bool,
    pub rkey: u32,
    pub lkey: u32,
    pub rights: u8,
    pub address: u64,
    pub length: u64,
}

impl Bind {
    pub fn wqe(self) -> Vec<u8> {
        let mut segment = [0; 32];
        segment[0] = self.rights << 5;
        segment[4] = (u8::from(self.is_type_2) << 7) | (u8::from(self.is_zero_based) << 6);
        segment.put32(8, self.rkey);
        segment.put32(12, self.lkey);
        segment.put64(16, self.address);
        segment.put64(24, self.length);
        strongly_ordered(BIND, &segment)
    }

    pub fn window(self) -> Window {
        Window {
            address: if self.is_zero_based { 0 } else { self.address },
            key: self.rkey,
        }
    }
}

pub fn window_entry(index: u32, is_type_2: bool) -> [u8; 64] {
    let mut entry = [0; 64];
    entry.put32(8, index);
    entry.put32(12, PD);
    if is_type_2 {
        (entry[0], entry[7], entry[12]) = (0x30, 0x80, 0x03);
    }
    entry
}

impl Rig {
    /// The entry of a free region, whose MTT entries are not present.
    pub fn fast_entry(&mut self) -> [u8; 64] {
        let mut entry = [0; 64];
        entry.put32(0, 0x3002_0100);
        entry.put32(8, FAST_MPT);
        entry.put32(12, 0x1b00_0000 | PD);
        entry.put64(44, self.next_mtt);
        entry.put32(52, FAST_PAGES as u32);
        self.next_mtt += 8 * FAST_PAGES as u64;
        entry
    }

    /// A request for all of the fast region from [`IOVA`] on, and its pages, out of order.
    pub fn fast_register(&mut self, key_byte: u8) -> (FastRegister, [u64; FAST_PAGES]) {
        let mut pages = [0; FAST_PAGES].map(|_| self.allocate(PAGE));
        pages.reverse();
        let list = self.allocate(PAGE);
        self.poke(
            list,
            pages.map(|page| (page | 1).to_be_bytes()).as_flattened(),
        );
        let request = FastRegister {
            key: FAST_KEY | u32::from(key_byte),
            local_rights: 3,
            rights: MAY_ALL,
            list,
            page_shift: PAGE.ilog2(),
            start: IOVA,
            length: FAST_PAGES as u64 * PAGE - IOVA % PAGE,
        };
        (request, pages)
    }
}

impl Connected {
    /// The QPs may register, as the kernel's do, and there is a fast region.
    pub fn registering(card: &str, settings: Settings, change: fn(&mut [u8; 64])) -> Self {
        let mut link = Self::prepare(Subnet::new(card, 0).rig, settings);
        for qp in [&mut link.a, &mut link.b] {
            qp.mailbox[8 + 114] |= 0x08;
        }
        let mut entry = link.rig.fast_entry();
        change(&mut entry);
        link.rig.command_with(SW2HW_MPT, FAST_MPT, &entry);
        link.start()
    }

    pub fn with_fast_region() -> Self {
        Self::registering("cx3", RELIABLE, |_| ())
    }

    /// Posts from `a`, and returns how the request has ended.
    #[track_caller]
    pub fn run_at_a(&mut self, wqe: &[u8]) -> Result<u32, u8> {
        self.rig.send_wqe(&mut self.a, wqe);
        only(&self.at_a())
    }

    #[track_caller]
    pub fn run_at_b(&mut self, wqe: &[u8]) -> Result<u32, u8> {
        self.rig.send_wqe(&mut self.b, wqe);
        only(&self.at_b())
    }

    /// Has `a` write to memory that `b` has exposed.
    #[track_caller]
    pub fn write_to(&mut self, window: Window, bytes: &[u8]) -> Result<u32, u8> {
        let gather = self.rig.gathered(bytes);
        self.run_at_a(&request(WRITE, &[&window.segment(), &gather]))
    }
}

#[track_caller]
fn only(outcomes: &[(u16, Result<u32, u8>)]) -> Result<u32, u8> {
    assert_eq!(outcomes.len(), 1, "{outcomes:x?}");
    outcomes[0].1
}
