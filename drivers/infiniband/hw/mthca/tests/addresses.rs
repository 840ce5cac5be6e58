// SPDX-License-Identifier: GPL-2.0

//! Address vectors, static rates and keys.

use crate::{
    ah::{encode, static_rate},
    mode::{
        memfree::{self, Variant},
        tavor::{self, vectors::Table},
        Key, StaticRate,
    },
};
use ib_core::verbs::AhAttr;
use ib_mellanox::{ah::handle, icm::Extent, layout::Layout, testing::FAR};
use ib_wire::{PortNum, Rate};
use kernel::prelude::*;
use kernel_ext::pci::Window;

const VECTORS: u32 = 1 << 15;

/// On a 4x DDR port with 32 GIDs.
fn memfree_vector(attr: &AhAttr) -> Result<([u8; 32], AhAttr)> {
    let slow_down = |wanted, port| memfree::static_rate(wanted, port, 0xf);
    encode(attr, 0x1234, 32, static_rate(attr, 20_000, slow_down))
}

fn words(attr: &AhAttr) -> Result<[u32; 8]> {
    Ok(Layout::decode(&memfree_vector(attr)?.0))
}

#[kunit_tests(ironband_mthca_addresses)]
mod suite {
    use super::*;

    #[test]
    fn a_global_vector_counts_the_gids_of_both_ports() -> Result {
        let global = words(&FAR)?;
        assert_eq!(
            global[..4],
            [0x0100_1234, 0x0081_0007, 0x0002_3009, 0x3ab1_2345]
        );
        assert_eq!(global[4..], [0xdddd_dddd; 4]);
        let port = PortNum::new(2).ok_or(EINVAL)?;
        assert_eq!(
            words(&AhAttr { port, ..FAR })?[..3],
            [0x0200_1234, 0x0081_0007, 0x0022_3009]
        );
        Ok(())
    }

    #[test]
    fn a_local_vector_ends_in_2() -> Result {
        let (static_rate, grh) = (Rate::from_code(3).ok_or(EINVAL)?, None);
        let local = words(&AhAttr {
            static_rate,
            grh,
            ..FAR
        })?;
        assert_eq!(
            local,
            [
                0x0100_1234,
                0x0001_0007,
                0x0000_3300,
                0x3000_0000,
                0,
                0,
                0,
                2
            ]
        );
        Ok(())
    }

    #[test]
    fn a_handle_reads_back_with_the_rate_that_the_card_keeps_to() -> Result {
        // The port's, 2.5, 5, 10, 14 and 40 Gb/s.
        for (asked, given) in [(0, 6), (2, 2), (5, 5), (3, 3), (11, 3), (7, 6)] {
            let [asked, given] = [asked, given].map(|code| AhAttr {
                static_rate: Rate::from_code(code).unwrap_or_default(),
                ..FAR
            });
            let (vector, kept) = memfree_vector(&asked)?;
            assert_eq!(
                handle(kept, &vector, (), GFP_KERNEL)?.ops.query(),
                Ok(given)
            );
        }
        Ok(())
    }

    #[test]
    fn each_mode_has_its_own_codes_for_rates() {
        let rate = |code, mbps| StaticRate { code, mbps };
        for (wanted, supported, in_tavor, in_memfree) in [
            (2_500, 0xf, rate(1, 2_500), rate(2, 2_500)),
            (5_000, 0xf, rate(3, 5_000), rate(1, 5_000)),
            (10_000, 0xf, rate(2, 10_000), rate(3, 10_000)),
            (14_000, 0xf, rate(0, 20_000), rate(3, 10_000)),
            (10_000, 0x3, rate(1, 2_500), rate(1, 2_500)),
        ] {
            assert_eq!(tavor::static_rate(wanted, 20_000, supported), in_tavor);
            assert_eq!(memfree::static_rate(wanted, 20_000, supported), in_memfree);
        }
    }

    #[test]
    fn tavors_table_fills_up_and_takes_its_entries_back() -> Result {
        let extent = Extent {
            base: 0xe600_0000,
            ..Extent::new(32u32, VECTORS)
        };
        let table = Table::new(Window::without_device(1 << 20)?, extent)?;
        let word = |offset: usize| table.window().read(offset / 8);
        let (vector, _) = memfree_vector(&FAR)?;
        let mut slots = KVVec::with_capacity(VECTORS as usize, GFP_KERNEL)?;
        for _ in 0..VECTORS {
            slots.push(table.store(&vector).ok_or(ENOMEM)?, GFP_KERNEL)?;
        }
        assert!(table.store(&vector).is_none());
        assert_eq!(slots.last().map(|slot| slot.address()), Some(0xe60f_ffe0));
        assert_eq!(word(0xf_ffe0)? >> 32, 0x0100_1234);
        assert_eq!(word(0xf_ffe8)? as u32, 0x3ab1_2345);

        slots.remove(1)?;
        let again = table.store(&[0x77; 32]);
        assert_eq!(again.map(|slot| slot.address()), Some(0xe600_0020));
        assert_eq!(
            [word(0x38)? >> 32, word(0x40)? >> 32],
            [0x7777_7777, 0x0100_1234]
        );
        Ok(())
    }

    #[test]
    fn sinai_repeats_bit_3_of_a_key() {
        let key = |stored, local| Key { stored, local };
        assert_eq!(Variant::Arbel.key(0x2_0018), key(0x2_0018, 0x0200_1800));
        assert_eq!(Variant::Sinai.key(0x2_0017), key(0x2_0017, 0x0200_1700));
        assert_eq!(Variant::Sinai.key(0x2_0018), key(0x82_0018, 0x8200_1800));
    }
}
