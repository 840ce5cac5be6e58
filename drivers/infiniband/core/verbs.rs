// SPDX-License-Identifier: GPL-2.0

//! The verbs: the objects through which the kernel and programs use a device.
//!
//! They come in two layers. The raw verbs ([`Qp`], [`Cq`], [`Srq`], [`Mr`]) are those of the
//! specification, so posting on them is `unsafe`. A program's objects are raw ones that were made
//! with its [`Udata`], and whose queues lie in its own memory. The owned queues ([`OwnedQp`],
//! [`OwnedCq`], [`OwnedSrq`], [`RemoteMr`], [`LentMr`]) wrap the raw ones for safe kernel code, and
//! hold each buffer for as long as the card may use it.
//!
//! An object holds whatever it was made from, and is destroyed by dropping it. That sleeps, except
//! for an [`Ah`].
//!
//! Lock order: a QP's `modifying`, the device's list of objects, the mutex of a QP, an SRQ or an
//! MR, a CQ's mutex, its spinlock, the spinlock of one work queue, and last the device's table of
//! address handles or a port's cache. Posting takes none before that of its work queue. A
//! program's memory is pinned under no lock.

use crate::device::Device;
use kernel::prelude::*;

mod ah;
mod ah_attr;
mod cq;
mod fast_mr;
mod mr;
mod mw;
mod owned;
mod parent;
mod pd;
mod qp;
mod srq;
#[cfg(ironband_kunit)]
mod tests;
mod uapi;
mod ucontext;
mod udata;
mod wc;
mod wq;
mod wr;
mod xrc;

pub use ah::Ah;
pub(crate) use ah::AhTable;
pub use ah_attr::*;
pub use cq::{CompletionHandler, Cq, Notify};
pub use fast_mr::FastMr;
pub use mr::{Access, Mr, RemoteAccess, UserRegion};
pub use mw::{Mw, MwType};
pub use owned::*;
pub use pd::Pd;
pub use qp::*;
pub use srq::{Srq, SrqAttr};
pub use ucontext::Ucontext;
pub use udata::Udata;
pub use wc::*;
pub use wq::{Doorbell, RecvChain, SendChain};
pub use wr::*;
pub use xrc::XrcDomain;

/// Refuses a verb with `error` unless its condition `holds`. A debug build logs why.
#[inline]
fn require(device: &Device, holds: bool, error: Error, otherwise: &str) -> Result {
    if !holds {
        dev_dbg!(device.parent(), "refusing a verb: {otherwise}\n");
        return Err(error);
    }
    Ok(())
}
