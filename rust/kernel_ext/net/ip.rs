// SPDX-License-Identifier: GPL-2.0

//! Asking a network namespace about its interfaces, addresses and routes.

use crate::bindings;
use core::{
    mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
    ptr,
};
use kernel::{error::to_result, prelude::*, sync::Arc};

mod watch;

pub use watch::LinkWatch;

const MAX_ADDRESS_LEN: usize = bindings::MAX_ADDR_LEN as usize;

/// What an interface was like when it was looked at.
#[derive(Clone, Copy)]
pub struct Link(bindings::kext_link);

impl Link {
    fn empty() -> Self {
        // SAFETY: It holds only integers and Booleans.
        Self(unsafe { mem::zeroed() })
    }

    /// Its index, which is above 0.
    pub fn index(&self) -> u32 {
        self.0.index.unsigned_abs()
    }

    /// Its `ARPHRD_*` number.
    pub fn hardware_type(&self) -> u16 {
        self.0.type_
    }

    /// Whether it has been set up.
    pub fn is_up(&self) -> bool {
        self.0.is_up
    }

    /// Whether it is a bond of others.
    pub fn is_bond(&self) -> bool {
        self.0.is_bond
    }

    fn cut<'a>(&self, address: &'a [u8]) -> &'a [u8] {
        address.get(..self.0.addr_len.into()).unwrap_or_default()
    }

    /// Its hardware address.
    pub fn address(&self) -> &[u8] {
        self.cut(&self.0.addr)
    }

    /// The one that reaches everyone on it.
    pub fn broadcast(&self) -> &[u8] {
        self.cut(&self.0.broadcast)
    }
}

/// The way to an IP address.
pub struct Route {
    /// The address to send from.
    pub source: IpAddr,
    /// The interface to send on.
    pub link: Link,
    /// Whether the next hop is a router.
    pub has_gateway: bool,
    next_hop: Option<[u8; MAX_ADDRESS_LEN]>,
}

impl Route {
    /// The hardware address to send to, unless the link is still being asked for it.
    pub fn next_hop(&self) -> Option<&[u8]> {
        self.next_hop.as_ref().map(|address| self.link.cut(address))
    }
}

/// Keeps a network namespace in being. Its methods may sleep.
///
/// # Invariants
///
/// We own a reference to the namespace.
#[derive(PartialEq, Eq)]
pub struct Namespace(pub(crate) *mut bindings::net);

// SAFETY: Any thread may use and put a namespace.
unsafe impl Send for Namespace {}
// SAFETY: As above.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// That of the caller. One that is exiting has none.
    pub fn current() -> Result<Arc<Self>> {
        // SAFETY: The helper has no preconditions.
        let raw = unsafe { bindings::kext_get_current_net() };
        Ok(Arc::new(
            // INVARIANT: The helper has taken a reference.
            Self(ptr::NonNull::new(raw).ok_or(ESRCH)?.as_ptr()),
            GFP_KERNEL,
        )?)
    }

    /// A number that no other namespace has while this one lives.
    pub fn key(&self) -> usize {
        self.0.addr()
    }

    /// The ports that it gives to sockets that do not ask for one.
    pub fn local_ports(&self) -> RangeInclusive<u16> {
        let (mut low, mut high) = (0, 0);
        // SAFETY: The namespace is valid, and the rest is valid for writes.
        unsafe { bindings::kext_net_local_ports(self.0, &mut low, &mut high) };
        low as u16..=high as u16
    }

    /// Whether an IPv6 socket leaves IPv4 alone unless it is told otherwise.
    pub fn binds_v6_only(&self) -> bool {
        // SAFETY: The namespace is valid.
        unsafe { bindings::kext_net_binds_v6_only(self.0) }
    }

    /// The interface with this index.
    pub fn link(&self, index: u32) -> Option<Link> {
        let mut link = Link::empty();
        // SAFETY: The namespace is valid, and `link` is valid for writes.
        unsafe { bindings::kext_net_link(self.0, index as c_int, &mut link.0) }.then_some(link)
    }

    /// The interface that has `address`. Unless `scope` is 0, it is looked for only on the one with
    /// that index.
    pub fn owner_of(&self, address: IpAddr, scope: u32) -> Option<Link> {
        // SAFETY: The namespace is valid, and an IPv6 address is as long as the helper reads.
        let index = unsafe {
            match address {
                IpAddr::V4(it) => {
                    bindings::kext_net_owner_of_ipv4(self.0, it.to_bits().to_be(), scope as c_int)
                }
                IpAddr::V6(it) => {
                    bindings::kext_net_owner_of_ipv6(self.0, it.octets().as_ptr(), scope as c_int)
                }
            }
        };
        self.link(index.unsigned_abs())
    }

    /// Whether the routes lead from `source` to `destination` through `link`.
    pub fn leads_to(&self, source: IpAddr, destination: IpAddr, link: &Link) -> bool {
        let net = self.0;
        let index = link.0.index;
        match (source, destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let (from, to) = (from.to_bits().to_be(), to.to_bits().to_be());
                // SAFETY: The namespace is valid.
                unsafe { bindings::kext_net_leads_to_ipv4(net, from, to, index) }
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (from, to) = (from.octets(), to.octets());
                // SAFETY: The namespace is valid, and the helper reads 16 bytes of each address.
                unsafe { bindings::kext_net_leads_to_ipv6(net, from.as_ptr(), to.as_ptr(), index) }
            }
            _ => false,
        }
    }

    /// Finds the way from `source`, which may be unspecified, out of the interface with index
    /// `link` or else of any. Fails with `EINVAL` if the two addresses are of different families.
    pub fn route(&self, source: IpAddr, destination: IpAddr, link: u32) -> Result<Route> {
        let index = link.try_into()?;
        let mut link = Link::empty();
        let mut hop = [0; MAX_ADDRESS_LEN];
        let net = self.0;
        let out = &raw mut link.0;
        let hop_out = hop.as_mut_ptr();
        let mut has_gateway = false;
        let (status, source) = match (source, destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let (mut from, to) = (from.to_bits().to_be(), to.to_bits().to_be());
                // SAFETY: The namespace is valid, and the helper writes no more than there is.
                let status = unsafe {
                    bindings::kext_net_route_ipv4(
                        net,
                        &mut from,
                        to,
                        index,
                        out,
                        hop_out,
                        &mut has_gateway,
                    )
                };
                (status, Ipv4Addr::from_bits(u32::from_be(from)).into())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (mut from, to) = (from.octets(), to.octets());
                // SAFETY: As above.
                let status = unsafe {
                    let (from, to) = (from.as_mut_ptr(), to.as_ptr());
                    bindings::kext_net_route_ipv6(
                        net,
                        from,
                        to,
                        index,
                        out,
                        hop_out,
                        &mut has_gateway,
                    )
                };
                (status, Ipv6Addr::from(from).into())
            }
            _ => return Err(EINVAL),
        };
        to_result(status)?;
        Ok(Route {
            source,
            link,
            has_gateway,
            next_hop: (status > 0).then_some(hop),
        })
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::kext_put_net(self.0) }
    }
}

/// The one's complement sum of `bytes`, read as words in this machine's byte order.
#[doc(alias = "csum_partial")]
#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    let len = bytes.len().try_into().unwrap_or(c_int::MAX);
    // SAFETY: There are at least so many bytes.
    unsafe { bindings::csum_partial(bytes.as_ptr().cast(), len, 0) }
}
