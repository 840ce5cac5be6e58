// SPDX-License-Identifier: GPL-2.0

//! What a card says that it can do. Counts come as powers of two, in parts of bytes.

use crate::{
    command::{Commands, Request},
    commands, layout,
    layout::Layout,
};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The most ports of any card.
pub const MAX_PORTS: usize = 2;

const CONNECTIONS: u64 = 3;
const SRQS: u64 = 1 << 6;
const ATOMICS: u64 = 1 << 18;

layout! {
    /// The part of the reply that both families have.
    #[doc(alias("mlx4_dev_cap", "mthca_dev_lim"))]
    pub struct Limits[0x100] {
        /// See [`Self::max_srq_wr`].
        0x10 => log_srq_size: u8,
        /// See [`Self::max_wqes`].
        0x11 => log_max_wqes: u8,
        /// See [`Self::reserved_qps`].
        0x12 => log_reserved_qps: u8,
        /// See [`Self::reserved_srqs`].
        0x14 => log_reserved_srqs: u8,
        /// See [`Self::max_cqes`].
        0x19 => log_max_cqes: u8,
        /// See [`Self::reserved_cqs`].
        0x1a => log_reserved_cqs: u8,
        /// See [`Self::reserved_eqs`].
        0x1e => log_reserved_eqs: u8,
        /// See [`Self::reserved_mtts`].
        0x20 => log_reserved_mtts: u8,
        /// See [`Self::reserved_mpts`].
        0x22 => log_reserved_mpts: u8,
        /// See [`Self::max_rd_atomic`].
        0x29 => log_max_rd_atomic: u8,
        /// How long the card may take to acknowledge, in the low five bits.
        0x35 => ack_delay: u8,
        /// The codes of the ports' largest MTU and of their widths, four bits each.
        0x36 => mtu_and_width: u8,
        /// The code of the ports' virtual lanes and the number of ports, four bits each.
        0x37 => lanes_and_ports: u8,
        /// See [`Self::gids`].
        0x3b => log_gids: u8,
        /// A bit for each static rate of an address vector.
        0x3c => rates: u16,
        /// See [`Self::pkeys`].
        0x3f => log_pkeys: u8,
        /// A bit for each optional ability.
        0x40 => features: u64,
        /// See [`Self::reserved_uars`].
        0x48 => reserved_uars: u8,
        /// See [`Self::uar_bytes`].
        0x49 => log_uar_megabytes: u8,
        /// The smallest page that the card can use.
        0x4b => log_min_page: u8,
        /// The most SGEs in a send.
        0x51 => max_sq_sg: u8,
        /// The most bytes in a send WQE.
        0x52 => max_sq_desc_size: u16,
        /// The most SGEs in a receive.
        0x55 => max_rq_sg: u8,
        /// The most bytes in a receive WQE.
        0x56 => max_rq_desc_size: u16,
        /// See [`Self::reserved_pds`].
        0x64 => reserved_pds: u8,
        /// The size of a QP's context.
        0x82 => qp_entry_size: u16,
        /// The size of an EQ's context.
        0x88 => eq_entry_size: u16,
        /// The size of a CQ's context.
        0x8a => cq_entry_size: u16,
        /// The size of an SRQ's context.
        0x8c => srq_entry_size: u16,
        /// The size of a region's entry in the memory protection table (MPT).
        0x92 => mpt_entry_size: u16,
        /// The most ICM that the card can address.
        0xa0 => icm_size: u64,
    }
}

commands! {
    struct QueryDevLim = (0x003, "QUERY_DEV_LIM") -> [u8; 0x100], |_| Request::NONE;
}

fn low_power(byte: u8) -> u32 {
    1 << (byte & 0xf)
}

fn high_power(byte: u8) -> u32 {
    1 << (byte >> 4)
}

impl Limits {
    /// The bit of [`Self::features`] for the checksums of IPoIB datagrams.
    pub const IPOIB_CHECKSUM: u64 = 1 << 7;

