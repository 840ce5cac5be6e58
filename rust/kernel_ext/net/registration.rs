// SPDX-License-Identifier: GPL-2.0

//! Registering a device, and the `net_device_ops` through which the stack calls its driver.

use super::{
    ethtool, ip::Namespace, link, Device, Features, Registered, Rtnl, SkBuff, Stats, Transmit,
    TxQueue,
};
use crate::{
    bindings,
    sysfs::{Added, Directory},
};
use core::{marker::PhantomData, mem, ptr, slice};
use kernel::{
    container_of,
    error::{from_result, to_result},
    new_mutex,
    prelude::*,
    sync::{
        atomic::{atomic_store, Relaxed},
        Arc, Completion, Mutex,
    },
};

/// What the stack asks of a driver. Methods run under RTNL and may sleep, unless noted.
pub trait Operations: ethtool::Operations + Send + Sync + Sized + 'static {
    /// What sends its packets.
    type Transmit: Transmit;

    /// The administrator has set the device up.
    fn open(&self, device: &Registered) -> Result;

    /// The device is going down.
    fn stop(&self, device: &Registered);

    /// Returns the MTU that the device is to have when `requested` is asked for.
    fn change_mtu(&self, requested: u32) -> Result<u32>;

    /// Returns those of `wanted` that the device can have at present.
    fn fix_features(&self, wanted: Features) -> Features;

    /// The device is about to have `features`.
    fn set_features(&self, features: Features);

    /// Gives the device the address that the administrator asks for.
    fn set_address(&self, device: &Registered, address: &[u8]) -> Result;

    /// Takes the full list of multicast groups to receive. After a failure it is called again.
    fn set_multicast(&self, groups: Addresses<'_>) -> Result;

    /// The transmit queue has been stopped for too long. Softirq context.
    fn transmit_timed_out(&self);

    /// The device's statistics. Any context.
    fn stats(&self) -> Stats;
}

/// A list of hardware addresses.
///
/// # Invariants
///
/// `head` is the head of a `netdev_hw_addr_list` that does not change for `'a`, `position` is a
/// link of that list, and each address holds `len` bytes.
pub struct Addresses<'a> {
    head: *const bindings::list_head,
    position: *const bindings::list_head,
    len: usize,
    _list: PhantomData<&'a [u8]>,
}

impl<'a> Iterator for Addresses<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        // SAFETY: `position` is valid by the type invariant.
        let next = unsafe { (*self.position).next };
        if next.cast_const() == self.head {
            return None;
        }
        self.position = next;
        // SAFETY: Every link but the head is an entry's, which does not change for `'a`.
        unsafe {
            let entry = container_of!(next, bindings::netdev_hw_addr, list);
            Some(slice::from_raw_parts(
                (&raw const (*entry).addr).cast(),
                self.len,
            ))
        }
    }
}

/// What a registered device's private area points to.
#[pin_data]
pub(super) struct Private<T: Operations> {
    pub(super) driver: T,
    queue: Arc<TxQueue<T::Transmit>>,
    /// What it is a child of. The stack may unregister a child by itself.
    pub(super) parent: Option<Arc<Device>>,
    /// Filled only while the device is registered. The lock is a leaf.
    #[pin]
    attributes: Mutex<Option<Added>>,
    /// Says that the stack has made its last call.
    #[pin]
    gone: Completion,
}

impl<T: Operations> Private<T> {
    fn hide_attributes(&self) {
        let attributes = self.attributes.lock().take();
        drop(attributes);
    }
}

/// # Safety
///
/// `device` must be valid, and a [`Device`]'s.
#[inline]
unsafe fn private_slot<T: Operations>(
    device: *const bindings::net_device,
) -> *mut *const Private<T> {
    // SAFETY: The device is valid, and has private room for a pointer.
    unsafe { (&raw const (*device).priv_).cast_mut().cast() }
}

/// # Safety
///
/// `device` must be that of a `Registration<T>`, and the stack be calling it for all of `'a`.
#[inline]
pub(super) unsafe fn private<'a, T: Operations>(
    device: *const bindings::net_device,
) -> &'a Private<T> {
    // SAFETY: The registration has set the pointer, and keeps it valid until calls have ended.
    unsafe { &**private_slot(device) }
}

/// # Safety
///
/// `device` must be that of a `Registration<T>`, and the stack be calling it for all of `'a`.
pub(super) unsafe fn driver<'a, T: Operations>(device: *const bindings::net_device) -> &'a T {
    // SAFETY: The contracts are the same.
    &unsafe { private::<T>(device) }.driver
}

