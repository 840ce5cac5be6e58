// SPDX-License-Identifier: GPL-2.0

//! How rdma_cm, which is a module of its own, lists its ids among a device's resources.

use super::{
    objects::{Listed, Revoke},
    resource::{Details, Freshness, Owner, Resource},
    Device,
};
use ib_wire::{PortNum, Qpn};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
    task::Task,
};

/// The bytes of a `sockaddr`, padded with zeros.
pub type SocketAddress = [u8; 48];

/// What `rdma resource` shows of an `rdma_cm_id`.
#[derive(Clone, Copy)]
pub struct CmIdInfo {
    /// The port that it is bound to, unless it listens on all.
    pub port: Option<PortNum>,
    /// The id's QP, and the code of that QP's type.
    pub qp: Option<(Qpn, u8)>,
    /// The code of its port space.
    pub space: u16,
    /// The code of its state.
    pub state: u8,
    /// The source and the destination address.
    pub addresses: [Option<SocketAddress>; 2],
}

#[pin_data]
struct CmIdResource {
    number: u32,
    process: ARef<Task>,
    #[pin]
    info: Mutex<CmIdInfo>,
}

impl Revoke for CmIdResource {
    fn revoke(&self) {}

    fn describe(&self, _: Freshness) -> Option<Resource> {
        Some(Resource {
            number: self.number,
            owner: Some(Owner {
                process: self.process.clone(),
                context: 0,
            }),
            details: Details::CmId(*self.info.lock()),
        })
    }
}

/// Keeps an identifier among a device's resources. Every method sleeps, and so does dropping it.
pub struct RestrackEntry(Listed<CmIdResource>);

impl RestrackEntry {
    /// Lists `info` as `process`'s, under `number`.
    pub fn new(
        device: &Arc<Device>,
        number: u32,
        process: ARef<Task>,
        info: CmIdInfo,
    ) -> Result<Self> {
        let _registered = device.ops()?;
        let resource = pin_init!(CmIdResource {
            number,
            process,
            info <- new_mutex!(info, "ib_core::cm_id"),
        });
        Listed::new(device, resource).map(Self)
    }

    /// The device that it is listed on.
    pub fn device(&self) -> &Arc<Device> {
        self.0.device()
    }

    /// Shows it as it is now.
    pub fn update(&self, info: CmIdInfo) {
        *self.0.info.lock() = info;
    }
}
