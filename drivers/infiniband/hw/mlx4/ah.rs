// SPDX-License-Identifier: GPL-2.0

//! Address handles. Each send carries a copy of its address vector, so the card keeps nothing.

use crate::context::flag;
use ib_core::{
    driver::{AddressVector, AhOps, NewAh},
    verbs::{AhAttr, GlobalRoute, LinkAddress},
};
use ib_mellanox::{layout, layout::Encode};
use ib_wire::{FlowLabel, Gid, Lid, PathBits, PortNum, Rate, ServiceLevel};
use kernel::{alloc::Flags, prelude::*};

const HAS_GRH: u8 = 0x80;

/// The card's code for a rate is the standard one plus this, and 0 is the port's own.
const RATE_OFFSET: u8 = 5;
/// 2.5 Gb/s, which every card can do.
const SLOWEST_RATE: u8 = 2 + RATE_OFFSET;

layout! {
    pub(crate) struct Ah[0x20] {
        0x00 => port_and_pd: u32,
        0x05 => grh_and_path_bits: u8,
        0x06 => dlid: u16,
        0x09 => sgid_index: u8,
        0x0a => rate: u8,
        0x0b => hop_limit: u8,
        0x0c => sl_class_and_flow: u32,
        0x10 => dgid: [u8; 16],
    }
}

/// Returns the highest code, up to `rate`'s, that has its bit set in `supported`.
fn rate_code(rate: Rate, supported: u16) -> u8 {
    if rate == Rate::PORT {
        return 0;
    }
    let is_supported = |&code: &u8| supported.checked_shr(code.into()).unwrap_or(0) & 1 != 0;
    let found = (SLOWEST_RATE..=rate.code() + RATE_OFFSET).rfind(is_supported);
    found.unwrap_or(SLOWEST_RATE)
}

/// Creates a handle for a card that can keep to `rates`.
pub(crate) fn create(pd: u32, attr: &AhAttr, rates: u16, flags: Flags) -> Result<NewAh> {
    let LinkAddress::InfiniBand {
        dlid,
        src_path_bits,
    } = attr.link;
    let grh = attr.grh.unwrap_or_default();
    let ah = Ah {
        port_and_pd: (u32::from(attr.port.get()) << 24) | pd,
        grh_and_path_bits: flag(attr.grh.is_some(), HAS_GRH) | src_path_bits.get(),
        dlid: dlid.0,
        sgid_index: grh.sgid_index,
        rate: rate_code(attr.static_rate, rates),
        hop_limit: grh.hop_limit,
        sl_class_and_flow: (u32::from(attr.sl.get()) << 28)
            | (u32::from(grh.traffic_class) << 20)
            | grh.flow_label.get(),
        dgid: grh.dgid.0,
    };
    let mut vector = AddressVector([0; 32]);
    ah.encode(&mut vector.0);
    let ops = KBox::new(ah, flags)?;
    Ok(NewAh { ops, vector })
}

impl AhOps for Ah {
    fn query(&self) -> Result<AhAttr> {
        let route = self.sl_class_and_flow;
        Ok(AhAttr {
            port: PortNum::new((self.port_and_pd >> 24) as u8).ok_or(EINVAL)?,
            link: LinkAddress::InfiniBand {
                dlid: Lid(self.dlid),
                src_path_bits: PathBits::from_low_bits(self.grh_and_path_bits),
            },
            sl: ServiceLevel::from_low_bits((route >> 28) as u8),
            static_rate: Rate::from_code(self.rate.saturating_sub(RATE_OFFSET)).ok_or(EINVAL)?,
            grh: (self.grh_and_path_bits & HAS_GRH != 0).then_some(GlobalRoute {
                dgid: Gid(self.dgid),
                flow_label: FlowLabel::from_low_bits(route),
                sgid_index: self.sgid_index,
                hop_limit: self.hop_limit,
                traffic_class: (route >> 20) as u8,
            }),
        })
    }
}
