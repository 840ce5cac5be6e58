// SPDX-License-Identifier: GPL-2.0

//! When interrupts are held back.

use crate::receive::moderation::{Policy, BUSY_PACKETS, PERIOD};
use kernel::{prelude::*, time::Delta};
use kernel_ext::net::ethtool::{CoalesceSettings, Coalescing};

const NONE: Coalescing = Coalescing {
    frames: 0,
    usecs: 0,
};
const FIXED: Coalescing = Coalescing {
    frames: 500,
    usecs: 20,
};
const TUNED: Coalescing = Coalescing {
    frames: 256,
    usecs: 128,
};

fn policy(is_adaptive: bool) -> Policy {
    Policy::new(CoalesceSettings {
        is_adaptive,
        fixed: FIXED,
    })
}

#[kunit_tests(ironband_ipoib_moderation)]
mod suite {
    use super::*;

    #[test]
    fn a_delay_lasts_only_as_long_as_the_bursts() {
        let (mut policy, mut now, mut total) = (policy(true), Delta::ZERO, 0);
        for (packets, expected) in [
            (0, NONE),
            (BUSY_PACKETS - 1, NONE),
            (BUSY_PACKETS - 1, NONE),
            (BUSY_PACKETS, TUNED),
            (1 << 40, TUNED),
            (BUSY_PACKETS - 1, NONE),
        ] {
            now += PERIOD;
            total += packets;
            policy.observe(now, total);
            assert_eq!(policy.choose(TUNED, 1024), expected);
        }
    }

    #[test]
    fn a_look_within_a_period_does_not_end_the_tuning() {
        let mut policy = policy(true);
        policy.observe(PERIOD, BUSY_PACKETS);
        policy.observe(PERIOD + Delta::from_millis(1), BUSY_PACKETS);
        assert!(policy.is_tuning());
    }

    #[test]
    fn an_interrupt_comes_long_before_the_buffers_run_out() {
        let mut policy = policy(true);
        policy.observe(PERIOD, BUSY_PACKETS);
        assert_eq!(policy.choose(TUNED, 256).frames, 64);
        assert_eq!(policy.choose(TUNED, 2).frames, 0);
    }

    #[test]
    fn fixed_settings_hold_whatever_the_traffic() {
        let mut policy = policy(false);
        assert_eq!(policy.choose(TUNED, 256), FIXED);
        policy.observe(PERIOD, BUSY_PACKETS);
        assert_eq!(policy.choose(TUNED, 256), FIXED);
    }
}
