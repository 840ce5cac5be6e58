// SPDX-License-Identifier: GPL-2.0

//! Work requests.

use super::{Access, Ah};
use ib_wire::{Qkey, Qpn};
use kernel::impl_flags;

/// The size of what an atomic operation works on.
pub const ATOMIC_LEN: usize = size_of::<u64>();

/// A scatter/gather entry (SGE): local memory that a request reads or writes.
#[doc(alias = "ib_sge")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    /// The first byte, as its region names it.
    pub addr: u64,
    /// The number of bytes.
    pub length: u32,
    /// The region's local key.
    pub lkey: u32,
}

/// A place in the memory of a connection's other end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    /// The place, as its region names it.
    #[doc(alias = "remote_addr")]
    pub addr: u64,
    /// The region's remote key.
    pub rkey: u32,
}

impl RemoteAddress {
    /// The place that is `bytes` further on. The responder refuses one that has wrapped.
    pub fn offset(self, bytes: u64) -> Self {
        let addr = self.addr.wrapping_add(bytes);
        Self { addr, ..self }
    }
}

/// What makes a free region valid. [`FastMr::map`](super::FastMr::map) gives one.
#[doc(alias = "ib_reg_wr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastReg {
    /// The region's key from now on, of which the low byte can be chosen.
    pub key: u32,
    /// The rights. No window can be bound to it.
    pub access: Access,
    /// The address by which requests name the first byte. It is as far into a page as that byte.
    pub iova: u64,
    /// The number of bytes.
    pub len: u64,
    /// The size of the pages, as a power of two.
    pub log_page_size: u8,
    /// The DMA address of their list.
    pub page_list: u64,
}

/// What a [`SendWr`] does with its data.
///
/// Immediate data is in wire order. An atomic operation works on a number in the peer's byte order,
/// at a multiple of [`ATOMIC_LEN`], and its one SGE gets that number as it was before.
#[doc(alias = "ib_wr_opcode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrOpcode {
    /// Sends the data into the peer's next receive.
    Send {
        /// Bytes for that receive's completion.
        imm_data: Option<[u8; 4]>,
    },
    /// Sends the data, and invalidates a fast region or a window of the peer's.
    SendWithInv {
        /// That region's or window's key.
        rkey: u32,
    },
    /// Large send offload: sends a TCP packet as datagrams. Each starts with a copy of
    /// [`SendWr::inline_data`], in which the card sets lengths, sequence numbers and checksums.
    Lso {
        /// The most bytes behind each copy.
        mss: u16,
    },
    /// Writes the data to the peer's memory.
    RdmaWrite {
        /// Where the data goes.
        remote: RemoteAddress,
        /// With these bytes, the write completes the peer's next receive.
        imm_data: Option<[u8; 4]>,
    },
    /// Fills the SGEs from the peer's memory.
    RdmaRead {
        /// Where the data comes from.
        remote: RemoteAddress,
    },
    /// Replaces a number if it is as expected.
    CompareAndSwap {
        /// Where the number is.
        remote: RemoteAddress,
        /// What it has to be.
        compare: u64,
        /// What it then becomes.
        swap: u64,
    },
    /// Adds to a number.
    FetchAndAdd {
        /// Where the number is.
        remote: RemoteAddress,
        /// What is added.
        add: u64,
    },
    /// Registers a fast region, for the requests behind this one too. It has no data.
    RegMr(FastReg),
    /// Makes a fast region free again, once the requests before this one are done. It has no data.
    LocalInv {
        /// The region's key.
        rkey: u32,
    },
}

impl WrOpcode {
    /// A send without immediate data.
    pub const SEND: Self = Self::Send { imm_data: None };
}

impl_flags!(
    /// The options of a [`SendWr`].
    #[doc(alias = "ib_send_flags")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags(u8);

    /// One of the [`SendFlags`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum SendFlag {
        /// The request waits for the QP's earlier reads and atomic operations.
        Fence = 1 << 0,
        /// Success makes a completion too.
        Signaled = 1 << 1,
        /// The receiver's CQ raises an event when it is armed for solicited ones.
        Solicited = 1 << 2,
        /// The card fills in the IP and the TCP or UDP checksums of an IPoIB datagram.
        IpCsum = 1 << 3,
    }
);

/// Where a datagram goes.
#[doc(alias = "ib_ud_wr")]
#[derive(Clone, Copy)]
pub struct UdDest<'a> {
    /// The destination, of the QP's own protection domain.
    pub ah: &'a Ah,
    /// The destination's QP.
    pub remote_qpn: Qpn,
    /// That QP's key. With the top bit set, it stands for the sending QP's own.
    pub remote_qkey: Qkey,
    /// On QP0 and QP1, the entry of the P_Key table to send with. Other QPs use their own.
    pub pkey_index: u16,
}

/// Whom a [`SendWr`] is for, as its QP's transport names that.
#[derive(Clone, Copy)]
pub enum SendDest<'a> {
    /// The peer of an RC or UC QP.
    Peer,
    /// A datagram's destination.
    Ud(UdDest<'a>),
    /// The [number](super::Srq::number) of an SRQ behind an XRC initiator's peer. Remote keys are
    /// of that SRQ's protection domain.
    XrcSrq(u32),
}

/// A request for a send queue.
#[doc(alias = "ib_send_wr")]
#[derive(Clone, Copy)]
pub struct SendWr<'a> {
    /// Comes back in the request's completion.
    pub wr_id: u64,
    /// The operation.
    pub opcode: WrOpcode,
    /// The options.
    pub flags: SendFlags,
    /// The data, which the card reads or writes until the request completes.
    pub sg_list: &'a [Sge],
    /// Bytes that are copied into the WQE: the headers of an [`WrOpcode::Lso`], or else all the
    /// data of a send or a write that has no SGEs.
    #[doc(alias = "IB_SEND_INLINE")]
    pub inline_data: &'a [u8],
    /// The destination.
    pub dest: SendDest<'a>,
}

impl<'a> SendWr<'a> {
    /// A signaled request for an RC or UC QP, with no data yet.
    #[inline]
    pub fn new(opcode: WrOpcode) -> Self {
        Self {
            wr_id: 0,
            opcode,
            flags: SendFlag::Signaled.into(),
            sg_list: &[],
            inline_data: &[],
            dest: SendDest::Peer,
        }
    }

    /// A signaled datagram, with no data yet.
    #[inline]
    pub fn ud(ah: &'a Ah, remote_qpn: Qpn, remote_qkey: Qkey) -> Self {
        let dest = SendDest::Ud(UdDest {
            ah,
            remote_qpn,
            remote_qkey,
            pkey_index: 0,
        });
        Self {
            dest,
            ..Self::new(WrOpcode::Send { imm_data: None })
        }
    }
}

/// A request for a receive queue or an SRQ.
#[doc(alias = "ib_recv_wr")]
#[derive(Clone, Copy)]
pub struct RecvWr<'a> {
    /// Comes back in the request's completion.
    pub wr_id: u64,
    /// Where the message goes.
    pub sg_list: &'a [Sge],
}