    /// Asks the firmware, and reads the reply as the family's `Own` fields too.
    pub fn query<Own: Layout>(commands: &Commands) -> Result<(Self, Own)> {
        let reply = commands.execute(&QueryDevLim)?;
        let this = Self::decode(&reply);
        let problem = if u32::from(this.log_min_page) > PAGE_SIZE.ilog2() {
            "needs larger pages than the kernel's"
        } else if usize::from(this.ports()) > MAX_PORTS {
            "has more than two ports"
        } else {
            return Ok((this, Own::decode(&reply)));
        };
        dev_err!(commands.device(), "the card {problem}\n");
        Err(ENODEV)
    }

    /// Whether the card computes and checks the checksums of IPoIB datagrams.
    pub fn has_checksums(&self) -> bool {
        self.features & Self::IPOIB_CHECKSUM != 0
    }

    /// The number of ports.
    pub fn ports(&self) -> u8 {
        self.lanes_and_ports & 0xf
    }

    /// The length of a port's GID table, unless the port says otherwise.
    pub fn gids(&self) -> u16 {
        low_power(self.log_gids) as u16
    }

    /// The length of a port's P_Key table, unless the port says otherwise.
    pub fn pkeys(&self) -> u16 {
        low_power(self.log_pkeys) as u16
    }

    /// How many of the first QPs are the firmware's.
    pub fn reserved_qps(&self) -> u32 {
        low_power(self.log_reserved_qps)
    }

    /// How many of the first SRQs are the firmware's.
    pub fn reserved_srqs(&self) -> u32 {
        high_power(self.log_reserved_srqs)
    }

    /// How many of the first CQs are the firmware's.
    pub fn reserved_cqs(&self) -> u32 {
        low_power(self.log_reserved_cqs)
    }

    /// How many of the first EQs are the firmware's.
    pub fn reserved_eqs(&self) -> u32 {
        low_power(self.log_reserved_eqs)
    }

    /// How many of the first MTT entries are the firmware's.
    pub fn reserved_mtts(&self) -> u32 {
        high_power(self.log_reserved_mtts)
    }

    /// How many of the first MPT entries are the firmware's.
    pub fn reserved_mpts(&self) -> u32 {
        low_power(self.log_reserved_mpts)
    }

    /// How many of the first protection domains are the firmware's.
    pub fn reserved_pds(&self) -> u32 {
        u32::from(self.reserved_pds >> 4)
    }

    /// How many of the first pages of doorbells are the firmware's.
    pub fn reserved_uars(&self) -> u32 {
        u32::from(self.reserved_uars >> 4)
    }

    /// The size of the user access region.
    pub fn uar_bytes(&self) -> u64 {
        1 << (20 + (self.log_uar_megabytes & 0x3f).min(16))
    }

    /// The most entries in a work queue. Its counters have 16 bits.
    pub fn max_wqes(&self) -> u32 {
        1 << self.log_max_wqes.min(16)
    }

    /// The most entries in a CQ. Its counters may have as few as 24 bits.
    pub fn max_cqes(&self) -> u32 {
        1 << self.log_max_cqes.min(23)
    }

    /// Whether the card has RC and UC QPs.
    pub fn has_connections(&self) -> bool {
        self.features & CONNECTIONS == CONNECTIONS
    }

    /// Whether the card has atomic operations.
    pub fn has_atomics(&self) -> bool {
        self.features & ATOMICS != 0
    }

    /// Whether the card has SRQs.
    pub fn has_srqs(&self) -> bool {
        self.features & SRQS != 0
    }

    /// The most receives in an SRQ, of whose WQEs one stays free. Their indices have 16 bits.
    pub fn max_srq_wr(&self) -> u32 {
        crate::flag(self.has_srqs(), (1 << self.log_srq_size.min(16)) - 1)
    }

    /// The most reads and atomic operations that a QP can have under way.
    pub fn max_rd_atomic(&self) -> u8 {
        1 << (self.log_max_rd_atomic & 0x3f).min(7)
    }
}
