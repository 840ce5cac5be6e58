// SPDX-License-Identifier: GPL-2.0

//! The headers of the packets of QP0 and QP1, which software builds for the MLX transport.

use super::wqe::Ctrl;
use crate::flag;
use ib_core::verbs::{LinkAddress, QpAttr, QpType, SendFlag, SendWr, UdDest, WrOpcode};
use ib_wire::{
    packet::{GrhFields, PackedHeader, UdHeader, MANAGEMENT_LANE},
    Lid, Psn, Qkey, Qpn,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The source LID is complete, not path bits to which the card adds the port's LID.
const KEEP_SLID: u32 = 1 << 16;
const ON_VL15: u32 = 1 << 17;

/// What ends a WQE, inline: a place for the card to put the invariant CRC.
pub const ICRC: [u8; 4] = [0; 4];

/// The attributes of QP0 or QP1 that go into its headers. They are set while it may be sending.
#[doc(alias = "sqp")]
pub struct SpecialQp {
    /// The QP's number on the wire.
    qpn: Qpn,
    qkey: Atomic<u32>,
    next_psn: Atomic<u32>,
}

/// A packet's headers, and what the card is told of them.
pub struct MlxHeader {
    /// What goes before the payload.
    pub packed: PackedHeader,
    flags: u32,
    dlid: Lid,
}

impl MlxHeader {
    /// As [`Ctrl::new`].
    pub fn ctrl(&self, wr: &SendWr<'_>, body_units: usize) -> Ctrl {
        Ctrl {
            flags: self.flags,
            imm: u32::from(self.dlid.0) << 16,
            ..Ctrl::new(wr, body_units)
        }
    }
}

impl SpecialQp {
    /// `None` for a QP whose headers the card builds.
    pub fn of(qp_type: QpType) -> Result<Option<Arc<Self>>> {
        let this = Self {
            qpn: match qp_type {
                QpType::Smi(_) => Qpn::SMI,
                QpType::Gsi(_) => Qpn::GSI,
                _ => return Ok(None),
            },
            qkey: Atomic::new(0),
            next_psn: Atomic::new(0),
        };
        Ok(Some(Arc::new(this, GFP_KERNEL)?))
    }

    /// Takes note of a transition that the card has made.
    pub fn update(&self, attr: &QpAttr) {
        if let Some(qkey) = attr.qkey {
            self.qkey.store(qkey.0, Relaxed);
        }
        if let Some(psn) = attr.sq_psn {
            self.next_psn.store(psn.get(), Relaxed);
        }
    }

    /// Builds the headers of a send, which on QP1 takes `data_vl`.
    ///
    /// `None` means that the send is too long, that it names no P_Key, or that its port drops its
    /// service level, which the port says by mapping that to VL15.
    #[doc(alias = "build_mlx_header")]
    pub fn build_header(
        &self,
        wr: &SendWr<'_>,
        dest: &UdDest<'_>,
        data_vl: u8,
    ) -> Option<MlxHeader> {
        let header = self.ud_header(wr, dest, data_vl)?;
        let mut lengths = wr.sg_list.iter().map(|sge| sge.length);
        Some(MlxHeader {
            packed: header.headers(lengths.try_fold(0, u32::checked_add)?)?,
            flags: flag(self.qpn == Qpn::SMI, ON_VL15)
                | flag(header.dlid == Lid::PERMISSIVE, KEEP_SLID)
                | (u32::from(header.sl.get()) << 8),
            dlid: header.dlid,
        })
    }

    fn ud_header(&self, wr: &SendWr<'_>, dest: &UdDest<'_>, data_vl: u8) -> Option<UdHeader> {
        let WrOpcode::Send { imm_data } = wr.opcode else {
            return None;
        };
        let attr = dest.ah.attr();
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = attr.link;
        Some(UdHeader {
            vl: match self.qpn {
                Qpn::SMI => MANAGEMENT_LANE,
                _ => Some(data_vl).filter(|&vl| vl != MANAGEMENT_LANE)?,
            },
            sl: attr.sl,
            dlid,
            slid: match dlid {
                Lid::PERMISSIVE => Lid::PERMISSIVE,
                _ => Lid(src_path_bits.get().into()),
            },
            global: attr.grh.map(|grh| GrhFields {
                traffic_class: grh.traffic_class,
                flow_label: grh.flow_label,
                hop_limit: grh.hop_limit,
                sgid: dest.ah.sgid(),
                dgid: grh.dgid,
            }),
            solicited: wr.flags.contains(SendFlag::Solicited),
            pkey: dest.ah.pkey(dest.pkey_index).ok()?,
            remote_qpn: dest.remote_qpn,
            psn: Psn::from_low_bits(self.next_psn.fetch_add(1u32, Relaxed)),
            qkey: dest.remote_qkey.or_own(Qkey(self.qkey.load(Relaxed))),
            source_qpn: self.qpn,
            immediate: imm_data,
        })
    }
}
