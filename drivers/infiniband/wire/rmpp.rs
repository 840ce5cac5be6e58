// SPDX-License-Identifier: GPL-2.0

//! The reliable multi-packet protocol, which carries a message in numbered datagrams.
//!
//! A message is its class's headers and then its data. Each segment repeats the headers, and the
//! receiver grants a window of segments at a time. Whoever runs a [`Sender`] or a [`Receiver`]
//! holds the bytes and the timers.

use crate::mad::{Header, Mad, HEADER_LEN, MAD_LEN, RMPP_HEADER_END};
use zerocopy::{byteorder::big_endian::U32, transmute_mut, transmute_ref};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

mod receiver;
mod sender;

pub use receiver::{Receiver, Verdict};
pub use sender::{Progress, Sender};

const VERSION: u8 = 1;

const DATA: u8 = 1;
const ACK: u8 = 2;
const STOP: u8 = 3;
const ABORT: u8 = 4;

const ACTIVE: u8 = 1 << 0;
const FIRST: u8 = 1 << 1;
const LAST: u8 = 1 << 2;

/// What a payload length counts of a full segment: the class's own header, and the data.
const PAYLOAD_LEN: usize = MAD_LEN - RMPP_HEADER_END;

#[doc(alias = "ib_rmpp_hdr")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RmppHeader {
    version: u8,
    rmpp_type: u8,
    rtime_flags: u8,
    status: u8,
    seg_num: U32,
    paylen_newwin: U32,
}

const _: () = assert!(HEADER_LEN + size_of::<RmppHeader>() == RMPP_HEADER_END);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    common: Header,
    rmpp: RmppHeader,
    payload: [u8; PAYLOAD_LEN],
}

impl RmppHeader {
    fn new(rmpp_type: u8, seg_num: u32, paylen_newwin: u32) -> Self {
        Self {
            version: VERSION,
            rmpp_type,
            rtime_flags: ACTIVE,
            status: 0,
            seg_num: U32::new(seg_num),
            paylen_newwin: U32::new(paylen_newwin),
        }
    }

    /// A datagram with this header and no data, which travels against `received`.
    fn in_reply_to(self, received: &Mad) -> Mad {
        let mut mad = *received;
        mad[Header::of(received).class.data_offset()..].fill(0);
        let layout: &mut Layout = transmute_mut!(&mut mad);
        layout.common.method = layout.common.method.reversed();
        layout.rmpp = self;
        mad
    }
}

/// Whether `mad` is part of a transfer, rather than a message by itself.
pub fn is_active(mad: &Mad) -> bool {
    let layout: &Layout = transmute_ref!(mad);
    layout.common.class.has_rmpp() && layout.rmpp.rtime_flags & ACTIVE != 0
}

/// The status of a STOP or an ABORT: why a transfer is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RmppStatus {
    /// The receiver has no room.
    #[doc(alias = "IB_MGMT_RMPP_STATUS_RESX")]
    NoResources = 1,
    /// The next segment did not come.
    #[doc(alias = "IB_MGMT_RMPP_STATUS_T2L")]
    TookTooLong = 118,
    /// The first flag and the segment number disagree.
    BadSegment = 120,
    /// The packet is of no known type.
    BadType = 121,
    /// The window ends before the segment that is acknowledged.
    #[doc(alias = "IB_MGMT_RMPP_STATUS_W2S")]
    WindowTooSmall = 122,
    /// The segment that is acknowledged cannot have been sent.
    #[doc(alias = "IB_MGMT_RMPP_STATUS_S2B")]
    SegmentTooBig = 123,
    /// The status does not go with the type.
    BadStatus = 124,
    /// The version is unknown.
    BadVersion = 125,
}

impl RmppStatus {
    /// The STOP or ABORT for the sender of `received`.
    pub fn in_reply_to(self, received: &Mad) -> Mad {
        let rmpp_type = match self {
            Self::NoResources => STOP,
            _ => ABORT,
        };
        let mut header = RmppHeader::new(rmpp_type, 0, 0);
        header.status = self as u8;
        header.in_reply_to(received)
    }
}

/// An acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// All segments up to this one have arrived.
    pub segment: u32,
    /// All segments up to this one may be sent.
    #[doc(alias = "newwin")]
    pub window: u32,
}

impl Ack {
    /// What a requester answers the last acknowledgement with, to let the response start.
    pub const TURN_AROUND: Self = Self {
        segment: 0,
        window: 1,
    };

    /// The ACK for the sender of `received`.
    pub fn in_reply_to(self, received: &Mad) -> Mad {
        RmppHeader::new(ACK, self.segment, self.window).in_reply_to(received)
    }
}

/// A piece of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    /// The segment number, counted from 1.
    #[doc(alias = "seg_num")]
    pub number: u32,
    /// Whether the message ends with it.
    pub is_last: bool,
    /// What it adds to the message: its data, and in the first one the headers before that.
    pub bytes: &'a [u8],
}

/// A datagram of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// A segment.
    Data(Segment<'a>),
    /// An acknowledgement.
    Ack(Ack),
    /// A STOP or an ABORT: the peer has given up.
    End,
}

impl<'a> Packet<'a> {
    /// Checks a datagram for which [`is_active`] holds.
    pub fn parse(mad: &'a Mad) -> Result<Self, RmppStatus> {
        let Layout { common, rmpp, .. } = transmute_ref!(mad);
        if rmpp.version != VERSION {
            return Err(RmppStatus::BadVersion);
        }
        let number = rmpp.seg_num.get();
        let paylen_newwin = rmpp.paylen_newwin.get();
        match (rmpp.rmpp_type, rmpp.status) {
            (DATA, 0) if (number == 1) != (rmpp.rtime_flags & FIRST != 0) => {
                Err(RmppStatus::BadSegment)
            }
            (DATA, 0) => {
                let is_last = rmpp.rtime_flags & LAST != 0;
                let data_offset = common.class.data_offset();
                let start = if number == 1 { 0 } else { data_offset };
                let payload_len = match paylen_newwin as usize {
                    len if is_last => len.min(PAYLOAD_LEN),
                    _ => PAYLOAD_LEN,
                };
                let end = (RMPP_HEADER_END + payload_len).max(data_offset);
                Ok(Self::Data(Segment {
                    number,
                    is_last,
                    bytes: &mad[start..end],
                }))
            }
            (ACK, 0) if paylen_newwin < number => Err(RmppStatus::WindowTooSmall),
            (ACK, 0) => Ok(Self::Ack(Ack {
                segment: number,
                window: paylen_newwin,
            })),
            (STOP, 1) | (ABORT, 118..=127) => Ok(Self::End),
            (DATA | ACK | STOP | ABORT, _) => Err(RmppStatus::BadStatus),
            _ => Err(RmppStatus::BadType),
        }
    }
}
