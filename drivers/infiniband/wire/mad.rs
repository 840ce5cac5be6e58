// SPDX-License-Identifier: GPL-2.0

//! What all management datagrams (MADs) have in common.

use zerocopy::{
    byteorder::big_endian::{U16, U32, U64},
    transmute_mut, transmute_ref,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The size of a management datagram.
#[doc(alias = "IB_MGMT_MAD_SIZE")]
pub const MAD_LEN: usize = 256;

/// The size of the common header.
pub const HEADER_LEN: usize = size_of::<Header>();

/// Where the RMPP header ends, in a class that has one.
pub const RMPP_HEADER_END: usize = 36;

/// The only version of the common header.
pub const BASE_VERSION: u8 = 1;

/// A management datagram.
pub type Mad = [u8; MAD_LEN];

/// A management class.
#[doc(alias = "mgmt_class")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Class(pub u8);

impl Class {
    /// Subnet management, routed by LID.
    #[doc(alias = "IB_MGMT_CLASS_SUBN_LID_ROUTED")]
    pub const SM_LID_ROUTED: Self = Self(0x01);
    /// Subnet administration.
    #[doc(alias = "IB_MGMT_CLASS_SUBN_ADM")]
    pub const SA: Self = Self(0x03);
    /// Performance management.
    #[doc(alias = "IB_MGMT_CLASS_PERF_MGMT")]
    pub const PERFORMANCE: Self = Self(0x04);
    /// Baseboard management.
    pub const BASEBOARD: Self = Self(0x05);
    /// Device management.
    pub const DEVICE_MANAGEMENT: Self = Self(0x06);
    /// Communication management.
    pub const CM: Self = Self(0x07);
    /// Device administration.
    pub const DEVICE_ADMINISTRATION: Self = Self(0x10);
    /// The boot information service.
    pub const BOOT_INFORMATION: Self = Self(0x12);
    /// Subnet management, routed by a list of ports.
    #[doc(alias = "IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE")]
    pub const SM_DIRECTED: Self = Self(0x81);

    /// Whether the class belongs on QP0.
    #[inline]
    pub const fn is_subnet_management(self) -> bool {
        matches!(self, Self::SM_LID_ROUTED | Self::SM_DIRECTED)
    }

    /// Whether vendors share the class, and tell their MADs apart by an OUI.
    #[inline]
    pub const fn has_oui(self) -> bool {
        matches!(self.0, 0x30..=0x4f)
    }

    /// Whether the class's MADs have an RMPP header.
    #[doc(alias = "ib_is_mad_class_rmpp")]
    #[inline]
    pub const fn has_rmpp(self) -> bool {
        self.data_offset() > HEADER_LEN
    }

    /// The size of the headers that each segment of a message repeats.
    #[doc(alias = "ib_get_mad_data_offset")]
    #[inline]
    pub const fn data_offset(self) -> usize {
        match self {
            Self::SA => 56,
            Self::DEVICE_MANAGEMENT | Self::DEVICE_ADMINISTRATION | Self::BOOT_INFORMATION => 64,
            _ if self.has_oui() => 40,
            _ => HEADER_LEN,
        }
    }
}

/// What a datagram asks for, or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Method(pub u8);

impl Method {
    /// Reads an attribute.
    pub const GET: Self = Self(0x01);
    /// Writes an attribute.
    pub const SET: Self = Self(0x02);
    /// A message that needs no answer.
    pub const SEND: Self = Self(0x03);
    /// Tells a manager of an event.
    pub const TRAP: Self = Self(0x05);
    /// Stops a trap from being repeated.
    pub const TRAP_REPRESS: Self = Self(0x07);
    /// Reads all matching records of the subnet administrator.
    pub const GET_TABLE: Self = Self(0x12);
    /// Removes a record of the subnet administrator.
    pub const DELETE: Self = Self(0x15);
    /// Answers [`Self::GET`] and [`Self::SET`].
    pub const GET_RESPONSE: Self = Self::GET.reversed();

    const RESPONSE_BIT: u8 = 0x80;

    /// Whether the response bit is set. See also [`Header::is_response`].
    #[inline]
    pub const fn has_response_bit(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0
    }

    /// The same method in the other direction.
    #[inline]
    pub const fn reversed(self) -> Self {
        Self(self.0 ^ Self::RESPONSE_BIT)
    }

    /// The method's bit in a method mask.
    #[inline]
    pub const fn bit(self) -> u128 {
        1 << (self.0 & !Self::RESPONSE_BIT)
    }
}

/// The status of a response to a method and attribute that nobody implements.
pub const STATUS_UNSUPPORTED: u16 = 0x000c;

/// The direction bit (D) in a directed-route SMP's status, which is set on the way back.
#[doc(alias = "IB_SMP_DIRECTION")]
pub const STATUS_RETURNING: u16 = 0x8000;

/// The common MAD header.
#[doc(alias = "ib_mad_hdr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`BASE_VERSION`].
    pub base_version: u8,
    /// The class.
    pub class: Class,
    /// The version of the class's own formats.
    pub class_version: u8,
    /// The method.
    pub method: Method,
    /// In a response, zero for success.
    pub status: U16,
    /// In a directed-route SMP, the hop pointer and the hop count.
    pub class_specific: U16,
    /// The transaction id, which a response copies from its request.
    pub tid: U64,
    /// The attribute ID: what the method acts on.
    #[doc(alias = "attr_id")]
    pub attribute: U16,
    /// Zero.
    pub reserved: U16,
    /// The attribute modifier: which instance of the attribute.
    #[doc(alias = "attr_mod")]
    pub modifier: U32,
}

