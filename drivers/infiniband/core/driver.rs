// SPDX-License-Identifier: GPL-2.0

//! The op tables that a driver implements.
//!
//! The core checks arguments and state before it calls a driver, and destroys an object by
//! dropping it, after everything that was made from it. A verb with a default is optional. Unless
//! a method says otherwise, it is called in process context and may sleep.

use crate::{
    device::{NodeDescription, PortAttr},
    verbs::{AhAttr, CompletionHandler, RemoteAccess, WorkCompletion},
};
use ib_wire::{Gid, Pkey, PortNum};
use kernel::{alloc::Flags, prelude::*, sync::Arc};
use kernel_ext::dma::Segment;

mod queues;
mod shared;
pub mod user;

pub use queues::*;
pub use shared::*;

/// The size of a management datagram.
pub const MAD_LEN: usize = 256;

/// The size of a global route header, for which every datagram receive leaves room.
pub const GRH_LEN: usize = 40;

/// A device's verbs.
pub trait DeviceOps: Send + Sync {
    /// Asks the card for a port's state.
    fn query_port(&self, port: PortNum) -> Result<PortAttr>;

    /// Fills `table` from the start of a port's GID table.
    fn read_gids(&self, port: PortNum, table: &mut [Gid]) -> Result;

    /// Fills `table` from the start of a port's P_Key table.
    fn read_pkeys(&self, port: PortNum, table: &mut [Pkey]) -> Result;

    /// Sets and clears bits of a port's capability mask.
    fn modify_port_capabilities(&self, _port: PortNum, _set: u32, _clear: u32) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Changes what the node answers to a query for its description.
    fn set_node_description(&self, _text: &NodeDescription) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Names the driver's own counters of a port, or of the whole device. They never change.
    fn counter_names(&self, _port: Option<PortNum>) -> &'static [&'static str] {
        &[]
    }

    /// Fills `values` with those counters, in the same order.
    fn read_counters(&self, _port: Option<PortNum>, _values: &mut [u64]) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Offers a management datagram to the device's own agents.
    fn process_mad(
        &self,
        request: &MadRequest<'_>,
        reply: &mut [u8; MAD_LEN],
    ) -> Result<MadOutcome>;

    /// Allocates a protection domain.
    fn alloc_pd(&self) -> Result<KBox<dyn PdOps>>;

    /// Creates a region of domain `pd` whose local key covers all DMA addresses, for local reads
    /// and writes alone.
    fn create_local_mr(&self, pd: u32) -> Result<KBox<dyn MrOps>>;

    /// Creates a region of domain `pd` through which peers reach `memory`, and nothing else.
    fn create_remote_mr(
        &self,
        _pd: u32,
        _memory: Segment,
        _access: RemoteAccess,
    ) -> Result<KBox<dyn RemoteMrOps>> {
        Err(EOPNOTSUPP)
    }

    /// Creates an address handle in domain `pd`. Any context: it allocates with `flags`.
    fn create_ah(&self, pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh>;

    /// Creates a CQ of at least `entries` that interrupts on completion vector `vector`.
    ///
    /// The driver calls `handler` for each of its events, and never once [`NewCq::ops`] has been
    /// dropped.
    fn create_cq(
        &self,
        entries: u32,
        vector: u32,
        handler: Arc<dyn CompletionHandler>,
    ) -> Result<NewCq>;

    /// Creates a QP in the reset state.
    fn create_qp(&self, spec: &QpSpec) -> Result<NewQp>;

    /// Creates an empty SRQ whose limit is 0.
    fn create_srq(&self, _spec: &SrqSpec) -> Result<NewSrq> {
        Err(EOPNOTSUPP)
    }

    /// Allocates an XRC domain.
    fn alloc_xrc_domain(&self) -> Result<KBox<dyn PdOps>> {
        Err(EOPNOTSUPP)
    }

    /// Gives a program its share of a device that has a [`UserAttr`](crate::device::UserAttr).
    fn open_context(&self) -> Result<user::NewContext> {
        Err(EOPNOTSUPP)
    }
}

/// A management datagram for a device's own agents.
pub struct MadRequest<'a> {
    /// The port that it is for.
    pub port: PortNum,
    /// The datagram.
    pub mad: &'a [u8; MAD_LEN],
    /// How it arrived. The kernel's own questions have no sender, and need no M_Key or B_Key.
    pub received: Option<&'a WorkCompletion>,
    /// Its global route header, if it came with one.
    pub grh: Option<&'a [u8; GRH_LEN]>,
}

/// What a device's agents made of a management datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadOutcome {
    /// It is not theirs.
    NotHandled,
    /// They took it, and have no answer.
    Consumed,
    /// They wrote an answer.
    Replied,
}

/// A protection domain, or an XRC domain.
pub trait PdOps: Send + Sync {
    /// The number by which the other verbs name it.
    fn number(&self) -> u32;
}

/// A memory region.
pub trait MrOps: Send + Sync {
    /// The key with which work requests reach it.
    fn local_key(&self) -> u32;
}

/// What a send needs of an address handle, in a form of its driver's choice.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct AddressVector(pub [u8; 32]);

/// A new address handle.
pub struct NewAh {
    /// The handle.
    pub ops: KBox<dyn AhOps>,
    /// What each send with it is given.
    pub vector: AddressVector,
}

/// An address handle. It is used and dropped in atomic context.
pub trait AhOps: Send + Sync {
    /// Reads the attributes back.
    fn query(&self) -> Result<AhAttr> {
        Err(EOPNOTSUPP)
    }

    /// Returns the handle that replaces this one, which queued sends still use.
    fn modify(&self, _attr: &AhAttr) -> Result<NewAh> {
        Err(EOPNOTSUPP)
    }
}
