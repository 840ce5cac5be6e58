// SPDX-License-Identifier: GPL-2.0

//! A `struct net_device`.

use super::{Blank, LinkLayer, SkBuff};
use crate::bindings;
use core::ops::BitOr;
use kernel::{
    fmt::{self, Write},
    prelude::*,
    str::{CString, Formatter},
    sync::{aref::ARef, Arc},
    time::{msecs_to_jiffies, Delta},
};

/// A set of `NETIF_F_*` flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(pub(super) u64);

impl Features {
    /// A packet may come in fragments.
    pub const SCATTER_GATHER: Self = Self(1 << bindings::NETIF_F_SG_BIT);
    /// The device computes TCP and UDP checksums over IPv4.
    pub const TX_IPV4_CHECKSUM: Self = Self(1 << bindings::NETIF_F_IP_CSUM_BIT);
    /// The same over IPv6, without extension headers.
    pub const TX_IPV6_CHECKSUM: Self = Self(1 << bindings::NETIF_F_IPV6_CSUM_BIT);
    /// The device checks checksums.
    pub const RX_CHECKSUM: Self = Self(1 << bindings::NETIF_F_RXCSUM_BIT);
    /// The device cuts TCP over IPv4 into segments.
    pub const TCP_SEGMENTATION: Self = Self(1 << bindings::NETIF_F_TSO_BIT);
    /// The same over IPv6.
    pub const TCP6_SEGMENTATION: Self = Self(1 << bindings::NETIF_F_TSO6_BIT);
    /// The device cuts UDP into datagrams.
    pub const UDP_SEGMENTATION: Self = Self(1 << bindings::NETIF_F_GSO_UDP_L4_BIT);
    /// All three kinds of segmentation.
    pub const SEGMENTATION: Self =
        Self(Self::TCP_SEGMENTATION.0 | Self::TCP6_SEGMENTATION.0 | Self::UDP_SEGMENTATION.0);
    /// The device reaches high memory.
    pub const HIGH_DMA: Self = Self(1 << bindings::NETIF_F_HIGHDMA_BIT);
    /// The device cannot carry VLANs.
    pub const VLAN_CHALLENGED: Self = Self(1 << bindings::NETIF_F_VLAN_CHALLENGED_BIT);

    /// These features if `condition` holds, and otherwise none.
    pub const fn when(self, condition: bool) -> Self {
        Self(if condition { self.0 } else { 0 })
    }

    /// These features, less `others`.
    #[inline]
    pub const fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// Whether there are none.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether all of `others` are among these.
    #[inline]
    pub const fn contains(self, others: Self) -> bool {
        others.without(self).is_empty()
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
    /// The byte queue limit falls no lower than this, unless the administrator lets it.
    pub min_queue_limit: u32,
}

/// A network device, registered or not. Dropping it sleeps.
pub struct Device {
    pub(super) blank: Blank,
    pub(super) parent: ARef<kernel::device::Device>,
}

impl Device {
    /// Makes a device that has no carrier. Fails with `EINVAL` if `blank` is for another link.
    pub fn new<L: LinkLayer>(blank: Blank, config: &Config<'_, L>) -> Result<Arc<Self>> {
        let timeout = msecs_to_jiffies(config.transmit_timeout.as_millis().try_into()?);
        let timeout = timeout.try_into()?;
        let raw = blank.as_raw();
        // SAFETY: The device is valid.
        if usize::from(unsafe { (*raw).addr_len }) != size_of::<L::Address>() {
            return Err(EINVAL);
        }
        let this = Self {
            blank,
            parent: config.parent.into(),
        };
        // SAFETY: Nothing else knows the device yet. `this` keeps the parent alive, and
        // `addr_len` is the length of both addresses.
        unsafe {
            (*raw).dev.parent = crate::device::as_raw(config.parent);
            (*raw).dev_port = config.port;
            (*raw).dev_id = config.port;
            (*raw).mtu = config.mtu;
            (*raw).max_mtu = config.max_mtu;
            (*raw).features = (config.fixed_features | config.optional_features).0;
            (*raw).hw_features = config.optional_features.0;
            (*raw).watchdog_timeo = timeout;
            bindings::kext_netdev_queue_set_min_limit((*raw)._tx, config.min_queue_limit);
            let own = config.address.as_bytes();
            let broadcast = config.broadcast.as_bytes();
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
        self.blank.as_raw()
    }

    /// Its index and its name, if it is registered in the caller's namespace. Takes RTNL.
    pub fn identify(&self) -> Result<Option<(u32, CString)>> {
        let (Some(registered), raw) = (self.lock_rtnl(), self.as_raw()) else {
            return Ok(None);
        };
        let name = CString::try_from(registered.name())?;
        // SAFETY: The device is valid, and RTNL keeps its namespace and index as they are.
        Ok(unsafe {
            bindings::kext_netdev_is_in_current_net(raw).then_some(((*raw).ifindex as u32, name))
        })
    }

    /// Drops a packet that it was given, and tells the sender that its path takes `mtu` bytes.
    /// That may send a packet, so the transmit queue must not be locked.
    pub fn report_too_long(&self, skb: SkBuff, mtu: u32) {
        // SAFETY: The device is valid, and the helper takes over the packet.
        unsafe { bindings::kext_netdev_report_too_long(self.as_raw(), skb.into_raw(), mtu) }
    }

    /// Logs a warning behind the device's name. A long one is cut short. Any context.
    pub fn warn(&self, message: fmt::Arguments<'_>) {
        self.log(true, message);
    }

    /// The same at the level of debugging.
    pub fn debug(&self, message: fmt::Arguments<'_>) {
        self.log(false, message);
    }

    fn log(&self, is_warning: bool, message: fmt::Arguments<'_>) {
        let mut text = [0; 160];
        let _ = Formatter::new(&mut text).write_fmt(message);
        let (start, len) = (text.as_ptr(), text.len() as c_int);
        // SAFETY: The device is valid, and the helper reads no more than `text` holds.
        unsafe { bindings::kext_netdev_log(self.as_raw(), is_warning, start, len) }
    }
}
