// SPDX-License-Identifier: GPL-2.0

//! The attributes of an address handle.

use crate::device::Device;
use ib_wire::{FlowLabel, Gid, Lid, PathBits, PortNum, Rate, ServiceLevel};
use kernel::prelude::*;

/// A destination.
#[doc(alias = "rdma_ah_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AhAttr {
    /// The port that packets leave by.
    pub port: PortNum,
    /// The next hop.
    pub link: LinkAddress,
    /// The service level.
    pub sl: ServiceLevel,
    /// The rate that the path can take.
    pub static_rate: Rate,
    /// The global route, which multicast and other subnets need.
    pub grh: Option<GlobalRoute>,
}

/// The part of a destination that depends on the kind of link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkAddress {
    /// An InfiniBand subnet.
    InfiniBand {
        /// The destination's LID.
        dlid: Lid,
        /// Which of the port's LIDs is the source.
        src_path_bits: PathBits,
    },
}

/// What goes into a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The destination's GID.
    pub dgid: Gid,
    /// The flow label.
    pub flow_label: FlowLabel,
    /// Which of the port's GIDs is the source.
    pub sgid_index: u8,
    /// How many routers the packet may cross.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl AhAttr {
    /// A destination in `port`'s own subnet, at the port's rate.
    pub fn local(port: PortNum, dlid: Lid, sl: ServiceLevel) -> Self {
        Self {
            port,
            link: LinkAddress::InfiniBand {
                dlid,
                src_path_bits: PathBits::default(),
            },
            sl,
            static_rate: Rate::PORT,
            grh: None,
        }
    }

    /// Checks what the types cannot, and returns the source GID.
    pub(crate) fn resolve(&self, device: &Device) -> Result<Gid> {
        let port = device.port(self.port)?;
        let Some(grh) = self.grh else {
            return Ok(Gid::default());
        };
        let gid = port.gid(grh.sgid_index.into())?;
        if gid.guid().0 == 0 {
            return Err(EINVAL);
        }
        Ok(gid)
    }
}

/// An InfiniBand destination in plain numbers, as it comes from outside. Converting it to an
/// [`AhAttr`] fails with `EINVAL` if one of them is out of range.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawAhAttr {
    /// The destination's LID.
    pub dlid: u16,
    /// The service level, below 16.
    pub sl: u8,
    /// Which of the port's LIDs is the source, below 128.
    pub src_path_bits: u8,
    /// The code of a [`Rate`].
    pub static_rate: u8,
    /// The port, from 1.
    pub port: u8,
    /// The global route.
    pub grh: Option<RawGlobalRoute>,
}

/// A [`GlobalRoute`] in plain numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawGlobalRoute {
    /// The destination's GID.
    pub dgid: [u8; 16],
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// Which of the port's GIDs is the source.
    pub sgid_index: u8,
    /// How many routers the packet may cross.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl TryFrom<RawGlobalRoute> for GlobalRoute {
    type Error = Error;

    fn try_from(raw: RawGlobalRoute) -> Result<Self> {
        Ok(Self {
            dgid: Gid(raw.dgid),
            flow_label: FlowLabel::new(raw.flow_label).ok_or(EINVAL)?,
            sgid_index: raw.sgid_index,
            hop_limit: raw.hop_limit,
            traffic_class: raw.traffic_class,
        })
    }
}

impl TryFrom<RawAhAttr> for AhAttr {
    type Error = Error;

    fn try_from(raw: RawAhAttr) -> Result<Self> {
        Ok(Self {
            port: PortNum::new(raw.port).ok_or(EINVAL)?,
            link: LinkAddress::InfiniBand {
                dlid: Lid(raw.dlid),
                src_path_bits: PathBits::new(raw.src_path_bits).ok_or(EINVAL)?,
            },
            sl: ServiceLevel::new(raw.sl).ok_or(EINVAL)?,
            static_rate: Rate::from_code(raw.static_rate).ok_or(EINVAL)?,
            grh: raw.grh.map(GlobalRoute::try_from).transpose()?,
        })
    }
}
