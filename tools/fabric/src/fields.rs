// SPDX-License-Identifier: MIT OR Apache-2.0

//! Big-endian fields at fixed offsets of buffers whose size the caller knows.

pub trait Fields {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N];
    fn put(&mut self, offset: usize, bytes: &[u8]);

    fn be16(&self, offset: usize) -> u16 {
        u16::from_be_bytes(self.array(offset))
    }

    fn be32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.array(offset))
    }

    /// The low 24 bits of a word: the width of queue numbers, indices and PSNs.
    fn low24(&self, offset: usize) -> u32 {
        self.be32(offset) & MASK_24
    }

    fn be64(&self, offset: usize) -> u64 {
        u64::from_be_bytes(self.array(offset))
    }

    fn put16(&mut self, offset: usize, value: u16) {
        self.put(offset, &value.to_be_bytes());
    }

    fn put32(&mut self, offset: usize, value: u32) {
        self.put(offset, &value.to_be_bytes());
    }

    fn put64(&mut self, offset: usize, value: u64) {
        self.put(offset, &value.to_be_bytes());
    }
}

impl Fields for [u8] {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self[offset..offset + N]);
        bytes
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}

pub const MASK_24: u32 = 0xff_ffff;

/// How far the 24-bit counter `ahead` has run past `behind`.
pub fn distance24(ahead: u32, behind: u32) -> u32 {
    ahead.wrapping_sub(behind) & MASK_24
}

/// Whether bit `number` of `value` is set.
pub fn bit(value: impl Into<u64>, number: u32) -> bool {
    (value.into() >> number) & 1 != 0
}
