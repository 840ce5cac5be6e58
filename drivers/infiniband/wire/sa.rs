// SPDX-License-Identifier: GPL-2.0

//! Queries to the subnet administrator (SA), and its responses.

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
pub use path::{IbPathRecord, PathRequest, Qos, PATH_RECORD_LEN};
pub use service::{ServiceRecord, ServiceRequest};

/// The version of the class.
pub const CLASS_VERSION: u8 = 2;

/// The GUID by which a subnet administrator can be addressed, whichever port it runs on.
pub const WELL_KNOWN_GUID: crate::Guid = crate::Guid(2);

const DATA_LEN: usize = MAD_LEN - Class::SA.data_offset();

#[doc(alias = "ib_sa_mad")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    header: Header,
    rmpp: [u8; 12],
    sm_key: U64,
    attr_offset: U16,
    reserved: U16,
    /// A bit for each field of the record that a request means.
    comp_mask: U64,
    record: [u8; DATA_LEN],
}

/// Why a response holds no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaError {
    /// No record matches.
    NoRecord,
    /// The SA is busy or out of resources, or has left the port that answers.
    Busy,
    /// The SA rejects the request.
    Rejected,
    /// The SA reports success, with a record that cannot be.
    Malformed,
}

/// A request with a transaction id of zero.
fn request(method: Method, attribute: u16, comp_mask: u64, record: [u8; DATA_LEN]) -> Mad {
    transmute!(Layout {
        header: Header::new(Class::SA, CLASS_VERSION, method, attribute),
        rmpp: [0; 12],
        sm_key: U64::ZERO,
        attr_offset: U16::ZERO,
        reserved: U16::ZERO,
        comp_mask: U64::new(comp_mask),
        record,
    })
}

fn record_of(mad: &Mad) -> &[u8; DATA_LEN] {
    let layout: &Layout = transmute_ref!(mad);
    &layout.record
}

/// The record of a successful response about `attribute`.
fn response_record(mad: &Mad, attribute: u16) -> Result<&[u8; DATA_LEN], SaError> {
    const BUSY: u16 = 0x0001;
    const NO_RESOURCES: u16 = 0x0100;
    const NO_RECORDS: u16 = 0x0300;

    let header = Header::of(mad);
    match header.status.get() {
        0 if header.attribute.get() == attribute => Ok(record_of(mad)),
        0 => Err(SaError::Malformed),
        BUSY | NO_RESOURCES | crate::mad::STATUS_UNSUPPORTED => Err(SaError::Busy),
        NO_RECORDS => Err(SaError::NoRecord),
        _ => Err(SaError::Rejected),
    }
}

/// Six bits of value, under the two of a selector, which says how a record's value must compare
/// with it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
struct WithSelector(u8);

impl WithSelector {
    fn exactly(value: u8) -> Self {
        Self(0x80 | value)
    }

    fn value(self) -> u8 {
        self.0 & 0x3f
    }

    fn mtu(self) -> Result<Mtu, SaError> {
        Mtu::from_code(self.value()).ok_or(SaError::Malformed)
    }

    /// A rate that is newer than this code is faster than any port that it drives.
    fn rate(self) -> Rate {
        Rate::from_code(self.value()).unwrap_or(Rate::PORT)
    }
}
