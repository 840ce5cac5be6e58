// SPDX-License-Identifier: GPL-2.0

//! Packets on their way in.

use super::{napi, SkBuff};
use crate::bindings;
use core::slice;
use kernel::prelude::*;

/// A checksum of TCP or UDP that covers only the pseudo-header so far.
#[doc(alias = "CHECKSUM_PARTIAL")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartialChecksum {
    /// In the TCP header that starts at this byte.
    Tcp(u8),
    /// In the UDP header that starts at this byte.
    Udp(u8),
}

impl PartialChecksum {
    #[inline]
    pub(super) fn start(self) -> u8 {
        let (Self::Tcp(start) | Self::Udp(start)) = self;
        start
    }

    #[inline]
    pub(super) fn is_tcp(self) -> bool {
        matches!(self, Self::Tcp(_))
    }
}

/// A packet that a poll has made and has yet to pass up. It starts with its network header.
///
/// # Invariants
///
/// `skb` has no clone, is marked for recycling, and is ready for GRO on `napi`.
pub struct Inbound<'a> {
    pub(super) skb: SkBuff,
    pub(super) napi: &'a napi::Context,
}

impl Inbound<'_> {
    /// The bytes before the fragments.
    #[inline]
    pub fn head_mut(&mut self) -> &mut [u8] {
        let len = self.skb.head().len();
        // SAFETY: These bytes are initialised, and by the type invariant nobody else has them.
        unsafe { slice::from_raw_parts_mut((*self.skb.as_raw()).data, len) }
    }

    /// Hands the packet to GRO with a `checksum` that the stack takes on trust. To forward the
    /// packet it finishes that, and cuts segments with `mss` bytes of payload unless that is 0.
    ///
    /// Fails with `EINVAL`, and drops the packet, unless its headers lie before the fragments.
    #[inline]
    pub fn pass_up_unfinished(self, checksum: PartialChecksum, mss: u16) -> Result {
        let (start, is_tcp) = (checksum.start(), checksum.is_tcp());
        // SAFETY: The packet is valid and ours, and the helper checks the offsets.
        let fits =
            unsafe { bindings::kext_skb_set_unfinished(self.skb.as_raw(), start, is_tcp, mss) };
        fits.then(|| self.pass_up()).ok_or(EINVAL)
    }

    /// Hands the packet to GRO.
    #[doc(alias = "napi_gro_receive")]
    #[inline]
    pub fn pass_up(self) {
        let napi = self.napi.as_raw();
        // SAFETY: The packet is ours to give away, and `napi` is being polled here.
        unsafe { bindings::gro_receive_skb(&raw mut (*napi).gro, self.skb.into_raw()) };
    }
}
