// SPDX-License-Identifier: GPL-2.0

//! What a program can do with its objects, whichever command has asked for it.
//!
//! The operations take handles and the core's types. [`commands`](crate::commands) decodes the
//! requests and encodes the answers.

pub(crate) mod cq;
mod memory;
pub(crate) mod qp;
pub(crate) mod srq;
pub(crate) mod xrc;
