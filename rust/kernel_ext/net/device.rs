// SPDX-License-Identifier: GPL-2.0

//! A `struct net_device`, and what may be done to it under RTNL.

use super::header::{self, LinkLayer};
use crate::bindings;
use core::{
    ops::{BitOr, Deref},
    ptr::NonNull,
    slice,
};
use kernel::{
    error::to_result,
    fmt::{self, Write},
    prelude::*,
    str::{CString, Formatter},
    sync::{aref::ARef, Arc},
    time::{msecs_to_jiffies, Delta},
    types::{NotThreadSafe, Opaque},
};

/// A set of `NETIF_F_*` flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(u64);

impl Features {
    /// A packet may come in fragments.
    pub const SCATTER_GATHER: Self = Self(1 << bindings::NETIF_F_SG_BIT);
    /// The device computes TCP and UDP checksums over IPv4.
    pub const TX_IPV4_CHECKSUM: Self = Self(1 << bindings::NETIF_F_IP_CSUM_BIT);
    /// The device checks checksums.
    pub const RX_CHECKSUM: Self = Self(1 << bindings::NETIF_F_RXCSUM_BIT);
    /// The device cuts TCP over IPv4 into segments.
    pub const TCP_SEGMENTATION: Self = Self(1 << bindings::NETIF_F_TSO_BIT);
    /// The device reaches high memory.
    pub const HIGH_DMA: Self = Self(1 << bindings::NETIF_F_HIGHDMA_BIT);
    /// The device cannot carry VLANs.
    pub const VLAN_CHALLENGED: Self = Self(1 << bindings::NETIF_F_VLAN_CHALLENGED_BIT);

    /// These features if `condition` holds, and otherwise none.
    pub const fn when(self, condition: bool) -> Self {
        Self(if condition { self.0 } else { 0 })
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a [`Device`] starts as.
pub struct Config<'a, L: LinkLayer> {
    /// Its name, in which `%d` stands for the first free number.
    pub name: &'a CStr,
    /// The bus device.
    pub parent: &'a kernel::device::Device,
    /// Which of the parent's ports it is, counted from 0.
    pub port: u16,
    /// Its own address.
    pub address: L::Address,
    /// The address that reaches everyone on the link.
    pub broadcast: L::Address,
    /// Its MTU.
    pub mtu: u32,
    /// The largest MTU that the driver is asked for.
    pub max_mtu: u32,
    /// Features that are always on.
    pub fixed_features: Features,
    /// Features that start on, and that the administrator may turn off.
    pub optional_features: Features,
    /// How long the transmit queue may stay stopped before the driver is told.
    pub transmit_timeout: Delta,
}

/// A network device, registered or not. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` came from `alloc_netdev_mqs`, with one transmit queue and private room for one pointer,
/// and is freed only by `drop`. Its `addr_len` never changes, and is at most `MAX_ADDR_LEN`.
pub struct Device {
    raw: NonNull<bindings::net_device>,
    _parent: ARef<kernel::device::Device>,
}

// SAFETY: A `net_device` belongs to no thread, and every method takes the lock that C asks for.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    /// Allocates a device that has no carrier.
    pub fn new<L: LinkLayer>(config: &Config<'_, L>) -> Result<Arc<Self>> {
        if config.name.to_bytes().len() >= bindings::IFNAMSIZ as usize {
            return Err(EINVAL);
        }
        let timeout = msecs_to_jiffies(config.transmit_timeout.as_millis().try_into()?);
        let timeout = timeout.try_into()?;

        // SAFETY: The name is a short enough C string, and `setup` suits a new device.
        let raw = unsafe {
            bindings::alloc_netdev_mqs(
                size_of::<*const c_void>() as c_int,
                config.name.as_char_ptr(),
                bindings::NET_NAME_UNKNOWN as u8,
                Some(header::setup::<L>),
                1,
                1,
            )
        };
        let this = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _parent: config.parent.into(),
        };
        // SAFETY: Nothing else knows the device yet. `this` keeps the parent alive, and `setup`
        // has made `addr_len` the length of both addresses.
        unsafe {
            (*raw).dev.parent = crate::device::as_raw(config.parent);
            (*raw).dev_port = config.port;
            (*raw).dev_id = config.port;
            (*raw).mtu = config.mtu;
            (*raw).max_mtu = config.max_mtu;
            (*raw).features = (config.fixed_features | config.optional_features).0;
            (*raw).hw_features = config.optional_features.0;
            (*raw).watchdog_timeo = timeout;
            let (own, broadcast) = (config.address.as_bytes(), config.broadcast.as_bytes());
            // Without the lock of the address lists, which only registration initialises.
            bindings::dev_addr_mod(raw, 0, own.as_ptr().cast(), own.len());
            (&raw mut (*raw).broadcast)
                .cast::<u8>()
                .copy_from_nonoverlapping(broadcast.as_ptr(), broadcast.len());
            bindings::netif_carrier_off(raw);
        }
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::net_device {
        self.raw.as_ptr()
    }

