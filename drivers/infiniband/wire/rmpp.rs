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

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RmppHeader {
    version: u8,
    kind: u8,
    time_and_flags: u8,
    status: u8,
    segment: U32,
    length_or_window: U32,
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
    fn new(kind: u8, segment: u32, length_or_window: u32) -> Self {
        Self {
            version: VERSION,
            kind,
            time_and_flags: ACTIVE,
            status: 0,
            segment: U32::new(segment),
            length_or_window: U32::new(length_or_window),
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
    layout.common.class.has_rmpp() && layout.rmpp.time_and_flags & ACTIVE != 0
}

/// Why a transfer is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Fault {
    /// The receiver has no room.
    NoResources = 1,
    /// The next segment did not come.
    TookTooLong = 118,
    /// The first flag and the segment number disagree.
    BadSegment = 120,
    /// The packet is of no known type.
    BadType = 121,
    /// The window ends before the segment that is acknowledged.
    WindowTooSmall = 122,
    /// The segment that is acknowledged cannot have been sent.
    SegmentTooBig = 123,
    /// The status does not go with the type.
    BadStatus = 124,
    /// The version is unknown.
    BadVersion = 125,
}

impl Fault {
    /// The datagram that tells the sender of `received`.
    pub fn in_reply_to(self, received: &Mad) -> Mad {
        let kind = match self {
            Self::NoResources => STOP,
            _ => ABORT,
        };
        let mut header = RmppHeader::new(kind, 0, 0);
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
    pub window: u32,
}

impl Ack {
    /// What a requester answers the last acknowledgement with, to let the response start.
    pub const TURN_AROUND: Self = Self {
        segment: 0,
        window: 1,
    };

    /// The datagram that tells the sender of `received`.
    pub fn in_reply_to(self, received: &Mad) -> Mad {
        RmppHeader::new(ACK, self.segment, self.window).in_reply_to(received)
    }
}

/// A piece of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    /// Its number, counted from 1.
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
    /// The peer has given up.
    End,
}

impl<'a> Packet<'a> {
    /// Checks a datagram for which [`is_active`] holds.
    pub fn parse(mad: &'a Mad) -> Result<Self, Fault> {
        let Layout { common, rmpp, .. } = transmute_ref!(mad);
        if rmpp.version != VERSION {
            return Err(Fault::BadVersion);
        }
        let (number, length_or_window) = (rmpp.segment.get(), rmpp.length_or_window.get());
        match (rmpp.kind, rmpp.status) {
            (DATA, 0) if (number == 1) != (rmpp.time_and_flags & FIRST != 0) => {
                Err(Fault::BadSegment)
            }
            (DATA, 0) => {
                let is_last = rmpp.time_and_flags & LAST != 0;
                let data_offset = common.class.data_offset();
                let start = if number == 1 { 0 } else { data_offset };
                let payload_len = match length_or_window as usize {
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
            (ACK, 0) if length_or_window < number => Err(Fault::WindowTooSmall),
            (ACK, 0) => Ok(Self::Ack(Ack {
                segment: number,
                window: length_or_window,
            })),
            (STOP, 1) | (ABORT, 118..=127) => Ok(Self::End),
            (DATA | ACK | STOP | ABORT, _) => Err(Fault::BadStatus),
            _ => Err(Fault::BadType),
        }
    }
}
