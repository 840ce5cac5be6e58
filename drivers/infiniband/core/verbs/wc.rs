// SPDX-License-Identifier: GPL-2.0

//! Work completions: what a poll reports of a finished request.

use super::WrOpcode;
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};

/// How a request went. The fields from `byte_len` on are those of a successful receive, and come
/// from the card or the wire unchecked.
#[doc(alias = "ib_wc")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkCompletion {
    /// The request's own.
    pub wr_id: u64,
    /// The QP, by the number that [`Qp::number`](super::Qp::number) gives.
    pub qpn: Qpn,
    /// That QP's [`qp_context`](super::QpInitAttr::qp_context), or 0 for an XRC target.
    pub qp_context: usize,
    /// For a receive of an XRC target, the [number](super::Srq::number) of the SRQ that it took.
    pub xrc_srqn: Option<u32>,
    /// What the request was, whether or not it succeeded.
    pub opcode: WcOpcode,
    /// Whether it succeeded.
    pub status: WcStatus,
    /// The card's own code for a failure.
    pub vendor_err: u8,
    /// The bytes received. For a datagram, that includes the room for a global route header.
    pub byte_len: u32,
    /// The sender's QP.
    pub src_qp: Qpn,
    /// The sender's LID.
    pub slid: Lid,
    /// The service level that the message came on.
    pub sl: ServiceLevel,
    /// Which of the port's LIDs the message was sent to.
    pub dlid_path_bits: PathBits,
    /// On QP1, the entry of the P_Key table that the message matched.
    pub pkey_index: u16,
    /// The immediate data, in wire order.
    pub imm_data: Option<[u8; 4]>,
    /// The key of the region that the sender has invalidated.
    #[doc(alias = "IB_WC_WITH_INVALIDATE")]
    pub invalidated_rkey: Option<u32>,
    /// Whether the buffer starts with a global route header.
    pub has_grh: bool,
    /// Whether the card found the IP and the TCP or UDP checksums right.
    pub checksum_ok: bool,
}

/// What a finished request was.
#[doc(alias = "ib_wc_opcode")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WcOpcode {
    /// A receive.
    #[default]
    Recv,
    /// A receive that an RDMA write with immediate data has used up, leaving its buffer alone.
    RecvRdmaWithImm,
    /// A send of any kind.
    Send,
    /// An RDMA write.
    RdmaWrite,
    /// An RDMA read.
    RdmaRead,
    /// A compare and swap.
    CompareAndSwap,
    /// A fetch and add.
    FetchAndAdd,
    /// A fast registration.
    RegMr,
    /// A local invalidation.
    LocalInv,
}

impl WcOpcode {
    /// Whether the request was on a receive queue or an SRQ.
    #[inline]
    pub fn is_recv(self) -> bool {
        matches!(self, Self::Recv | Self::RecvRdmaWithImm)
    }

    /// Whether the request was on a send queue, and had the card write to its SGEs.
    #[inline]
    pub fn fetches(self) -> bool {
        matches!(
            self,
            Self::RdmaRead | Self::CompareAndSwap | Self::FetchAndAdd
        )
    }
}

impl From<WrOpcode> for WcOpcode {
    #[inline]
    fn from(opcode: WrOpcode) -> Self {
        match opcode {
            WrOpcode::Send { .. } | WrOpcode::SendWithInv { .. } | WrOpcode::Lso { .. } => {
                Self::Send
            }
            WrOpcode::RdmaWrite { .. } => Self::RdmaWrite,
            WrOpcode::RdmaRead { .. } => Self::RdmaRead,
            WrOpcode::CompareAndSwap { .. } => Self::CompareAndSwap,
            WrOpcode::FetchAndAdd { .. } => Self::FetchAndAdd,
            WrOpcode::RegMr(_) => Self::RegMr,
            WrOpcode::LocalInv { .. } => Self::LocalInv,
        }
    }
}

/// The outcome of a request.
#[doc(alias = "ib_wc_status")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WcStatus {
    /// The request was carried out.
    #[default]
    Success,
    /// The message was too long for the path or the buffer.
    LocalLength,
    /// The request was malformed.
    LocalQpOperation,
    /// An SGE's key or bounds were wrong.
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
