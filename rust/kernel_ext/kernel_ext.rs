// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the `kernel` crate lacks, laid out like that crate.
//!
//! This is the only user of raw bindings, and it depends on no other crate of Ironband. Two of its
//! modules wrap parts of the kernel that only RDMA uses: [`cgroup`], the RDMA controller, and
//! [`trace`], Ironband's tracepoints. The rest would serve any driver.

use kernel_ext_bindings as bindings;

pub mod cgroup;
pub mod chrdev;
pub mod class;
#[cfg(CONFIG_CONFIGFS_FS)]
pub mod configfs;
pub mod cpu;
pub mod cred;
mod device;
pub mod dma;
pub mod fs;
pub mod id_map;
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
#[cfg(CONFIG_SYSCTL)]
pub mod sysctl;
pub mod sysfs;
pub mod trace;
pub mod workqueue;
