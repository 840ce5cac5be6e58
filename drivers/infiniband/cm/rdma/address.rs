// SPDX-License-Identifier: GPL-2.0

//! Socket addresses and port spaces.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use ib_core::device::cm::SocketAddress;
use ib_wire::{Gid, Pkey};
use kernel::prelude::*;
use zerocopy::byteorder::big_endian::{U16, U32, U64};
use zerocopy_derive::Immutable;

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_IB: u16 = 27;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ipv4Layout {
    family: u16,
    port: U16,
    address: [u8; 4],
    zeros: [u8; 8],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ipv6Layout {
    family: u16,
    port: U16,
    flow_info: U32,
    address: [u8; 16],
    scope: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct IbLayout {
    family: u16,
    pkey: U16,
    flow_info: U32,
    gid: [u8; 16],
    service_id: U64,
    service_mask: U64,
    scope: u64,
}

static_assert!(size_of::<IbLayout>() == size_of::<SocketAddress>());

/// A port space. A service ID is a port space's number, followed by a port.
#[doc(alias = "rdma_ucm_port_space")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u16)]
pub enum PortSpace {
    /// Datagrams, in the groups and with the Q_Key of IPoIB itself.
    #[doc(alias = "RDMA_PS_IPOIB")]
    Ipoib = 0x002,
    /// Reliable connections.
    #[doc(alias = "RDMA_PS_TCP")]
    Tcp = 0x106,
    /// Datagrams.
    #[doc(alias = "RDMA_PS_UDP")]
    Udp = 0x111,
    /// Any type of QP.
    #[doc(alias = "RDMA_PS_IB")]
    Ib = 0x13f,
}

impl PortSpace {
    /// The port space with this number.
    pub fn from_code(code: u64) -> Option<Self> {
        [Self::Ipoib, Self::Tcp, Self::Udp, Self::Ib]
            .into_iter()
            .find(|&ps| ps as u64 == code)
    }

    pub(crate) const fn service_id(self, port: u16) -> u64 {
        ((self as u64) << 16) | port as u64
    }
}

/// An `AF_IB` address.
#[doc(alias = "sockaddr_ib")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IbAddress {
    /// The partition.
    pub pkey: Pkey,
    /// The traffic class and the flow label, as in IPv6.
    pub flow_info: u32,
    /// The port or the group.
    pub gid: Gid,
    /// The service ID.
    #[doc(alias = "sib_sid")]
    pub service_id: u64,
    /// The bits of the service ID that are given.
    #[doc(alias = "sib_sid_mask")]
    pub service_mask: u64,
}

/// One end's socket address.
#[doc(alias = "sockaddr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// IPv4 or IPv6.
    Ip(SocketAddr),
    /// `AF_IB`.
    Ib(IbAddress),
}

