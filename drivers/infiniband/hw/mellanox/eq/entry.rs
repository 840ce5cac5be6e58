// SPDX-License-Identifier: GPL-2.0

//! An entry of an EQ.

#![allow(unsafe_code)]

use crate::{
    cells,
    ring::{Be32, Byte},
};

const COMPLETION: u8 = 0x00;

cells! {
    /// An event.
    pub struct Eqe[32] {
        /// Unused.
        _reserved0: Byte,
        /// What has happened.
        kind: Byte,
        /// Unused.
        _reserved2: Byte,
        /// More of what has happened.
        subtype: Byte,
        /// The details, which depend on the kind.
        data: [Be32; 6],
        /// Unused.
        _reserved28: [Byte; 3],
        /// The top bit says whose turn it is, in the family's own way.
        owner: Byte,
    }
}

impl Eqe {
    /// Whether a CQ has the completion that it was armed for.
    #[inline]
    pub fn is_completion(&self) -> bool {
        self.kind.get() == COMPLETION
    }

    /// The number of the CQ or QP that the event is about.
    #[inline]
    pub fn object(&self) -> u32 {
        self.data[0].get() & 0xff_ffff
    }

    /// The 64-bit detail that starts at word `index`.
    pub fn long(&self, index: usize) -> u64 {
        (u64::from(self.data[index].get()) << 32) | u64::from(self.data[index + 1].get())
    }
}
