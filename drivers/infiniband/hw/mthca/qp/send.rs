// SPDX-License-Identifier: GPL-2.0

//! Posting on a send queue: the WQEs of every transport.
//!
//! The card learns of a WQE's opcode and size from the link in the one before it, and for the first
//! of a chain from the doorbell too.

#![allow(unsafe_code)]

use super::{
    wqe::{NextSeg, WqeRing, LOW_BITS},
    QpParts,
};
use ib_core::{
    driver::SendRing,
    verbs::{SendDest, SendFlag, SendWr, Sge, UdDest},
};
use ib_mellanox::{
    flag,
    qp::{
        special::{SpecialQp, ICRC},
        wqe::{self, Ctrl, DataSeg, DatagramSeg, FENCE, INLINE},
    },
    ring::{copy_into, overlay, Byte, Record},
    Uar,
};
use ib_wire::packet::MAX_HEADERS_LEN;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::write_barrier;

const DOORBELL: usize = 0x10;
const DOORBELL_FENCE: u32 = 1 << 5;

const CQ_UPDATE: u32 = 1 << 3;
/// A flag that every WQE has whose headers the card builds.
const ORDINARY: u32 = 1 << 0;

/// What the headers of QP1 give as their VL, whatever their service level.
const DATA_VL: u8 = 0;

/// The requests that one doorbell announces.
pub(crate) struct Chain {
    /// The counter of the first.
    pub(crate) first: u32,
    /// Its address.
    pub(crate) address: u32,
    pub(crate) len: u32,
}

/// Where the modes differ in sending.
pub(crate) trait SendMode: Send + 'static {
    /// The most requests that one doorbell may announce.
    const MAX_CHAIN: Option<u32>;

    /// Writes what [`Mode::create_ah`](crate::mode::Mode::create_ah) has made, for a QP with
    /// `lkey`.
    fn write_av(seg: &DatagramSeg, dest: &UdDest<'_>, lkey: u32) -> Option<()>;

    /// Makes the request of `link` the last, and returns the flags of the link that leads to it.
    fn end_chain_at(link: &NextSeg, is_first: bool) -> u32;

    /// Gets ready for a doorbell, and returns its first word without the low bits.
    fn announce(&self, chain: Chain) -> u32;

    /// Returns to the state after creation.
    fn reset(&self) {}
}

/// What QP0 and QP1 send their packets' headers from.
struct MlxTransport {
    qp: Arc<SpecialQp>,
    /// One for each WQE, so a power of two.
    headers: KVVec<Record<[Byte; MAX_HEADERS_LEN]>>,
}

struct SendQueue<M> {
    wqes: WqeRing,
    head: u32,
    /// How many WQEs the card has not been told of, and the opcode and size of the first.
    waiting: u32,
    first_opcode: u32,
    first_size: u32,
    dma_lkey: u32,
    mlx: Option<MlxTransport>,
    qp_word: u32,
    uar: Arc<Uar>,
    mode: M,
}

/// Writes `bytes` as one segment, and returns its size in units.
#[inline]
fn write_inline(segs: &[DataSeg], bytes: &[u8]) -> Option<usize> {
    wqe::write_behind(segs, INLINE | bytes.len() as u32, bytes)?;
    Some(wqe::inline_units(bytes.len()))
}

impl<M: SendMode> SendQueue<M> {
    /// Writes all of the next WQE but its link. `None` means that the request does not fit.
    #[inline]
    fn write_body(&self, wr: &SendWr<'_>) -> Option<Ctrl> {
        let (_, body) = self.wqes.request(self.head);
        let before = match &wr.dest {
            SendDest::Ud(dest) => {
                let (datagram, _) = overlay::<DatagramSeg, _>(body)?;
                M::write_av(datagram, dest, self.dma_lkey)?;
                datagram.write_qp(dest);
                DatagramSeg::UNITS
            }
            _ => wqe::write_remote_segs(body, &wr.opcode)?,
        };
        let segs = body.get(before..)?;
        let data = match wr.inline_data {
            [] => wqe::write_gather_list(segs, wr.sg_list)?,
            bytes => write_inline(segs, bytes)?,
        };
        let mut ctrl = Ctrl::new(wr, before + data);
        ctrl.flags |= ORDINARY;
        Some(ctrl)
    }

