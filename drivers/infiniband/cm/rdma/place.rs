// SPDX-License-Identifier: GPL-2.0

//! Which port and partition an address is in.

use crate::hub::{Adapter, Hub};
use ib_core::device::{Device, Port};
use ib_wire::{Gid, Pkey, PortNum, PortState};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::ip::{Link, Namespace};

pub(crate) const ARPHRD_INFINIBAND: u16 = 32;

/// The GID in one of IPoIB's hardware addresses, behind its flags and its QP's number.
pub(crate) fn gid_in(address: &[u8]) -> Result<Gid> {
    let gid = address.get(4..).and_then(|gid| gid.try_into().ok());
    gid.map(Gid).ok_or(ENODEV)
}

/// Where an identifier is in the fabric.
#[derive(Clone)]
pub struct Place {
    pub(crate) adapter: Arc<Adapter>,
    /// The port.
    pub port: PortNum,
    /// Which of its GIDs.
    pub gid: Gid,
    /// The partition.
    pub pkey: Pkey,
    /// The index of the interface that it was found by, or 0.
    pub(crate) link: u32,
    /// IPoIB's group for the partition.
    pub(crate) broadcast: Gid,
}

impl Place {
    pub(crate) fn new(adapter: &Arc<Adapter>, port: PortNum, gid: Gid, pkey: Pkey) -> Self {
        const BROADCAST: u128 = 0xff12_401b_0000_0000_0000_0000_ffff_ffff;
        let broadcast = BROADCAST | (u128::from(pkey.to_full_member().0) << 80);
        let broadcast = Gid(broadcast.to_be_bytes());
        Self {
            adapter: adapter.clone(),
            port,
            gid,
            pkey,
            link: 0,
            broadcast,
        }
    }

    /// The first place that `look` finds on a port that `namespace` may use, or `ENODEV`.
    fn find(
        hub: &Hub,
        namespace: &Namespace,
        look: impl Fn(&Port) -> Option<(Gid, Pkey)>,
    ) -> Result<Self> {
        let found = hub.find_adapter(|adapter| {
            let mut ports = adapter
                .device
                .is_visible_in(namespace)
                .then(|| adapter.device.ports())?;
            let (port, (gid, pkey)) = ports.find_map(|port| Some((port.number(), look(port)?)))?;
            Some(Self::new(adapter, port, gid, pkey))
        });
        found.ok_or(ENODEV)
    }

    /// On the port that has `gid`.
    pub(crate) fn of_gid(hub: &Hub, namespace: &Namespace, gid: Gid, pkey: Pkey) -> Result<Self> {
        Self::find(hub, namespace, |port| {
            port.find_gid(gid).ok().map(|_| (gid, pkey))
        })
    }

    /// That of an interface of IPoIB's, or of a bond of those.
    pub(crate) fn of_link(hub: &Hub, namespace: &Namespace, link: &Link) -> Result<Self> {
        Self::with_link(link, |gid, pkey| Self::of_gid(hub, namespace, gid, pkey))
    }

    /// The same, as `locate` finds it from the interface's GID and partition.
    pub(crate) fn with_link(
        link: &Link,
        locate: impl FnOnce(Gid, Pkey) -> Result<Self>,
    ) -> Result<Self> {
        if link.hardware_type() != ARPHRD_INFINIBAND {
            return Err(ENODEV);
        }
        let broadcast = gid_in(link.broadcast())?;
        let pkey = Pkey(u16::from_be_bytes([broadcast.0[4], broadcast.0[5]]));
        Ok(Self {
            link: link.index(),
            broadcast,
            ..locate(gid_in(link.address())?, pkey)?
        })
    }

    /// The place of `peer` itself, or else an active one in its subnet and partition.
    pub(crate) fn towards(hub: &Hub, namespace: &Namespace, peer: Gid, pkey: Pkey) -> Result<Self> {
        Self::of_gid(hub, namespace, peer, pkey).or_else(|_| {
            Self::find(hub, namespace, |port| {
                let gid = port.find_pkey(pkey).and(port.gid(0)).ok()?;
                (is_active(port) && gid.prefix() == peer.prefix()).then_some((gid, pkey))
            })
        })
    }

    /// Any place, and an active one if there is one.
    pub(crate) fn anywhere(hub: &Hub, namespace: &Namespace) -> Result<Self> {
        let first = |port: &Port| port.gid(0).ok().zip(port.pkey(0).ok());
        Self::find(hub, namespace, |port| {
            first(port).filter(|_| is_active(port))
        })
        .or_else(|_| Self::find(hub, namespace, first))
    }

    /// The device.
    pub fn device(&self) -> &Arc<Device> {
        &self.adapter.device
    }

    pub(crate) fn port(&self) -> Result<&Port> {
        self.device().port(self.port)
    }
}

pub(crate) fn is_active(port: &Port) -> bool {
    matches!(
        port.attr().state,
        PortState::Active | PortState::ActiveDefer
    )
}
