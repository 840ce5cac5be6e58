// SPDX-License-Identifier: GPL-2.0

//! The op tables that a driver implements.
//!
//! The core checks arguments and state before it calls a driver, and destroys an object by
//! dropping it, after everything that was made from it. A verb with a default is optional. Unless
//! a method says otherwise, it is called in process context and may sleep.
//!
//! Each kind of object has one verb that creates it. For a program that verb gets a
//! [`UserRequest`], and makes no rings. A ring is used under its own queue's lock with interrupts
//! off, which is what makes it `&mut`. The core stops using an object's rings before it drops the
//! object.

#![allow(unsafe_code)]

use crate::{
    device::{NodeDescription, PortAttr},
    verbs::{AhAttr, MwType, Udata, WorkCompletion},
};
use ib_wire::{Gid, Pkey, PortNum};
use kernel::{alloc::Flags, prelude::*};

mod cq;
mod mr;
mod qp;
mod srq;
mod ucontext;

pub use cq::*;
pub use mr::*;
pub use qp::*;
pub use srq::*;
pub use ucontext::*;

/// The size of a management datagram.
pub const MAD_LEN: usize = 256;

/// The size of a global route header, for which every datagram receive leaves room.
pub const GRH_LEN: usize = 40;

/// A device's verbs.
#[doc(alias = "ib_device_ops")]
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

    /// Gives a program its share of a device that has a [`UserAttr`](crate::device::UserAttr).
    fn alloc_ucontext(&self, _udata: &mut Udata) -> Result<NewUcontext> {
        Err(EOPNOTSUPP)
    }

    /// Allocates a protection domain.
    fn alloc_pd(&self, user: Option<UserRequest<'_>>) -> Result<KBox<dyn PdOps>>;

    /// Allocates an XRC domain.
    fn alloc_xrcd(&self) -> Result<KBox<dyn PdOps>> {
        Err(EOPNOTSUPP)
    }

    /// Registers a memory region. Each driver must take [`MrMemory::AllDma`].
    fn reg_mr(&self, spec: &MrSpec<'_>, user: Option<UserRequest<'_>>) -> Result<KBox<dyn MrOps>>;

    /// Allocates a program's memory window in domain `pd`.
    fn alloc_mw(&self, _pd: u32, _: MwType, _: Option<UserRequest<'_>>) -> Result<KBox<dyn MrOps>> {
        Err(EOPNOTSUPP)
    }

    /// Creates an address handle in domain `pd`. Any context: it allocates with `flags`.
    fn create_ah(&self, pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh>;

    /// Creates a CQ that is not armed.
    fn create_cq(&self, spec: &CqSpec, user: Option<UserRequest<'_>>) -> Result<NewCq>;

    /// Creates a QP in the reset state.
    fn create_qp(&self, spec: &QpSpec, user: Option<UserRequest<'_>>) -> Result<NewQp>;

    /// Creates an empty SRQ whose limit is 0.
    fn create_srq(&self, _spec: &SrqSpec, _user: Option<UserRequest<'_>>) -> Result<NewSrq> {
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
    /// The number by which the other verbs name the domain.
    fn number(&self) -> u32;
}

/// A new address handle.
pub struct NewAh {
    /// The handle.
    pub ops: KBox<dyn AhOps>,
    /// The address vector: what a send needs of the handle, in a form and a size of the driver's
    /// choice. A ring finds it by [`Ah::av`](crate::verbs::Ah::av).
    pub av: KVec<u8>,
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
