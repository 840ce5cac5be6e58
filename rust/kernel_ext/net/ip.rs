// SPDX-License-Identifier: GPL-2.0

//! Asking a network namespace about its interfaces, addresses and routes.

use crate::{bindings, workqueue::Trigger};
use core::{
    mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
    ptr,
};
use kernel::{container_of, error::to_result, prelude::*, sync::Arc, types::Opaque};

const MAX_ADDRESS_LEN: usize = bindings::MAX_ADDR_LEN as usize;

/// What an interface was like when it was looked at.
#[derive(Clone, Copy)]
pub struct Link(bindings::kext_link);

impl Link {
    fn empty() -> Self {
        // SAFETY: It holds only integers.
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
            Self(ptr::NonNull::new(raw).ok_or(ESRCH)?.as_ptr()),
            GFP_KERNEL,
        )?)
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

    fn link_from(&self, index: u32) -> Option<Link> {
        let mut link = Link::empty();
        // SAFETY: The namespace is valid, and `link` is valid for writes.
        unsafe { bindings::kext_net_link_from(self.0, index as usize, &mut link.0) }.then_some(link)
    }

    /// Its interfaces.
    pub fn links(&self) -> impl Iterator<Item = Link> + '_ {
        core::iter::successors(self.link_from(1), |last| self.link_from(last.index() + 1))
    }

    /// The interface with this index.
    pub fn link(&self, index: u32) -> Option<Link> {
        self.link_from(index).filter(|link| link.index() == index)
    }

    /// The interface that has `address`. Unless `scope` is 0, an IPv6 address is looked for only on
    /// the one with that index.
    pub fn owner_of(&self, address: IpAddr, scope: u32) -> Option<Link> {
        // SAFETY: The namespace is valid, and an IPv6 address is as long as the helper reads.
        let index = unsafe {
            match address {
                IpAddr::V4(it) => bindings::kext_net_owner_of_ipv4(self.0, it.to_bits().to_be()),
                IpAddr::V6(it) => {
                    bindings::kext_net_owner_of_ipv6(self.0, it.octets().as_ptr(), scope as c_int)
                }
            }
        };
        self.link(index.unsigned_abs())
    }

    /// Finds the way from `source`, which may be unspecified, out of the interface with index
    /// `link` or else of any. Fails with `EINVAL` if the two addresses are of different families.
    pub fn route(&self, source: IpAddr, destination: IpAddr, link: u32) -> Result<Route> {
        let (index, mut link, mut hop) = (link.try_into()?, Link::empty(), [0; MAX_ADDRESS_LEN]);
        let (net, out, hop_out) = (self.0, &raw mut link.0, hop.as_mut_ptr());
        let (status, source) = match (source, destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let (mut from, to) = (from.to_bits().to_be(), to.to_bits().to_be());
                // SAFETY: The namespace is valid, and the helper writes no more than there is.
                let status = unsafe {
                    bindings::kext_net_route_ipv4(net, &mut from, to, index, out, hop_out)
                };
                (status, Ipv4Addr::from_bits(u32::from_be(from)).into())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (mut from, to) = (from.octets(), to.octets());
                // SAFETY: As above.
                let status = unsafe {
                    let from = from.as_mut_ptr();
                    bindings::kext_net_route_ipv6(net, from, to.as_ptr(), index, out, hop_out)
                };
                (status, Ipv6Addr::from(from).into())
            }
            _ => return Err(EINVAL),
        };
        to_result(status)?;
        Ok(Route {
            source,
            link,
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

struct Watcher {
    notifier: Opaque<bindings::notifier_block>,
    notify: Trigger,
}

/// Schedules a trigger whenever a bond fails over, or an interface changes its hardware address.
/// Creating and dropping it take RTNL.
///
/// # Invariants
///
/// The notifier is registered.
pub struct AddressWatch(Pin<KBox<Watcher>>);

// SAFETY: A notifier may be unregistered from any thread.
unsafe impl Send for AddressWatch {}
// SAFETY: It has no methods.
unsafe impl Sync for AddressWatch {}

impl AddressWatch {
    /// Starts watching.
    pub fn new(notify: Trigger) -> Result<Self> {
        let notifier = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::notify),
            next: ptr::null_mut(),
            priority: 0,
        });
        let watcher = KBox::pin(Watcher { notifier, notify }, GFP_KERNEL)?;
        // SAFETY: It stays in place until `drop` unregisters it.
        to_result(unsafe { bindings::register_netdevice_notifier(watcher.notifier.get()) })?;
        Ok(Self(watcher))
    }

    /// # Safety
    ///
    /// Only the network core may call it, for the notifier of a `Watcher`.
    unsafe extern "C" fn notify(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        _details: *mut c_void,
    ) -> c_int {
        let watched = [
            bindings::netdev_cmd_NETDEV_BONDING_FAILOVER,
            bindings::netdev_cmd_NETDEV_CHANGEADDR,
        ];
        if watched.iter().any(|&it| it as c_ulong == event) {
            // SAFETY: The watcher lives while its notifier is registered.
            unsafe { &*container_of!(Opaque::cast_from(notifier), Watcher, notifier) }
                .notify
                .schedule();
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl Drop for AddressWatch {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant. This waits for calls that are running.
        unsafe { bindings::unregister_netdevice_notifier(self.0.notifier.get()) };
    }
}
