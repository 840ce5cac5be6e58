// SPDX-License-Identifier: GPL-2.0

//! The payloads of an SRQ, by the slots that the card knows them in.

#![allow(unsafe_code)]

use crate::{device::Device, driver::SrqRing, verbs::QueueSize};
use core::mem;
use ib_wire::Qpn;
use kernel::{
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::{dma::Sink, new_generic_lock};

/// Its lock nests inside a CQ's. It is dropped in process context, after the driver's SRQ.
#[pin_data]
pub(in crate::verbs) struct Pool<R> {
    #[pin]
    slots: SpinLockIrq<Slots<R>>,
    max_segments: usize,
}

struct Slots<R> {
    /// There for as long as the card has the SRQ.
    ring: Option<KBox<dyn SrqRing>>,
    posted: KVVec<Option<R>>,
    /// Those whose completions went with a QP's reset. It has the capacity for all.
    orphans: KVVec<(Qpn, R)>,
    room: u32,
    /// Whether a QP could not be reset, and may still write to what is posted.
    is_condemned: bool,
}

impl<R> Unpin for Slots<R> {}

impl<R> Slots<R> {
    fn take(&mut self, receive: u32) -> Option<R> {
        let ring = self.ring.as_mut()?;
        let slot = ring.slot_of(receive);
        let payload = self.posted.get_mut(slot as usize)?.take()?;
        ring.release(slot);
        Some(payload)
    }
}

impl<R> Drop for Slots<R> {
    fn drop(&mut self) {
        if self.is_condemned {
            self.posted
                .iter_mut()
                .for_each(|slot| mem::forget(slot.take()));
        }
    }
}

impl<R: Send> Pool<R> {
    pub(super) fn new(size: QueueSize, slots: u32) -> Result<Arc<Self>> {
        let mut posted = KVVec::with_capacity(slots as usize, GFP_KERNEL)?;
        for _ in 0..slots {
            posted.push_within_capacity(None)?;
        }
        let slots = Slots {
            ring: None,
            posted,
            orphans: KVVec::with_capacity(size.depth as usize, GFP_KERNEL)?,
            room: size.depth,
            is_condemned: false,
        };
        let pool = pin_init!(Self {
            slots <- new_generic_lock!(SpinLockIrq, slots, c"ib_core::srq_pool"),
            max_segments: size.segments as usize,
        });
        Arc::pin_init(pool, GFP_KERNEL)
    }

    pub(super) fn open(&self, ring: KBox<dyn SrqRing>) {
        self.slots.lock().ring = Some(ring);
    }

    /// Ends posting and polling. What is posted stays until the pool is dropped.
    pub(super) fn close(&self) -> Option<KBox<dyn SrqRing>> {
        self.slots.lock().ring.take()
    }

    pub(in crate::verbs) fn condemn(&self) {
        self.slots.lock().is_condemned = true;
    }

    pub(super) fn room(&self) -> u32 {
        self.slots.lock().room
    }

    /// Takes the payload of a receive that has completed.
    pub(in crate::verbs) fn claim(&self, receive: u32) -> Option<R> {
        let mut slots = self.slots.lock();
        slots.take(receive).inspect(|_| slots.room += 1)
    }

    /// Keeps the payload of a receive whose completion nobody will poll, since dropping it may
    /// sleep.
    pub(in crate::verbs) fn orphan(&self, qpn: Qpn, receive: u32) {
        let mut slots = self.slots.lock();
        if let Some(payload) = slots.take(receive) {
            // It counts against the depth until it is taken, so there is a place for it.
            mem::forget(slots.orphans.push_within_capacity((qpn, payload)));
        }
    }

    pub(in crate::verbs) fn take_orphan(&self, of: Qpn) -> Option<R> {
        let mut slots = self.slots.lock();
        let index = slots.orphans.iter().rposition(|&(qpn, _)| qpn == of)?;
        let (_, payload) = slots.orphans.remove(index).ok()?;
        slots.room += 1;
        Some(payload)
    }
}

impl<R: Sink> Pool<R> {
    pub(super) fn post(&self, device: &Device, buffers: &mut KVec<R>) -> Result {
        let slots = &mut *self.slots.lock();
        let ring = slots.ring.as_mut().ok_or(ENODEV)?;
        let mut outcome = Ok(());
        let room_before = slots.room;
        while let Some(buffer) = buffers.last_mut() {
            if !device.has_mapped(buffer) || buffer.segments().len() > self.max_segments {
                outcome = Err(EINVAL);
            } else if slots.room == 0 {
                outcome = Err(ENOMEM);
            }
            if outcome.is_err() {
                break;
            }
            buffer.sync_for_device();
            // SAFETY: The queue has room, and the list is not too long and is mapped for this
            // device to write. Its owner moves into `posted`, which gives it up only for a
            // completion or once the card has let go of the SRQ, or else it is leaked.
            let slot = unsafe { ring.post(buffer.segments()) };
            slots.room -= 1;
            match slots.posted.get_mut(slot as usize) {
                Some(vacant @ None) => *vacant = buffers.pop(),
                _ => mem::forget(buffers.pop()),
            }
        }
        if slots.room != room_before {
            ring.ring_doorbell();
        }
        outcome
    }
}
