// SPDX-License-Identifier: GPL-2.0

//! What programs and the RDMA character devices exchange, as `include/uapi/rdma` lays it out.

#![forbid(unsafe_code)]

pub mod user_mad;

/// The major number of the first devices of each kind.
pub const MAJOR: u32 = 231;

const IOCTL_MAGIC: u32 = 0x1b;
