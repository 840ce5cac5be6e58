// SPDX-License-Identifier: GPL-2.0

//! Which port and partition an address is in.

use crate::cma::{Cma, CmaDevice};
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

/// The device, port, GID and partition that an ID is bound to.
#[doc(alias = "rdma_dev_addr")]
#[derive(Clone)]
pub struct DevAddr {
    pub(crate) cma_dev: Arc<CmaDevice>,
    /// The port.
    pub port: PortNum,
    /// Which of the port's GIDs.
    pub sgid: Gid,
    /// The partition.
    pub pkey: Pkey,
    /// The index of the interface that the address was found by, or 0.
    pub(crate) bound_dev_if: u32,
    /// IPoIB's group for the partition.
    pub(crate) broadcast: Gid,
}

impl DevAddr {
    pub(crate) fn new(cma_dev: &Arc<CmaDevice>, port: PortNum, gid: Gid, pkey: Pkey) -> Self {
        const BROADCAST: u128 = 0xff12_401b_0000_0000_0000_0000_ffff_ffff;
        let broadcast = BROADCAST | (u128::from(pkey.to_full_member().0) << 80);
        let broadcast = Gid(broadcast.to_be_bytes());
        Self {
            cma_dev: cma_dev.clone(),
            port,
            sgid: gid,
            pkey,
            bound_dev_if: 0,
            broadcast,
        }
    }

    /// The first GID and partition that `look` finds on a port that `namespace` may use, or
    /// `ENODEV`.
    fn find(
        cma: &Cma,
        namespace: &Namespace,
        look: impl Fn(&Port) -> Option<(Gid, Pkey)>,
    ) -> Result<Self> {
        let found = cma.find_device(|cma_dev| {
            let mut ports = cma_dev
                .device
                .is_visible_in(namespace)
                .then(|| cma_dev.device.ports())?;
            let (port, (gid, pkey)) = ports.find_map(|port| Some((port.number(), look(port)?)))?;
            Some(Self::new(cma_dev, port, gid, pkey))
        });
        found.ok_or(ENODEV)
    }

    /// The address on the port that has `gid`.
    pub(crate) fn of_gid(cma: &Cma, namespace: &Namespace, gid: Gid, pkey: Pkey) -> Result<Self> {
        Self::find(cma, namespace, |port| {
            port.find_gid(gid).ok().map(|_| (gid, pkey))
        })
    }

    /// The address of an IPoIB interface, or of a bond of those.
    #[doc(alias = "cma_acquire_dev_by_src_ip")]
    pub(crate) fn of_link(cma: &Cma, namespace: &Namespace, link: &Link) -> Result<Self> {
        Self::with_link(link, |gid, pkey| Self::of_gid(cma, namespace, gid, pkey))
    }

    /// The address of `link`, as `locate` finds it from the interface's GID and partition.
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
            bound_dev_if: link.index(),
            broadcast,
            ..locate(gid_in(link.address())?, pkey)?
        })
    }

    /// The port that has `dgid` itself, or else an active one in its subnet and partition.
    #[doc(alias = "cma_resolve_ib_dev")]
    pub(crate) fn towards(cma: &Cma, namespace: &Namespace, dgid: Gid, pkey: Pkey) -> Result<Self> {
        Self::of_gid(cma, namespace, dgid, pkey).or_else(|_| {
            Self::find(cma, namespace, |port| {
                let gid = port.find_pkey(pkey).and(port.gid(0)).ok()?;
                (is_active(port) && gid.prefix() == dgid.prefix()).then_some((gid, pkey))
            })
        })
    }

    /// Any port, and an active one if there is one.
    #[doc(alias = "cma_bind_loopback")]
    pub(crate) fn anywhere(cma: &Cma, namespace: &Namespace) -> Result<Self> {
        let first = |port: &Port| port.gid(0).ok().zip(port.pkey(0).ok());
        Self::find(cma, namespace, |port| {
            first(port).filter(|_| is_active(port))
        })
        .or_else(|_| Self::find(cma, namespace, first))
    }

    /// The device.
    pub fn device(&self) -> &Arc<Device> {
        &self.cma_dev.device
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
