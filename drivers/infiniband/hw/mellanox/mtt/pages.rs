// SPDX-License-Identifier: GPL-2.0

//! Cuts spans of bus addresses into the pages of one size that a card translates by.

use core::ops::Range;
use kernel::page::PAGE_SHIFT;

/// The largest page of any card, as a power of two.
const LOG_MAX_SIZE: u32 = 31;

/// The largest pages, as a power of two, that fit `spans` if work requests call their first byte
/// `address`. Only the first and the last page may reach beyond the spans.
pub fn largest(spans: &[Range<u64>], address: u64) -> u32 {
    let start = spans.first().map_or(0, |span| span.start);
    let seams = spans
        .windows(2)
        .fold(0, |bits, pair| bits | pair[0].end | pair[1].start);
    let unaligned = (seams | (start ^ address)) >> PAGE_SHIFT;
    (PAGE_SHIFT as u32 + unaligned.trailing_zeros()).min(LOG_MAX_SIZE)
}

fn numbers(span: &Range<u64>, log_size: u32) -> Range<u64> {
    span.start >> log_size..((span.end - 1) >> log_size) + 1
}

/// How many pages of `1 << log_size` there are.
pub fn count(spans: &[Range<u64>], log_size: u32) -> usize {
    let numbers = spans.iter().map(|span| numbers(span, log_size));
    numbers
        .map(|numbers| (numbers.end - numbers.start) as usize)
        .sum()
}

/// Their addresses.
pub fn of(spans: &[Range<u64>], log_size: u32) -> impl Iterator<Item = u64> + '_ {
    let numbers = spans.iter().flat_map(move |span| numbers(span, log_size));
    numbers.map(move |number| number << log_size)
}
