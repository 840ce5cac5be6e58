// SPDX-License-Identifier: GPL-2.0

//! Object numbers, and blocks of the translation table.

use crate::{buddy::Buddy, ids::Ids};
use kernel::prelude::*;

#[kunit_tests(ironband_mellanox_allocators)]
mod suite {
    use super::*;

    #[test]
    fn a_freed_number_waits_for_its_turn() -> Result {
        let ids = Ids::new(10..13)?;
        assert_eq!(ids.take()?.get(), 10);
        let held = ids.take()?;
        assert_eq!(held.get(), 11);
        assert_eq!(ids.take()?.get(), 12);
        assert_eq!(ids.take()?.get(), 10);
        assert_eq!(ids.take()?.get(), 12);
        Ok(())
    }

    #[test]
    fn numbers_run_out_and_come_back() -> Result {
        let ids = Ids::new(5..205)?;
        let mut held = KVec::new();
        for _ in 5..205 {
            held.push(ids.take()?, GFP_KERNEL)?;
        }
        assert_eq!(ids.take().err(), Some(ENOMEM));
        drop(held.remove(130));
        assert_eq!(ids.take()?.get(), 135);
        Ok(())
    }

    #[test]
    fn a_reserve_is_left_for_others() -> Result {
        let ids = Ids::new(0..3)?;
        let first = ids.take_leaving(2)?;
        assert_eq!(ids.take_leaving(2).err(), Some(ENOMEM));
        let second = ids.take()?;
        drop(first);
        assert_eq!(ids.take_leaving(2).err(), Some(ENOMEM));
        drop(second);
        ids.take_leaving(2).map(drop)
    }

    #[test]
    fn a_chosen_number_is_taken_once() -> Result {
        let ids = Ids::new(8..10)?;
        let held = ids.take_exactly(8)?;
        assert_eq!(ids.take_exactly(8).err(), Some(EBUSY));
        assert_eq!(ids.take_exactly(7).err(), Some(EINVAL));
        assert_eq!(ids.take_exactly(10).err(), Some(EINVAL));
        assert_eq!(ids.take()?.get(), 9);
        drop(held);
        assert_eq!(ids.take_exactly(8)?.get(), 8);
        assert_eq!(Ids::new(3..3).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn blocks_are_aligned_and_fill_gaps_first() -> Result {
        let mut buddy = Buddy::new(4)?;
        assert_eq!(buddy.allocate(0), Some(0));
        assert_eq!(buddy.allocate(2), Some(4));
        assert_eq!(buddy.allocate(1), Some(2));
        assert_eq!(buddy.allocate(0), Some(1));
        assert_eq!(buddy.allocate(3), Some(8));
        assert_eq!(buddy.allocate(0), None);
        assert_eq!(Buddy::new(4)?.allocate(5), None);
        assert_eq!(Buddy::new(4)?.allocate(31), None);
        Ok(())
    }

    #[test]
    fn only_buddies_merge() -> Result {
        let mut buddy = Buddy::new(2)?;
        for start in 0..4 {
            assert_eq!(buddy.allocate(0), Some(start));
        }
        buddy.release(1, 0);
        buddy.release(2, 0);
        assert_eq!(buddy.allocate(1), None);
        buddy.release(3, 0);
        assert_eq!(buddy.allocate(1), Some(2));
        Ok(())
    }

    #[test]
    fn churn_neither_overlaps_nor_loses_blocks() -> Result {
        let mut buddy = Buddy::new(7)?;
        let mut used = 0u128;
        let bits = |start: u32, order: u32| ((1u128 << (1 << order)) - 1) << start;
        let mut held = [None; 24];
        for step in 0..2000u32 {
            let random = step.wrapping_mul(0x9e37_79b9) >> 8;
            let slot = &mut held[random as usize % 24];
            let order = (random >> 12) % 5;
            if let Some((start, order)) = slot.take() {
                buddy.release(start, order);
                used &= !bits(start, order);
            } else if let Some(start) = buddy.allocate(order) {
                assert_eq!(used & bits(start, order), 0);
                used |= bits(start, order);
                *slot = Some((start, order));
            }
        }
        for (start, order) in held.into_iter().flatten() {
            buddy.release(start, order);
        }
        assert_eq!(buddy.allocate(7), Some(0));
        Ok(())
    }
}