    /// The same for QP0 and QP1, whose first SGE is the packet's headers.
    #[cold]
    fn write_mlx_body(&self, mlx: &MlxTransport, wr: &SendWr<'_>) -> Option<Ctrl> {
        let SendDest::Ud(dest) = &wr.dest else {
            return None;
        };
        let body = self.wqes.request(self.head).1.get(..wr.sg_list.len() + 2)?;
        let header = mlx.qp.build_header(wr, dest, DATA_VL)?;
        let bytes = header.packed.as_bytes();
        let room = &mlx.headers[self.head as usize & (mlx.headers.len() - 1)];
        copy_into(&**room, 0, bytes)?;

        body[0].write(&Sge {
            addr: room.address(),
            length: bytes.len() as u32,
            lkey: self.dma_lkey,
        });
        wqe::write_gather_list(&body[1..], wr.sg_list)?;
        write_inline(&body[body.len() - 1..], &ICRC)?;
        Some(header.ctrl(wr, body.len()))
    }

    /// Links the next WQE in.
    #[inline]
    fn publish(&mut self, ctrl: Ctrl, is_signaled: bool) {
        if Some(self.waiting) == M::MAX_CHAIN {
            self.ring_doorbell();
        }
        let link = self.wqes.link(self.head);
        let dependency = M::end_chain_at(link, self.waiting == 0);
        link.flags.set(ctrl.flags | flag(is_signaled, CQ_UPDATE));
        link.imm.set(ctrl.imm);

        let previous = self.wqes.link(self.head.wrapping_sub(1));
        previous
            .next
            .set(self.wqes.address(self.head) | ctrl.opcode);
        write_barrier();
        previous.size.set(dependency | ctrl.size);

        if self.waiting == 0 {
            self.first_opcode = ctrl.opcode;
            self.first_size = ctrl.size;
        }
        self.head = self.head.wrapping_add(1);
        self.waiting += 1;
    }
}

impl<M: SendMode> SendRing for SendQueue<M> {
    #[doc(alias = "mthca_tavor_post_send", alias = "mthca_arbel_post_send")]
    unsafe fn post_send(&mut self, wr: &SendWr<'_>) -> Result {
        let ctrl = match &self.mlx {
            None => self.write_body(wr),
            Some(mlx) => self.write_mlx_body(mlx, wr),
        };
        // A QP that signals every send says so in its context.
        self.publish(ctrl.ok_or(EINVAL)?, wr.flags.contains(SendFlag::Signaled));
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        let len = core::mem::take(&mut self.waiting);
        let first = self.head.wrapping_sub(len);
        let address = self.wqes.address(first);
        let place = self.mode.announce(Chain {
            first,
            address,
            len,
        });
        let high = place | flag(self.first_size & FENCE != 0, DOORBELL_FENCE) | self.first_opcode;
        self.uar
            .write_pair::<DOORBELL>(high, self.qp_word | (self.first_size & LOW_BITS));
    }

    fn reset(&mut self) {
        self.head = 0;
        self.waiting = 0;
        self.mode.reset();
    }
}

/// Makes the send ring of any type of QP.
pub(crate) fn ring(parts: &QpParts, mode: impl SendMode) -> Result<KBox<dyn SendRing>> {
    let QpParts { memory, layout, .. } = parts;
    let mut headers = KVVec::new();
    for offset in (layout.headers.start..layout.headers.end()).step_by(layout.headers.stride) {
        headers.push(Record::new(memory, offset)?, GFP_KERNEL)?;
    }
    let queue = SendQueue {
        wqes: WqeRing::new(memory, layout.send, layout.send_len)?,
        head: 0,
        waiting: 0,
        first_opcode: 0,
        first_size: 0,
        dma_lkey: parts.dma_lkey,
        mlx: parts.special.clone().map(|qp| MlxTransport { qp, headers }),
        qp_word: parts.qp_word(),
        uar: parts.uar.clone(),
        mode,
    };
    queue.wqes.link_in_a_circle(0, 0);
    Ok(KBox::new(queue, GFP_KERNEL)?)
}
