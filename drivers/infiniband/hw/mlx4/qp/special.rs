// SPDX-License-Identifier: GPL-2.0

//! The sends of QP0 and QP1, which carry their packet's headers inline.

#![allow(unsafe_code)]

use super::{
    geometry::PREFETCH_CHUNK,
    send::{units_for_inline, write_inline, Head, SendQueue, Unit, OPCODE_SEND, SIGNALLED},
};
use crate::{context::flag, port::Lanes};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use ib_core::{
    driver::{RawSend, SendRing},
    verbs::{LinkAddress, QpChange, QpKind},
};
use ib_wire::{
    packet::{Datagram, Global, MANAGEMENT_LANE, MAX_HEADERS_LEN},
    Lid, Psn, Qkey, Qpn,
};
use kernel::{prelude::*, sync::Arc};

/// The source LID is complete, not path bits to which the card adds the port's LID.
const KEEP_SOURCE_LID: u32 = 1 << 16;
const ON_MANAGEMENT_LANE: u32 = 1 << 17;

const INLINE: u32 = 1 << 31;

/// Inline bytes must not cross into another chunk, and this many fit in the first.
const FIRST_PART: usize = PREFETCH_CHUNK - size_of::<Unit>() - size_of::<u32>();

/// A place for the card to put the invariant CRC.
const CRC: [u8; 4] = [0; 4];

/// The size of a request without its segments.
pub(super) const OVERHEAD: usize = PREFETCH_CHUNK
    + size_of::<Unit>()
        * (units_for_inline(MAX_HEADERS_LEN - FIRST_PART) + units_for_inline(CRC.len()));

/// The attributes of a QP that go into its headers. They are set while it may be sending.
#[derive(Default)]
pub(crate) struct HeaderFields {
    qkey: AtomicU32,
    next_psn: AtomicU32,
}

impl HeaderFields {
    pub(crate) fn update(&self, change: &QpChange) {
        if let Some(qkey) = change.qkey {
            self.qkey.store(qkey.0, Relaxed);
        }
        if let Some(psn) = change.send_psn {
            self.next_psn.store(psn.get(), Relaxed);
        }
    }
}

pub(crate) struct SpecialRing {
    queue: SendQueue,
    /// Its number on the wire.
    qpn: Qpn,
    fields: Arc<HeaderFields>,
    lanes: Arc<Lanes>,
}

impl SpecialRing {
    pub(crate) fn new(
        queue: SendQueue,
        kind: QpKind,
        fields: &Arc<HeaderFields>,
        lanes: &Arc<Lanes>,
    ) -> Self {
        Self {
            queue,
            qpn: match kind {
                QpKind::SubnetManagement(_) => Qpn::SMI,
                _ => Qpn::GSI,
            },
            fields: fields.clone(),
            lanes: lanes.clone(),
        }
    }

    /// `None` for a service level that the port drops, which it says by the management lane.
    fn describe(&self, send: &RawSend<'_>) -> Option<Datagram> {
        let (request, route) = (send.request, send.route?);
        let attr = route.attr;
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = attr.link;
        Some(Datagram {
            lane: match self.qpn {
                Qpn::SMI => MANAGEMENT_LANE,
                _ => Some(self.lanes.get(attr.port, attr.sl)).filter(|&l| l != MANAGEMENT_LANE)?,
            },
            sl: attr.sl,
            dlid,
            slid: match dlid {
                Lid::PERMISSIVE => Lid::PERMISSIVE,
                _ => Lid(src_path_bits.get().into()),
            },
            global: attr.grh.map(|grh| Global {
                traffic_class: grh.traffic_class,
                flow_label: grh.flow_label,
                hop_limit: grh.hop_limit,
                sgid: route.source_gid,
                dgid: grh.dgid,
            }),
            solicited: request.solicited,
            pkey: route.pkey,
            remote_qpn: request.remote_qpn,
            psn: Psn::from_low_bits(self.fields.next_psn.fetch_add(1, Relaxed)),
            qkey: request.qkey.or_own(Qkey(self.fields.qkey.load(Relaxed))),
            source_qpn: self.qpn,
        })
    }

    /// `None` means that the request cannot be sent, and that its slot has not been touched.
    fn write(&self, send: &RawSend<'_>) -> Option<Head> {
        let datagram = self.describe(send)?;
        let mut lens = send.segments.iter().map(|segment| segment.len);
        let headers = datagram.headers(lens.try_fold(0, u32::checked_add)?)?;
        let headers = headers.as_bytes();
        let (first, second) = headers.split_at(headers.len().min(FIRST_PART));

        let body = self.queue.body();
        let (for_first, rest) = body.split_at_checked(units_for_inline(first.len()))?;
        let second_units = flag(!second.is_empty(), units_for_inline(second.len()));
        let (for_second, rest) = rest.split_at_checked(second_units)?;
        let (for_data, rest) = rest.split_at_checked(send.segments.len())?;
        let (for_crc, unused) = rest.split_at_checked(units_for_inline(CRC.len()))?;

        let inline = |units, bytes: &[u8]| write_inline(units, INLINE | bytes.len() as u32, bytes);
        inline(for_crc, &CRC)?;
        self.queue.write_segments(for_data, send.segments);
        if !second.is_empty() {
            inline(for_second, second)?;
        }
        inline(for_first, first)?;
        Some(Head {
            opcode: OPCODE_SEND,
            flags: flag(send.request.signalled, SIGNALLED)
                | flag(self.qpn == Qpn::SMI, ON_MANAGEMENT_LANE)
                | flag(datagram.dlid == Lid::PERMISSIVE, KEEP_SOURCE_LID)
                | (u32::from(datagram.sl.get()) << 8),
            operand: u32::from(datagram.dlid.0) << 16,
            body_units: body.len() - unused.len(),
        })
    }
}

impl SendRing for SpecialRing {
    unsafe fn post(&mut self, send: &RawSend<'_>) -> Result {
        let head = self.write(send).ok_or(EINVAL)?;
        self.queue.publish(head);
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        self.queue.ring_doorbell();
    }

    fn reset(&mut self) {
        self.queue.reset();
    }
}
