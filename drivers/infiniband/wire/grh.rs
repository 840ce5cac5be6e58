// SPDX-License-Identifier: GPL-2.0

//! The global route header.

use crate::{FlowLabel, Gid};
use zerocopy::{byteorder::big_endian::U32, transmute_ref};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The header of a packet that is addressed by GID.
#[doc(alias = "ib_grh")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Grh {
    version_class_and_flow: U32,
    length_next_and_hops: [u8; 4],
    sgid: [u8; 16],
    dgid: [u8; 16],
}

impl Grh {
    /// Views `bytes` as a header.
    #[inline]
    pub fn of(bytes: &[u8; 40]) -> &Self {
        transmute_ref!(bytes)
    }

    /// The traffic class.
    #[inline]
    pub fn traffic_class(&self) -> u8 {
        (self.version_class_and_flow.get() >> 20) as u8
    }

    /// The flow label.
    #[inline]
    pub fn flow_label(&self) -> FlowLabel {
        FlowLabel::from_low_bits(self.version_class_and_flow.get())
    }

    /// The source GID.
    #[inline]
    pub fn sgid(&self) -> Gid {
        Gid(self.sgid)
    }

    /// The destination GID: a port's, or a group's.
    #[inline]
    pub fn dgid(&self) -> Gid {
        Gid(self.dgid)
    }
}
