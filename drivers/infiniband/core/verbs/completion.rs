// SPDX-License-Identifier: GPL-2.0

//! What a card reports of a finished request.

use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};
use kernel_ext::dma::Mapped;

/// What a CQ keeps of a request until it finishes. Every [`Mapped`] buffer is one.
pub trait Posted: Send + 'static {
    /// Called before it is handed back, if the card may have written its first `len` bytes.
    fn on_receive(&mut self, len: usize);
}

impl<T: Mapped> Posted for T {
    #[inline]
    fn on_receive(&mut self, len: usize) {
        self.sync_for_cpu(len);
    }
}

/// A finished request.
pub struct Completion<T> {
    /// What was posted, which is the CPU's again.
    pub payload: T,
    /// How it went.
    pub work: WorkCompletion,
}

/// How a request went. The fields after `receive` are those of a successful receive, and come
/// from the card or the wire unchecked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkCompletion {
    /// The QP, by the number that [`Qp::number`](super::Qp::number) gives.
    pub qpn: Qpn,
    /// Which of its queues.
    pub queue: WorkQueue,
    /// Whether it succeeded.
    pub status: Status,
    /// The card's own code for a failure.
    pub vendor_error: u8,
    /// The card's own name for a receive, successful or not, by which an SRQ finds it.
    pub receive: u32,
    /// The bytes received. For a datagram, that includes the room for a global route header.
    pub len: u32,
    /// The sender's QP.
    pub source_qpn: Qpn,
    /// The sender's LID.
    pub source_lid: Lid,
    /// The service level that it came on.
    pub sl: ServiceLevel,
    /// Which of the port's LIDs it was sent to.
    pub dlid_path_bits: PathBits,
    /// On QP1, the entry of the P_Key table that it matched.
    pub pkey_index: u16,
    /// The send's immediate data, in wire order.
    pub immediate: Option<[u8; 4]>,
    /// Whether it was a write with immediate data, whose bytes are not in the receive's buffer.
    pub is_write: bool,
    /// Whether the buffer starts with a global route header.
    pub has_grh: bool,
    /// Whether the card found the IP and the TCP or UDP checksums right.
    pub checksum_ok: bool,
}

/// The queue that a request was posted on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WorkQueue {
    /// The QP's SRQ, or else its receive queue, whose oldest request has finished.
    #[default]
    Recv,
    /// The send queue.
    Send {
        /// The slot of the request. Bits beyond the queue's number of slots are ignored.
        slot: u16,
    },
    /// One of the SRQs that an XRC target feeds.
    Xrc {
        /// Its [number](super::Srq::number).
        srq: u32,
    },
}

/// The outcome of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// It was carried out.
    #[default]
    Success,
    /// The message was too long for the path or the buffer.
    LocalLength,
    /// The request was malformed.
    LocalQpOperation,
    /// A segment's key or bounds were wrong.
    LocalProtection,
    /// The QP was in an error state, so the request was not tried.
    Flushed,
    /// The peer's response did not fit the request.
    BadResponse,
    /// A write with immediate data was aimed at memory that it may not reach.
    LocalAccess,
    /// The peer found the request malformed, or longer than its receive.
    RemoteInvalidRequest,
    /// The peer refused the key, the bounds or the kind of access.
    RemoteAccess,
    /// The peer failed through no fault of the request.
    RemoteOperation,
    /// The peer did not answer.
    RetriesExceeded,
    /// The peer had no receive posted.
    RnrRetriesExceeded,
    /// Any other failure: see the vendor's code.
    General,
}
