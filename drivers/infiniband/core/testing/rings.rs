// SPDX-License-Identifier: GPL-2.0

//! The op tables of the test device's CQs and QPs.

#![allow(unsafe_code)]

use super::card::{self, Card};
use crate::{
    device::CqModeration,
    driver::{CqOps, CqRing, QpOps, QpProgress, RecvRing, SendRing},
    verbs::{Notify, QpAttr, QpState, SendDest, SendWr, Sge, WcStatus, WorkCompletion},
};
use ib_wire::{Gid, Lid, Qpn};
use kernel::{prelude::*, sync::Arc};

pub(super) const MAX_RECV_SGE: usize = 2;

/// Names one of the card's objects, and serves as its rings.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) card: Arc<Card>,
    pub(super) number: u32,
    posted_sends: u16,
}

impl Handle {
    pub(super) fn new(card: &Arc<Card>) -> Self {
        Self {
            card: card.clone(),
            number: card.lock().new_number(),
            posted_sends: 0,
        }
    }

    fn qpn(&self) -> Qpn {
        Qpn::from_low_bits(self.number)
    }

    fn with_cq<V>(&self, action: impl FnOnce(&mut card::Cq) -> V) -> Option<V> {
        self.card.lock().cqs.get_mut(&self.number).map(action)
    }

    fn with_qp(&self, action: impl FnOnce(&mut card::Qp) -> Result) -> Result {
        action(self.card.lock().qps.get_mut(&self.qpn()).ok_or(EIO)?)
    }
}

pub(super) struct CqHandle(pub(super) Handle, pub(super) u32);

impl CqOps for CqHandle {
    fn number(&self) -> u32 {
        self.0.number
    }

    fn cqe(&self) -> u32 {
        self.1
    }

    fn moderate(&mut self, moderation: CqModeration) -> Result {
        self.0.card.lock().last_moderation = Some(moderation);
        Ok(())
    }
}

impl Drop for CqHandle {
    fn drop(&mut self) {
        let cq = self.0.card.lock().cqs.remove(&self.0.number);
        drop(cq);
    }
}

// SAFETY: The card has forgotten a request before it writes its completion, under the same lock.
unsafe impl CqRing for Handle {
    fn poll(&mut self, into: &mut [WorkCompletion]) -> usize {
        let take = |cq: &mut card::Cq| {
            let entries = core::iter::from_fn(|| cq.entries.remove(0).ok());
            into.iter_mut()
                .zip(entries)
                .map(|(to, from)| *to = from)
                .count()
        };
        self.with_cq(take).unwrap_or(0)
    }

    fn arm(&mut self, _notify: Notify) {
        self.with_cq(|cq| {
            cq.is_armed = true;
            cq.notify_if_due();
        });
    }

    fn clean(&mut self, is_stale: &mut dyn FnMut(&WorkCompletion) -> bool) {
        self.with_cq(|cq| cq.entries.retain(|entry| !is_stale(entry)));
    }
}

pub(super) struct QpHandle(pub(super) Handle);

// SAFETY: A reset that succeeds forgets every request, under the lock that covers their use.
unsafe impl QpOps for QpHandle {
    fn number(&self) -> Qpn {
        self.0.qpn()
    }

    fn modify(&mut self, from: QpState, attr: &QpAttr) -> Result {
        let mut state = self.0.card.lock();
        let refuse_reset = state.faults.refuse_reset;
        let qp = state.qps.get_mut(&self.number()).ok_or(EIO)?;
        let mut flushed = 0;
        match attr.state {
            QpState::Reset if refuse_reset => return Err(EIO),
            QpState::Reset => (qp.sends, qp.announced, qp.recvs) = (KVec::new(), 0, KVec::new()),
            QpState::Error => flushed = core::mem::take(&mut qp.recvs).len(),
            _ if from != qp.state => return Err(EINVAL),
            _ => {}
        }
        (qp.state, qp.port) = (attr.state, attr.port.or(qp.port));

        let cq = qp.recv_cq;
        let wc = WorkCompletion {
            qpn: qp.number,
            status: WcStatus::Flushed,
            ..WorkCompletion::default()
        };
        (0..flushed).for_each(|_| state.complete(cq, wc));
        Ok(())
    }

    fn query(&self) -> Result<QpProgress> {
        Ok(QpProgress {
            state: self.0.card.lock().qps.get(&self.number()).ok_or(EIO)?.state,
            sq_draining: false,
            path_mig_state: Default::default(),
            sq_psn: Default::default(),
            rq_psn: Default::default(),
        })
    }

    fn attach_multicast(&mut self, group: Gid, _lid: Lid) -> Result {
        self.0.with_qp(|qp| Ok(qp.groups.push(group, GFP_ATOMIC)?))
    }

    fn detach_multicast(&mut self, group: Gid, _lid: Lid) -> Result {
        self.0.with_qp(|qp| {
            qp.groups.retain(|attached| *attached != group);
            Ok(())
        })
    }
}

impl Drop for QpHandle {
    fn drop(&mut self) {
        self.0.card.lock().qps.remove(&self.number());
    }
}

impl SendRing for Handle {
    unsafe fn post_send(&mut self, wr: &SendWr<'_>) -> Result {
        let SendDest::Ud(dest) = wr.dest else {
            return Err(EINVAL);
        };
        let mut send = card::Send {
            index: self.posted_sends,
            ah: u32::from_ne_bytes(*dest.ah.av().first_chunk().ok_or(EIO)?),
            remote_qpn: dest.remote_qpn,
            qkey: dest.remote_qkey,
            pkey_index: dest.pkey_index,
            opcode: wr.opcode,
            flags: wr.flags,
            inline: KVec::new(),
            sg_list: KVec::new(),
        };
        send.inline.extend_from_slice(wr.inline_data, GFP_ATOMIC)?;
        send.sg_list.extend_from_slice(wr.sg_list, GFP_ATOMIC)?;
        self.with_qp(|qp| Ok(qp.sends.push(send, GFP_ATOMIC)?))?;
        self.posted_sends = self.posted_sends.wrapping_add(1);
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        let mut state = self.card.lock();
        state.doorbells += 1;
        if let Some(qp) = state.qps.get_mut(&self.qpn()) {
            qp.announced = qp.sends.len();
        }
        state.transmit(&self.card.bus);
    }

    fn reset(&mut self) {
        self.posted_sends = 0;
    }
}

impl RecvRing for Handle {
    unsafe fn post_recv(&mut self, sg_list: &[Sge]) {
        let sges = core::array::from_fn(|i| sg_list.get(i).copied().unwrap_or_default());
        // A test that loses a receive for lack of memory fails.
        let _ = self.with_qp(|qp| {
            qp.unannounced_recvs += 1;
            Ok(qp.recvs.push(sges, GFP_ATOMIC)?)
        });
    }

    fn ring_doorbell(&mut self) {
        let mut state = self.card.lock();
        state.recv_doorbells += 1;
        if let Some(qp) = state.qps.get_mut(&self.qpn()) {
            qp.unannounced_recvs = 0;
        }
    }

    fn reset(&mut self) {}
}