impl Address {
    /// Reads a `sockaddr`. Fails with `EINVAL` if it is too short, or of another family.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        fn read<T: FromBytes>(bytes: &[u8]) -> Result<T> {
            Ok(T::read_from_prefix(bytes).map_err(|_| EINVAL)?.0)
        }
        Ok(match read(bytes)? {
            AF_INET => {
                let Ipv4Layout { address, port, .. } = read(bytes)?;
                Self::Ip(SocketAddr::from((address, port.get())))
            }
            AF_INET6 => {
                let Ipv6Layout {
                    address,
                    port,
                    flow_info,
                    scope,
                    ..
                } = read(bytes)?;
                Self::Ip(
                    SocketAddrV6::new(address.into(), port.get(), flow_info.get(), scope).into(),
                )
            }
            AF_IB => {
                let layout: IbLayout = read(bytes)?;
                Self::Ib(IbAddress {
                    pkey: Pkey(layout.pkey.get()),
                    flow_info: layout.flow_info.get(),
                    gid: Gid(layout.gid),
                    service_id: layout.service_id.get(),
                    service_mask: layout.service_mask.get(),
                })
            }
            _ => return Err(EINVAL),
        })
    }

    /// The size of the `sockaddr`.
    #[doc(alias = "rdma_addr_size")]
    pub fn size(&self) -> usize {
        match self {
            Self::Ip(SocketAddr::V4(_)) => size_of::<Ipv4Layout>(),
            Self::Ip(SocketAddr::V6(_)) => size_of::<Ipv6Layout>(),
            Self::Ib(_) => size_of::<IbLayout>(),
        }
    }

    /// Writes the `sockaddr`.
    pub fn to_bytes(&self) -> SocketAddress {
        let mut bytes = [0; size_of::<SocketAddress>()];
        let start = &mut bytes[..self.size()];
        let port = self.port().into();
        let flow_info = self.flow_info().into();
        match self {
            Self::Ip(SocketAddr::V4(it)) => {
                let layout = Ipv4Layout {
                    family: AF_INET,
                    port,
                    address: it.ip().octets(),
                    zeros: [0; 8],
                };
                start.copy_from_slice(layout.as_bytes());
            }
            Self::Ip(SocketAddr::V6(it)) => {
                let layout = Ipv6Layout {
                    family: AF_INET6,
                    port,
                    flow_info,
                    address: it.ip().octets(),
                    scope: it.scope_id(),
                };
                start.copy_from_slice(layout.as_bytes());
            }
            Self::Ib(it) => {
                let layout = IbLayout {
                    family: AF_IB,
                    pkey: it.pkey.0.into(),
                    flow_info,
                    gid: it.gid.0,
                    service_id: it.service_id.into(),
                    service_mask: it.service_mask.into(),
                    scope: 0,
                };
                start.copy_from_slice(layout.as_bytes());
            }
        }
        bytes
    }

    /// The IP address, or the GID in the form of one.
    pub(crate) fn host(&self) -> IpAddr {
        match self {
            Self::Ip(address) => address.ip(),
            Self::Ib(address) => address.gid.0.into(),
        }
    }

    pub(crate) fn port(&self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ib(address) => (address.service_id & address.service_mask) as u16,
        }
    }

    pub(crate) fn flow_info(&self) -> u32 {
        match self {
            Self::Ip(SocketAddr::V4(_)) => 0,
            Self::Ip(SocketAddr::V6(address)) => address.flowinfo(),
            Self::Ib(address) => address.flow_info,
        }
    }

    /// The index of the interface that a link-local address is on, and otherwise 0. Fails with
    /// `EINVAL` if it names none.
    #[doc(alias = "cma_check_linklocal")]
    pub(crate) fn scope(&self) -> Result<u32> {
        match self {
            Self::Ip(SocketAddr::V6(it)) if is_link_local(it.ip()) => Some(it.scope_id())
                .filter(|&index| index != 0)
                .ok_or(EINVAL),
            _ => Ok(0),
        }
    }

    pub(crate) fn has_family_of(&self, other: &Self) -> bool {
        self.size() == other.size()
    }

    pub(crate) fn has_host_of(&self, other: &Self) -> bool {
        self.has_family_of(other) && self.host() == other.host() && self.scope() == other.scope()
    }

    /// Whether the address names no interface in particular, as a loopback address does not either.
    #[doc(alias = "cma_any_addr")]
    pub(crate) fn is_wildcard(&self) -> bool {
        self.host().is_unspecified() || self.host().is_loopback()
    }

    /// The same port at `host`, which is of the same family.
    pub(crate) fn at(mut self, host: IpAddr) -> Self {
        match (&mut self, host) {
            (Self::Ip(address), _) => address.set_ip(host),
            (Self::Ib(address), IpAddr::V6(gid)) => address.gid = Gid(gid.octets()),
            (Self::Ib(_), IpAddr::V4(_)) => {}
        }
        self
    }

    /// The same host, at `port` of `ps`.
    pub(crate) fn with_port(mut self, ps: PortSpace, port: u16) -> Self {
        match &mut self {
            Self::Ip(address) => address.set_port(port),
            Self::Ib(it) => {
                it.service_id = ps.service_id(port);
                it.service_mask = u64::MAX;
            }
        }
        self
    }

    /// Any address and port from which this one can be reached.
    pub(crate) fn any_source(&self) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Self::ANY,
            Self::Ip(SocketAddr::V6(it)) => {
                Self::Ip(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, it.scope_id()).into())
            }
            Self::Ib(it) => Self::Ib(IbAddress {
                pkey: it.pkey,
                ..IbAddress::default()
            }),
        }
    }

    /// An address of the same family, with nothing else set.
    pub(crate) fn blank(&self) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Self::ANY,
            Self::Ip(SocketAddr::V6(_)) => Self::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            Self::Ib(_) => Self::Ib(IbAddress::default()),
        }
    }

    pub(crate) const ANY: Self = Self::Ip(SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0));

    pub(crate) fn at_loopback(self) -> Self {
        self.at(match self.host() {
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        })
    }

    /// The service ID that the address stands for in port space `ps`.
    #[doc(alias = "rdma_get_service_id")]
    pub fn service_id(&self, ps: PortSpace) -> u64 {
        match self {
            Self::Ip(address) => ps.service_id(address.port()),
            Self::Ib(address) => address.service_id,
        }
    }

    /// The port space in which an ID of port space `own` binds to the address. The service ID of an
    /// `AF_IB` address may name another.
    #[doc(alias = "cma_select_ib_ps")]
    pub(crate) fn port_space(&self, own: PortSpace) -> Result<PortSpace> {
        let Self::Ib(address) = self else {
            return Ok(own);
        };
        let mask = address.service_mask & !u64::from(u16::MAX);
        let fits = |ps: &PortSpace| {
            (own == *ps || own == PortSpace::Ib)
                && address.service_id & mask == ps.service_id(0) & mask
        };
        [PortSpace::Ib, PortSpace::Tcp, PortSpace::Udp]
            .into_iter()
            .find(fits)
            .ok_or(EPROTONOSUPPORT)
    }

    /// The MGID that the address stands for in `ps`, on the link whose broadcast group is
    /// `broadcast`.
    ///
    /// The UDP port space has groups of its own, so that they do not reach IPoIB. A wildcard stands
    /// for a new group, which has no MGID yet.
    #[doc(alias = "cma_set_mgid")]
    pub(crate) fn mgid(&self, ps: PortSpace, broadcast: Gid) -> Gid {
        const ASSIGNED_BY_MANAGER: u128 = 0xff10_a01b << 96;
        let (signature, group) = match (self, self.host()) {
            _ if self.is_wildcard() => return Gid::default(),
            (Self::Ib(address), _) => return address.gid,
            (_, IpAddr::V6(it)) if it.to_bits() & (0xfff0_ffff << 96) == ASSIGNED_BY_MANAGER => {
                return Gid(it.octets())
            }
            (_, IpAddr::V6(it)) => (0x60, it.to_bits() & ((1 << 80) - 1)),
            (_, IpAddr::V4(it)) => (0x40, (it.to_bits() & 0x0fff_ffff).into()),
        };
        let mut gid = group.to_be_bytes();
        gid[..6].copy_from_slice(&broadcast.0[..6]);
        gid[2] = signature;
        gid[3] = if ps == PortSpace::Udp { 0x01 } else { 0x1b };
        Gid(gid)
    }
}

fn is_link_local(address: &Ipv6Addr) -> bool {
    address.is_unicast_link_local() || address.segments()[0] & 0xff0f == 0xff02
}
