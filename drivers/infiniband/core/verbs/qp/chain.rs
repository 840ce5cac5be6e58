// SPDX-License-Identifier: GPL-2.0

//! Posting chains of requests whose buffers the caller keeps, as C does.
//!
//! A chain is posted under one hold of the CQ's lock, and announced with one doorbell.

#![allow(unsafe_code)]

use super::{Doorbell, Qp, UdSend};
use crate::verbs::{
    cq::work_queues::{RecvQueue, SendQueue},
    Posted,
};
use kernel::prelude::*;
use kernel_ext::dma::Segment;

/// A send queue that is taking a chain.
pub(crate) struct SendChain<'a, S: Posted, R: Posted> {
    qp: &'a Qp<S, R>,
    queue: &'a mut SendQueue<S>,
}

/// A receive queue that is taking a chain.
pub(crate) struct RecvChain<'a, R> {
    queue: &'a mut RecvQueue<R>,
    max_segments: usize,
}

impl<S: Posted, R: Posted> Qp<S, R> {
    /// Lets `fill` post sends, and announces them whether or not it fails. Any context.
    pub(crate) fn chain_sends(
        &self,
        fill: impl FnOnce(&mut SendChain<'_, S, R>) -> Result,
    ) -> Result {
        let mut queues = self.shared.send_cq.lock();
        let queue = queues.sends.get_mut(&self.number()).ok_or(ENODEV)?;
        let outcome = fill(&mut SendChain { qp: self, queue });
        queue.settle_doorbell();
        outcome
    }

    /// Lets `fill` post receives, and announces them whether or not it fails. Any context.
    pub(crate) fn chain_recvs(&self, fill: impl FnOnce(&mut RecvChain<'_, R>) -> Result) -> Result {
        let max_segments = self.spec.recv.segments as usize;
        self.fill_recv_queue(|queue| {
            fill(&mut RecvChain {
                queue,
                max_segments,
            })
        })
    }
}

impl<S: Posted, R: Posted> SendChain<'_, S, R> {
    /// Queues a datagram. A full queue is `ENOMEM`.
    ///
    /// # Safety
    ///
    /// No segment may be empty, and the card must be able to read them until `payload` has come
    /// back or been dropped.
    pub(crate) unsafe fn post(
        &mut self,
        send: &UdSend<'_>,
        segments: &[Segment],
        payload: S,
    ) -> Result {
        // SAFETY: The request is kept below, and our caller answers for the segments until then.
        unsafe { self.qp.write_send(self.queue, send, &[], segments) }?;
        self.queue
            .keep(payload, Some(send.ah), send.signalled, Doorbell::Later);
        Ok(())
    }
}

impl<R> RecvChain<'_, R> {
    /// Queues a receive. A full queue is `ENOMEM`.
    ///
    /// # Safety
    ///
    /// No segment may be empty, and they must be the card's to write until `payload` has come back
    /// or been dropped.
    pub(crate) unsafe fn post(&mut self, segments: &[Segment], payload: R) -> Result {
        if segments.len() > self.max_segments {
            return Err(EINVAL);
        }
        if self.queue.requests.room() == 0 {
            return Err(ENOMEM);
        }
        // SAFETY: The list is not too long, and the queue has room. The segments are the card's
        // while the queue keeps `payload`: until a completion or a reset, and otherwise for ever.
        unsafe { self.queue.ring.post(&[segments]) };
        self.queue.requests.push(payload);
        Ok(())
    }
}
