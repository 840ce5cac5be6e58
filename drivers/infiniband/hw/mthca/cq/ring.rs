// SPDX-License-Identifier: GPL-2.0

//! The ring of a kernel CQ.

#![allow(unsafe_code)]

use super::cqe::{Cqe, RECV_FAILED, SEND_FAILED};
use crate::{
    eq::ring::OWNED_BY_CARD,
    qp::table::{QpTable, Queue, SendIndices},
};
use ib_core::{
    driver::{CqRing, ResizedCqRing},
    verbs::{Notify, WcOpcode, WorkCompletion},
};
use ib_mellanox::{
    cq::{close_gaps, CqEvents},
    ring::{QueueMemory, Ring, Shape},
    Uar,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{read_barrier, write_barrier};

/// What a CQ's ring is made from.
#[derive(Clone)]
pub(crate) struct CqParts {
    pub(crate) memory: Arc<QueueMemory>,
    pub(crate) shape: Shape,
    pub(crate) number: u32,
    pub(crate) has_checksums: bool,
    pub(crate) events: Arc<CqEvents>,
    pub(crate) qp_table: QpTable,
    pub(crate) uar: Arc<Uar>,
}

impl CqParts {
    fn entries(&self) -> Result<Ring<Cqe>> {
        Ring::new(&self.memory, self.shape, 0..self.shape.stride)
    }
}

/// Makes the rings of one CQ, and holds what its mode keeps for it.
pub(crate) trait CqRings: Send {
    fn first(&self, parts: CqParts) -> Result<KBox<dyn CqRing>>;

    fn next(&self, parts: CqParts, old: &CqParts) -> Result<KBox<dyn ResizedCqRing>>;
}

/// Anything that makes the doorbell will do.
impl<D: CqDoorbell, F: Fn() -> Result<D> + Send> CqRings for F {
    fn first(&self, parts: CqParts) -> Result<KBox<dyn CqRing>> {
        Ok(KBox::new(CompletionRing::new(parts, self()?)?, GFP_KERNEL)?)
    }

    fn next(&self, parts: CqParts, old: &CqParts) -> Result<KBox<dyn ResizedCqRing>> {
        let resized = ResizedRing {
            old: old.entries()?,
            new: Some(KBox::new(CompletionRing::new(parts, self()?)?, GFP_KERNEL)?),
        };
        Ok(KBox::new(resized, GFP_KERNEL)?)
    }
}

/// How a mode tells the card of a CQ.
pub(crate) trait CqDoorbell: Send + 'static {
    /// Whether one CQE stands for a failed WQE and for those that were announced behind it.
    const FAILS_WHOLE_CHAINS: bool;

    /// Whether the card keeps its position modulo the number of entries.
    const COUNTS_WITHIN_RING: bool;

    /// Says that the consumer has come to `position`, by `count` CQEs, which is at least one.
    fn publish(&self, cq: &CqParts, position: u32, count: u32);

    /// Asks for an event when there is a CQE at `position`.
    fn arm(&self, cq: &CqParts, position: u32, notify: Notify);
}

pub(crate) struct CompletionRing<D> {
    ring: Ring<Cqe>,
    cons_index: u32,
    senders: SendIndices,
    parts: CqParts,
    doorbell: D,
}

impl<D: CqDoorbell> CompletionRing<D> {
    pub(crate) fn new(parts: CqParts, doorbell: D) -> Result<Self> {
        let ring = parts.entries()?;
        (0..ring.entries()).for_each(|index| ring.first(index).owner.set(OWNED_BY_CARD));
        Ok(Self {
            ring,
            cons_index: 0,
            senders: SendIndices::new(&parts.qp_table),
            parts,
            doorbell,
        })
    }

    /// Tells the card that the CQEs up to `position` are its own again.
    #[inline]
    fn consume_to(&mut self, position: u32) {
        let count = position.wrapping_sub(self.cons_index);
        if count > 0 {
            write_barrier();
            self.cons_index = position;
            self.doorbell.publish(&self.parts, position, count);
        }
    }
}

/// The CQE at `position`, if the card has written it.
#[inline]
fn written(ring: &Ring<Cqe>, position: u32) -> Option<&Cqe> {
    let cqe = ring.first(position);
    if cqe.owner.get() & OWNED_BY_CARD != 0 {
        return None;
    }
    read_barrier();
    Some(cqe)
}

/// How many completions there are from `position` on.
fn count_written(ring: &Ring<Cqe>, position: u32) -> u32 {
    let is_written = |&ahead: &u32| written(ring, position.wrapping_add(ahead)).is_some();
    (0..ring.entries()).take_while(is_written).count() as u32
}

