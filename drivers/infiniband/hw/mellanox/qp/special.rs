// SPDX-License-Identifier: GPL-2.0

//! The headers of the packets of QP0 and QP1, which software builds.

use super::work::Head;
use crate::flag;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use ib_core::{
    driver::RawSend,
    verbs::{LinkAddress, QpChange, QpKind},
};
use ib_wire::{
    packet::{GrhFields, PackedHeader, UdHeader, MANAGEMENT_LANE},
    Lid, Psn, Qkey, Qpn,
};
use kernel::{prelude::*, sync::Arc};

/// The source LID is complete, not path bits to which the card adds the port's LID.
const KEEP_SOURCE_LID: u32 = 1 << 16;
const ON_MANAGEMENT_LANE: u32 = 1 << 17;

/// What ends a request, inline: a place for the card to put the invariant CRC.
pub const CRC: [u8; 4] = [0; 4];

/// The attributes of QP0 or QP1 that go into its headers. They are set while it may be sending.
pub struct Special {
    /// Its number on the wire.
    qpn: Qpn,
    qkey: AtomicU32,
    next_psn: AtomicU32,
}

/// A packet's headers, and what the card is told of them.
pub struct Envelope {
    /// What goes before the payload.
    pub headers: PackedHeader,
    flags: u32,
    dlid: Lid,
}

impl Envelope {
    /// The head of the request that sends it, of which `body_units` follow.
    pub fn head(&self, send: &RawSend<'_>, body_units: usize) -> Head {
        Head {
            flags: self.flags,
            operand: u32::from(self.dlid.0) << 16,
            ..Head::new(send.request, body_units)
        }
    }
}

impl Special {
    /// `None` for a QP whose headers the card builds.
    pub fn of(kind: QpKind) -> Result<Option<Arc<Self>>> {
        let this = Self {
            qpn: match kind {
                QpKind::SubnetManagement(_) => Qpn::SMI,
                QpKind::GeneralServices(_) => Qpn::GSI,
                _ => return Ok(None),
            },
            qkey: AtomicU32::new(0),
            next_psn: AtomicU32::new(0),
        };
        Ok(Some(Arc::new(this, GFP_KERNEL)?))
    }

    /// Takes note of a change that the card has made.
    pub fn update(&self, change: &QpChange) {
        if let Some(qkey) = change.qkey {
            self.qkey.store(qkey.0, Relaxed);
        }
        if let Some(psn) = change.send_psn {
            self.next_psn.store(psn.get(), Relaxed);
        }
    }

    /// Builds the headers of a send, which on QP1 takes `data_lane`.
    ///
    /// `None` means that it is too long, or that its port drops its service level, which it says
    /// by the management lane.
    pub fn envelope(&self, send: &RawSend<'_>, data_lane: u8) -> Option<Envelope> {
        let datagram = self.describe(send, data_lane)?;
        let mut lens = send.segments.iter().map(|segment| segment.len);
        Some(Envelope {
            headers: datagram.headers(lens.try_fold(0, u32::checked_add)?)?,
            flags: flag(self.qpn == Qpn::SMI, ON_MANAGEMENT_LANE)
                | flag(datagram.dlid == Lid::PERMISSIVE, KEEP_SOURCE_LID)
                | (u32::from(datagram.sl.get()) << 8),
            dlid: datagram.dlid,
        })
    }

    fn describe(&self, send: &RawSend<'_>, data_lane: u8) -> Option<UdHeader> {
        let (request, route) = (send.request, send.route?);
        let attr = route.attr;
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = attr.link;
        Some(UdHeader {
            vl: match self.qpn {
                Qpn::SMI => MANAGEMENT_LANE,
                _ => Some(data_lane).filter(|&lane| lane != MANAGEMENT_LANE)?,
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
                sgid: route.source_gid,
                dgid: grh.dgid,
            }),
            solicited: request.solicited,
            pkey: route.pkey,
            remote_qpn: request.remote_qpn,
            psn: Psn::from_low_bits(self.next_psn.fetch_add(1, Relaxed)),
            qkey: request.qkey.or_own(Qkey(self.qkey.load(Relaxed))),
            source_qpn: self.qpn,
            immediate: request.immediate,
        })
    }
}
