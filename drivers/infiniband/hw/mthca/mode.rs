// SPDX-License-Identifier: GPL-2.0

//! The two ways in which a card works.
//!
//! In Tavor mode its tables lie in memory of its own, and it learns everything from doorbells. In
//! mem-free mode they lie in the host's memory (ICM), and it reads counters from there too.

use crate::{
    cq::{ring::CqRings, CqContext},
    eq::{ring::EqDoorbell, EqContext},
    profile::Profile,
    qp::{context::Fixed, QpParts, QpPlacement},
    srq::{SrqParts, SrqPlacement},
};
use ib_core::{
    driver::{NewAh, QpRings, SrqOps, SrqRing},
    verbs::AhAttr,
};
use ib_mellanox::{
    adapter::Adapter, command::Commands, firmware::Info, icm::Entries, interrupts::Intx,
    limits::Limits, management::Node, mtt::Mtt, Uar, UAR_BAR,
};
use kernel::{alloc::Flags, page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::pci::Function;

pub(crate) mod memfree;
pub(crate) mod tavor;

/// A card that is ready for objects. Its methods sleep, unless they say otherwise.
pub(crate) trait Mode: Send + Sync {
    fn basics(&self) -> &Basics;

    fn mtt(&self) -> &Mtt;

    /// The chip's revision, from whichever of the two has it.
    fn revision(&self, adapter: &Adapter, node: &Node) -> u32;

    /// Gives the contexts of an object memory, if they have none by themselves.
    fn back(&self, object: Object, number: u32) -> Result<Entries>;

    /// The key of the region that has `index` in its low bits.
    fn key(&self, index: u32) -> Key;

    /// How to send at `wanted` Mb/s on a `port` that is faster. Any context.
    fn static_rate(&self, wanted: u32, port: u32) -> StaticRate;

    /// Makes a handle for `av`, which reads back as `attr`. Any context.
    fn create_ah(&self, attr: AhAttr, av: &[u8; 32], flags: Flags) -> Result<NewAh>;

    /// Maps the registers of INTx.
    fn intx(&self, pin: u8) -> Result<Intx>;

    /// Completes the context of EQ `number`, whose memory belongs to domain `pd`.
    fn prepare_eq(
        &self,
        number: u32,
        pd: u32,
        context: &mut EqContext,
    ) -> Result<KBox<dyn EqDoorbell>>;

    /// Completes a CQ's context, and returns what makes its rings.
    fn prepare_cq(&self, context: &mut CqContext) -> Result<KBox<dyn CqRings>>;

    /// Makes a QP's rings. Also returns the indices of their doorbell records.
    fn prepare_qp(&self, parts: &QpParts) -> Result<(QpRings, [u32; 2], KeepAlive)>;

    /// Completes a QP's context.
    fn place_qp(&self, place: &QpPlacement, fixed: &mut Fixed) -> Result;

    /// Makes an SRQ's ring. Also returns the index of its doorbell record.
    fn prepare_srq(&self, parts: &SrqParts<'_>) -> Result<(KBox<dyn SrqRing>, u32, KeepAlive)>;

    /// Gives the card an SRQ, whose context is each mode's own.
    fn start_srq(
        &self,
        commands: &Arc<Commands>,
        place: &SrqPlacement,
        held: KeepAlive,
    ) -> Result<KBox<dyn SrqOps>>;

    /// How many entries a program's queue has for at least `wanted` requests.
    fn round_depth(&self, wanted: u32) -> u32;

    /// The most requests in a queue that has room for `entries`.
    fn usable_depth(&self, entries: u32) -> u32;

    /// The most SGEs of a request in a program's SRQ.
    fn max_srq_sge(&self) -> u32;
}

/// What is kept for a queue until the card has given that back.
pub(crate) type KeepAlive = KBox<dyn Send>;

/// What has contexts.
pub(crate) enum Object {
    Region,
    Cq,
    Qp,
    Srq,
}

/// The two forms of a region's key.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// The one in its entry.
    pub(crate) stored: u32,
    /// The one in work requests and contexts.
    pub(crate) local: u32,
}

/// A static rate.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StaticRate {
    /// What an address vector says.
    pub(crate) code: u8,
    /// What that comes to.
    pub(crate) mbps: u32,
}

/// Returns `code` if it has its bit in `supported`, and otherwise the one that all firmware has.
fn supported_rate(code: u8, supported: u16) -> u8 {
    match (supported >> code) & 1 {
        0 => 1,
        _ => code,
    }
}

/// What both modes learn while they start.
pub(crate) struct Basics {
    pub(crate) firmware: Info,
    pub(crate) limits: Limits,
    pub(crate) profile: Profile,
    /// The page with the kernel's doorbells, and its number.
    pub(crate) uar: Arc<Uar>,
    pub(crate) uar_number: u32,
}

impl Basics {
    /// How many CQs are not the firmware's.
    pub(crate) fn cqs(&self) -> u32 {
        (self.profile.cq.entries).saturating_sub(self.limits.reserved_cqs())
    }

    fn new(
        function: &Arc<Function>,
        firmware: Info,
        limits: Limits,
        profile: Profile,
    ) -> Result<Self> {
        // The page behind the firmware's own is for commands.
        let uar_number = limits.reserved_uars() + 1;
        let uar = Uar::map(function, UAR_BAR, u64::from(uar_number) * PAGE_SIZE as u64)?;
        Ok(Self {
            firmware,
            limits,
            profile,
            uar: Arc::new(uar, GFP_KERNEL)?,
            uar_number,
        })
    }
}
