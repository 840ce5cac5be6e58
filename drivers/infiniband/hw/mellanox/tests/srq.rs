// SPDX-License-Identifier: GPL-2.0

//! The slots of an SRQ, as the card finds them.

use crate::{
    ids::Ids,
    ring::{Be32, QueueMemory, Record},
    srq::{shape, SharedRing, WqeCounter, WqeNaming},
    testing::{post_shared, sge, Slots, KEY},
};
use ib_core::{driver::SrqRing, verbs::SrqAttr};
use kernel::{prelude::*, sync::Arc};

struct Srq {
    ring: SharedRing<WqeCounter>,
    slots: Slots,
    record: Record<Be32>,
}

impl Srq {
    /// Four slots of 64 bytes, which have room for three segments each.
    fn new(naming: WqeNaming) -> Result<Self> {
        let shape = shape(
            SrqAttr {
                max_wr: 3,
                max_sge: 2,
            },
            32,
        )?;
        let memory = QueueMemory::without_card(shape.end() + size_of::<Be32>())?;
        let counter = WqeCounter::new(Record::new(&memory, shape.end())?);
        Ok(Self {
            ring: SharedRing::new(
                &memory,
                shape,
                naming,
                counter,
                &Arc::new(Ids::new(1..2)?.take()?, GFP_KERNEL)?,
            )?,
            slots: Slots::new(&memory, shape)?,
            record: Record::new(&memory, shape.end())?,
        })
    }

    fn links(&self) -> [u32; 4] {
        [0, 1, 2, 3].map(|slot| self.slots.word(slot, 0))
    }
}

#[kunit_tests(ironband_mellanox_srq)]
mod suite {
    use super::*;

    #[test]
    fn every_entry_of_every_slot_starts_with_the_invalid_key() -> Result {
        let srq = Srq::new(WqeNaming::INDEX)?;
        let blank = [0, 0x100, 0, 0];
        for slot in 0..4 {
            assert!(srq.slots.has(slot, 4, [blank; 3].as_flattened()));
        }
        Ok(())
    }

    #[test]
    fn a_short_list_ends_with_it_too() -> Result {
        let mut srq = Srq::new(WqeNaming::INDEX)?;
        // The fifth is in the slot of the first.
        for len in [2, 2, 2, 2, 1] {
            let slot = post_shared(&mut srq.ring, &[sge(4), sge(9)][..len]);
            srq.ring.free_wqe(slot);
        }
        assert!(srq.slots.has(0, 4, &[4, KEY, 1, 0x4000, 0, 0x100, 0, 0]));
        assert!(srq.slots.has(1, 8, &[9, KEY, 1, 0x9000, 0, 0x100, 0, 0]));
        assert_eq!(srq.record.get(), 0);
        srq.ring.ring_doorbell();
        assert_eq!(srq.record.get(), 5);
        Ok(())
    }

    #[test]
    fn slots_are_used_again_in_the_order_of_their_completions() -> Result {
        let mut srq = Srq::new(WqeNaming { shift: 6, tag: 1 })?;
        assert_eq!(srq.links(), [0x41, 0x81, 0xc1, 0x01]);
        assert_eq!([(); 3].map(|()| post_shared(&mut srq.ring, &[])), [0, 1, 2]);
        for address in [0x84, 0x04, 0x44] {
            srq.ring.free_wqe(srq.ring.wqe_index(address));
        }
        assert_eq!(srq.links(), [0x41, 0x81, 0x01, 0x81]);
        assert_eq!([(); 3].map(|()| post_shared(&mut srq.ring, &[])), [3, 2, 0]);
        Ok(())
    }

    #[test]
    fn a_slot_is_at_most_512_bytes() {
        let stride = |max_sge| shape(SrqAttr { max_wr: 8, max_sge }, 64).map(|shape| shape.stride);
        assert_eq!(
            [1, 4, 31, 32].map(stride),
            [Ok(64), Ok(128), Ok(512), Err(EINVAL)]
        );
    }
}
