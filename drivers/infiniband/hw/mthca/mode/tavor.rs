// SPDX-License-Identifier: GPL-2.0

//! Tavor mode: the card's tables lie in its own memory (DDR), which the host may or may not see.

use super::{supported_rate, Basics, KeepAlive, Key, Mode, Object, StaticRate};
use crate::{
    cq::{ring::CqRings, CqContext},
    eq::{ring::EqDoorbell, EqContext},
    profile::{OwnLimits, Profile, Setup},
    qp::{context::Fixed, QpParts, QpPlacement},
    srq::{SrqParts, SrqPlacement},
};
use core::ops::Range;
use ib_core::{
    driver::{NewAh, QpRings, SrqOps, SrqRing},
    verbs::AhAttr,
};
use ib_mellanox::{
    adapter::Adapter,
    command::{Commands, Request, Undo},
    commands,
    firmware::Info,
    icm::{Entries, Extent},
    interrupts::Intx,
    layout,
    limits::Limits,
    management::Node,
    mtt::{Location, Mtt, Translation},
    objects::Initialised,
    srq,
};
use kernel::{alloc::Flags, prelude::*, sync::Arc};
use kernel_ext::pci::{Function, Mmio, ProbeError, Step, Window};

pub(crate) mod queues;
pub(crate) mod vectors;

use vectors::Vectors;

const MEMORY_BAR: u8 = 4;
const INTERRUPT_CAUSES: u64 = 0x8_0700;
const CLEAR_INTERRUPT: u64 = 0xf_00d8;

const MPT_ENTRY_SIZE: u16 = 0x40;

/// Mb/s for each code of a static rate from 1.
const RATES: [u32; 3] = [2_500, 10_000, 5_000];

const SRQ_LIMIT_OFFSET: usize = 0x14;

layout! {
    struct SrqContext[0x40] {
        0x04 => units: u32,
        0x08 => pd: u32,
        0x0c => key: u32,
        0x10 => uar: u32,
    }

    /// The firmware lies at the top of the card's memory.
    struct FirmwarePlace[0x100] {
        0x20 => start: u64,
    }

    struct Memory[0x100] {
        0x00 => start: u64,
    }
}

commands! {
    struct SysEn = (0x001, "SYS_EN") -> (), |_| Request::NONE;
    pub(super) struct SysDis = (0x002, "SYS_DIS") -> (), |_| Request::NONE;
    struct QueryDdr = (0x005, "QUERY_DDR") -> Memory, |_| Request::NONE;
}

pub(crate) struct Tavor {
    _initialised: Initialised,
    _disable: Undo<SysDis>,
    vectors: Vectors,
    mtt: Mtt,
    _firmware_mtts: Translation,
    basics: Basics,
    function: Arc<Function>,
}

impl Tavor {
    pub(crate) fn start(commands: &Arc<Commands>) -> Result<Self, ProbeError> {
        let function = commands.function();
        let disable = Undo::after(commands, &SysEn, SysDis).step("start the firmware")?;
        let (firmware, place) =
            Info::query::<FirmwarePlace>(commands).step("identify the firmware")?;
        let memory = commands
            .execute(&QueryDdr)
            .step("find the board's memory")?
            .start..place.start;
        let (limits, own) = Limits::query::<OwnLimits>(commands).step("read the card's limits")?;
        // These fields mean nothing in this mode.
        let limits = Limits {
            max_rq_sg: limits.max_sq_sg,
            max_rq_desc_size: limits.max_sq_desc_size,
            mpt_entry_size: MPT_ENTRY_SIZE,
            features: limits.features & !Limits::IPOIB_CHECKSUM,
            rates: match limits.rates {
                0 => 0b11,
                rates => rates,
            },
            ..limits
        };

        let profile =
            Profile::in_card(&limits, &own, memory.clone()).step("lay out the context tables")?;
        let vectors = window(function, profile.vectors, &memory)
            .and_then(|window| Vectors::new(function, window, profile.vectors))
            .step("map the address vectors")?;
        let window = window(function, profile.mtt, &memory).step("map the translation table")?;
        let location = Location::Card(commands.clone(), profile.mtt, window);
        let (mtt, firmware_mtts) =
            Mtt::new(location, limits.reserved_mtts()).step("set up address translation")?;
        let setup = Setup::new(&limits, &profile);
        Ok(Self {
            basics: Basics::new(function, firmware, limits, profile).step("map the doorbells")?,
            _initialised: Initialised::new(commands, &setup).step("initialise the card")?,
            _disable: disable,
            vectors,
            mtt,
            _firmware_mtts: firmware_mtts,
            function: function.clone(),
        })
    }
}

