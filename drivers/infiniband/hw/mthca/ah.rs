// SPDX-License-Identifier: GPL-2.0

//! Address vectors, which are the same in both modes but for the static rate.

use crate::mode::StaticRate;
use ib_core::verbs::AhAttr;
use ib_mellanox::ah::Vector;
use ib_wire::Rate;
use kernel::prelude::*;

/// Beside the static rate: messages of up to 2 KiB.
const MAX_MESSAGE: u8 = 3 << 4;

/// What Arbel must find at the end of the GID, even though it sends none.
const UNUSED_GID_END: u8 = 2;

fn rate_of(mbps: u32) -> Rate {
    let mut rates = (0..=u8::MAX).filter_map(Rate::from_code);
    rates
        .find(|rate| rate.mbps() == Some(mbps))
        .unwrap_or(Rate::PORT)
}

/// How to send to `attr` from a port of `mbps`, where `slow_down` knows the mode's codes.
pub(crate) fn static_rate(
    attr: &AhAttr,
    mbps: u32,
    slow_down: impl FnOnce(u32, u32) -> StaticRate,
) -> StaticRate {
    match attr.static_rate.mbps() {
        Some(wanted) if wanted < mbps => slow_down(wanted, mbps),
        _ => StaticRate { code: 0, mbps },
    }
}

/// Returns the vector, and the attributes with the rate that the card will keep to.
pub(crate) fn encode(
    attr: &AhAttr,
    pd: u32,
    gid_table_len: u16,
    rate: StaticRate,
) -> Result<([u8; 32], AhAttr)> {
    let mut vector = Vector::new(pd, attr, MAX_MESSAGE | rate.code);
    match attr.grh {
        // The ports' tables count as one.
        Some(grh) => {
            let first = attr.port.index() * usize::from(gid_table_len);
            vector.sgid_index = (first + usize::from(grh.sgid_index)).try_into()?;
        }
        None => vector.dgid[15] = UNUSED_GID_END,
    }
    let static_rate = rate_of(rate.mbps);
    Ok((
        vector.encoded(),
        AhAttr {
            static_rate,
            ..*attr
        },
    ))
}
