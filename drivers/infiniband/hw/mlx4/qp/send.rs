// SPDX-License-Identifier: GPL-2.0

//! Posting on a send queue: the WQEs of every transport.
//!
//! The card reads ahead, in chunks, and may keep any chunk whose first word is not the stamp. So
//! the WQEs that it may be reading are stamped, and the first word of each chunk is written last.
//! In a WQE's first chunk that word holds the owner bit, which starts the request.

#![allow(unsafe_code)]

use super::{
    layout::{headroom, QpLayout, PREFETCH_CHUNK},
    memory_segs,
};
use crate::port::Sl2Vl;
use ib_core::{
    driver::SendRing,
    verbs::{SendDest, SendFlag, SendWr, UdDest, WrOpcode},
};
use ib_mellanox::{
    cells, flag,
    qp::{
        special::{SpecialQp, ICRC},
        wqe::{self, Ctrl, DataSeg, DatagramSeg, FENCE, INLINE, INLINE_HEADER, UNIT},
    },
    ring::{overlay, view, Be32, QueueMemory, Ring},
    Uar,
};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::write_barrier;

const CQ_UPDATE: u32 = 3 << 2;
/// Among the flags: the request waits for all before it, and all behind it wait for it.
const STRONG_ORDER: u32 = 1 << 7;
const OWNER: u32 = 1 << 31;
/// Beside the opcode of an LSO: its header reaches into another chunk.
const LARGE_LSO_HEADER: u32 = 1 << 6;

const STAMP: u32 = u32::MAX;
const UNITS_PER_CHUNK: usize = PREFETCH_CHUNK / UNIT;
const INLINE_PER_CHUNK: usize = PREFETCH_CHUNK - INLINE_HEADER;
const DOORBELL: usize = 0x14;

cells! {
    struct CtrlSeg[16] {
        owner_opcode: Be32,
        fence_size: Be32,
        flags: Be32,
        imm: Be32,
    }
}

/// What QP0 and QP1 build their packets' headers from.
pub(crate) struct MlxTransport {
    pub(crate) qp: Arc<SpecialQp>,
    pub(crate) sl2vl: Arc<Sl2Vl>,
}

pub(crate) struct SendQueue {
    ring: Ring<DataSeg>,
    head: u32,
    headroom: u32,
    /// The bytes of a WQE that would be left for inline data if that started at its first unit.
    inline_capacity: u16,
    /// The flags that every WQE has.
    sq_signal_bits: u32,
    mlx: Option<MlxTransport>,
    doorbell: u32,
    uar: Arc<Uar>,
}

impl SendQueue {
    pub(crate) fn new(
        memory: &Arc<QueueMemory>,
        layout: &QpLayout,
        number: Qpn,
        sq_sig_all: bool,
        mlx: Option<MlxTransport>,
        uar: &Arc<Uar>,
    ) -> Result<Self> {
        let inline_headers = layout.send_len.div_ceil(PREFETCH_CHUNK) * INLINE_HEADER;
        let mut this = Self {
            ring: Ring::new(memory, layout.send, 0..layout.send_len)?,
            head: 0,
            headroom: headroom(layout.send.stride),
            inline_capacity: (layout.send_len - inline_headers).try_into()?,
            sq_signal_bits: flag(sq_sig_all, CQ_UPDATE),
            mlx,
            doorbell: number.get() << 8,
            uar: uar.clone(),
        };
        this.reset();
        Ok(this)
    }

    #[inline]
    fn ctrl_seg(&self, index: u32) -> &CtrlSeg {
        view(self.ring.first(index))
    }

    /// Stamps the chunks that the last request in a WQE has used.
    #[inline]
    fn stamp(&self, index: u32) {
        let segs = self.ring.units(index);
        let used = self.ctrl_seg(index).fence_size.get() & !FENCE;
        let end = segs.len().min(used as usize);
        let mut chunk = UNITS_PER_CHUNK;
        while chunk < end {
            segs[chunk].byte_count.set(STAMP);
            chunk += UNITS_PER_CHUNK;
        }
    }

