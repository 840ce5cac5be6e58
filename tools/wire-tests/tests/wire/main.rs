// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests of the formats and state machines. They spell out offsets, and use no declared layout.

use ib_wire::mad::{Mad, MAD_LEN};
use proptest::prelude::*;

mod cm;
mod ip;
mod mad;
mod rmpp;
mod sa;
mod smp;
mod survival;

/// A datagram of zeros, but for these bytes at these offsets.
fn mad_with(fields: &[(usize, &[u8])]) -> Mad {
    let mut mad = [0; MAD_LEN];
    for &(offset, bytes) in fields {
        mad[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    mad
}

fn any_mad() -> impl Strategy<Value = Mad> {
    proptest::array::uniform(any::<u8>())
}

/// A step that has the attribute of a connection manager's message.
fn any_step() -> impl Strategy<Value = Vec<u8>> {
    (any::<u8>(), any_mad(), 0x10..0x1bu8).prop_map(|(action, mut mad, kind)| {
        mad[16..18].copy_from_slice(&[0, kind]);
        [&[action], &mad[..]].concat()
    })
}

proptest! {
    #[test]
    fn any_steps_are_survived(steps in prop::collection::vec(any_step(), 0..16)) {
        survival::survive(&steps.concat());
    }
}
