// SPDX-License-Identifier: GPL-2.0

//! The pages by which a program's memory is translated.

use crate::mtt::pages::{count, largest, of};
use kernel::prelude::*;

const MIB: u64 = 1 << 20;

#[kunit_tests(ironband_mellanox_pages)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outer_ends_may_lie_within_a_page() {
        let spans = [
            5 * MIB + 0x3000..6 * MIB,
            16 * MIB..20 * MIB,
            10 * MIB..10 * MIB + 0x1000,
        ];
        assert_eq!(largest(&spans, 101 * MIB + 0x3064), 21);
        assert_eq!(count(&spans, 21), 4);
        assert!(of(&spans, 21).eq([4 * MIB, 16 * MIB, 18 * MIB, 10 * MIB]));
    }

    #[test]
    fn every_seam_limits_the_size() {
        assert_eq!(largest(&[0..0x4000, MIB..2 * MIB], 0), 14);
        assert_eq!(largest(&[0..MIB, 2 * MIB + 0x8000..3 * MIB], 0), 15);
    }

    #[test]
    fn the_address_must_be_as_far_into_a_page_as_the_memory() {
        let span = core::slice::from_ref(&(8 * MIB..9 * MIB));
        assert_eq!(largest(span, 8 * MIB + 0x1000), 12);
        assert_eq!(largest(span, 0), 23);
        assert_eq!(largest(span, 8 * MIB), 31);
    }
}
