// SPDX-License-Identifier: GPL-2.0

//! What the administrator can set.

use crate::{
    admin::sysfs::{leading_number, starts_with_nonzero},
    mtu::MtuPolicy,
    params::depth,
};
use ib_wire::Mtu;
use kernel::prelude::*;

#[kunit_tests(ironband_ipoib_settings)]
mod suite {
    use super::*;

    #[test]
    fn the_mtu_follows_the_group_as_far_as_the_port_can() {
        let mut policy = MtuPolicy::new(Mtu::Bytes2048);
        assert_eq!(policy.current(), 2044);
        policy.set_group(Mtu::Bytes1024);
        assert_eq!(policy.current(), 1020);
        policy.set_group(Mtu::Bytes4096);
        assert_eq!(policy.current(), 2044);
    }

    #[test]
    fn a_wish_holds_within_the_group() {
        let mut policy = MtuPolicy::new(Mtu::Bytes4096);
        policy.set_group(Mtu::Bytes2048);
        assert_eq!(policy.request(3000), Ok(()));
        assert_eq!(policy.current(), 2044);
        policy.set_group(Mtu::Bytes4096);
        assert_eq!(policy.current(), 3000);
    }

    #[test]
    fn asking_for_the_groups_mtu_follows_the_group_again() {
        let mut policy = MtuPolicy::new(Mtu::Bytes4096);
        policy.set_group(Mtu::Bytes2048);
        assert_eq!(policy.request(1500).and(policy.request(2044)), Ok(()));
        policy.set_group(Mtu::Bytes4096);
        assert_eq!(policy.current(), 4092);
    }

    #[test]
    fn a_refused_mtu_changes_nothing() {
        let mut policy = MtuPolicy::new(Mtu::Bytes4096);
        assert_eq!(policy.request(4092).and(policy.request(72)), Ok(()));
        for mtu in [0, 71, 4093, u32::MAX] {
            assert_eq!(policy.request(mtu), Err(EINVAL));
        }
        assert_eq!(policy.current(), 72);
    }

    #[test]
    fn connected_mode_has_its_own_mtu_and_leaves_a_low_one_behind() {
        let mut policy = MtuPolicy::new(Mtu::Bytes4096);
        policy.connect(65520);
        policy.set_group(Mtu::Bytes2048);
        assert_eq!(
            (policy.request(65521), policy.current()),
            (Err(EINVAL), 65520)
        );
        policy.disconnect();
        assert_eq!(policy.current(), 2044);
        policy.connect(65520);
        assert_eq!(policy.request(1500), Ok(()));
        policy.disconnect();
        assert_eq!(policy.current(), 1500);
    }

    #[test]
    fn a_pkey_is_read_in_any_base() {
        for text in ["0x8001\n", "0X8001", "32769", " 0100001", "32769th"] {
            assert_eq!(leading_number(text.as_bytes()), Some(0x8001));
        }
        for text in ["", "\n", "-1", "0x10000", "99999999999999999999", "ffff"] {
            assert_eq!(leading_number(text.as_bytes()), None);
        }
    }

    #[test]
    fn a_queue_size_is_a_power_of_two_within_bounds() {
        let sizes = [-1, 128, 129, 8192, i32::MAX].map(|wanted| depth(wanted, 128));
        assert_eq!(sizes, [128, 128, 256, 8192, 8192]);
    }

    #[test]
    fn umcast_is_on_for_any_number_but_zero() {
        for text in ["1", "1\n", "007", "0x0a", "2 apples"] {
            assert!(starts_with_nonzero(text.as_bytes()));
        }
        for text in ["", "0\n", "0x0", "0a", "yes", "0 1"] {
            assert!(!starts_with_nonzero(text.as_bytes()));
        }
    }
}
