// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` shows and changes.

use super::{registration::driver, Stats};
use crate::bindings;
use core::{marker::PhantomData, mem};
use kernel::{error::from_result, prelude::*};

/// Of `ETHTOOL_COALESCE_*`, which bindgen cannot read.
const COALESCE_RX_USECS: u32 = 1 << 0;
const COALESCE_RX_MAX_FRAMES: u32 = 1 << 1;
const COALESCE_USE_ADAPTIVE_RX: u32 = 1 << 9;

/// A line of `ethtool -S`: its name, and where its value is.
pub type Statistic = (&'static CStr, fn(&Stats) -> u64);

/// Holds a receive interrupt back until `frames` packets have come or `usecs` have passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coalescing {
    /// `rx-frames`.
    pub frames: u32,
    /// `rx-usecs`.
    pub usecs: u32,
}

/// What `ethtool -C` sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CoalesceSettings {
    /// `adaptive-rx`: whether the coalescing follows the traffic.
    pub is_adaptive: bool,
    /// The coalescing if it does not.
    pub fixed: Coalescing,
}

/// What `ethtool` asks of a driver. Methods may sleep.
pub trait Operations {
    /// The driver's name.
    const DRIVER: &'static CStr;

    /// The lines of `ethtool -S`.
    const STATISTICS: &'static [Statistic];

    /// The version of the device's firmware.
    fn firmware_version(&self) -> &CStr;

    /// The speed of a full-duplex link that has carrier, in Mb/s.
    fn speed(&self) -> Result<u32>;

    /// The present coalescing.
    fn coalescing(&self) -> CoalesceSettings;

    /// Changes the coalescing, or nothing if it fails.
    fn set_coalescing(&self, settings: CoalesceSettings) -> Result;
}

/// Copies as much of `text` as leaves room for a terminator.
fn copy_text<const N: usize>(text: &CStr, field: &mut [u8; N]) {
    field.fill(0);
    for (to, &from) in field.iter_mut().take(N - 1).zip(text.to_bytes()) {
        *to = from;
    }
}

pub(super) struct EthtoolOps<T>(PhantomData<T>);

impl<T: super::Operations> EthtoolOps<T> {
    pub(super) const TABLE: &'static bindings::ethtool_ops = &bindings::ethtool_ops {
        supported_coalesce_params: COALESCE_RX_USECS
            | COALESCE_RX_MAX_FRAMES
            | COALESCE_USE_ADAPTIVE_RX,
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(bindings::ethtool_op_get_link),
        get_link_ksettings: Some(Self::get_link_ksettings),
        get_coalesce: Some(Self::get_coalesce),
        set_coalesce: Some(Self::set_coalesce),
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: Some(Self::get_stats),
        // SAFETY: The rest are flags and optional function pointers.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_drvinfo(
        device: *mut bindings::net_device,
        info: *mut bindings::ethtool_drvinfo,
    ) {
        // SAFETY: The device is ours and holds its parent, and `info` is ours to fill.
        let (driver, parent, info) = unsafe {
            let parent = <kernel::device::Device>::from_raw((*device).dev.parent.cast());
            (driver::<T>(device), parent, &mut *info)
        };
        copy_text(T::DRIVER, &mut info.driver);
        copy_text(driver.firmware_version(), &mut info.fw_version);
        copy_text(parent.name(), &mut info.bus_info);
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_link_ksettings(
        device: *mut bindings::net_device,
        settings: *mut bindings::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: The device is ours, and `settings` is zeroed for us to fill.
        let (driver, has_carrier, base) = unsafe {
            let has_carrier = bindings::kext_netif_carrier_ok(device);
            (driver::<T>(device), has_carrier, &mut (*settings).base)
        };
        from_result(|| {
            if has_carrier {
                base.speed = driver.speed()?;
                base.duplex = bindings::DUPLEX_FULL as u8;
                base.port = bindings::PORT_OTHER as u8;
                base.phy_address = u8::MAX;
                base.autoneg = bindings::AUTONEG_ENABLE as u8;
            } else {
                base.speed = bindings::SPEED_UNKNOWN as u32;
                base.duplex = bindings::DUPLEX_UNKNOWN as u8;
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_coalesce(
        device: *mut bindings::net_device,
        out: *mut bindings::ethtool_coalesce,
        _kernel: *mut bindings::kernel_ethtool_coalesce,
        _extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The device is ours, and `out` is ours to fill.
        let (settings, out) = unsafe { (driver::<T>(device).coalescing(), &mut *out) };
        out.rx_max_coalesced_frames = settings.fixed.frames;
        out.rx_coalesce_usecs = settings.fixed.usecs;
        out.use_adaptive_rx_coalesce = settings.is_adaptive.into();
        0
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn set_coalesce(
        device: *mut bindings::net_device,
        wanted: *mut bindings::ethtool_coalesce,
        _kernel: *mut bindings::kernel_ethtool_coalesce,
        _extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The device is ours, and `wanted` is valid during the call.
        let (driver, wanted) = unsafe { (driver::<T>(device), &*wanted) };
        let settings = CoalesceSettings {
            is_adaptive: wanted.use_adaptive_rx_coalesce != 0,
            fixed: Coalescing {
                frames: wanted.rx_max_coalesced_frames,
                usecs: wanted.rx_coalesce_usecs,
            },
        };
        from_result(|| driver.set_coalescing(settings).map(|()| 0))
    }

    extern "C" fn get_sset_count(_device: *mut bindings::net_device, set: c_int) -> c_int {
        from_result(|| match u32::try_from(set) {
            Ok(bindings::ethtool_stringset_ETH_SS_STATS) => Ok(T::STATISTICS.len().try_into()?),
            _ => Err(EOPNOTSUPP),
        })
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_strings(
        _device: *mut bindings::net_device,
        set: u32,
        mut out: *mut u8,
    ) {
        if set == bindings::ethtool_stringset_ETH_SS_STATS {
            for (name, _) in T::STATISTICS {
                // SAFETY: `out` has room for as many names as `get_sset_count` said.
                unsafe { bindings::ethtool_puts(&mut out, name.as_char_ptr()) };
            }
        }
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_stats(
        device: *mut bindings::net_device,
        _request: *mut bindings::ethtool_stats,
        out: *mut u64,
    ) {
        // SAFETY: The device is ours.
        let stats = unsafe { driver::<T>(device) }.stats();
        for (index, (_, value)) in T::STATISTICS.iter().enumerate() {
            // SAFETY: `out` has room for as many values as `get_sset_count` said.
            unsafe { out.add(index).write(value(&stats)) };
        }
    }
}
