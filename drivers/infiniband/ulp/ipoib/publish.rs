// SPDX-License-Identifier: GPL-2.0

//! Showing the network stack what the control worker has reached, which takes RTNL.

use crate::{address::HardwareAddress, shared::Shared};
use kernel::prelude::*;

pub(crate) fn publish(shared: &Shared) {
    let Some(netdev) = shared.netdev.lock_rtnl() else {
        return;
    };
    // Read under RTNL, so that it is never older than the last close.
    let status = *shared.status.lock();

    let own = shared.transport.address(status.identity.gid);
    let changed = netdev.broadcast().and_then(|broadcast: HardwareAddress| {
        let broadcast = broadcast.in_partition(status.identity.pkey);
        netdev.set_addresses(own.as_bytes(), broadcast.as_bytes())
    });
    if let Err(error) = changed {
        shared.warn(fmt!("cannot change the address: {error:?}"));
    }

    if let Some(group_mtu) = status.link {
        let mut policy = shared.mtu.lock();
        policy.set_group(group_mtu);
        let mtu = policy.current();
        drop(policy);
        if let Err(error) = netdev.set_mtu(mtu) {
            shared.warn(fmt!("cannot change the MTU to {mtu}: {error:?}"));
        }
    }
    netdev.set_carrier(status.link.is_some());
}
