// SPDX-License-Identifier: GPL-2.0

//! Address handles. Each send carries a copy of its address vector, so the card keeps nothing.

use ib_core::{driver::NewAh, verbs::AhAttr};
use ib_mellanox::ah::{handle, Vector};
use ib_wire::Rate;
use kernel::{alloc::Flags, prelude::*};

/// The card's code for a rate is the standard one plus this, and 0 is the port's own.
const RATE_OFFSET: u8 = 5;
/// 2.5 Gb/s, which every card can do.
const SLOWEST_RATE: u8 = 2 + RATE_OFFSET;

/// Returns the highest code, up to `rate`'s, that has its bit set in `supported`.
pub(crate) fn rate_code(rate: Rate, supported: u16) -> u8 {
    if rate == Rate::PORT {
        return 0;
    }
    let is_supported = |&code: &u8| supported.checked_shr(code.into()).unwrap_or(0) & 1 != 0;
    let found = (SLOWEST_RATE..=rate.code() + RATE_OFFSET).rfind(is_supported);
    found.unwrap_or(SLOWEST_RATE)
}

/// Creates a handle for a card that can keep to `rates`.
pub(crate) fn create(pd: u32, attr: &AhAttr, rates: u16, flags: Flags) -> Result<NewAh> {
    let code = rate_code(attr.static_rate, rates);
    let kept = AhAttr {
        static_rate: Rate::from_code(code.saturating_sub(RATE_OFFSET)).ok_or(EINVAL)?,
        ..*attr
    };
    handle(kept, &Vector::new(pd, attr, code).encoded(), (), flags)
}
