// SPDX-License-Identifier: GPL-2.0

//! The owned queues, which make the raw verbs safe.
//!
//! A post takes its payload by value, and the address of that box becomes the request's `wr_id`.
//! The raw layer gives a `wr_id` back at most once, and only when the card is done with the
//! request. So safe code can neither touch a posted buffer nor forge its completion, and a caller
//! that reuses its boxes allocates nothing for a packet.

#![allow(unsafe_code)]

use super::{require, Pd, RecvChain, RecvWr, Sge};
use core::{mem::MaybeUninit, ptr, slice};
use kernel::prelude::*;
use kernel_ext::dma::{Mapped, Sink};

mod cq;
mod lent_mr;
mod qp;
mod remote_mr;
mod srq;

pub use cq::{Completion, OwnedCq};
pub use lent_mr::{LentMr, NotLent};
pub use qp::{OwnedQp, Rejected};
pub use remote_mr::RemoteMr;
pub use srq::OwnedSrq;

/// The most segments of a payload. Their SGEs are made on the stack.
pub const MAX_PAYLOAD_SEGMENTS: usize = 32;

type SgeArray = [MaybeUninit<Sge>; MAX_PAYLOAD_SEGMENTS];

const NO_SGES: SgeArray = [MaybeUninit::uninit(); MAX_PAYLOAD_SEGMENTS];

fn check_sges(pd: &Pd, max_sge: u32) -> Result {
    let fits = max_sge as usize <= MAX_PAYLOAD_SEGMENTS;
    require(pd.device(), fits, EINVAL, "too many SGEs for a payload")
}

/// Readies `payload` for the card, and describes it in `sges`. Fails with `EINVAL` unless it is
/// mapped for the device of the kernel's domain `pd`.
#[inline]
fn sg_list<'a>(payload: &mut impl Mapped, pd: &Pd, sges: &'a mut SgeArray) -> Result<&'a [Sge]> {
    let lkey = pd.local_dma_lkey().ok_or(EINVAL)?;
    if !pd.device().has_mapped(payload) {
        return Err(EINVAL);
    }
    payload.sync_for_device();
    let segments = payload.segments();
    let sges = sges.get_mut(..segments.len()).ok_or(EINVAL)?;
    for (sge, segment) in sges.iter_mut().zip(segments) {
        sge.write(Sge {
            addr: segment.address,
            length: segment.len,
            lkey,
        });
    }
    // SAFETY: Each of `sges` has just been written.
    Ok(unsafe { slice::from_raw_parts(sges.as_ptr().cast(), sges.len()) })
}

#[inline]
fn wr_id_of<T>(payload: &KBox<T>) -> u64 {
    ptr::from_ref::<T>(payload).addr() as u64
}

/// Leaves `payload` to the work queue that has its [`wr_id_of`].
#[inline]
fn lend<T>(payload: KBox<T>) {
    KBox::into_raw(payload).expose_provenance();
}

/// Undoes [`lend`].
///
/// # Safety
///
/// `wr_id` must be that of a `T` that was lent, and its work queue must just have given it up.
#[inline]
unsafe fn reclaim<T>(wr_id: u64) -> KBox<T> {
    // SAFETY: The address is that of a box, and a work queue gives each `wr_id` up only once.
    unsafe { KBox::from_raw(ptr::with_exposed_provenance_mut(wr_id as usize)) }
}

/// Posts all of `buffers`, last first. Those that a failure leaves over stay in the vector.
///
/// # Safety
///
/// Whoever gets a `wr_id` of the chain's queue back must take it for an `R`, or ignore it.
#[inline]
unsafe fn post_buffers<R: Sink>(
    mut chain: RecvChain<'_>,
    pd: &Pd,
    buffers: &mut KVec<KBox<R>>,
) -> Result {
    let mut sges = NO_SGES;
    while let Some(buffer) = buffers.last_mut() {
        let wr = RecvWr {
            wr_id: wr_id_of(buffer),
            sg_list: sg_list(&mut **buffer, pd, &mut sges)?,
        };
        // SAFETY: The segments of a `Sink` are the card's to write, and their owner is lent below,
        // before a poll can take the queue's lock. Our caller answers for the `wr_id`.
        unsafe { chain.post_recv(&wr) }?;
        if let Some(buffer) = buffers.pop() {
            lend(buffer);
        }
    }
    Ok(())
}
