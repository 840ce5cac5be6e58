// SPDX-License-Identifier: GPL-2.0

//! The verbs of programs, which post and poll by themselves, in memory of their own.
//!
//! As with the kernel's, an object holds whatever it was made from, and every verb sleeps. One that
//! pins memory does so before it takes any lock, so it can hold up nobody but its caller.
//!
//! Lock order: a region's holdings, the device's list of objects, then one context or one object.

mod codes;
mod context;
mod cq;
mod mr;
mod object;
mod qp;
mod srq;

pub use crate::driver::user::{Access, Private, QpSizes};
pub use context::{Context, Pd};
pub use cq::Cq;
pub use mr::{Extent, Mr};
pub use object::{User, Users};
pub use qp::{Qp, QpConfig};
pub use srq::Srq;
