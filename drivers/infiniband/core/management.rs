// SPDX-License-Identifier: GPL-2.0

//! Management: the MAD layer, and the SA client on top of it.

pub mod mad;
pub mod sa;
