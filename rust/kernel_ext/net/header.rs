// SPDX-License-Identifier: GPL-2.0

//! Link headers, and the `header_ops` that put them on packets.

use crate::bindings;
use core::marker::PhantomData;
use kernel::prelude::*;

/// A kind of link whose header depends only on the destination and the protocol.
///
/// It has no state, since a bond lends its first member's headers to itself.
pub trait LinkLayer: 'static {
    /// The `ARPHRD_*` number.
    const HARDWARE_TYPE: u16;

    /// A hardware address.
    type Address: FromBytes + IntoBytes + zerocopy::Immutable;

    /// What stands before the network header.
    type Header: FromBytes + IntoBytes;

    /// The header for a packet of the given Ethernet type.
    fn header(destination: Self::Address, protocol: u16) -> Self::Header;

    /// Changes a header's destination.
    fn readdress(header: &mut Self::Header, destination: Self::Address);
}

/// A cached header ends on a multiple of this.
const HH_DATA_MOD: usize = bindings::HH_DATA_MOD as usize;

struct HeaderOps<L>(PhantomData<L>);

impl<L: LinkLayer> HeaderOps<L> {
    const LEN: usize = {
        let len = size_of::<L::Header>();
        assert!(len.next_multiple_of(HH_DATA_MOD) <= bindings::LL_MAX_HEADER as usize);
        assert!(size_of::<L::Address>() <= bindings::MAX_ADDR_LEN as usize);
        len
    };

    const TABLE: &'static bindings::header_ops = &bindings::header_ops {
        create: Some(Self::create),
        cache: Some(Self::cache),
        cache_update: Some(Self::cache_update),
        parse: None,
        validate: None,
        parse_protocol: None,
    };

    /// # Safety
    ///
    /// `skb` must be the caller's to change, and `destination` null or an address of this link.
    unsafe extern "C" fn create(
        skb: *mut bindings::sk_buff,
        _device: *mut bindings::net_device,
        protocol: u16,
        destination: *const c_void,
        _source: *const c_void,
        _len: c_uint,
    ) -> c_int {
        if destination.is_null() {
            return EINVAL.to_errno();
        }
        // SAFETY: Any bytes are an address, and `skb_push` checks that there is room.
        unsafe {
            let header = L::header(destination.cast::<L::Address>().read_unaligned(), protocol);
            let start = bindings::skb_push(skb, Self::LEN as c_uint);
            start.cast::<L::Header>().write_unaligned(header);
        }
        Self::LEN as c_int
    }

    /// # Safety
    ///
    /// `cache` must be valid.
    unsafe fn cached(cache: *mut bindings::hh_cache) -> *mut L::Header {
        let offset = Self::LEN.next_multiple_of(HH_DATA_MOD) - Self::LEN;
        // SAFETY: `LEN` has checked that the header ends within `hh_data`.
        unsafe { (&raw mut (*cache).hh_data).byte_add(offset).cast() }
    }

    /// # Safety
    ///
    /// The caller must hold the lock of `neighbour`, whose unused cache `cache` is.
    unsafe extern "C" fn cache(
        neighbour: *const bindings::neighbour,
        cache: *mut bindings::hh_cache,
        protocol: bindings::__be16,
    ) -> c_int {
        use kernel::sync::atomic::{atomic_store, Release};

        // SAFETY: `ha` is `MAX_ADDR_LEN` long. Nobody reads the cache until it has a length.
        unsafe {
            let destination = (&raw const (*neighbour).ha).cast::<L::Address>();
            let header = L::header(destination.read_unaligned(), u16::from_be(protocol));
            Self::cached(cache).write_unaligned(header);
            atomic_store(&raw mut (*cache).hh_len, Self::LEN as u32, Release);
        }
        0
    }

    /// # Safety
    ///
    /// The caller must hold the lock of `cache`, and `destination` be an address of this link.
    unsafe extern "C" fn cache_update(
        cache: *mut bindings::hh_cache,
        _device: *const bindings::net_device,
        destination: *const u8,
    ) {
        // SAFETY: Any bytes are a header or an address, and readers of the cache will retry.
        unsafe {
            let mut header = Self::cached(cache).read_unaligned();
            L::readdress(
                &mut header,
                destination.cast::<L::Address>().read_unaligned(),
            );
            Self::cached(cache).write_unaligned(header);
        }
    }
}

/// Makes a device one of link `L`.
///
/// # Safety
///
/// Only `alloc_netdev_mqs` may call it.
pub(super) unsafe extern "C" fn setup<L: LinkLayer>(device: *mut bindings::net_device) {
    // SAFETY: The device is valid, and nothing else knows it yet.
    unsafe {
        bindings::kext_netdev_setup(device);
        (*device).type_ = L::HARDWARE_TYPE;
        (*device).addr_len = size_of::<L::Address>() as u8;
        (*device).hard_header_len = HeaderOps::<L>::LEN as u16;
        (*device).header_ops = HeaderOps::<L>::TABLE;
    }
}
