// SPDX-License-Identifier: GPL-2.0

//! What a card says that it can do. Counts come as powers of two, in parts of bytes.

use core::ops::Range;
use ib_mellanox::{
    command::{Commands, Request},
    commands, layout,
};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The most EQs that one function uses.
const MAX_EQS: u32 = 128;
/// How many EQs the card keeps contexts for, unless it says otherwise.
const PHYSICAL_EQS: u32 = 1024;

/// How many EQs have their doorbells on one page of the user access region (UAR).
pub(crate) const EQS_PER_UAR: u32 = 4;

pub(crate) const MAX_PORTS: usize = 2;

layout! {
    pub(crate) struct Caps[0x100] {
        0x11 => log_queue_size: u8,
        0x12 => log_reserved_qps: u8,
        0x14 => log_reserved_srqs: u8,
        0x19 => log_cq_size: u8,
        0x1a => log_reserved_cqs: u8,
        0x1e => log_reserved_eqs: u8,
        0x1f => log_eqs: u8,
        0x20 => log_reserved_mtts: u8,
        0x22 => log_reserved_mpts: u8,
        0x26 => system_eqs: u16,
        0x2d => log_segmented_send: u8,
        0x36 => mtu_and_width: u8,
        0x37 => lanes_and_ports: u8,
        0x3b => log_gids: u8,
        /// A bit for each static rate of an address vector.
        0x3c => rates: u16,
        0x3f => log_pkeys: u8,
        0x40 => features: u64,
        0x48 => reserved_uars: u8,
        0x49 => log_uar_megabytes: u8,
        0x4b => log_min_page: u8,
        0x51 => send_segments: u8,
        0x52 => send_request_size: u16,
        0x55 => recv_segments: u8,
        0x56 => recv_request_size: u16,
        0x64 => reserved_pds: u8,
        0x68 => counters: u32,
        0x80 => rdma_entry_size: u16,
        0x82 => qp_entry_size: u16,
        0x84 => auxiliary_entry_size: u16,
        0x86 => alternate_entry_size: u16,
        0x88 => eq_entry_size: u16,
        0x8a => cq_entry_size: u16,
        0x8c => srq_entry_size: u16,
        0x8e => control_mpt_entry_size: u16,
        0x90 => mtt_entry_size: u16,
        0x92 => mpt_entry_size: u16,
        0x9c => more_features: u32,
        0xa0 => icm_size: u64,
        0xb0 => management_features: u32,
    }

    struct Share[0x100] {
        0x04 => reserved_eqs: u16,
        0x06 => eqs: u16,
    }
}

commands! {
    struct QueryCaps = (0x003, "QUERY_DEV_CAP") -> Caps, |_| Request::NONE;
    struct QueryShare = (0x056, "QUERY_FUNC") -> Share, |_| Request::NONE;
}

/// A bit of [`Caps::features`].
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    IpoibChecksum = 7,
    MixedPortTypes = 12,
    LongSegmentHeaders = 15,
    MemoryWindows = 16,
    UnicastSteering = 41,
    MulticastSteering = 42,
    FlowCounters = 48,
    PortSensing = 55,
    ManagementEvents = 59,
    WideEqEntries = 61,
    WideCqEntries = 62,
}

fn low_power(byte: u8) -> u32 {
    1 << (byte & 0xf)
}

fn high_power(byte: u8) -> u32 {
    1 << (byte >> 4)
}

impl Caps {
    pub(crate) fn query(commands: &Commands) -> Result<Self> {
        let this = commands.execute(&QueryCaps)?;
        let problem = if u32::from(this.log_min_page) > PAGE_SIZE.ilog2() {
            "needs larger pages than the kernel's"
        } else if usize::from(this.ports()) > MAX_PORTS {
            "has more than two ports"
        } else {
            return Ok(this);
        };
        dev_err!(commands.device(), "the card {problem}\n");
        Err(ENODEV)
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        (self.features >> feature as u8) & 1 != 0
    }

    pub(crate) fn counts_errors_per_port(&self) -> bool {
        self.more_features & (1 << 17) != 0
    }

    pub(crate) fn can_restrict_management(&self) -> bool {
        self.management_features & 1 != 0
    }

    pub(crate) fn ports(&self) -> u8 {
        self.lanes_and_ports & 0xf
    }

    pub(crate) fn reserved_qps(&self) -> u32 {
        low_power(self.log_reserved_qps)
    }

    pub(crate) fn reserved_srqs(&self) -> u32 {
        high_power(self.log_reserved_srqs)
    }

    pub(crate) fn reserved_cqs(&self) -> u32 {
        low_power(self.log_reserved_cqs)
    }

    pub(crate) fn reserved_mtts(&self) -> u32 {
        high_power(self.log_reserved_mtts)
    }

    pub(crate) fn reserved_mpts(&self) -> u32 {
        low_power(self.log_reserved_mpts)
    }

    pub(crate) fn reserved_pds(&self) -> u32 {
        u32::from(self.reserved_pds >> 4)
    }

    pub(crate) fn uar_pages(&self) -> u32 {
        256 << (self.log_uar_megabytes & 0x3f).min(16)
    }

    /// The most entries in a work queue. Completions name them with 16 bits.
    pub(crate) fn queue_size(&self) -> u32 {
        1 << self.log_queue_size.min(16)
    }

    /// The most entries in a CQ. Its counters have 24 bits.
    pub(crate) fn cq_size(&self) -> u32 {
        1 << self.log_cq_size.min(23)
    }

    /// The longest send that the card can cut into datagrams, as a power of two.
    pub(crate) fn log_segmented_send(&self) -> Option<u8> {
        Some(self.log_segmented_send & 0x1f).filter(|&log| log != 0)
    }

    /// The number of EQs in the whole card, if it shares them out among its functions itself.
    pub(crate) fn system_eqs(&self) -> Option<u16> {
        Some(self.system_eqs & 0xfff).filter(|&count| count != 0)
    }

    pub(crate) fn physical_eqs(&self) -> u32 {
        self.system_eqs().map_or(PHYSICAL_EQS, u32::from)
    }

    pub(crate) fn eqs(&self) -> u32 {
        low_power(self.log_eqs).min(MAX_EQS)
    }

    /// The EQs that the driver may use, once the card has been initialised.
    pub(crate) fn free_eqs(&self, commands: &Commands) -> Result<Range<u32>> {
        if self.system_eqs().is_some() {
            let share = commands.execute(&QueryShare)?;
            // A CQ names its EQ with one byte.
            return Ok(share.reserved_eqs.into()..share.eqs.min(256).into());
        }
        let on_reserved_uars = u32::from(self.reserved_uars >> 4) * EQS_PER_UAR;
        Ok(low_power(self.log_reserved_eqs).max(on_reserved_uars)..self.eqs())
    }
}
