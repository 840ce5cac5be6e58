// SPDX-License-Identifier: GPL-2.0

//! The buffers and address handles of a QP's sends, of which a few are kept for the next.

use super::send_backlog::SendContext;
use crate::verbs::{Ah, AhAttr, Pd};
use ib_wire::mad::{Mad, MAD_LEN};
use kernel::prelude::*;
use kernel_ext::dma::{Buffer, Tagged, ToDevice};

const KEPT_BUFFERS: usize = 16;

/// Enough for the subnet manager, and for the peers that a few programs are connecting to.
const KEPT_AHS: usize = 4;

pub(super) type SendBuffer = Tagged<Buffer<ToDevice>, SendContext>;

pub(super) struct SendResources {
    buffers: KVec<KBox<SendBuffer>>,
    /// The one that was used last is first.
    ahs: [Option<Ah>; KEPT_AHS],
}

impl SendResources {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            buffers: KVec::with_capacity(KEPT_BUFFERS, GFP_KERNEL)?,
            ahs: Default::default(),
        })
    }

    /// A buffer that holds `mad`.
    pub(super) fn buffer(
        &mut self,
        pd: &Pd,
        mad: &Mad,
        tag: SendContext,
    ) -> Result<KBox<SendBuffer>> {
        let mut payload = match self.buffers.pop() {
            Some(kept) => kept,
            None => {
                let buffer = Buffer::new(pd.device().parent(), MAD_LEN, GFP_KERNEL)?;
                KBox::new(Tagged { buffer, tag }, GFP_KERNEL)?
            }
        };
        payload.buffer.copy_from_slice(mad);
        payload.tag = tag;
        Ok(payload)
    }

    pub(super) fn recycle(&mut self, payload: KBox<SendBuffer>) {
        let _ = self.buffers.push_within_capacity(payload);
    }

    pub(super) fn ah(&mut self, pd: &Pd, attr: &AhAttr) -> Result<Ah> {
        // Such a handle has a copy of the port's GID, which may change.
        if attr.grh.is_some() {
            return Ah::new(pd, attr, GFP_KERNEL);
        }
        let is_wanted = |kept: &Option<Ah>| kept.as_ref().is_some_and(|ah| ah.attr() == attr);
        let index = match self.ahs.iter().position(is_wanted) {
            Some(index) => index,
            None => {
                self.ahs[KEPT_AHS - 1] = Some(Ah::new(pd, attr, GFP_KERNEL)?);
                KEPT_AHS - 1
            }
        };
        self.ahs[..=index].rotate_right(1);
        self.ahs[0].clone().ok_or(ENOMEM)
    }
}
