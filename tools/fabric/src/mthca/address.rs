// SPDX-License-Identifier: MIT OR Apache-2.0

//! Address vectors.

use crate::{
    engine::{Host, wqe::AddressVector},
    fields::{Fields, bit},
    link::GUIDS,
    rules::{Checked, fault, require},
};

pub const VECTOR_SIZE: usize = 32;
/// rdma-core's provider puts a path's rate in a vector as it is: 2, 5, 3 and 6 for the 2.5 to
/// 20 Gb/s that these cards' links can have.
const UNTRANSLATED_RATES: u16 = (1 << 2) | (1 << 3) | (1 << 5) | (1 << 6);

/// A vector and the path of a QP have the rate in the same place.
pub fn check_static_rate(bytes: &[u8], static_rates: u16) -> Checked {
    let rate = bytes[10] & 7;
    require!(
        bit(static_rates, rate.into()),
        AddressVector,
        "static rate code {rate}"
    );
    Ok(())
}

pub fn parse(host: &mut Host, bytes: &[u8], static_rates: u16) -> Checked<AddressVector> {
    check_static_rate(bytes, static_rates | UNTRANSLATED_RATES)?;
    let mut vector = AddressVector::parse(bytes);
    vector.max_message = 256 << ((bytes[10] >> 4) & 3);
    if let Some(route) = &mut vector.global {
        // The ports' GID tables are one behind the other.
        let (port, index) = (route.gid_index / GUIDS as u8 + 1, route.gid_index);
        require!(
            port == vector.port,
            AddressVector,
            "GID index {index} is not one of port {}",
            vector.port
        );
        route.gid_index %= GUIDS as u8;
    } else if bytes.be32(28) != 2 {
        // The packet goes out all the same: iPXE gets this wrong, and works on real cards.
        host.ledger.report(fault!(
            AddressFiller,
            "without a GRH, the last word is {:#x}",
            bytes.be32(28)
        ));
    }
    Ok(vector)
}
