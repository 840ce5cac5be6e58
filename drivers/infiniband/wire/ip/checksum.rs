// SPDX-License-Identifier: GPL-2.0

//! The Internet checksum. Sums are of words in this machine's byte order, and are stored so too.

use zerocopy::FromBytes;

/// Adds up whole 32-bit words.
#[inline]
pub(super) fn sum_of(bytes: &[u8]) -> u64 {
    let word = |bytes: &[u8]| u64::from(u32::read_from_bytes(bytes).unwrap_or(0));
    bytes.chunks_exact(4).map(word).sum()
}

/// The one's complement sum of the 16-bit words that `sum` was made of (RFC 1071).
#[inline]
pub(super) fn fold(sum: u64) -> u16 {
    let (halves, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = halves + u32::from(carry);
    let (halves, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    halves + u16::from(carry)
}
