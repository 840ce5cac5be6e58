// SPDX-License-Identifier: GPL-2.0

//! Address vectors, and the handles that stand for them.

use crate::{flag, layout, layout::bytes_of};
use ib_core::{
    driver::{AhOps, NewAh},
    verbs::{AhAttr, LinkAddress},
};
use kernel::{alloc::Flags, prelude::*};

const HAS_GRH: u8 = 0x80;

layout! {
    /// A destination as the card reads it.
    pub struct Vector[0x20] {
        /// The port in the top byte, and the protection domain.
        0x00 => port_and_pd: u32,
        /// The top bit asks for a global route header.
        0x05 => grh_and_path_bits: u8,
        /// The destination's LID.
        0x06 => dlid: u16,
        /// The source's GID.
        0x09 => sgid_index: u8,
        /// The static rate, in the chip's own code.
        0x0a => rate: u8,
        /// How many routers the packet may cross.
        0x0b => hop_limit: u8,
        /// Four bits, eight and twenty.
        0x0c => sl_class_and_flow: u32,
        /// The destination's GID.
        0x10 => dgid: [u8; 16],
    }
}

impl Vector {
    /// The vector of `attr` in domain `pd`, with `rate` in place of its static rate.
    pub fn new(pd: u32, attr: &AhAttr, rate: u8) -> Self {
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = attr.link;
        let grh = attr.grh.unwrap_or_default();
        Self {
            port_and_pd: (u32::from(attr.port.get()) << 24) | pd,
            grh_and_path_bits: flag(attr.grh.is_some(), HAS_GRH) | src_path_bits.get(),
            dlid: dlid.0,
            sgid_index: grh.sgid_index,
            rate,
            hop_limit: grh.hop_limit,
            sl_class_and_flow: (u32::from(attr.sl.get()) << 28)
                | (u32::from(grh.traffic_class) << 20)
                | grh.flow_label.get(),
            dgid: grh.dgid.0,
        }
    }

    /// The bytes that the card reads.
    pub fn encoded(&self) -> [u8; 32] {
        bytes_of(self)
    }
}

struct Ah<T> {
    attr: AhAttr,
    _held: T,
}

impl<T: Send + Sync> AhOps for Ah<T> {
    fn query(&self) -> Result<AhAttr> {
        Ok(self.attr)
    }
}

/// Makes a handle that reads back as `attr`, and keeps `held` for as long as sends may use it.
pub fn handle<T: Send + Sync + 'static>(
    attr: AhAttr,
    av: &[u8],
    held: T,
    flags: Flags,
) -> Result<NewAh> {
    let ops = KBox::new(Ah { attr, _held: held }, flags)?;
    let mut new = NewAh {
        ops,
        av: KVec::new(),
    };
    new.av.extend_from_slice(av, flags)?;
    Ok(new)
}
