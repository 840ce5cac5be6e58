// SPDX-License-Identifier: GPL-2.0

//! Joining the TCP segments that a sender has cut from one large packet.
//!
//! The headers of each follow from those of the one before, so one comparison finds it. Cutting the
//! joined packet gives the same segments again. All other packets are left to GRO, which knows more
//! cases but needs an skb for each.

use super::{
    checksum::{fold, sum_of},
    Headers, Ipv4Header, Ipv6Header, Offload, TcpHeader, Transport, ACK, ECE, IPV4, PROTOCOL_TCP,
    PSH,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// TCP's options in a stream of data, if it has any.
type Timestamps = [u8; 12];

/// What a [`TcpHeader`] has before its flags.
type TcpStart = [u8; 12];

#[derive(Clone, Copy)]
enum IpHeader {
    V4(Ipv4Header),
    V6(Ipv6Header),
}

/// A packet that an [`Aggregate`] has found to be its next.
#[derive(Clone, Copy)]
pub struct Segment {
    is_pushed: bool,
}

/// Segments of one stream, of one size, and in order.
pub struct Aggregate {
    /// The headers that the next segment must have, but for TCP's checksum and `PSH`.
    ip: IpHeader,
    tcp: TcpHeader,
    timestamps: Option<Timestamps>,
    ethertype: u16,
    headers: Headers,
    mss: u16,
    /// The length of the next segment, or 0 if none can follow.
    next_len: u16,
    count: u16,
    max_count: u16,
    is_pushed: bool,
}

impl Aggregate {
    /// Starts with `packet`, if others could follow it. They will be at most `max_count` together,
    /// and shorter than `max_len` bytes.
    pub fn start(ethertype: u16, packet: &[u8], max_count: u16, max_len: u16) -> Option<Self> {
        let headers = Headers::parse(ethertype, packet, packet.len())
            .filter(|headers| headers.transport == Transport::Tcp)?;
        let (ip, rest) = packet.split_at(headers.transport_start.into());
        let (tcp, rest) = TcpHeader::read_from_prefix(rest).ok()?;
        if tcp.flags & !ECE != ACK {
            return None;
        }
        let timestamps = match tcp.data_offset {
            0x50 => None,
            0x80 => Some(*rest.first_chunk()?),
            _ => return None,
        };
        let ip = match ethertype {
            IPV4 if fold(sum_of(ip)) != u16::MAX => return None,
            IPV4 => IpHeader::V4(Ipv4Header::read_from_bytes(ip).ok()?),
            _ => IpHeader::V6(Ipv6Header::read_from_bytes(ip).ok()?),
        };
        let len = u16::try_from(packet.len()).ok()?;
        let mss = len - u16::from(headers.payload_start);
        let room = max_len.checked_sub(u16::from(headers.payload_start) + 1)?;
        let mut this = Self {
            ip,
            tcp,
            timestamps,
            ethertype,
            headers,
            mss,
            next_len: len,
            count: 0,
            max_count: room.checked_div(mss)?.min(max_count),
            is_pushed: false,
        };
        this.push(Segment { is_pushed: false });
        Some(this)
    }

    /// Where a segment's payload starts.
    #[inline]
    pub fn payload_start(&self) -> usize {
        self.headers.payload_start.into()
    }

    /// Looks whether `packet` is the next segment. It does not look at TCP's checksum.
    #[inline]
    pub fn next_segment(&self, ethertype: u16, packet: &[u8]) -> Option<Segment> {
        if ethertype != self.ethertype || packet.len() != self.next_len.into() {
            return None;
        }
        let rest = match &self.ip {
            IpHeader::V4(ip) => strip(packet, ip)?,
            IpHeader::V6(ip) => strip(packet, ip)?,
        };
        let (tcp, options) = TcpHeader::ref_from_prefix(rest).ok()?;
        let start: &TcpStart = self.tcp.as_bytes().first_chunk()?;
        strip(rest, start)?;
        if let Some(timestamps) = &self.timestamps {
            strip(options, timestamps)?;
        }
        let is_next = tcp.data_offset == self.tcp.data_offset
            && tcp.flags & !PSH == self.tcp.flags
            && tcp.window == self.tcp.window
            && tcp.urgent == self.tcp.urgent;
        is_next.then_some(Segment {
            is_pushed: tcp.flags & PSH != 0,
        })
    }

    /// Whether the TCP checksum of `packet`, the first segment or the next, is right. `sum` gives
    /// the one's complement sum of some bytes, read as words in this machine's byte order.
    #[inline]
    pub fn has_good_checksum(&self, packet: &[u8], sum: impl FnOnce(&[u8]) -> u32) -> bool {
        let covered = packet.get(self.headers.transport_start.into()..);
        covered.is_some_and(|covered| {
            fold(self.pseudo_header_sum(covered.len() as u16) + u64::from(sum(covered))) == u16::MAX
        })
    }

    /// Counts the segment that [`Self::next_segment`] has just found.
    #[inline]
    pub fn push(&mut self, segment: Segment) {
        self.count += 1;
        self.is_pushed = segment.is_pushed;
        let sequence = self.tcp.sequence.get().wrapping_add(self.mss.into());
        self.tcp.sequence.set(sequence);
        let mut is_last = segment.is_pushed || self.count >= self.max_count;
        if let IpHeader::V4(ip) = &mut self.ip {
            // One's complement arithmetic differs only where these wrap.
            let (id, id_wraps) = ip.id.get().overflowing_add(1);
            let (checksum, checksum_wraps) = ip.checksum.get().overflowing_sub(1);
            ip.id.set(id);
            ip.checksum.set(checksum);
            is_last |= id_wraps || checksum_wraps;
        }
        if is_last {
            self.next_len = 0;
        }
    }

    /// Makes the headers of the first segment, which are in `head`, those of the whole, and returns
    /// what is then left to do. `None` means that the first is alone, and stays as it is.
    pub fn finish(&self, head: &mut [u8]) -> Option<Offload> {
        if self.count == 1 {
            return None;
        }
        let Self { headers, mss, .. } = *self;
        let (ip, rest) = head.split_at_mut_checked(headers.transport_start.into())?;
        let (tcp, _) = TcpHeader::mut_from_prefix(rest).ok()?;
        let len = u16::from(headers.payload_start) + self.count * mss;
        let tcp_len = len - u16::from(headers.transport_start);
        if let IpHeader::V4(_) = self.ip {
            let ip = Ipv4Header::mut_from_bytes(ip).ok()?;
            ip.total_len.set(len);
            ip.set_checksum(&[]);
        } else {
            Ipv6Header::mut_from_bytes(ip)
                .ok()?
                .payload_len
                .set(tcp_len);
        }
        if self.is_pushed {
            tcp.flags |= PSH;
        }
        tcp.checksum = fold(self.pseudo_header_sum(tcp_len)).to_ne_bytes().into();
        Some(Offload { headers, mss })
    }

    #[inline]
    fn pseudo_header_sum(&self, tcp_len: u16) -> u64 {
        let addresses = match &self.ip {
            IpHeader::V4(ip) => sum_of(&ip.addresses),
            IpHeader::V6(ip) => sum_of(&ip.addresses),
        };
        let [high, low] = tcp_len.to_be_bytes();
        addresses + sum_of(&[0, PROTOCOL_TCP, high, low])
    }
}

/// What follows `expected` in `bytes`, if they start with it. A call of `memcmp` would cost more
/// than all else that is done for a segment.
#[inline]
fn strip<'a, T: IntoBytes + Immutable>(bytes: &'a [u8], expected: &T) -> Option<&'a [u8]> {
    const { assert!(size_of::<T>() % 4 == 0) };
    let (start, rest) = bytes.split_at_checked(size_of::<T>())?;
    let (words, last) = <[[u8; 8]]>::ref_from_prefix(start).ok()?;
    let (expected_words, expected_last) = <[[u8; 8]]>::ref_from_prefix(expected.as_bytes()).ok()?;
    let is_same = words.iter().zip(expected_words).all(|(a, b)| a == b)
        && last.first_chunk::<4>() == expected_last.first_chunk();
    is_same.then_some(rest)
}