    /// Writes the datagram segment of the next WQE, and returns what follows. It lies in the first
    /// chunk, and so does no harm if the request then does not fit.
    #[inline]
    fn write_datagram_seg(&self, dest: &UdDest<'_>) -> Option<&[DataSeg]> {
        let (datagram, rest) = overlay::<DatagramSeg, _>(self.ring.rest(self.head))?;
        datagram.copy_av(dest)?;
        datagram.write_qp(dest);
        Some(rest)
    }

    /// Writes the SGEs or the inline data of `wr` into `segs`, which follow `before` units of the
    /// body of their WQE, and returns the size of that body. It writes nothing that does not fit.
    #[inline(always)]
    fn write_data(&self, segs: &[DataSeg], before: usize, wr: &SendWr<'_>) -> Option<usize> {
        let start = 1 + before;
        let lost = start * UNIT - start / UNITS_PER_CHUNK * INLINE_HEADER;
        let data = match wr.inline_data {
            [] => wqe::write_gather_list(segs, wr.sg_list)?,
            bytes if bytes.len() + lost > self.inline_capacity.into() => return None,
            bytes => write_inline(segs, start, bytes)?,
        };
        Some(before + data)
    }

    /// Like those that follow, this gives `None` if the request does not fit.
    #[inline]
    fn post_ud(&mut self, wr: &SendWr<'_>, dest: &UdDest<'_>) -> Option<()> {
        let segs = self.write_datagram_seg(dest)?;
        let units = self.write_data(segs, DatagramSeg::UNITS, wr)?;
        self.publish(wr, Ctrl::new(wr, units));
        Some(())
    }

    /// An LSO has the header to repeat before its SGEs.
    #[inline(never)]
    fn post_lso(&mut self, wr: &SendWr<'_>, dest: &UdDest<'_>, mss: u16) -> Option<()> {
        let segs = self.write_datagram_seg(dest)?;
        let header = wr.inline_data;
        let header_units = wqe::inline_units(header.len());
        let data = wqe::write_gather_list(segs.get(header_units..)?, wr.sg_list)?;
        wqe::write_behind(segs, (u32::from(mss) << 16) | header.len() as u32, header)?;
        let mut ctrl = Ctrl::new(wr, DatagramSeg::UNITS + header_units + data);
        ctrl.opcode |= flag(header_units > UNITS_PER_CHUNK, LARGE_LSO_HEADER);
        self.publish(wr, ctrl);
        Some(())
    }

    #[inline(never)]
    fn post_connected(&mut self, wr: &SendWr<'_>) -> Option<()> {
        let body = self.ring.rest(self.head);
        let before = wqe::write_remote_segs(body, &wr.opcode)?;
        let units = self.write_data(body.get(before..)?, before, wr)?;
        let mut ctrl = Ctrl::new(wr, units);
        if let WrOpcode::SendWithInv { rkey } = wr.opcode {
            ctrl.imm = rkey;
        }
        self.publish(wr, ctrl);
        Some(())
    }

    /// A request about a region has the body that `write` gives it, within the first chunk.
    #[inline(never)]
    fn post_local(
        &mut self,
        wr: &SendWr<'_>,
        write: impl FnOnce(&[DataSeg]) -> Option<usize>,
    ) -> Option<()> {
        let mut ctrl = Ctrl::new(wr, write(self.ring.rest(self.head))?);
        ctrl.flags |= STRONG_ORDER;
        self.publish(wr, ctrl);
        Some(())
    }

    /// The WQEs of QP0 and QP1 carry the packet's headers inline.
    #[cold]
    fn post_mlx(&mut self, wr: &SendWr<'_>, dest: &UdDest<'_>) -> Option<()> {
        let mlx = self.mlx.as_ref()?;
        let attr = dest.ah.attr();
        let header = mlx
            .qp
            .build_header(wr, dest, mlx.sl2vl.get(attr.port, attr.sl))?;
        let bytes = header.packed.as_bytes();
        let header_units = inline_units(1, bytes.len());
        let body = self.ring.rest(self.head);
        let body = body.get(..header_units + wr.sg_list.len() + 1)?;

        write_inline(&body[body.len() - 1..], body.len(), &ICRC)?;
        wqe::write_gather_list(&body[header_units..], wr.sg_list)?;
        write_inline(body, 1, bytes)?;
        self.publish(wr, header.ctrl(wr, body.len()));
        Some(())
    }

