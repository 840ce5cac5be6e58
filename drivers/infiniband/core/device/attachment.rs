// SPDX-License-Identifier: GPL-2.0

//! How a service is found from the port that it runs on.

use kernel::{
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::new_generic_lock;

/// A place that holds a service while the matching [`Attached`] lives.
///
/// A service holds its device, so the device may hold it only for that time. The lock is a leaf.
pub struct Attachment<T>(Arc<SpinLockIrq<Option<Arc<T>>>>);

impl<T> Attachment<T> {
    /// Creates an empty place.
    pub fn new() -> Result<Self> {
        let place = new_generic_lock!(SpinLockIrq, None, c"ib_core::attachment");
        Ok(Self(Arc::pin_init(place, GFP_KERNEL)?))
    }

    /// Fills the place, or fails with `EBUSY` if it is full.
    pub fn attach(&self, service: &Arc<T>) -> Result<Attached<T>> {
        let mut place = self.0.lock();
        if place.is_some() {
            return Err(EBUSY);
        }
        *place = Some(service.clone());
        Ok(Attached(Self(self.0.clone())))
    }

    /// Returns the service, or `ENODEV`. Any context.
    pub fn get(&self) -> Result<Arc<T>> {
        self.0.lock().clone().ok_or(ENODEV)
    }
}

/// Empties its [`Attachment`] when dropped.
pub struct Attached<T>(Attachment<T>);

impl<T> Drop for Attached<T> {
    fn drop(&mut self) {
        let service = self.0 .0.lock().take();
        drop(service);
    }
}
