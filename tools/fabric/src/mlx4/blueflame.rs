// SPDX-License-Identifier: MIT OR Apache-2.0

//! BlueFlame: a program copies a short WQE to the card, in place of ringing the send doorbell.

use std::collections::BTreeMap;

use crate::{
    engine::{device::UAR_PAGE, wqe::UNIT},
    fields::Fields,
    rules::{Checked, require},
};

/// The size of a register, whose halves are used in turn.
pub const REGISTER: u64 = 512;
const HALF: u64 = REGISTER / 2;
/// A copy is padded to a multiple of this.
const CHUNK: usize = 64;

/// The copies that are under way, by the offset of their half of a register.
#[derive(Default)]
pub struct Copies(BTreeMap<u64, Vec<u8>>);

impl Copies {
    /// Takes a write at `offset` in the BlueFlame pages. Once a WQE is whole, this returns the
    /// number of the page and that of the QP. The card then reads the WQE from the send queue,
    /// where it also has to be.
    pub fn write(&mut self, offset: u64, data: &[u8]) -> Checked<Option<(u32, u32)>> {
        let start = offset - offset % HALF;
        // A program may be killed half way through a copy, and the next one starts afresh.
        let begun = self.0.remove(&start).filter(|_| offset != start);
        let mut copy = begun.unwrap_or_default();
        require!(
            offset % HALF == copy.len() as u64,
            BlueflameCopy,
            "a write at {offset:#x} follows {} bytes of a WQE",
            copy.len()
        );
        copy.extend(data);
        if let Some(size) = copy.get(7).map(|size| usize::from(size & 0x3f) * UNIT) {
            require!(
                (UNIT..=HALF as usize).contains(&size),
                BlueflameCopy,
                "a WQE of {size} bytes"
            );
            if copy.len() >= size.next_multiple_of(CHUNK) {
                return Ok(Some(((offset / UAR_PAGE) as u32, copy.be32(4) >> 8)));
            }
        }
        self.0.insert(start, copy);
        Ok(None)
    }
}