    /// Hands the next WQE to the card.
    #[inline(always)]
    fn publish(&mut self, wr: &SendWr<'_>, ctrl: Ctrl) {
        let is_signaled = wr.flags.contains(SendFlag::Signaled);
        let seg = self.ctrl_seg(self.head);
        seg.fence_size.set(ctrl.size);
        seg.flags
            .set(ctrl.flags | self.sq_signal_bits | flag(is_signaled, CQ_UPDATE));
        seg.imm.set(ctrl.imm);
        self.stamp(self.head.wrapping_add(self.headroom));
        write_barrier();
        seg.owner_opcode
            .set(flag(self.ring.owner_bit(self.head), OWNER) | ctrl.opcode);
        self.head = self.head.wrapping_add(1);
    }
}

impl SendRing for SendQueue {
    #[doc(alias = "mlx4_ib_post_send")]
    unsafe fn post_send(&mut self, wr: &SendWr<'_>) -> Result {
        match (&wr.dest, wr.opcode) {
            (SendDest::Ud(dest), _) if self.mlx.is_some() => self.post_mlx(wr, dest),
            (SendDest::Ud(dest), WrOpcode::Send { .. }) => self.post_ud(wr, dest),
            (SendDest::Ud(dest), WrOpcode::Lso { mss }) => self.post_lso(wr, dest, mss),
            (SendDest::Ud(_), _) => None,
            (_, WrOpcode::RegMr(reg)) => {
                self.post_local(wr, |body| memory_segs::write_reg(body, &reg))
            }
            (_, WrOpcode::LocalInv { rkey }) => {
                self.post_local(wr, |body| memory_segs::write_invalidate(body, rkey))
            }
            _ => self.post_connected(wr),
        }
        .ok_or(EINVAL)
    }

    fn ring_doorbell(&mut self) {
        self.uar.write32::<DOORBELL>(self.doorbell);
    }

    /// Makes every WQE look as if a pass before the first had filled it.
    fn reset(&mut self) {
        self.head = 0;
        for index in 0..self.ring.entries() {
            let seg = self.ctrl_seg(index);
            seg.owner_opcode.set(OWNER);
            seg.fence_size.set(self.ring.units(index).len() as u32);
            self.stamp(index);
        }
    }
}

/// How many bytes an inline segment has room for that starts at unit `start` of its WQE. None may
/// cross into another chunk.
#[inline]
const fn inline_room(start: usize) -> usize {
    INLINE_PER_CHUNK - start % UNITS_PER_CHUNK * UNIT
}

/// How many units the inline segments for `len` bytes take, from unit `start` of their WQE.
#[inline]
pub(super) const fn inline_units(start: usize, len: usize) -> usize {
    let further = len
        .saturating_sub(inline_room(start))
        .div_ceil(INLINE_PER_CHUNK);
    wqe::inline_units(len + further * INLINE_HEADER)
}

/// Writes `bytes` into `segs`, which begin at unit `start` of their WQE, and returns how many units
/// that took. `None` means that they do not fit.
#[inline(always)]
fn write_inline(segs: &[DataSeg], start: usize, mut bytes: &[u8]) -> Option<usize> {
    let (mut room, mut free, mut units) = (inline_room(start), segs, 0u8);
    while bytes.len() > room {
        let (part, later) = bytes.split_at(room);
        let (chunk, behind) = free.split_at_checked(wqe::inline_units(room))?;
        wqe::write_behind(chunk, INLINE | room as u32, part)?;
        units += chunk.len() as u8;
        (bytes, free, room) = (later, behind, INLINE_PER_CHUNK);
    }
    wqe::write_behind(free, INLINE | bytes.len() as u32, bytes)?;
    Some(usize::from(units) + wqe::inline_units(bytes.len()))
}
