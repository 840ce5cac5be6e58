// SPDX-License-Identifier: GPL-2.0

//! How the RDMA CM says which IP addresses a request is between.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use zerocopy::{byteorder::big_endian::U16, transmute, FromBytes as _};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    version: u8,
    ip_version: u8,
    source_port: U16,
    source: [u8; 16],
    destination: [u8; 16],
}

/// The start of the private data of a REQ or a SIDR_REQ. The service ID has the destination port.
#[doc(alias = "cma_hdr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The active side's address and port.
    pub source: SocketAddr,
    /// The passive side's address, in the same family.
    pub destination: IpAddr,
}

impl IpHeader {
    /// The header's size in bytes.
    pub const LEN: usize = size_of::<Layout>();

    /// Writes the header.
    #[doc(alias = "cma_format_hdr")]
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let field = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        transmute!(Layout {
            version: 0,
            ip_version: if self.source.is_ipv4() {
                4 << 4
            } else {
                6 << 4
            },
            source_port: self.source.port().into(),
            source: field(self.source.ip()),
            destination: field(self.destination),
        })
    }

    /// Reads the header that `private_data` starts with, if it does.
    #[doc(alias = "cma_save_ip_info")]
    pub fn parse(private_data: &[u8]) -> Option<Self> {
        let (layout, _) = Layout::read_from_prefix(private_data).ok()?;
        let address = |field: [u8; 16]| match (layout.version, layout.ip_version >> 4) {
            (0, 4) => Some(IpAddr::from(Ipv4Addr::from_bits(
                u128::from_be_bytes(field) as u32,
            ))),
            (0, 6) => Some(IpAddr::from(Ipv6Addr::from(field))),
            _ => None,
        };
        Some(Self {
            source: SocketAddr::new(address(layout.source)?, layout.source_port.get()),
            destination: address(layout.destination)?,
        })
    }
}
