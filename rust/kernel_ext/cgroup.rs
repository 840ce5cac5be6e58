// SPDX-License-Identifier: GPL-2.0

//! The cgroup controller that limits what processes may hold of a device.

#[cfg(CONFIG_CGROUP_RDMA)]
mod account;

#[cfg(CONFIG_CGROUP_RDMA)]
pub use account::{Account, Charge};
#[cfg(not(CONFIG_CGROUP_RDMA))]
pub use unlimited::{Account, Charge};

/// What has a limit.
#[derive(Clone, Copy)]
pub enum Resource {
    /// A process's share of the device.
    Handle,
    /// Something that it has made there.
    Object,
}

#[cfg(not(CONFIG_CGROUP_RDMA))]
#[allow(missing_docs)]
mod unlimited {
    use kernel::{prelude::*, sync::Arc};

    pub struct Account;
    pub struct Charge;

    impl Account {
        pub fn open(_name: &CStr, _index: u32) -> Result<Arc<Self>> {
            Ok(Arc::new(Self, GFP_KERNEL)?)
        }

        pub fn rename(&self, _name: &CStr) {}

        pub fn close(&self) {}

        pub fn charge(self: &Arc<Self>, _resource: super::Resource) -> Result<Charge> {
            Ok(Charge)
        }
    }
}
