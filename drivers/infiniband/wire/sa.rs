// SPDX-License-Identifier: GPL-2.0

//! Questions to the subnet administrator, and its answers.

use crate::{
    mad::{Class, Header, Mad, Method, MAD_LEN},
    Mtu, Rate,
};
use zerocopy::{
    byteorder::big_endian::{U16, U64},
    transmute, transmute_ref,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

mod multicast;
mod path;
mod service;

pub use multicast::{GroupParams, JoinKind, JoinRequest, JoinState, McMemberRecord};
pub use path::{IbPathRecord, PathRequest, Quality, PATH_RECORD_LEN};
pub use service::{ServiceRecord, ServiceRequest};

/// The version of the class.
pub const CLASS_VERSION: u8 = 2;

/// The GUID by which a subnet administrator can be addressed, whichever port it runs on.
pub const WELL_KNOWN_GUID: crate::Guid = crate::Guid(2);

const DATA_LEN: usize = MAD_LEN - Class::SA.data_offset();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    header: Header,
    rmpp: [u8; 12],
    sm_key: U64,
    record_stride: U16,
    reserved: U16,
    /// A bit for each field of the record that a request means.
    components: U64,
    record: [u8; DATA_LEN],
}

/// Why an answer holds no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No record matches.
    NoRecord,
    /// The administrator is busy or out of resources, or has left the port that answers.
    Busy,
    /// It rejects the request.
    Rejected,
    /// It reports success, with a record that cannot be.
    Malformed,
}

/// A request with a transaction id of zero.
fn request(method: Method, attribute: u16, components: u64, record: [u8; DATA_LEN]) -> Mad {
    transmute!(Layout {
        header: Header::new(Class::SA, CLASS_VERSION, method, attribute),
        rmpp: [0; 12],
        sm_key: U64::ZERO,
        record_stride: U16::ZERO,
        reserved: U16::ZERO,
        components: U64::new(components),
        record,
    })
}

fn record_of(mad: &Mad) -> &[u8; DATA_LEN] {
    let layout: &Layout = transmute_ref!(mad);
    &layout.record
}

/// The record of a successful answer about `attribute`.
fn answer(mad: &Mad, attribute: u16) -> Result<&[u8; DATA_LEN], Refusal> {
    const BUSY: u16 = 0x0001;
    const NO_RESOURCES: u16 = 0x0100;
    const NO_RECORDS: u16 = 0x0300;

    let header = Header::of(mad);
    match header.status.get() {
        0 if header.attribute.get() == attribute => Ok(record_of(mad)),
        0 => Err(Refusal::Malformed),
        BUSY | NO_RESOURCES | crate::mad::STATUS_UNSUPPORTED => Err(Refusal::Busy),
        NO_RECORDS => Err(Refusal::NoRecord),
        _ => Err(Refusal::Rejected),
    }
}

/// Six bits of value, under two that say how a record's value must compare with it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
struct Selected(u8);

impl Selected {
    fn exactly(value: u8) -> Self {
        Self(0x80 | value)
    }

    fn value(self) -> u8 {
        self.0 & 0x3f
    }

    fn mtu(self) -> Result<Mtu, Refusal> {
        Mtu::from_code(self.value()).ok_or(Refusal::Malformed)
    }

    /// A rate that is newer than this code is faster than any port that it drives.
    fn rate(self) -> Rate {
        Rate::from_code(self.value()).unwrap_or(Rate::PORT)
    }
}
