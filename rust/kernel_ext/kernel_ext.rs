// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the `kernel` crate lacks, laid out like that crate.
//!
//! This is the only user of raw bindings, and it knows nothing of InfiniBand.

use kernel_ext_bindings as bindings;

pub mod cgroup;
pub mod chrdev;
pub mod class;
pub mod cpu;
pub mod cred;
mod device;
pub mod dma;
pub mod fs;
pub mod kmod;
#[cfg(ironband_kunit)]
pub mod kunit;
pub mod mm;
pub mod module;
pub mod net;
pub mod netlink;
pub mod netns;
pub mod pci;
pub mod print;
pub mod random;
pub mod sync;
pub mod sysfs;
pub mod trace;
pub mod workqueue;
