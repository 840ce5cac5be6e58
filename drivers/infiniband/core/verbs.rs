// SPDX-License-Identifier: GPL-2.0

//! The verbs: the objects through which a client uses a device.
//!
//! An object holds whatever it was made from, and is destroyed by dropping it. That sleeps, except
//! for an [`Ah`]. A posted request owns its buffer and its address handle until it completes.
//!
//! Lock order: the device's list of objects, a QP's or an SRQ's mutex, a CQ's mutex, its spinlock,
//! then an SRQ's spinlock or the device's table of address handles. No two CQs are locked at once.

mod ah;
mod ah_attr;
mod completion;
mod cq;
mod mr;
mod pd;
mod qp;
mod remote_mr;
mod srq;
#[cfg(ironband_kunit)]
mod tests;
pub mod user;
mod xrc;

pub use ah::Ah;
pub(crate) use ah::AhTable;
pub use ah_attr::*;
pub use completion::*;
pub(crate) use cq::Collector;
pub use cq::{CompletionHandler, Cq, Notify};
pub use mr::Mr;
pub use pd::Pd;
pub use qp::*;
pub use remote_mr::{RemoteAccess, RemoteAddress, RemoteMr};
pub use srq::Srq;
pub use xrc::{Unused, XrcDomain, XrcTarget};
