// SPDX-License-Identifier: GPL-2.0

//! Packets that cross a connection unfinished.
//!
//! The invariant CRC covers every byte of a message, so two ends that have agreed need no checksum
//! of TCP's or UDP's, and need not cut a large packet up. A message whose packet is unfinished has
//! immediate data: two bytes of zeros, and the size of a segment's payload, or 0 if it is not to be
//! cut. Its checksum field holds the sum of the pseudo-header.

use super::{Headers, Transport};

/// The smallest segment that Linux's TCP makes.
#[doc(alias = "TCP_MIN_GSO_SIZE")]
const MIN_TCP_MSS: u16 = 8;

/// The most datagrams that Linux lets a program send as one.
#[doc(alias = "UDP_MAX_SEGMENTS")]
const MAX_UDP_SEGMENTS: usize = 128;

/// The work that is left to do on a packet: its checksum, and perhaps its segmentation.
#[doc(alias = "virtio_net_hdr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offload {
    /// The checksum covers the transport header and all that follows.
    pub headers: Headers,
    /// The most payload in a segment, or 0 for a packet that is one.
    pub mss: u16,
}

impl Offload {
    /// Describes a packet as [`Headers::parse`] takes it, if that can cross unfinished. Both ends
    /// ask this, so a receiver refuses nothing that a sender lets through.
    #[inline]
    pub fn new(ethertype: u16, head: &[u8], len: usize, mss: u16) -> Option<Self> {
        let headers = Headers::parse(ethertype, head, len)?;
        let payload_len = len - usize::from(headers.payload_start);
        let can_be_cut = match headers.transport {
            Transport::Tcp => mss >= MIN_TCP_MSS,
            Transport::Udp => payload_len <= usize::from(mss) * MAX_UDP_SEGMENTS,
        };
        (mss == 0 || can_be_cut).then_some(Self { headers, mss })
    }

    /// Reads the immediate data that has come with such a packet.
    #[inline]
    pub fn from_imm_data(imm: [u8; 4], ethertype: u16, head: &[u8], len: usize) -> Option<Self> {
        let mss = u32::from_be_bytes(imm).try_into().ok()?;
        Self::new(ethertype, head, len, mss)
    }

    /// The immediate data that goes with the packet.
    #[inline]
    pub fn imm_data(&self) -> [u8; 4] {
        u32::from(self.mss).to_be_bytes()
    }
}
