// SPDX-License-Identifier: GPL-2.0

//! A device's transmit queue, whose lock also guards the driver's sending state.

use super::{Device, SkBuff};
use crate::bindings;
use core::cell::UnsafeCell;
use kernel::{prelude::*, sync::Arc, types::Opaque};

/// A driver's sending state.
pub trait Transmit: Send + 'static {
    /// Sends or drops `skb`, which starts with its link header. It must not sleep, and stops
    /// `queue` unless it can take another. `more` says that another follows at once if it can.
    fn transmit(&mut self, queue: &LockedQueue, skb: SkBuff, more: bool);
}

/// Keeps an `S` under the lock that the stack takes anyway to transmit, so that sending needs no
/// lock of its own.
///
/// # Invariants
///
/// `state` belongs to whoever holds the lock of `device`'s one transmit queue.
pub struct TxQueue<S> {
    device: Arc<Device>,
    state: UnsafeCell<S>,
}

// SAFETY: By the type invariant one thread at a time reaches the state.
unsafe impl<S: Send> Sync for TxQueue<S> {}

impl<S: Transmit> TxQueue<S> {
    /// Puts `state` under the lock of `device`'s queue.
    pub fn new(device: Arc<Device>, state: S) -> Result<Arc<Self>> {
        let state = UnsafeCell::new(state);
        Ok(Arc::new(Self { device, state }, GFP_KERNEL)?)
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    #[inline]
    fn as_raw(&self) -> *mut bindings::netdev_queue {
        // SAFETY: The device is valid, and its queues never move.
        unsafe { (*self.device.as_raw())._tx }
    }

    /// Runs `action` under the queue's lock, in process or softirq context. It holds up all
    /// sending, so it should be brief.
    pub fn with<R>(&self, action: impl FnOnce(&mut S, &LockedQueue) -> R) -> R {
        // SAFETY: The queue is valid while the device is. Its lock is held, with softirqs off, for
        // as long as `action` runs.
        unsafe {
            bindings::kext_netif_tx_lock_bh(self.as_raw());
            let result = self.with_locked(action);
            bindings::kext_netif_tx_unlock_bh(self.as_raw());
            result
        }
    }

    /// # Safety
    ///
    /// The caller must hold the queue's lock, with softirqs off, and not be inside this function.
    #[inline]
    pub(super) unsafe fn with_locked<R>(
        &self,
        action: impl FnOnce(&mut S, &LockedQueue) -> R,
    ) -> R {
        // SAFETY: The state is the caller's by the type invariant, and `LockedQueue` is a
        // transparent wrapper.
        unsafe { action(&mut *self.state.get(), &*self.as_raw().cast()) }
    }
}

/// A transmit queue, as seen by the CPU that holds its lock with softirqs off.
#[repr(transparent)]
pub struct LockedQueue(Opaque<bindings::netdev_queue>);

impl LockedQueue {
    /// Makes the stack hold packets back.
    #[inline]
    pub fn stop(&self) {
        // SAFETY: The queue is valid.
        unsafe { bindings::kext_netif_tx_stop_queue(self.0.get()) }
    }

    /// Undoes [`Self::stop`].
    #[inline]
    pub fn wake(&self) {
        // SAFETY: The queue is valid.
        unsafe { bindings::kext_netif_tx_wake_queue(self.0.get()) }
    }

    /// Counts `bytes` that the device has been given against the byte queue limit (BQL).
    #[doc(alias = "netdev_tx_sent_queue")]
    #[inline]
    pub fn charge(&self, bytes: u32) {
        // SAFETY: The queue is valid, and its lock held.
        unsafe { bindings::kext_netdev_tx_sent_queue(self.0.get(), bytes) }
    }

    /// Takes `bytes` off that count, or all if it has fewer.
    #[doc(alias = "netdev_tx_completed_queue")]
    #[inline]
    pub fn credit(&self, bytes: u32) {
        // SAFETY: The queue is valid, and its lock held. It is scheduled only if it was charged,
        // and then it has had a qdisc.
        unsafe { bindings::kext_netdev_tx_completed_queue(self.0.get(), bytes) }
    }

    /// Whether the stack holds packets back until some bytes have been credited.
    #[inline]
    pub fn is_over_limit(&self) -> bool {
        // SAFETY: The queue is valid, and this bit changes only under its lock.
        let state = unsafe { (&raw const (*self.0.get()).state).read_volatile() };
        state & (1 << bindings::netdev_queue_state_t___QUEUE_STATE_STACK_XOFF) != 0
    }

    /// Frees a packet that has been sent, into this CPU's cache.
    #[inline]
    pub fn consume(&self, skb: SkBuff) {
        // SAFETY: The packet is ours, and softirqs are off, as any budget but 0 claims.
        unsafe { bindings::napi_consume_skb(skb.into_raw(), 1) }
    }
}
