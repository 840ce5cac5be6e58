// SPDX-License-Identifier: GPL-2.0

//! Which type a port gets.

use crate::port::PortType::{self, *};
use kernel::prelude::*;

/// The type for each value of `port_type_array`.
fn types(link_types: u8, can_sense: bool) -> [PortType; 3] {
    [0, 1, 2].map(|code| PortType::choose(link_types, can_sense, code))
}

#[kunit_tests(ironband_mlx4_ports)]
mod suite {
    use super::*;

    #[test]
    fn a_port_of_one_type_has_no_choice() {
        assert_eq!(types(0x19, true), [InfiniBand; 3]);
        assert_eq!(types(0x12, true), [Ethernet; 3]);
    }

    #[test]
    fn the_parameter_overrides_the_hint() {
        assert_eq!(types(0x03, true), [InfiniBand, InfiniBand, Ethernet]);
        assert_eq!(types(0x0b, true), [Ethernet, InfiniBand, Ethernet]);
    }

    #[test]
    fn sensing_overrides_both_if_the_card_can_sense() {
        assert_eq!(types(0x1b, true), [Auto; 3]);
        assert_eq!(types(0x1b, false), [Ethernet, InfiniBand, Ethernet]);
    }
}