/// Keeps a device registered, unless it is a child and gets deleted. Dropping it takes RTNL, closes
/// and unregisters the device, and then drops the driver's `T`.
pub struct Registration<T: Operations> {
    private: Arc<Private<T>>,
    _kind: Arc<link::Kind<T>>,
}

impl<T: Operations> Registration<T> {
    /// Registers the device of `queue`, as a child if it has a `parent`. Without a `namespace` it
    /// goes to the one that user space has asked for, or else to the first.
    ///
    /// Fails with `EBUSY` if the device has ever been registered.
    pub fn new(
        rtnl: &Rtnl,
        kind: &Arc<link::Kind<T>>,
        parent: Option<Arc<Device>>,
        namespace: Option<&Namespace>,
        queue: Arc<TxQueue<T::Transmit>>,
        driver: T,
    ) -> Result<Self> {
        let private = pin_init!(Private {
            driver,
            queue,
            parent,
            attributes <- new_attributes(),
            gone <- Completion::new(),
        });
        let private = Arc::pin_init(private, GFP_KERNEL)?;
        let device = private.queue.device();
        let raw = device.as_raw();
        if device.state(rtnl) != bindings::netdev_reg_state_NETREG_UNINITIALIZED {
            return Err(EBUSY);
        }
        let net = namespace.map_or(ptr::null_mut(), |namespace| namespace.0);
        // SAFETY: The stack does not know the device, and RTNL keeps others from registering it.
        // The tables are static. After a failure the helper has ended all calls, and otherwise
        // `drop` does before `private` and `kind` go. A namespace lasts while it has devices.
        to_result(unsafe {
            *private_slot(raw) = Arc::as_ptr(&private);
            (*raw).netdev_ops = NetDeviceOps::<T>::TABLE;
            (*raw).ethtool_ops = ethtool::EthtoolOps::<T>::TABLE;
            (*raw).rtnl_link_ops = kind.as_raw();
            bindings::kext_register_netdevice(raw, net, Some(NetDeviceOps::<T>::destructor))
        })?;
        device.blank.keep();
        Ok(Self {
            private,
            _kind: kind.clone(),
        })
    }

    /// Shows `attributes` in the device's sysfs directory, or fails with `EBUSY` if it has some.
    ///
    /// A child's are removed under RTNL, so they may take that only by [`Rtnl::lock_or_restart`].
    pub fn show(&self, rtnl: &Rtnl, attributes: Directory) -> Result {
        let device = self.private.queue.device();
        device.registered(rtnl).ok_or(ENODEV)?;
        if self.private.attributes.lock().is_some() {
            return Err(EBUSY);
        }
        // SAFETY: The device is registered, and `uninit` removes the attributes at the latest.
        let added = unsafe { attributes.add_to_device(&raw mut (*device.as_raw()).dev) }?;
        *self.private.attributes.lock() = Some(added);
        Ok(())
    }
}

/// Not being generic, this keeps the lock's class in one module.
#[inline(never)]
fn new_attributes() -> impl PinInit<Mutex<Option<Added>>> {
    new_mutex!(None, "kernel_ext::netdev_attributes")
}

impl<T: Operations> Drop for Registration<T> {
    fn drop(&mut self) {
        let device = self.private.queue.device();
        if self.private.parent.is_none() {
            self.private.hide_attributes();
        }
        if let Some(_registered) = device.lock_rtnl() {
            // SAFETY: The device is registered, and RTNL is held.
            unsafe { bindings::unregister_netdevice_queue(device.as_raw(), ptr::null_mut()) }
        }
        self.private.gone.wait_for_completion();
    }
}

struct NetDeviceOps<T>(PhantomData<T>);