/// Maps `table`, unless the card hides its `memory`.
fn window(function: &Arc<Function>, table: Extent, memory: &Range<u64>) -> Result<Option<Window>> {
    let (offset, len) = (table.base - memory.start, table.bytes().try_into()?);
    match function.pci().resource_len(MEMORY_BAR.into())? {
        0 => Ok(None),
        _ => Window::map(function, MEMORY_BAR, offset, len).map(Some),
    }
}

/// The card has a code for each of a few rates, and sends at full speed for any other.
pub(crate) fn static_rate(wanted: u32, port: u32, supported: u16) -> StaticRate {
    let code = (1..).zip(RATES).find(|&(_, mbps)| mbps == wanted);
    let code = supported_rate(code.map_or(0, |(code, _)| code), supported);
    let mbps = code
        .checked_sub(1)
        .map_or(port, |at| RATES[usize::from(at)]);
    StaticRate { code, mbps }
}

impl Mode for Tavor {
    fn basics(&self) -> &Basics {
        &self.basics
    }

    fn mtt(&self) -> &Mtt {
        &self.mtt
    }

    fn revision(&self, adapter: &Adapter, _node: &Node) -> u32 {
        adapter.revision
    }

    fn back(&self, _object: Object, _number: u32) -> Result<Entries> {
        Ok(Entries::default())
    }

    fn key(&self, index: u32) -> Key {
        Key {
            stored: index,
            local: index,
        }
    }

    fn static_rate(&self, wanted: u32, port: u32) -> StaticRate {
        static_rate(wanted, port, self.basics.limits.rates)
    }

    fn create_ah(&self, attr: AhAttr, av: &[u8; 32], flags: Flags) -> Result<NewAh> {
        self.vectors.create_ah(attr, av, flags)
    }

    fn intx(&self, pin: u8) -> Result<Intx> {
        let causes = Mmio::map(&self.function, 0, INTERRUPT_CAUSES)?;
        Ok(Intx::map(&self.function, 0, CLEAR_INTERRUPT, pin)?.with_causes(causes))
    }

    fn prepare_eq(
        &self,
        number: u32,
        pd: u32,
        context: &mut EqContext,
    ) -> Result<KBox<dyn EqDoorbell>> {
        context.log_entries_and_uar |= self.basics.uar_number;
        context.tavor_pd = pd;
        queues::eq_doorbell(&self.basics.uar, number)
    }

    fn prepare_cq(&self, _: &mut CqContext) -> Result<KBox<dyn CqRings>> {
        Ok(KBox::new(|| Ok(queues::Cq), GFP_KERNEL)?)
    }

    fn prepare_qp(&self, parts: &QpParts) -> Result<(QpRings, [u32; 2], KeepAlive)> {
        Ok((queues::qp_rings(parts)?, [0; 2], KBox::new((), GFP_KERNEL)?))
    }

    fn place_qp(&self, place: &QpPlacement, fixed: &mut Fixed) -> Result {
        fixed.own.tavor_schedule = place.schedule;
        Ok(())
    }

    fn prepare_srq(&self, parts: &SrqParts<'_>) -> Result<(KBox<dyn SrqRing>, u32, KeepAlive)> {
        let doorbell =
            queues::SharedReceives::new(parts.number.get(), parts.shape, &self.basics.uar);
        Ok((parts.ring(doorbell)?, 0, KBox::new((), GFP_KERNEL)?))
    }

    fn start_srq(
        &self,
        commands: &Arc<Commands>,
        place: &SrqPlacement,
        held: KeepAlive,
    ) -> Result<KBox<dyn SrqOps>> {
        let context = SrqContext {
            units: (place.shape.stride / 16) as u32,
            pd: place.pd,
            key: place.key,
            uar: place.uar,
        };
        srq::create(commands, place.number, &context, SRQ_LIMIT_OFFSET, held)
    }

    fn round_depth(&self, wanted: u32) -> u32 {
        wanted
    }

    fn usable_depth(&self, entries: u32) -> u32 {
        entries - 1
    }

    fn max_srq_sge(&self) -> u32 {
        crate::user::layout::max_tavor_srq_sge(&self.basics.limits)
    }
}
