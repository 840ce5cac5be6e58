// SPDX-License-Identifier: MIT OR Apache-2.0

//! The WQEs that register, bind and invalidate memory keys.

use crate::{
    engine::{
        regions::LOCAL_READ,
        registration::Registration,
        windows::{Bind, WindowType},
        wqe::{KeyChange, SendRequest},
    },
    fields::{Fields, bit},
    rules::{Checked, require},
};

const OPCODE_BIND: u8 = 0x18;
const OPCODE_FAST_REGISTER: u8 = 0x19;
const OPCODE_LOCAL_INVALIDATE: u8 = 0x1b;

/// Among the flags of the control segment: the WQE waits for all before it.
const STRONG_ORDER: u32 = 7;
/// The rights start here in a segment's first word, and are in the order of an MPT entry's.
const FIRST_RIGHT: u32 = 27;
// In the second word of a bind segment.
const ZERO_BASED: u32 = 30;
const TYPE_2: u32 = 31;

/// Takes the segment of a WQE that changes a key, if it is one.
pub fn parse(request: &mut SendRequest) -> Checked<Option<KeyChange>> {
    let change = match request.opcode {
        OPCODE_BIND => KeyChange::Bind(bind(request.take(32)?)?),
        OPCODE_FAST_REGISTER => KeyChange::Register(registration(request.take(48)?)?),
        OPCODE_LOCAL_INVALIDATE => KeyChange::Invalidate(invalidated_key(request.take(32)?)?),
        _ => return Ok(None),
    };
    require!(
        request.flag(STRONG_ORDER),
        StrongOrder,
        "opcode {:#x} is not strongly ordered",
        request.opcode
    );
    Ok(Some(change))
}

/// A slot holds what its last WQE left, so a driver has to clear these.
fn check_reserved(fields: &[u64]) -> Checked {
    require!(
        fields.iter().all(|&field| field == 0),
        WqeFormat,
        "reserved fields hold {fields:#x?}"
    );
    Ok(())
}

fn rights(segment: &[u8]) -> Checked<u32> {
    let word = segment.be32(0);
    check_reserved(&[(word % (1 << FIRST_RIGHT)).into()])?;
    Ok((word >> FIRST_RIGHT) << LOCAL_READ)
}

fn bind(segment: &[u8]) -> Checked<Bind> {
    let flags = segment.be32(4);
    check_reserved(&[(flags % (1 << ZERO_BASED)).into()])?;
    Ok(Bind {
        window_type: match bit(flags, TYPE_2) {
            true => WindowType::Two,
            false => WindowType::One,
        },
        rkey: segment.be32(8),
        lkey: segment.be32(12),
        rights: rights(segment)?,
        address: segment.be64(16),
        length: segment.be64(24),
        is_zero_based: bit(flags, ZERO_BASED),
    })
}

fn registration(segment: &[u8]) -> Checked<Registration> {
    check_reserved(&[segment.be32(32).into(), segment.be64(40)])?;
    Ok(Registration {
        key: segment.be32(4),
        rights: rights(segment)?,
        page_list: segment.be64(8),
        page_shift: segment.be32(36),
        start: segment.be64(16),
        length: segment.be64(24),
    })
}

fn invalidated_key(segment: &[u8]) -> Checked<u32> {
    check_reserved(&[
        segment.be64(0),
        segment.be32(12).into(),
        segment.be64(16),
        segment.be64(24),
    ])?;
    Ok(segment.be32(8))
}
