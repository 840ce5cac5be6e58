// SPDX-License-Identifier: GPL-2.0

//! What a program can do with its objects, whichever command has asked for it.
//!
//! The operations take handles and the core's types. [`commands`](crate::commands) decodes the
//! requests and encodes the answers. Where a verb of the core is all there is to do, a decoder
//! looks the object up here, and calls that verb itself.

pub(crate) mod cq;
pub(crate) mod device;
mod memory;
pub(crate) mod qp;
pub(crate) mod srq;
pub(crate) mod xrc;
