// SPDX-License-Identifier: GPL-2.0

//! Mailbox layouts, and the memory of queues.

use crate::{
    layout,
    layout::{Encode, Layout},
    ring::{copy_into, overlay, Be32, Byte, QueueMemory, Record, Ring, Shape},
};
use kernel::{page::PAGE_SIZE, prelude::*};

layout! {
    #[derive(PartialEq)]
    struct Sample[12] {
        1 => byte: u8,
        2 => halves: [u16; 2],
        8 => word: u32,
    }
}

fn shape(start: usize, entries: u32, stride: usize) -> Shape {
    Shape {
        start,
        entries,
        stride,
    }
}

#[kunit_tests(ironband_mellanox_memory)]
mod suite {
    use super::*;

    #[test]
    fn a_layout_is_big_endian_and_leaves_gaps_alone() {
        let sample = Sample {
            byte: 1,
            halves: [0x0203, 0x0405],
            word: 0x0607_0809,
        };
        let mut bytes = [0xee; 12];
        sample.encode(&mut bytes);
        assert_eq!(bytes, [0xee, 1, 2, 3, 4, 5, 0xee, 0xee, 6, 7, 8, 9]);
        assert!(Sample::decode(&bytes) == sample);
        assert!(Sample::decode(&bytes[..10]) == Sample { word: 0, ..sample });
    }

    #[test]
    fn a_ring_spans_pages_and_wraps() -> Result {
        let memory = QueueMemory::without_card(3 * PAGE_SIZE)?;
        let ring = Ring::<Be32>::new(&memory, shape(PAGE_SIZE, 4, PAGE_SIZE / 2), 8..16)?;
        ring.units(u32::MAX)[1].set(0x0102_0304);
        let bytes = Record::<[Byte; 4]>::new(&memory, 5 * PAGE_SIZE / 2 + 12)?;
        assert_eq!(bytes.each_ref().map(Byte::get), [1, 2, 3, 4]);
        assert_eq!(ring.units(3).len(), 2);
        let laps = [3, 4, 7, 8].map(|counter| ring.owner_bit(counter));
        assert_eq!(laps, [false, true, true, false]);
        Ok(())
    }

    #[test]
    fn a_ring_that_does_not_fit_is_refused() -> Result {
        let memory = QueueMemory::without_card(2 * PAGE_SIZE)?;
        let refuses = |shape, used| Ring::<Be32>::new(&memory, shape, used).is_err();
        assert!(!refuses(shape(0, 2, PAGE_SIZE), 0..PAGE_SIZE));
        assert!(refuses(shape(0, 4, PAGE_SIZE), 0..4));
        assert!(refuses(shape(0, 3, 64), 0..64));
        assert!(refuses(shape(0, 2, 64), 0..68));
        assert!(refuses(shape(0, 2, 64), 0..0));
        assert!(refuses(shape(2, 2, 64), 0..64));
        assert!(refuses(shape(PAGE_SIZE - 32, 1, 64), 0..64));
        Ok(())
    }

    #[test]
    fn copies_and_overlays_stay_within_an_entry() -> Result {
        let memory = QueueMemory::without_card(PAGE_SIZE)?;
        let ring = Ring::<Be32>::new(&memory, shape(0, 2, 8), 0..8)?;
        assert_eq!(copy_into(ring.units(0), 5, &[1, 2, 3, 4]), None);
        assert_eq!(copy_into(ring.units(0), 5, &[1, 2, 3]), Some(()));
        let (words, rest) = overlay::<[Be32; 2], _>(ring.units(0)).ok_or(EINVAL)?;
        assert_eq!((words[1].get(), rest.len()), (0x0001_0203, 0));
        assert!(overlay::<[Be32; 3], _>(ring.units(0)).is_none());
        assert_eq!(ring.first(1).get(), 0);
        Ok(())
    }
}