const _: () = assert!(HEADER_LEN == 24);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    header: Header,
    rest: [u8; MAD_LEN - HEADER_LEN],
}

impl Header {
    /// A header whose other fields are zero.
    #[inline]
    pub fn new(class: Class, class_version: u8, method: Method, attribute: u16) -> Self {
        Self {
            base_version: BASE_VERSION,
            class,
            class_version,
            method,
            status: U16::ZERO,
            class_specific: U16::ZERO,
            tid: U64::ZERO,
            attribute: U16::new(attribute),
            reserved: U16::ZERO,
            modifier: U32::ZERO,
        }
    }

    /// The header of `mad`.
    #[inline]
    pub fn of(mad: &Mad) -> &Self {
        let layout: &Layout = transmute_ref!(mad);
        &layout.header
    }

    /// The header of `mad`, to be changed.
    #[inline]
    pub fn of_mut(mad: &mut Mad) -> &mut Self {
        let layout: &mut Layout = transmute_mut!(mad);
        &mut layout.header
    }

    /// A datagram with this header, and zeros behind it.
    #[inline]
    pub fn to_mad(&self) -> Mad {
        let mut mad = [0; MAD_LEN];
        *Self::of_mut(&mut mad) = *self;
        mad
    }

    /// Whether the MAD goes to whoever chose its transaction id.
    #[doc(alias = "ib_response_mad")]
    #[inline]
    pub fn is_response(&self) -> bool {
        self.method.has_response_bit()
            || self.method == Method::TRAP_REPRESS
            || (self.class == Class::BASEBOARD && self.modifier.get() & 1 != 0)
    }

    /// Whether a receiver may act on the MAD at all.
    #[doc(alias = "validate_mad")]
    pub fn is_well_formed(&self) -> bool {
        const CLASS_PORT_INFO: u16 = 1;
        self.base_version == BASE_VERSION
            && (self.class != Class::CM
                || self.method == Method::SEND
                || self.attribute.get() == CLASS_PORT_INFO)
    }
}

/// The first datagram's worth of `bytes`, padded with zeros.
#[inline]
pub fn padded(bytes: &[u8]) -> Mad {
    if let Some(whole) = bytes.first_chunk() {
        return *whole;
    }
    let mut mad = [0; MAD_LEN];
    mad[..bytes.len()].copy_from_slice(bytes);
    mad
}

/// The vendor of `mad`, if its class has an OUI.
#[inline]
pub fn oui(mad: &Mad) -> [u8; 3] {
    [mad[37], mad[38], mad[39]]
}

/// The response to `request` when no agent takes it. Only a Get or a Set has one.
#[doc(alias = "generate_unmatched_resp")]
pub fn unsupported_response(request: &Mad) -> Option<Mad> {
    let mut answer = *request;
    let header = Header::of_mut(&mut answer);
    if !matches!(header.method, Method::GET | Method::SET) {
        return None;
    }
    header.method = Method::GET_RESPONSE;
    header.status.set(match header.class {
        Class::SM_DIRECTED => STATUS_UNSUPPORTED | STATUS_RETURNING,
        _ => STATUS_UNSUPPORTED,
    });
    Some(answer)
}
