// SPDX-License-Identifier: GPL-2.0

//! Mem-free mode: the card's firmware and tables lie in the host's memory.

use super::{supported_rate, tavor::SysDis, Basics, KeepAlive, Key, Mode, Object, StaticRate};
use crate::{
    cq::{ring::CqRings, CqContext},
    eq::{ring::EqDoorbell, EqContext},
    hca::REGISTERS_LEN,
    profile::{OwnLimits, Profile, Setup},
    qp::{context::Fixed, QpParts, QpPlacement},
    srq::{SrqParts, SrqPlacement},
};
use ib_core::{
    driver::{NewAh, QpRings, SrqOps, SrqRing},
    verbs::AhAttr,
};
use ib_mellanox::{
    adapter::Adapter,
    ah::handle,
    command::{Command, Commands, Failure, Request, Status, Undo},
    commands,
    firmware::Info,
    icm::{Entries, FirmwareArea},
    interrupts::Intx,
    layout,
    limits::Limits,
    management::Node,
    mtt::Mtt,
    objects::Initialised,
    qp::shape_byte,
    srq::{self, WqeCounter},
};
use kernel::{alloc::Flags, prelude::*, sync::Arc};
use kernel_ext::pci::{Function, Mmio, ProbeError, Step};

mod icm;
pub(crate) mod queues;
pub(crate) mod records;

use icm::Icm;
use records::{Owner, Records};

/// The option of Sinai that has it find keys faster, if they have the form that it likes.
const FAST_KEYS: u32 = 1;
/// That form leaves room for so many regions.
const MAX_FAST_KEYS: u32 = 1 << 23;

const EQ_IS_MEMFREE: u32 = 8 << 8;

/// The static rates of the first firmware, in which code 1 stands for 2.5 Gb/s.
const OLD_RATES: u16 = 0b11;
const ALL_RATES: u16 = 0b1111;

/// For each code of a static rate, how many times it halves the port's.
const HALVINGS: [u32; 4] = [0, 2, 3, 1];

const SRQ_LIMIT_OFFSET: usize = 0x1c;

layout! {
    struct SrqContext[0x40] {
        0x00 => log_entries_and_number: u32,
        0x04 => key: u32,
        0x08 => record: u32,
        0x0c => log_stride_and_uar: u32,
        /// The C driver has its own index for the EQ here, and the register headers its number.
        0x18 => eq_and_pd: u32,
    }

    /// Addresses on the card's side of the bus, of which the low bits are offsets in BAR 0.
    struct Registers[0x100] {
        0x20 => clear_interrupt: u64,
        0x40 => arm_eqs: u64,
        0x48 => eq_positions: u64,
    }
}

commands! {
    struct EnableLam = (0xff8, "ENABLE_LAM") -> (), |_| Request::NONE.with_unread_reply();
}

/// The chips that have this mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    Arbel,
    Sinai,
}

impl Variant {
    pub(crate) fn key(self, index: u32) -> Key {
        let stored = match self {
            Self::Arbel => index,
            // With `FAST_KEYS`, bit 23 repeats bit 3.
            Self::Sinai => index | ((index & (1 << 3)) << 20),
        };
        let local = stored.rotate_left(8);
        Key { stored, local }
    }
}

pub(crate) struct MemFree {
    records: Records,
    _initialised: Initialised,
    icm: Icm,
    _firmware: FirmwareArea,
    _attached_memory: Option<Undo<SysDis>>,
    variant: Variant,
    registers: Registers,
    basics: Basics,
    function: Arc<Function>,
}

/// Starts the memory of a board that has any. The driver makes no use of it.
fn enable_attached_memory(commands: &Arc<Commands>) -> Result<Option<Undo<SysDis>>> {
    match commands.attempt(&EnableLam) {
        Ok(()) => Ok(Some(Undo::new(commands, SysDis))),
        Err(Failure::Refused(Status::NO_ATTACHED_MEMORY)) => Ok(None),
        Err(failure) => Err(commands.report(EnableLam::NAME, failure)),
    }
}

impl MemFree {
    pub(crate) fn start(commands: &Arc<Commands>, variant: Variant) -> Result<Self, ProbeError> {
        let function = commands.function();
        let (firmware, registers) = Info::query(commands).step("identify the firmware")?;
        let attached_memory = enable_attached_memory(commands).step("start the board's memory")?;
        let area =
            FirmwareArea::start(commands, firmware.pages.into()).step("start the firmware")?;
        let (mut limits, own) =
            Limits::query::<OwnLimits>(commands).step("read the card's limits")?;
        limits.rates = match (limits.rates, variant) {
            (0, Variant::Arbel) => OLD_RATES,
            (0, Variant::Sinai) => ALL_RATES,
            (rates, _) => rates,
        };

        let profile = Profile::in_host(&limits, &own).step("lay out the context tables")?;
        let icm = Icm::map(commands, &limits, &profile).step("map the context tables")?;
        let mut setup = Setup::new(&limits, &profile);
        let variant = match profile.mpt.entries {
            ..=MAX_FAST_KEYS => variant,
            _ => Variant::Arbel,
        };
        if variant == Variant::Sinai {
            setup.options = FAST_KEYS;
        }
        let basics = Basics::new(function, firmware, limits, profile).step("map the doorbells")?;
        Ok(Self {
            records: Records::new(commands, basics.profile.records, basics.uar_number)
                .step("set up the doorbell records")?,
            _initialised: Initialised::new(commands, &setup).step("initialise the card")?,
            icm,
            _firmware: area,
            _attached_memory: attached_memory,
            variant,
            registers,
            basics,
            function: function.clone(),
        })
    }

