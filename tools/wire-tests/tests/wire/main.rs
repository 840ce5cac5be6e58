// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests of the formats and state machines. They spell out offsets, and use no declared layout.

use ib_wire::mad::{Mad, MAD_LEN};
use proptest::prelude::*;

mod cm;
mod mad;
mod rmpp;
mod sa;
mod smp;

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