/// Whose a CQE is, without its outcome.
fn identify(cqe: &Cqe) -> WorkCompletion {
    let is_send = match cqe.opcode.get() {
        RECV_FAILED => false,
        SEND_FAILED => true,
        _ => cqe.is_send(),
    };
    WorkCompletion {
        wr_id: cqe.wqe.get().into(),
        qpn: cqe.qpn(),
        opcode: if is_send {
            WcOpcode::Send
        } else {
            WcOpcode::Recv
        },
        ..WorkCompletion::default()
    }
}

/// Makes `wc` name the send WQE of `cqe` by its index.
#[inline]
fn name_send(senders: &mut SendIndices, cqe: &Cqe, wc: WorkCompletion) -> WorkCompletion {
    let qpn = cqe.qpn();
    WorkCompletion {
        wr_id: senders.index(qpn, cqe.wqe.get()).into(),
        qpn,
        opcode: WcOpcode::Send,
        ..wc
    }
}

/// Reports a failure, and returns whether its CQE has been left standing for the next WQE.
#[doc(alias = "handle_error_cqe")]
#[cold]
fn report_failure(
    cqe: &Cqe,
    senders: &mut SendIndices,
    chains: Option<&QpTable>,
    wc: &mut WorkCompletion,
) -> bool {
    *wc = cqe.decode_error();
    let mut queue = Queue::Recv;
    if cqe.opcode.get() == SEND_FAILED {
        queue = Queue::Send;
        *wc = name_send(senders, cqe, *wc);
    }
    let next = chains.and_then(|chains| chains.follow(wc.qpn, queue, cqe.wqe.get()));
    next.and_then(|next| cqe.move_on_to(next)).is_some()
}

// SAFETY: Completions come only from `written`, which has seen the card's mark and then ordered
// all later reads behind that. A CQE is handed back as it is reported, unless the card has said
// by its count of doorbells that it has given up the next request too.
unsafe impl<D: CqDoorbell> CqRing for CompletionRing<D> {
    #[doc(alias = "mthca_poll_one")]
    fn poll(&mut self, wcs: &mut [WorkCompletion]) -> usize {
        let mut position = self.cons_index;
        let mut count = 0;
        for wc in wcs {
            let Some(cqe) = written(&self.ring, position) else {
                break;
            };
            count += 1;
            let opcode = cqe.opcode.get();
            if opcode >= RECV_FAILED {
                let chains = D::FAILS_WHOLE_CHAINS.then_some(&self.parts.qp_table);
                if report_failure(cqe, &mut self.senders, chains, wc) {
                    continue;
                }
            } else if cqe.is_send() {
                *wc = name_send(&mut self.senders, cqe, WorkCompletion::default());
            } else {
                *wc = cqe.decode_recv(opcode, self.parts.has_checksums);
            }
            read_barrier();
            cqe.owner.set(OWNED_BY_CARD);
            position = position.wrapping_add(1);
        }
        self.consume_to(position);
        count
    }

    fn arm(&mut self, notify: Notify) {
        self.doorbell.arm(&self.parts, self.cons_index, notify);
    }

    fn clean(&mut self, is_stale: &mut dyn FnMut(&WorkCompletion) -> bool) {
        self.senders.forget();
        let position = |ahead| self.cons_index.wrapping_add(ahead);
        let cqe = |ahead| self.ring.first(position(ahead));
        let is_stale = |ahead| is_stale(&identify(cqe(ahead)));
        let copy = |from, to| cqe(to).replace_with(cqe(from));
        let removed = close_gaps(count_written(&self.ring, self.cons_index), is_stale, copy);
        read_barrier();
        (0..removed).for_each(|ahead| cqe(ahead).owner.set(OWNED_BY_CARD));
        self.consume_to(position(removed));
    }

    fn cons_index(&self) -> u32 {
        self.cons_index
    }
}

struct ResizedRing<D> {
    old: Ring<Cqe>,
    new: Option<KBox<CompletionRing<D>>>,
}

impl<D: CqDoorbell> ResizedCqRing for ResizedRing<D> {
    /// The card goes on at its position, and has left room before that for the old CQEs.
    fn take_over(&mut self, position: u32) -> Option<KBox<dyn CqRing>> {
        let mut new = self.new.take()?;
        let count = count_written(&self.old, position).min(new.ring.entries());
        let mut end = position.wrapping_add(count);
        if D::COUNTS_WITHIN_RING {
            end &= self.old.entries() - 1;
        }
        new.cons_index = end.wrapping_sub(count);
        for ahead in 0..count {
            let cqe = new.ring.first(new.cons_index.wrapping_add(ahead));
            cqe.replace_with(self.old.first(position.wrapping_add(ahead)));
            cqe.owner.set(0);
        }
        Some(new)
    }
}
