// SPDX-License-Identifier: GPL-2.0

//! The headers of the segments that a large packet is cut into.

use super::{
    checksum::{fold, sum_of},
    Ipv4Header, Ipv6Header, Offload, TcpHeader, Transport, UdpHeader, CWR, FIN, PSH,
};
use core::ops::Range;
use zerocopy::{FromBytes, IntoBytes};

/// One of the segments of a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Its part of the packet's payload.
    pub payload: Range<usize>,
    /// Whether none follows.
    pub is_last: bool,
}

/// A large packet, and how far it has been cut.
#[derive(Clone, Copy)]
pub struct Segmenter {
    offload: Offload,
    /// That of the whole packet.
    payload_len: u16,
    /// The payload of the segments so far.
    offset: u16,
    count: u16,
}

impl Segmenter {
    /// Starts on a packet that [`Offload::new`] takes, and that has an `mss` and some payload.
    pub fn new(ethertype: u16, head: &[u8], len: usize, mss: u16) -> Option<Self> {
        let offload = Offload::new(ethertype, head, len, mss)?;
        let payload_len = u16::try_from(len).ok()? - u16::from(offload.headers.payload_start);
        (mss > 0 && payload_len > 0).then_some(Self {
            offload,
            payload_len,
            offset: 0,
            count: 0,
        })
    }

    /// What there is to do.
    #[inline]
    pub fn offload(&self) -> Offload {
        self.offload
    }

    /// The next segment.
    #[inline]
    pub fn piece(&self) -> Piece {
        let end = self.offset + self.piece_len();
        Piece {
            payload: self.offset.into()..end.into(),
            is_last: end == self.payload_len,
        }
    }

    #[inline]
    fn piece_len(&self) -> u16 {
        self.offload.mss.min(self.payload_len - self.offset)
    }

    /// Turns a copy of the packet's `headers` into those of the next segment, and goes on to the
    /// one after it. The checksum stays unfinished unless there is a `payload_sum`, which is as for
    /// [`Aggregate::has_good_checksum`](super::Aggregate::has_good_checksum).
    #[inline]
    pub fn cut(&mut self, headers: &mut [u8], payload_sum: Option<u32>) -> Option<()> {
        let layout = self.offload.headers;
        let (ip, rest) = headers.split_at_mut_checked(layout.transport_start.into())?;
        let header_len = u16::from(layout.payload_start - layout.transport_start);
        let len = header_len + self.piece_len();
        self.rewrite_ip(ip, len)?;

        // The field has the sum of the pseudo-header, in which only the length changes.
        let whole_len = header_len + self.payload_len;
        let new_length = u64::from(len.to_be()) + u64::from(!whole_len.to_be());
        let (field, zero) = match layout.transport {
            Transport::Tcp => (self.rewrite_tcp(rest)?, 0),
            Transport::Udp => {
                UdpHeader::mut_from_bytes(rest).ok()?.len.set(len);
                // In UDP, 0 means that there is no checksum.
                (core::mem::offset_of!(UdpHeader, checksum), u16::MAX)
            }
        };
        let checksum = match payload_sum {
            Some(sum) => match !fold(new_length + sum_of(rest) + u64::from(sum)) {
                0 => zero,
                checksum => checksum,
            },
            None => fold(new_length + u64::from(u16::read_from_prefix(&rest[field..]).ok()?.0)),
        };
        checksum.write_to_prefix(&mut rest[field..]).ok()?;
        self.offset += self.piece_len();
        self.count += 1;
        Some(())
    }

    #[inline]
    fn rewrite_ip(&self, header: &mut [u8], transport_len: u16) -> Option<()> {
        if header.first()? >> 4 == 6 {
            let ip = Ipv6Header::mut_from_bytes(header).ok()?;
            ip.payload_len.set(transport_len);
            return Some(());
        }
        let len = header.len() as u16 + transport_len;
        let (ip, options) = Ipv4Header::mut_from_prefix(header).ok()?;
        ip.total_len.set(len);
        ip.id.set(ip.id.get().wrapping_add(self.count));
        ip.set_checksum(options);
        Some(())
    }

    /// Returns where the checksum is.
    #[inline]
    fn rewrite_tcp(&self, header: &mut [u8]) -> Option<usize> {
        let (tcp, _) = TcpHeader::mut_from_prefix(header).ok()?;
        let sequence = tcp.sequence.get().wrapping_add(self.offset.into());
        tcp.sequence.set(sequence);
        if self.count > 0 {
            tcp.flags &= !CWR;
        }
        if !self.piece().is_last {
            tcp.flags &= !(FIN | PSH);
        }
        Some(core::mem::offset_of!(TcpHeader, checksum))
    }
}