impl<T: Operations> NetDeviceOps<T> {
    const TABLE: &'static bindings::net_device_ops = &bindings::net_device_ops {
        ndo_uninit: Some(Self::uninit),
        ndo_get_iflink: Some(Self::get_iflink),
        ndo_fix_features: Some(Self::fix_features),
        ndo_set_features: Some(Self::set_features),
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_set_mac_address: Some(Self::set_mac_address),
        ndo_set_rx_mode_async: Some(Self::set_rx_mode),
        ndo_tx_timeout: Some(Self::tx_timeout),
        ndo_get_stats64: Some(Self::get_stats),
        // SAFETY: The rest are optional function pointers.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn uninit(device: *mut bindings::net_device) {
        // SAFETY: The device is ours.
        unsafe { private::<T>(device) }.hide_attributes();
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn destructor(device: *mut bindings::net_device) {
        // SAFETY: The device is ours. Its registration goes once it has the completion's lock
        // after us, and the stack has its own hold on the device's memory.
        unsafe { private::<T>(device) }.gone.complete_all();
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_iflink(device: *const bindings::net_device) -> c_int {
        // SAFETY: The device is ours, and keeps its parent valid.
        unsafe {
            let parent = private::<T>(device).parent.as_ref();
            let link = parent.map_or(device, |parent| parent.as_raw());
            (&raw const (*link).ifindex).read_volatile()
        }
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn fix_features(device: *mut bindings::net_device, wanted: u64) -> u64 {
        // SAFETY: The device is ours.
        unsafe { driver::<T>(device) }
            .fix_features(Features(wanted))
            .0
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn set_features(device: *mut bindings::net_device, features: u64) -> c_int {
        // SAFETY: The device is ours.
        unsafe { driver::<T>(device) }.set_features(Features(features));
        0
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn open(device: *mut bindings::net_device) -> c_int {
        // SAFETY: The device is ours and registered, and the stack holds RTNL.
        let (driver, device) = unsafe { (driver::<T>(device), Registered::from_raw(device)) };
        from_result(|| driver.open(device).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn stop(device: *mut bindings::net_device) -> c_int {
        // SAFETY: The device is ours and still registered, and the stack holds RTNL.
        unsafe { driver::<T>(device).stop(Registered::from_raw(device)) };
        0
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn start_xmit(
        skb: *mut bindings::sk_buff,
        device: *mut bindings::net_device,
    ) -> bindings::netdev_tx_t {
        // SAFETY: The stack gives us an unshared packet, and holds the queue's lock with softirqs
        // off. Netpoll, which would call with interrupts off, is disabled.
        unsafe {
            let skb = SkBuff::from_raw(skb);
            let more = bindings::kext_netdev_xmit_more();
            let queue = &private::<T>(device).queue;
            queue.with_locked(|state, queue| state.transmit(queue, skb, more));
        }
        bindings::netdev_tx_NETDEV_TX_OK
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn change_mtu(device: *mut bindings::net_device, mtu: c_int) -> c_int {
        from_result(|| {
            // SAFETY: The device is ours, and RTNL makes us the only writer of its MTU.
            unsafe {
                let mtu = driver::<T>(device).change_mtu(mtu.try_into()?)?;
                atomic_store(&raw mut (*device).mtu, mtu, Relaxed);
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn set_mac_address(
        device: *mut bindings::net_device,
        address: *mut c_void,
    ) -> c_int {
        // SAFETY: The device is ours and registered, and the stack holds RTNL. In a socket address
        // `addr_len` bytes follow the family.
        let result = unsafe {
            let start = address.cast::<u8>().add(size_of::<bindings::sa_family_t>());
            let address = slice::from_raw_parts(start, (*device).addr_len.into());
            driver::<T>(device).set_address(Registered::from_raw(device), address)
        };
        from_result(|| result.map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn set_rx_mode(
        device: *mut bindings::net_device,
        _unicast: *mut bindings::netdev_hw_addr_list,
        multicast: *mut bindings::netdev_hw_addr_list,
    ) -> c_int {
        // SAFETY: The device is ours, and the list a snapshot that only this call sees.
        let result = unsafe {
            let head = &raw const (*multicast).list;
            driver::<T>(device).set_multicast(Addresses {
                head,
                position: head,
                len: (*device).addr_len.into(),
                _list: PhantomData,
            })
        };
        from_result(|| result.map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn tx_timeout(device: *mut bindings::net_device, _queue: c_uint) {
        // SAFETY: The device is ours.
        unsafe { driver::<T>(device) }.transmit_timed_out();
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the device of a `Registration<T>`.
    unsafe extern "C" fn get_stats(
        device: *mut bindings::net_device,
        out: *mut bindings::rtnl_link_stats64,
    ) {
        // SAFETY: The device is ours, and `out` is zeroed for us to fill.
        let (stats, out) = unsafe { (driver::<T>(device).stats(), &mut *out) };
        out.rx_packets = stats.rx_packets;
        out.rx_bytes = stats.rx_bytes;
        out.rx_errors = stats.rx_errors;
        out.rx_dropped = stats.rx_dropped;
        out.multicast = stats.multicast;
        out.tx_packets = stats.tx_packets;
        out.tx_bytes = stats.tx_bytes;
        out.tx_errors = stats.tx_errors;
        out.tx_dropped = stats.tx_dropped;
    }
}
