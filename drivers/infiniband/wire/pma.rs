// SPDX-License-Identifier: GPL-2.0

//! The attributes of performance management, which count a port's traffic and errors.

use crate::{
    mad::{Class, Header, Mad, Method},
    PortNum,
};
use zerocopy::{
    byteorder::big_endian::{U16, U32, U64},
    FromBytes,
};
use zerocopy_derive::FromBytes;

const CLASS_VERSION: u8 = 1;
const DATA_OFFSET: usize = 64;

/// Something that a performance management agent can be asked for.
pub trait Attribute: FromBytes + Sized {
    /// The attribute ID.
    const ID: u16;
    /// Whether the attribute's second byte is PortSelect.
    const SELECTS_PORT: bool = true;

    /// The Get for the attribute of `port`.
    fn request(port: PortNum) -> Mad {
        let header = Header::new(Class::PERFORMANCE, CLASS_VERSION, Method::GET, Self::ID);
        let mut mad = header.to_mad();
        if Self::SELECTS_PORT {
            mad[DATA_OFFSET + 1] = port.get();
        }
        mad
    }

    /// Reads the attribute from `reply`, unless that reports an error.
    fn from_reply(reply: &Mad) -> Option<Self> {
        let (attribute, _) = Self::read_from_prefix(&reply[DATA_OFFSET..]).ok()?;
        (Header::of(reply).status.get() == 0).then_some(attribute)
    }
}

/// The start of ClassPortInfo, which says what the agent can do.
#[derive(FromBytes)]
#[repr(C)]
pub struct ClassPortInfo {
    _versions: [u8; 2],
    capabilities: U16,
}

impl Attribute for ClassPortInfo {
    const ID: u16 = 0x01;
    const SELECTS_PORT: bool = false;
}

impl ClassPortInfo {
    const EXTENDED_WIDTH: u16 = 1 << 9;
    const EXTENDED_WIDTH_WITHOUT_IETF: u16 = 1 << 10;

    /// Whether the agent has [`PortCountersExtended`].
    pub fn has_extended_counters(&self) -> bool {
        self.capabilities.get() & (Self::EXTENDED_WIDTH | Self::EXTENDED_WIDTH_WITHOUT_IETF) != 0
    }

    /// Whether [`PortCountersExtended`] counts unicast and multicast packets too.
    pub fn has_ietf_counters(&self) -> bool {
        self.capabilities.get() & Self::EXTENDED_WIDTH != 0
    }
}

/// The counters that every port has. They stop at their largest value.
#[doc(alias = "ib_pma_portcounters")]
#[derive(FromBytes)]
#[repr(C)]
pub struct PortCounters {
    _port_and_counter_select: [u8; 4],
    /// Minor errors on a lane.
    pub symbol_errors: U16,
    /// Times that the link recovered from an error.
    pub link_error_recoveries: u8,
    /// Times that it did not, and went down.
    pub link_downed: u8,
    /// Packets that came with an error.
    pub rcv_errors: U16,
    /// Packets that came marked as bad.
    pub rcv_remote_physical_errors: U16,
    /// Packets that a switch could not forward.
    pub rcv_switch_relay_errors: U16,
    /// Packets that were not sent because the port was down or congested.
    pub xmit_discards: U16,
    /// Packets that a filter kept from being sent.
    pub xmit_constraint_errors: u8,
    /// Packets that a filter kept from being received.
    pub rcv_constraint_errors: u8,
    _counter_select2: u8,
    threshold_errors: u8,
    _qp1_drops: U16,
    /// Subnet management packets for which there was no buffer.
    pub vl15_dropped: U16,
    /// Data sent, in units of four bytes.
    pub xmit_data: U32,
    /// Data received, in units of four bytes.
    pub rcv_data: U32,
    /// Packets sent.
    pub xmit_packets: U32,
    /// Packets received.
    pub rcv_packets: U32,
    /// Ticks in which there was data to send, and none was sent.
    pub xmit_wait: U32,
}

const _: () = assert!(size_of::<PortCounters>() == 44);

impl Attribute for PortCounters {
    const ID: u16 = 0x12;
}

impl PortCounters {
    /// Times that physical errors passed their threshold.
    pub fn local_link_integrity_errors(&self) -> u8 {
        self.threshold_errors >> 4
    }

    /// Times that buffer overruns passed their threshold.
    pub fn excessive_buffer_overruns(&self) -> u8 {
        self.threshold_errors & 0xf
    }
}

/// The traffic counters in 64 bits.
#[doc(alias = "ib_pma_portcounters_ext")]
#[derive(FromBytes)]
#[repr(C)]
pub struct PortCountersExtended {
    _port_and_counter_select: [u8; 8],
    /// Data sent, in units of four bytes.
    pub xmit_data: U64,
    /// Data received, in units of four bytes.
    pub rcv_data: U64,
    /// Packets sent.
    pub xmit_packets: U64,
    /// Packets received.
    pub rcv_packets: U64,
    /// Unicast packets sent.
    pub unicast_xmit_packets: U64,
    /// Unicast packets received.
    pub unicast_rcv_packets: U64,
    /// Multicast packets sent.
    pub multicast_xmit_packets: U64,
    /// Multicast packets received.
    pub multicast_rcv_packets: U64,
}

const _: () = assert!(size_of::<PortCountersExtended>() == 72);

impl Attribute for PortCountersExtended {
    const ID: u16 = 0x1d;
}
