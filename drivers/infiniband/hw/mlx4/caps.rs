// SPDX-License-Identifier: GPL-2.0

//! What a card says that it can do, beyond the limits that InfiniHost has too.

use crate::params;
use core::ops::{Deref, Range};
use ib_core::verbs::MwType;
use ib_mellanox::{
    command::{Commands, Request},
    commands,
    icm::CARD_PAGE,
    layout,
    limits::Limits,
};
use kernel::prelude::*;

/// The most EQs that one function uses.
const MAX_EQS: u32 = 128;
/// How many EQs the card keeps contexts for, unless it says otherwise.
const PHYSICAL_EQS: u32 = 1024;

/// How many EQs have their doorbells on one page of the user access region (UAR).
pub(crate) const EQS_PER_UAR: u32 = 4;

// The bits of `Own::memory_features`.
const WINDOWS_OUTLIVE_QPS: u32 = 1 << 1;
const LOCAL_INVALIDATION: u32 = 1 << 6;
const REMOTE_INVALIDATION: u32 = 1 << 7;
const TYPE_2_WINDOWS: u32 = 1 << 9;
const FAST_REGISTRATION: u32 = 1 << 11;

layout! {
    pub(crate) struct Own[0x100] {
        0x1f => log_eqs: u8,
        0x26 => system_eqs: u16,
        0x2d => log_max_gso: u8,
        0x38 => log_message: u8,
        0x4c => blueflame: u8,
        0x4d => log_blueflame_size: u8,
        0x4e => log_blueflames_per_page: u8,
        0x66 => reserved_xrc_domains: u8,
        0x68 => counters: u32,
        0x78 => more_events: u8,
        0x80 => rdmarc_entry_size: u16,
        0x84 => auxc_entry_size: u16,
        0x86 => altc_entry_size: u16,
        0x8e => cmpt_entry_size: u16,
        0x90 => mtt_entry_size: u16,
        0x94 => memory_features: u32,
        0x9c => more_features: u32,
        0xb0 => management_features: u32,
    }

    struct FuncCaps[0x100] {
        0x04 => reserved_eqs: u16,
        0x06 => eqs: u16,
    }
}

commands! {
    struct QueryFunc = (0x056, "QUERY_FUNC") -> FuncCaps, |_| Request::NONE;
}

/// A bit of [`Limits::features`].
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    Xrc = 3,
    MixedPortTypes = 12,
    LargeLsoHeaders = 15,
    MemoryWindows = 16,
    UnicastSteering = 41,
    MulticastSteering = 42,
    FlowCounters = 48,
    PortSensing = 55,
    ManagementEvents = 59,
    Eqe64 = 61,
    Cqe64 = 62,
}

impl Feature {
    fn bit(self) -> u64 {
        1 << self as u8
    }
}

pub(crate) struct Caps {
    pub(crate) limits: Limits,
    pub(crate) own: Own,
}

impl Deref for Caps {
    type Target = Limits;

    fn deref(&self) -> &Limits {
        &self.limits
    }
}

impl Caps {
    pub(crate) fn query(commands: &Commands) -> Result<Self> {
        let (mut limits, own) = Limits::query(commands)?;
        if !params::enable_64b_cqe_eqe.value() {
            limits.features &= !(Feature::Eqe64.bit() | Feature::Cqe64.bit());
        }
        Ok(Self { limits, own })
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features & feature.bit() != 0
    }

    fn has_memory_features(&self, all: u32) -> bool {
        self.own.memory_features & all == all
    }

    pub(crate) fn has_fast_reg(&self) -> bool {
        self.has_memory_features(FAST_REGISTRATION | LOCAL_INVALIDATION | REMOTE_INVALIDATION)
    }

    /// Type 2 counts only as 2B. With 2A, a program's bound window could keep its QP from a reset.
    pub(crate) fn has_windows(&self, mw_type: MwType) -> bool {
        match mw_type {
            MwType::Type1 => self.has(Feature::MemoryWindows),
            MwType::Type2 => self.has_memory_features(TYPE_2_WINDOWS | WINDOWS_OUTLIVE_QPS),
        }
    }

    pub(crate) fn has_any_windows(&self) -> bool {
        self.has_windows(MwType::Type1) || self.has_windows(MwType::Type2)
    }

    pub(crate) fn counts_errors_per_port(&self) -> bool {
        self.own.more_features & (1 << 17) != 0
    }

    pub(crate) fn reports_cables(&self) -> bool {
        self.own.more_features & (1 << 7) != 0
    }

    pub(crate) fn has_enhanced_qos(&self) -> bool {
        self.own.more_features & (1 << 13) != 0
    }

    pub(crate) fn reports_sl2vl_changes(&self) -> bool {
        self.own.more_events & (1 << 5) != 0
    }

    pub(crate) fn can_restrict_management(&self) -> bool {
        self.own.management_features & 1 != 0
    }

    pub(crate) fn uar_pages(&self) -> u32 {
        (self.uar_bytes() / CARD_PAGE as u64) as u32
    }

    /// The size of the registers to which a program can copy a whole send, and how many a page has.
    pub(crate) fn blueflame(&self) -> Option<(u16, u16)> {
        let log_size = u32::from(self.own.log_blueflame_size & 0x1f);
        let room = CARD_PAGE.ilog2().checked_sub(log_size)?;
        let log_count = room.min((self.own.log_blueflames_per_page & 0x3f).into());
        (self.own.blueflame & 0x80 != 0).then_some((1 << log_size, 1 << log_count))
    }

    /// The longest send that the card can cut into datagrams, as a power of two.
    pub(crate) fn log_max_gso(&self) -> Option<u8> {
        Some(self.own.log_max_gso & 0x1f).filter(|&log| log != 0)
    }

    /// The longest message of a connected QP, as a power of two.
    pub(crate) fn log_message(&self) -> u8 {
        self.own.log_message & 0x1f
    }

    /// The first XRC domain that is not the firmware's, which is for SRQs that are not for XRC.
    pub(crate) fn plain_srq_domain(&self) -> u32 {
        ib_mellanox::flag(self.has(Feature::Xrc), self.own.reserved_xrc_domains >> 4).into()
    }

    /// The number of EQs in the whole card, if it shares them out among its functions itself.
    pub(crate) fn system_eqs(&self) -> Option<u16> {
        Some(self.own.system_eqs & 0xfff).filter(|&count| count != 0)
    }

    pub(crate) fn physical_eqs(&self) -> u32 {
        self.system_eqs().map_or(PHYSICAL_EQS, u32::from)
    }

    pub(crate) fn eqs(&self) -> u32 {
        MAX_EQS.min(1 << (self.own.log_eqs & 0xf))
    }

    /// The EQs that the driver may use, once the card has been initialised.
    pub(crate) fn free_eqs(&self, commands: &Commands) -> Result<Range<u32>> {
        if self.system_eqs().is_some() {
            let func = commands.execute(&QueryFunc)?;
            // A CQ names its EQ with one byte.
            return Ok(func.reserved_eqs.into()..func.eqs.min(256).into());
        }
        let on_reserved_uars = self.reserved_uars() * EQS_PER_UAR;
        Ok(self.reserved_eqs().max(on_reserved_uars)..self.eqs())
    }
}
