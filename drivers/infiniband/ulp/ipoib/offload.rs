// SPDX-License-Identifier: GPL-2.0

//! Which offloads an interface has, and how the stack names a checksum.

use crate::header::LinkHeader;
use ib_core::device::Features as CardFeatures;
use ib_wire::ip::{Headers, Offload, Transport};
use kernel::prelude::*;
use kernel_ext::net::{Features, PartialChecksum, SkBuff};

/// What an interface takes off the stack. What neither its card nor a connection's other end does
/// of that, the driver does.
pub(crate) fn of_sends() -> Features {
    Features::TX_IPV4_CHECKSUM | Features::TX_IPV6_CHECKSUM | Features::SEGMENTATION
}

/// What a card does for the datagrams that it sends.
pub(crate) fn of_datagrams(card: &CardFeatures) -> Features {
    let segmentation = Features::TCP_SEGMENTATION.when(card.segmentation_offload);
    (Features::TX_IPV4_CHECKSUM | segmentation).when(card.checksum_offload)
}

/// The checksum of a packet with `headers`, which are `offset` bytes into an skb.
#[inline]
pub(crate) fn checksum_of(headers: Headers, offset: u8) -> PartialChecksum {
    let start = offset + headers.transport_start;
    match headers.transport {
        Transport::Tcp => PartialChecksum::Tcp(start),
        Transport::Udp => PartialChecksum::Udp(start),
    }
}

/// What `parse` makes of the protocol, the first bytes, the length and the MSS of the IP packet in
/// `skb`, if the stack has left that packet's own checksum unfinished.
#[inline]
pub(crate) fn unfinished<T>(
    skb: &SkBuff,
    parse: impl FnOnce(u16, &[u8], usize, u16) -> Option<T>,
    offload_of: impl FnOnce(&T) -> Offload,
) -> Option<T> {
    let (link, head) = LinkHeader::ref_from_prefix(skb.head()).ok()?;
    let len = skb.total_len() - size_of::<LinkHeader>();
    let parsed = parse(link.protocol.get(), head, len, skb.mss())?;
    let checksum = checksum_of(offload_of(&parsed).headers, size_of::<LinkHeader>() as u8);
    skb.has_checksum(checksum).then_some(parsed)
}
