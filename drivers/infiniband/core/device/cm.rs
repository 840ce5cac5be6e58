// SPDX-License-Identifier: GPL-2.0

//! What the connection managers, which are modules of their own, show administrators.

use super::{
    objects::{Listed, Revoke},
    resource::{Details, Freshness, Owner, Resource},
    Device,
};
use ib_wire::{cm::AttrId, PortNum, Qpn};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
    task::Task,
};
use kernel_ext::net::Counter;

/// How many messages of each kind there have been.
#[derive(Default)]
pub struct CounterGroup(pub(crate) [Counter; AttrId::NAMES.len()]);

impl CounterGroup {
    /// Counts one. The caller keeps writers apart.
    pub fn count(&self, attr_id: AttrId) {
        self.0
            .get(attr_id.index())
            .inspect(|counter| counter.add(1));
    }
}

/// A port's messages.
#[derive(Default)]
pub struct Counters {
    /// All that it has sent.
    pub sent: CounterGroup,
    /// Those that it has sent again for want of an answer.
    pub resent: CounterGroup,
    /// All that it has received.
    pub received: CounterGroup,
    /// Those that it had received before.
    pub duplicates: CounterGroup,
}

/// The bytes of a `sockaddr`, padded with zeros.
pub type SocketAddress = [u8; 48];

/// An identifier of rdma_cm.
#[derive(Clone, Copy)]
pub struct CmIdInfo {
    /// The port that it is bound to, unless it listens on all.
    pub port: Option<PortNum>,
    /// Its QP, and the code of that one's kind.
    pub qp: Option<(Qpn, u8)>,
    /// The code of its port space.
    pub space: u16,
    /// The code of its state.
    pub state: u8,
    /// Its own address and its peer's.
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
            info <- new_mutex!(info, "ib_core::cm_listing"),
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