    /// Maps the word at `offset` from one of the [`Registers`].
    fn map(&self, register: u64, offset: u64) -> Result<Mmio<4>> {
        Mmio::map(&self.function, 0, register % REGISTERS_LEN + offset)
    }
}

/// The card divides the port's rate by a power of two, of at most 8.
pub(crate) fn static_rate(wanted: u32, port: u32, supported: u16) -> StaticRate {
    let needed = (0..3)
        .find(|halvings| port >> halvings <= wanted)
        .unwrap_or(3);
    let code = HALVINGS.iter().position(|&halvings| halvings == needed);
    let code = supported_rate(code.unwrap_or(0) as u8, supported);
    let mbps = match (supported, code) {
        (OLD_RATES, 1) => 2_500,
        _ => port >> HALVINGS[usize::from(code)],
    };
    StaticRate { code, mbps }
}

impl Mode for MemFree {
    fn basics(&self) -> &Basics {
        &self.basics
    }

    fn mtt(&self) -> &Mtt {
        &self.icm.mtt
    }

    fn revision(&self, _adapter: &Adapter, node: &Node) -> u32 {
        node.revision
    }

    fn back(&self, object: Object, number: u32) -> Result<Entries> {
        self.icm.back(object, number)
    }

    fn key(&self, index: u32) -> Key {
        self.variant.key(index)
    }

    fn static_rate(&self, wanted: u32, port: u32) -> StaticRate {
        static_rate(wanted, port, self.basics.limits.rates)
    }

    fn create_ah(&self, attr: AhAttr, av: &[u8; 32], flags: Flags) -> Result<NewAh> {
        handle(attr, av, (), flags)
    }

    fn intx(&self, pin: u8) -> Result<Intx> {
        let offset = self.registers.clear_interrupt % REGISTERS_LEN;
        Intx::map(&self.function, 0, offset, pin)
    }

    fn prepare_eq(
        &self,
        number: u32,
        pd: u32,
        context: &mut EqContext,
    ) -> Result<KBox<dyn EqDoorbell>> {
        context.flags |= EQ_IS_MEMFREE;
        context.memfree_pd = pd;
        let position = self.map(self.registers.eq_positions, 8 * u64::from(number))?;
        // The low half of the register is enough for the EQs of the profile.
        queues::eq_doorbell(position, self.map(self.registers.arm_eqs, 4)?, number)
    }

    fn prepare_cq(&self, context: &mut CqContext) -> Result<KBox<dyn CqRings>> {
        let pair = self.records.take(Owner::Cq, context.number)?;
        (context.arm_record, context.position_record) = (pair.low.index, pair.high.index);
        Ok(KBox::new(move || pair.cq_doorbell(), GFP_KERNEL)?)
    }

    fn prepare_qp(&self, parts: &QpParts) -> Result<(QpRings, [u32; 2], KeepAlive)> {
        let pair = self.records.take(Owner::Qp, parts.number.get())?;
        let rings = queues::qp_rings(parts, &pair.low, &pair.high)?;
        Ok((
            rings,
            [pair.low.index, pair.high.index],
            KBox::new(pair, GFP_KERNEL)?,
        ))
    }

    fn place_qp(&self, place: &QpPlacement, fixed: &mut Fixed) -> Result {
        fixed.common.send_shape = shape_byte(place.send);
        fixed.common.recv_shape = shape_byte(place.recv);
        fixed.own.memfree_schedule = place.schedule;
        fixed.own.send_start = place.send.start.try_into()?;
        [fixed.own.send_record, fixed.own.recv_record] = place.records;
        Ok(())
    }

    fn prepare_srq(&self, parts: &SrqParts<'_>) -> Result<(KBox<dyn SrqRing>, u32, KeepAlive)> {
        let record = self.records.take_for_srq(parts.number.get())?;
        let ring = parts.ring(WqeCounter::new(record.cells()?))?;
        Ok((ring, record.index, KBox::new(record, GFP_KERNEL)?))
    }

    fn start_srq(
        &self,
        commands: &Arc<Commands>,
        place: &SrqPlacement,
        held: KeepAlive,
    ) -> Result<KBox<dyn SrqOps>> {
        let context = SrqContext {
            log_entries_and_number: (place.shape.entries.trailing_zeros() << 24) | place.number,
            key: place.key,
            record: place.record,
            log_stride_and_uar: ((place.shape.stride / 16).trailing_zeros() << 29) | place.uar,
            eq_and_pd: (place.async_eq << 24) | place.pd,
        };
        srq::create(commands, place.number, &context, SRQ_LIMIT_OFFSET, held)
    }

    fn round_depth(&self, wanted: u32) -> u32 {
        ib_mellanox::flag(wanted > 0, wanted.next_power_of_two())
    }

    fn usable_depth(&self, entries: u32) -> u32 {
        entries
    }

    fn max_srq_sge(&self) -> u32 {
        crate::qp::layout::max_sge(&self.basics.limits)
    }
}
