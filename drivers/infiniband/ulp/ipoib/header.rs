// SPDX-License-Identifier: GPL-2.0

//! The headers of a packet.

use crate::address::HardwareAddress;
use ib_wire::{cm::PrivateData, Qpn};
use kernel::prelude::*;
use kernel_ext::net::LinkLayer;
use zerocopy::byteorder::big_endian::{U16, U32};
use zerocopy_derive::{Immutable, KnownLayout, Unaligned};

/// Ethernet types.
pub(crate) mod protocol {
    pub(crate) use ib_wire::ip::{IPV4, IPV6};

    pub(crate) const ARP: u16 = 0x0806;
    pub(crate) const RARP: u16 = 0x8035;
    pub(crate) const TIPC: u16 = 0x88ca;
}

/// The room for a global route header, with which every receive buffer starts.
pub(crate) const GRH_LEN: usize = 40;

/// The part of a [`LinkHeader`] that only the host sees.
#[doc(alias = "IPOIB_PSEUDO_LEN")]
pub(crate) const ADDRESS_LEN: usize = size_of::<HardwareAddress>();

/// The part of a [`LinkHeader`] that goes on the wire.
#[doc(alias = "IPOIB_ENCAP_LEN")]
pub(crate) const WIRE_LEN: usize = size_of::<LinkHeader>() - ADDRESS_LEN;

/// The link header, as the stack and packet sockets know it.
#[doc(alias("ipoib_header", "ipoib_pseudo_header"))]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct LinkHeader {
    /// Zeros in a packet that was received.
    pub(crate) destination: HardwareAddress,
    pub(crate) protocol: U16,
    reserved: U16,
}

static_assert!(size_of::<LinkHeader>() == 24);

/// What an outgoing packet is to the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Data,
    /// A question or an answer of ARP or neighbour discovery.
    Probe,
    /// A protocol that IPoIB does not carry.
    Foreign,
}

impl LinkHeader {
    /// Looks at the packet in which `payload` follows this header.
    #[inline]
    pub(crate) fn content(&self, payload: &[u8]) -> Content {
        match self.protocol.get() {
            protocol::IPV6 if is_neighbour_discovery(payload) => Content::Probe,
            protocol::IPV4 | protocol::IPV6 | protocol::RARP | protocol::TIPC => Content::Data,
            protocol::ARP => Content::Probe,
            _ => Content::Foreign,
        }
    }
}

fn is_neighbour_discovery(ipv6: &[u8]) -> bool {
    const NEXT_HEADER: usize = 6;
    const ICMP_TYPE: usize = 40;
    const ICMPV6: u8 = 58;
    const SOLICITATION: u8 = 135;
    const ADVERTISEMENT: u8 = 136;

    ipv6.get(NEXT_HEADER) == Some(&ICMPV6)
        && matches!(ipv6.get(ICMP_TYPE), Some(&(SOLICITATION | ADVERTISEMENT)))
}

/// The private data of a REQ and a REP in connected mode. RFC 4755 ends it before `extension`.
#[doc(alias = "ipoib_cm_data")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct CmData {
    datagram_qpn: U32,
    /// The longest message that the sender receives.
    capacity: U32,
    extension: [u8; 8],
}

/// The extension that stands for [`Terms::offloads`].
const OFFLOADS: [u8; 8] = *b"offload1";

/// What one end of a connection says to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    /// The longest packet that it receives.
    pub(crate) mtu: u32,
    /// A REQ asks to send packets [unfinished](ib_wire::ip::Offload), and its REP agrees.
    pub(crate) offloads: bool,
}

impl Terms {
    /// Reads a peer's private data, unless that leaves no room for IP.
    pub(crate) fn parse(private_data: &[u8]) -> Option<Self> {
        let (data, _) = CmData::ref_from_prefix(private_data).ok()?;
        let mtu = data.capacity.get().checked_sub(WIRE_LEN as u32)?;
        let offloads = data.extension == OFFLOADS;
        (mtu > 0).then_some(Self { mtu, offloads })
    }

    pub(crate) fn to_private_data<const LEN: usize>(
        self,
        datagram_qpn: Qpn,
    ) -> Result<PrivateData<LEN>> {
        let data = CmData {
            datagram_qpn: datagram_qpn.get().into(),
            capacity: (self.mtu + WIRE_LEN as u32).into(),
            extension: if self.offloads { OFFLOADS } else { [0; 8] },
        };
        PrivateData::join(&[data.as_bytes()]).ok_or(EINVAL)
    }
}

/// The service at which the interface with this datagram QP accepts connections.
#[doc(alias = "IPOIB_CM_IETF_ID")]
pub(crate) fn service_id(datagram_qpn: Qpn) -> u64 {
    (1 << 60) | u64::from(datagram_qpn.get())
}

/// The kind of link.
pub(crate) enum InfiniBand {}

impl LinkLayer for InfiniBand {
    /// `ARPHRD_INFINIBAND`.
    const HARDWARE_TYPE: u16 = 32;

    type Address = HardwareAddress;
    type Header = LinkHeader;

    fn header(destination: HardwareAddress, protocol: u16) -> LinkHeader {
        LinkHeader {
            destination,
            protocol: protocol.into(),
            reserved: U16::ZERO,
        }
    }

    fn readdress(header: &mut LinkHeader, destination: HardwareAddress) {
        header.destination = destination;
    }
}
