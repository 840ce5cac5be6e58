// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checksums and segmentation of IPv4 over InfiniBand.
//!
//! IPv6 is left out because the C stack never asks for it, so nothing could prove the model right.

use internet_checksum::Checksum;

use crate::{
    fields::Fields,
    rules::{Checked, fault, require},
};

/// Where the IP header starts, behind IPoIB's own.
const IP: usize = 4;
const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
const ETHERTYPE_IPV6: [u8; 2] = [0x86, 0xdd];
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

impl Transport {
    fn checksum_offset(self) -> usize {
        match self {
            Self::Tcp => 16,
            Self::Udp => 6,
        }
    }
}

/// Where the parts of an IPv4 packet are in a frame.
struct Ipv4 {
    body: usize,
    end: usize,
    fragment: bool,
    /// `None` for fragments too.
    transport: Option<Transport>,
}

impl Ipv4 {
    fn parse(frame: &[u8]) -> Option<Self> {
        let header = frame
            .get(IP..IP + 20)
            .filter(|header| frame.starts_with(&ETHERTYPE_IPV4) && header[0] >> 4 == 4)?;
        let body = IP + usize::from(header[0] & 0xf) * 4;
        let end = IP + usize::from(header.be16(2));
        let length = end
            .checked_sub(body)
            .filter(|_| body >= IP + 20 && end <= frame.len())?;
        let fragment = header.be16(6) & 0x3fff != 0;
        let transport = match header[9] {
            6 if !fragment && length >= 20 => Some(Transport::Tcp),
            17 if !fragment && length >= 8 => Some(Transport::Udp),
            _ => None,
        };
        Some(Self {
            body,
            end,
            fragment,
            transport,
        })
    }

    fn header_checksum(&self, frame: &[u8]) -> [u8; 2] {
        internet_checksum::checksum(&frame[IP..self.body])
    }

    fn transport_checksum(&self, frame: &[u8]) -> [u8; 2] {
        let mut sum = Checksum::new();
        sum.add_bytes(&frame[IP + 12..IP + 20]);
        sum.add_bytes(&[0, frame[IP + 9]]);
        sum.add_bytes(&((self.end - self.body) as u16).to_be_bytes());
        sum.add_bytes(&frame[self.body..self.end]);
        sum.checksum()
    }
}

/// The checksums that a send asks for.
#[derive(Clone, Copy)]
pub struct Checksums {
    pub ip: bool,
    pub transport: bool,
}

impl Checksums {
    /// Fills them in. Returns whether there was a TCP or UDP checksum to compute.
    pub fn insert(self, frame: &mut [u8]) -> Checked<bool> {
        require!(
            !(self.transport && frame.starts_with(&ETHERTYPE_IPV6)),
            OffloadRequest,
            "checksum offload of IPv6"
        );
        let Some(packet) = Ipv4::parse(frame) else {
            return Ok(false);
        };
        if self.ip {
            frame.put16(IP + 10, 0);
            frame.put(IP + 10, &packet.header_checksum(frame));
        }
        let Some(transport) = packet.transport.filter(|_| self.transport) else {
            return Ok(false);
        };
        let field = packet.body + transport.checksum_offset();
        frame.put16(field, 0);
        let sum = packet.transport_checksum(frame);
        // In UDP, zero would mean that there is none.
        frame.put(
            field,
            &if sum == [0, 0] && transport == Transport::Udp {
                [0xff; 2]
            } else {
                sum
            },
        );
        Ok(true)
    }
}

/// What the card finds in a received IPv4 packet.
pub struct Verdict {
    pub header_ok: bool,
    pub fragment: bool,
    pub transport: Option<Transport>,
    /// The ones' complement sum of the TCP or UDP segment: all ones if it is sound.
    pub sum: u16,
}

pub fn verify(frame: &[u8]) -> Option<Verdict> {
    let packet = Ipv4::parse(frame)?;
    let sum = match packet.transport {
        None => 0,
        Some(Transport::Udp) if frame.be16(packet.body + 6) == 0 => 0xffff,
        Some(_) => !u16::from_be_bytes(packet.transport_checksum(frame)),
    };
    let header_ok = packet.header_checksum(frame) == [0, 0];
    Some(Verdict {
        header_ok,
        fragment: packet.fragment,
        transport: packet.transport,
        sum,
    })
}

/// Cuts `data` into frames of at most `mss` bytes, each behind its own version of `header`.
pub fn segment(header: &[u8], data: &[u8], mss: usize) -> Checked<Vec<Vec<u8>>> {
    let tcp = tcp_offset(header).ok_or_else(|| {
        fault!(
            LsoHeader,
            "the {} bytes are not exactly IPoIB, IPv4 and TCP headers",
            header.len()
        )
    })?;
    require!(
        mss > 0 && !data.is_empty(),
        LsoHeader,
        "{} bytes in segments of {mss}",
        data.len()
    );
    let last = (data.len() - 1) / mss;
    let frames = data.chunks(mss).enumerate().map(|(index, chunk)| {
        let mut frame = [header, chunk].concat();
        let length = frame.len() - IP;
        frame.put16(IP + 2, length as u16);
        frame.put16(IP + 4, header.be16(IP + 4).wrapping_add(index as u16));
        frame.put32(
            tcp + 4,
            header.be32(tcp + 4).wrapping_add((index * mss) as u32),
        );
        if index != 0 {
            frame[tcp + 13] &= !TCP_CWR;
        }
        if index != last {
            frame[tcp + 13] &= !TCP_FIN_PSH;
        }
        frame
    });
    Ok(frames.collect())
}

fn tcp_offset(header: &[u8]) -> Option<usize> {
    let ip = header
        .get(IP..IP + 20)
        .filter(|ip| header.starts_with(&ETHERTYPE_IPV4) && ip[9] == 6)?;
    let tcp = IP + usize::from(ip[0] & 0xf) * 4;
    let length = usize::from(header.get(tcp + 12)? >> 4) * 4;
    (tcp >= IP + 20 && length >= 20 && tcp + length == header.len()).then_some(tcp)
}