    /// Takes RTNL, and keeps it if the device is registered.
    pub fn lock_rtnl(&self) -> Option<RtnlGuard<'_>> {
        let rtnl = Rtnl::lock();
        let is_registered = self.state(&rtnl) == bindings::netdev_reg_state_NETREG_REGISTERED;
        is_registered.then_some(RtnlGuard {
            device: self,
            _rtnl: rtnl,
        })
    }

    pub(super) fn state(&self, _rtnl: &Rtnl) -> bindings::netdev_reg_state {
        // SAFETY: The device is valid. Only its last step, to unregistered, is made without RTNL.
        unsafe { (&raw const (*self.as_raw()).reg_state).read_volatile() }.into()
    }

    /// Its index and its name, if it is registered in the caller's namespace. Takes RTNL.
    pub fn identify(&self) -> Result<Option<(u32, CString)>> {
        let (Some(_rtnl), raw) = (self.lock_rtnl(), self.as_raw()) else {
            return Ok(None);
        };
        // SAFETY: The device is valid, and RTNL keeps its namespace, index and name as they are.
        unsafe {
            let name = CStr::from_char_ptr((&raw const (*raw).name).cast());
            let identity = ((*raw).ifindex as u32, CString::try_from(name)?);
            Ok(bindings::kext_netdev_is_in_current_net(raw).then_some(identity))
        }
    }

    /// Logs a warning behind the device's name. A long one is cut short. Any context.
    pub fn warn(&self, message: fmt::Arguments<'_>) {
        let mut text = [0; 160];
        let _ = Formatter::new(&mut text).write_fmt(message);
        // SAFETY: The device is valid, and the helper reads no more than `text` holds.
        unsafe { bindings::kext_netdev_warn(self.as_raw(), text.as_ptr(), text.len() as c_int) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: A `Registration` or a `Napi` would hold this `Device`, so C is done with it.
        unsafe { bindings::free_netdev(self.as_raw()) }
    }
}

/// Holds RTNL.
pub(super) struct Rtnl(NotThreadSafe);

impl Rtnl {
    pub(super) fn lock() -> Self {
        // SAFETY: The function has no preconditions.
        unsafe { bindings::rtnl_lock() };
        Self(NotThreadSafe)
    }
}

impl Drop for Rtnl {
    fn drop(&mut self) {
        // SAFETY: This thread took the lock in `lock`.
        unsafe { bindings::rtnl_unlock() }
    }
}

/// Holds RTNL, and with it keeps a device registered.
pub struct RtnlGuard<'a> {
    device: &'a Device,
    _rtnl: Rtnl,
}

impl Deref for RtnlGuard<'_> {
    type Target = Registered;

    fn deref(&self) -> &Registered {
        // SAFETY: `lock_rtnl` found the device registered, and has held RTNL since.
        unsafe { Registered::from_raw(self.device.as_raw()) }
    }
}

/// A registered device, as seen by the thread that holds RTNL.
#[repr(transparent)]
pub struct Registered(Opaque<bindings::net_device>);

impl Registered {
    /// # Safety
    ///
    /// `raw` must be a [`Device`]'s and registered, and this thread hold RTNL, for all of `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the rest.
        unsafe { &*raw.cast() }
    }

    /// Whether the administrator has set the device up.
    pub fn is_running(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::kext_netif_running(self.0.get()) }
    }

    /// Says whether the link can carry packets.
    pub fn set_carrier(&self, is_on: bool) {
        // SAFETY: The device is registered, so unregistration will wait for the link watcher.
        unsafe {
            if is_on {
                bindings::netif_carrier_on(self.0.get());
            } else {
                bindings::netif_carrier_off(self.0.get());
            }
        }
    }

    /// Changes the MTU as an administrator would, through [`super::Operations::change_mtu`].
    pub fn set_mtu(&self, mtu: u32) -> Result {
        let mtu = mtu.try_into()?;
        // SAFETY: The device is registered, and RTNL is held.
        to_result(unsafe { bindings::dev_set_mtu(self.0.get(), mtu) })
    }

    /// Changes the device's own and broadcast addresses, and announces that if they differ from
    /// the present ones. Fails with `EINVAL` if either has the wrong length.
    pub fn set_addresses(&self, own: &[u8], broadcast: &[u8]) -> Result {
        let raw = self.0.get();
        // SAFETY: Both addresses are `addr_len` long, and change only under RTNL.
        let present = unsafe {
            [(*raw).dev_addr, (&raw const (*raw).broadcast).cast()]
                .map(|start| slice::from_raw_parts(start, (*raw).addr_len.into()))
        };
        if [own.len(), broadcast.len()] != present.map(<[u8]>::len) {
            return Err(EINVAL);
        }
        if [own, broadcast] != present {
            // SAFETY: The lengths are right, the device is registered, and RTNL is held.
            unsafe {
                bindings::kext_netdev_set_addresses(raw, own.as_ptr(), broadcast.as_ptr());
                let event = bindings::netdev_cmd_NETDEV_CHANGEADDR as c_ulong;
                bindings::call_netdevice_notifiers(event, raw);
            }
        }
        Ok(())
    }
}
