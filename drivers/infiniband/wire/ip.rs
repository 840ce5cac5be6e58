// SPDX-License-Identifier: GPL-2.0

//! As much of IP, TCP and UDP as IPoIB's offloads need.

use zerocopy::{
    byteorder::big_endian::{U16, U32},
    FromBytes as _, IntoBytes as _,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

mod aggregate;
mod checksum;
mod offload;
mod segmentation;

pub use aggregate::{Aggregate, Segment};
use checksum::{fold, sum_of};
pub use offload::Offload;
pub use segmentation::{Piece, Segmenter};

/// The Ethernet type of IPv4.
pub const IPV4: u16 = 0x0800;
/// The Ethernet type of IPv6.
pub const IPV6: u16 = 0x86dd;

const PROTOCOL_TCP: u8 = 6;
const PROTOCOL_UDP: u8 = 17;

const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;
const ECE: u8 = 0x40;
const CWR: u8 = 0x80;

/// The one bit of an IPv4 header's fragment field that a whole packet may have.
const DONT_FRAGMENT: u16 = 0x4000;

#[doc(alias = "iphdr")]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv4Header {
    version_and_ihl: u8,
    tos: u8,
    total_len: U16,
    id: U16,
    fragment: U16,
    ttl: u8,
    protocol: u8,
    checksum: U16,
    addresses: [u8; 8],
}

impl Ipv4Header {
    #[inline]
    fn set_checksum(&mut self, options: &[u8]) {
        self.checksum.set(0);
        let sum = sum_of(self.as_bytes()) + sum_of(options);
        self.checksum = (!fold(sum)).to_ne_bytes().into();
    }
}

#[doc(alias = "ipv6hdr")]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv6Header {
    version_class_and_flow: [u8; 4],
    payload_len: U16,
    next_header: u8,
    hop_limit: u8,
    addresses: [u8; 32],
}

#[doc(alias = "tcphdr")]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct TcpHeader {
    ports: [u8; 4],
    sequence: U32,
    acknowledged: U32,
    data_offset: u8,
    flags: u8,
    window: U16,
    checksum: U16,
    urgent: U16,
}

#[doc(alias = "udphdr")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct UdpHeader {
    ports: [u8; 4],
    len: U16,
    checksum: U16,
}

/// What a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// A TCP segment.
    Tcp,
    /// A UDP datagram.
    Udp,
}

/// Where the parts of a packet lie, counted from its IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// What follows the IP header.
    pub transport: Transport,
    /// Where that starts.
    pub transport_start: u8,
    /// Where its payload starts.
    pub payload_start: u8,
}

impl Headers {
    /// Reads a packet of `len` bytes, of which `head` must hold all headers.
    ///
    /// The packet must be no fragment, have no IPv6 extension header, and be exactly as long as its
    /// headers say. The stack would trim one that is longer, perhaps of its transport header.
    #[inline]
    pub fn parse(ethertype: u16, head: &[u8], len: usize) -> Option<Self> {
        let (protocol, transport_start) = match ethertype {
            IPV4 => {
                let (ip, _) = Ipv4Header::ref_from_prefix(head).ok()?;
                let is_whole = matches!(ip.version_and_ihl, 0x45..=0x4f)
                    && ip.fragment.get() & !DONT_FRAGMENT == 0
                    && usize::from(ip.total_len) == len;
                is_whole.then_some((ip.protocol, (ip.version_and_ihl & 0xf) * 4))?
            }
            IPV6 => {
                let (ip, _) = Ipv6Header::ref_from_prefix(head).ok()?;
                let is_whole = ip.version_class_and_flow[0] >> 4 == 6
                    && size_of::<Ipv6Header>() + usize::from(ip.payload_len) == len;
                is_whole.then_some((ip.next_header, size_of::<Ipv6Header>() as u8))?
            }
            _ => return None,
        };
        let rest = head.get(transport_start.into()..head.len().min(len))?;
        let (transport, header_len) = match protocol {
            PROTOCOL_TCP => {
                let (tcp, _) = TcpHeader::ref_from_prefix(rest).ok()?;
                let header_len = (tcp.data_offset >> 4) * 4;
                (usize::from(header_len) >= size_of::<TcpHeader>())
                    .then_some((Transport::Tcp, header_len))?
            }
            PROTOCOL_UDP => {
                // In some large packets that a router makes, it is the length of one segment.
                let (udp, _) = UdpHeader::ref_from_prefix(rest).ok()?;
                (usize::from(transport_start) + usize::from(udp.len) == len)
                    .then_some((Transport::Udp, size_of::<UdpHeader>() as u8))?
            }
            _ => return None,
        };
        (usize::from(header_len) <= rest.len()).then_some(Self {
            transport,
            transport_start,
            payload_start: transport_start + header_len,
        })
    }
}
