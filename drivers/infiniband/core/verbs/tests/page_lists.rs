// SPDX-License-Identifier: GPL-2.0

//! Which pages a fast registration lists, and how much of its memory they cover.

use crate::verbs::fast_mr::list_pages;
use kernel::prelude::*;
use kernel_ext::dma::Segment;

/// The first address, the length and the pages, in a list with `room` for pages of 4 KiB.
fn listed(segments: &[(u64, u32)], room: usize) -> Result<(u64, u64, KVec<u64>)> {
    let mut pages = KVec::with_capacity(room, GFP_KERNEL)?;
    let segments = segments
        .iter()
        .map(|&(address, len)| Segment { address, len });
    let (first, len) = list_pages(segments, 12, |page| {
        (pages.len() < room).then(|| pages.push_within_capacity(page).ok())?
    });
    Ok((first, len, pages))
}

fn is(segments: &[(u64, u32)], room: usize, first: u64, len: u64, pages: &[u64]) -> bool {
    listed(segments, room).is_ok_and(|found| (found.0, found.1, &*found.2) == (first, len, pages))
}

#[kunit_tests(ironband_page_lists)]
mod suite {
    use super::*;

    #[test]
    fn segments_may_meet_anywhere_and_jump_between_pages() {
        let segments = [(0x1800, 0x100), (0x1900, 0x1700), (0x8000, 0x1001)];
        let pages = [0x1000, 0x2000, 0x8000, 0x9000];
        assert!(is(&segments, 4, 0x1800, 0x2801, &pages));
    }

    #[test]
    fn a_gap_within_a_page_ends_the_list() {
        let ends_early = [(0x1000, 0x800), (0x3000, 0x1000)];
        assert!(is(&ends_early, 4, 0x1000, 0x800, &[0x1000]));
        let starts_late = [(0x1000, 0x1000), (0x3001, 0x10)];
        assert!(is(&starts_late, 4, 0x1000, 0x1000, &[0x1000]));
    }

    #[test]
    fn a_full_list_covers_whole_pages() {
        assert!(is(
            &[(0x1800, 0x3000)],
            2,
            0x1800,
            0x1800,
            &[0x1000, 0x2000]
        ));
        let two = [(0x1000, 0x800), (0x1800, 0x1000)];
        assert!(is(&two, 1, 0x1000, 0x1000, &[0x1000]));
    }

    #[test]
    fn nothing_is_listed_at_the_end_of_the_address_space() {
        assert!(is(&[(u64::MAX - 10, 10)], 2, 0, 0, &[]));
        assert!(is(&[(u64::MAX - 10, 20)], 2, 0, 0, &[]));
    }

    /// Every byte that is covered must be where the card will look for it.
    #[test]
    fn random_segments_translate_to_themselves() -> Result {
        let mut seed = 1u32;
        let mut below = |bound: u32| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 12) % bound
        };
        for _ in 0..500 {
            // In steps of half a page, so that segments often meet or end with a page.
            let segments: [_; 4] =
                core::array::from_fn(|_| (u64::from(below(8)) << 11, (1 + below(4)) << 11));
            let (first, len, pages) = listed(&segments, 1 + below(8) as usize)?;
            let halves = segments
                .iter()
                .flat_map(|&(address, len)| (address..address + u64::from(len)).step_by(1 << 11));
            for (address, offset) in halves.zip((0..len).step_by(1 << 11)) {
                let place = first % 0x1000 + offset;
                assert_eq!(pages[place as usize >> 12] + place % 0x1000, address);
            }
            assert_eq!(pages.len() as u64, (first % 0x1000 + len).div_ceil(0x1000));
        }
        Ok(())
    }
}
