// SPDX-License-Identifier: GPL-2.0

//! Posting on a connected QP: sends, RDMA writes and reads, and atomic operations.

#![allow(unsafe_code)]

use super::{Doorbell, Qp, QpKind, Rejected};
use crate::verbs::{cq::work_queues::SendQueue, Posted, RemoteAddress};
use kernel::prelude::*;
use kernel_ext::dma::{Sink, Source};

/// The size of what an atomic operation works on, and of its payload.
pub const ATOMIC_LEN: usize = size_of::<u64>();

/// What a request does with its payload.
///
/// Immediate data is in wire order. An atomic operation works on a number in the peer's byte order,
/// at a multiple of [`ATOMIC_LEN`], and its payload gets that number as it was before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sends it into the peer's next receive.
    Send {
        /// Bytes for that receive's completion.
        immediate: Option<[u8; 4]>,
    },
    /// Writes it to the peer's memory.
    Write {
        /// Where.
        to: RemoteAddress,
        /// With these, the write completes the peer's next receive.
        immediate: Option<[u8; 4]>,
    },
    /// Fills it from the peer's memory.
    Read {
        /// From where.
        from: RemoteAddress,
    },
    /// Replaces a number if it is as expected.
    CompareAndSwap {
        /// Where it is.
        at: RemoteAddress,
        /// What it has to be.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
    /// Adds to a number.
    FetchAndAdd {
        /// Where it is.
        at: RemoteAddress,
        /// How much.
        amount: u64,
    },
}

impl Operation {
    /// A send without immediate data.
    pub const SEND: Self = Self::Send { immediate: None };

    /// Whether the card writes to the payload. Only a reliable QP has such operations.
    #[inline]
    pub fn fetches(&self) -> bool {
        !matches!(self, Self::Send { .. } | Self::Write { .. })
    }

    #[inline]
    fn is_atomic(&self) -> bool {
        matches!(self, Self::CompareAndSwap { .. } | Self::FetchAndAdd { .. })
    }
}

/// A request on a connected QP.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// What it does.
    pub operation: Operation,
    /// Whether success makes a completion. Without one, the payload comes back with a later one's.
    pub signalled: bool,
    /// Whether the receiver's CQ raises an event when it is armed for solicited ones.
    pub solicited: bool,
    /// Whether it waits for the QP's earlier reads and atomic operations.
    pub fenced: bool,
    /// On an XRC initiator, the [number](crate::verbs::Srq::number) of the peer's SRQ. Remote keys
    /// are of that one's protection domain.
    pub remote_srq: Option<u32>,
}

impl Transfer {
    /// A signalled request with no options.
    #[inline]
    pub const fn new(operation: Operation) -> Self {
        Self {
            operation,
            signalled: true,
            solicited: false,
            fenced: false,
            remote_srq: None,
        }
    }
}

impl<S: Source, R: Posted> Qp<S, R> {
    /// Queues a send or a write, and returns how many more requests the queue takes. Any context.
    #[inline(always)]
    pub fn post_message(
        &self,
        transfer: &Transfer,
        payload: S,
        doorbell: Doorbell,
    ) -> Result<u32, Rejected<S>> {
        self.enqueue(
            payload,
            doorbell,
            #[inline(always)]
            |queue, payload| {
                if transfer.operation.fetches() {
                    return Err(EINVAL);
                }
                self.check_transfer(queue, transfer, payload)?;
                // SAFETY: The queue has room. `enqueue` has found the segments mapped for this
                // device, which only reads them, and on success gives their owner to `queue`.
                unsafe { queue.ring.post_transfer(transfer, payload.segments()) }?;
                Ok((None, transfer.signalled))
            },
        )
    }

    #[inline(always)]
    fn check_transfer(&self, queue: &SendQueue<S>, transfer: &Transfer, payload: &S) -> Result {
        let (operation, segments) = (&transfer.operation, payload.segments());
        let has_operation = match (self.spec.kind, transfer.remote_srq) {
            (QpKind::Reliable, None) | (QpKind::XrcInitiator, Some(..0x100_0000)) => true,
            (QpKind::Unreliable, None) => !operation.fetches(),
            _ => false,
        };
        let fits = match segments {
            [only] if operation.is_atomic() => only.len as usize == ATOMIC_LEN,
            _ => !operation.is_atomic() && segments.len() <= self.spec.send.segments as usize,
        };
        if !queue.is_open || !has_operation || !fits || !payload.header().is_empty() {
            Err(EINVAL)
        } else if operation.is_atomic() && !self.device().attr().features.atomics {
            Err(EOPNOTSUPP)
        } else if queue.requests.room() == 0 {
            Err(ENOMEM)
        } else {
            Ok(())
        }
    }
}

impl<S: Source + Sink, R: Posted> Qp<S, R> {
    /// Like [`Self::post_message`], for any operation.
    pub fn post_transfer(
        &self,
        transfer: &Transfer,
        payload: S,
        doorbell: Doorbell,
    ) -> Result<u32, Rejected<S>> {
        self.enqueue(payload, doorbell, |queue, payload| {
            self.check_transfer(queue, transfer, payload)?;
            // SAFETY: The queue has room. `enqueue` has found the segments mapped for this device,
            // which may read and write them, and on success gives their owner to `queue`.
            unsafe { queue.ring.post_transfer(transfer, payload.segments()) }?;
            queue.has_fetched |= transfer.operation.fetches();
            Ok((None, transfer.signalled))
        })
    }
}
