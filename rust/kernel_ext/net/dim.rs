// SPDX-License-Identifier: GPL-2.0

//! Dynamic interrupt moderation (DIM): the kernel's search for the delay that suits the traffic.

use super::ethtool::Coalescing;
use crate::bindings;
use kernel::{prelude::*, types::Opaque};

/// The search for one receive queue.
///
/// # Invariants
///
/// `raw` is initialised, and its work disabled, so that nothing but this value refers to it.
pub struct Dim {
    raw: Pin<KBox<Opaque<bindings::dim>>>,
    events: u16,
}

// SAFETY: By the type invariant it is tied to no thread.
unsafe impl Send for Dim {}

impl Dim {
    /// Starts a search from the shortest delay.
    pub fn new() -> Result<Self> {
        // SAFETY: `raw` is valid for writes, and stays in its place.
        let raw = Opaque::ffi_init(|raw| unsafe { bindings::kext_dim_init(raw) });
        // INVARIANT: The helper disables the work.
        Ok(Self {
            raw: KBox::pin_init(raw, GFP_KERNEL)?,
            events: 0,
        })
    }

    /// Takes the queue's totals after an interrupt, and now and then returns another moderation to
    /// try. Any context.
    #[doc(alias = "net_dim")]
    pub fn sample(&mut self, packets: u64, bytes: u64) -> Option<Coalescing> {
        let raw = self.raw.get();
        self.events = self.events.wrapping_add(1);
        // SAFETY: By the type invariant `raw` is valid and ours, and DIM keeps its index in range.
        let profile = unsafe {
            bindings::kext_net_dim(raw, self.events, packets, bytes)
                .then(|| bindings::net_dim_get_rx_moderation((*raw).mode, (*raw).profile_ix.into()))
        }?;
        Some(Coalescing {
            frames: profile.pkts.into(),
            usecs: profile.usec.into(),
        })
    }
}
