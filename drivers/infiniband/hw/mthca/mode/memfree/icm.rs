// SPDX-License-Identifier: GPL-2.0

//! The memory behind the tables in mem-free mode.

use crate::{mode::Object, profile::Profile};
use ib_mellanox::{
    command::Commands,
    icm::{AuxiliaryArea, Entries, Table, Tables},
    limits::Limits,
    mtt::{Location, Mtt, Translation},
};
use kernel::{prelude::*, sync::Arc};

pub(super) struct Icm {
    qps: Tables,
    cqs: Tables,
    srqs: Tables,
    mpts: Tables,
    pub(super) mtt: Mtt,
    _firmware_mtts: Translation,
    _permanent: [Tables; 2],
    _auxiliary: AuxiliaryArea,
}

impl Icm {
    pub(super) fn map(
        commands: &Arc<Commands>,
        limits: &Limits,
        profile: &Profile,
    ) -> Result<Self> {
        let auxiliary = AuxiliaryArea::new(commands, profile.bytes)?;
        let tables = |extents: &[_], reserved| Tables::new(commands, extents, reserved);
        let reserved_srqs = limits.reserved_srqs().min(profile.srq.entries);
        let permanent = [
            tables(&[profile.eq], profile.eq.entries)?,
            tables(&[profile.multicast], profile.multicast.entries)?,
        ];
        // In this mode the firmware counts its share in addresses, of which an entry holds several.
        let reserved_mtts = (limits.reserved_mtts() * 8).div_ceil(profile.mtt.entry_size);
        let location = Location::Host(Table::new(commands, profile.mtt)?);
        let (mtt, firmware_mtts) = Mtt::new(location, reserved_mtts)?;
        let qps = [profile.qp, profile.eqpc, profile.rdma];
        Ok(Self {
            qps: tables(&qps, limits.reserved_qps())?,
            cqs: tables(&[profile.cq], limits.reserved_cqs())?,
            srqs: tables(&[profile.srq], reserved_srqs)?,
            mpts: tables(&[profile.mpt], limits.reserved_mpts())?,
            mtt,
            _firmware_mtts: firmware_mtts,
            _permanent: permanent,
            _auxiliary: auxiliary,
        })
    }

    pub(super) fn back(&self, object: Object, number: u32) -> Result<Entries> {
        match object {
            Object::Region => self.mpts.back(number),
            Object::Cq => self.cqs.back(number),
            Object::Srq => self.srqs.back(number),
            Object::Qp => self.qps.back(number),
        }
    }
}
