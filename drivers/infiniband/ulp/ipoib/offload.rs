// SPDX-License-Identifier: GPL-2.0

//! Which offloads an interface has, and how the stack names a checksum.

use ib_core::device::Features as CardFeatures;
use ib_wire::ip::{Headers, Transport};
use kernel_ext::net::{Features, PartialChecksum};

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
