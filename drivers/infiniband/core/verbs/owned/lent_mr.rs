// SPDX-License-Identifier: GPL-2.0

//! Memory that is lent to peers by fast registration, for one request of a storage protocol.
//!
//! Only a local invalidation counts as the end of a loan. A peer's cannot, since the peer could
//! have sent it before the registration has run.

use super::{OwnedQp, Rejected};
use crate::verbs::{
    wq::{Fate, SqMark},
    Access, Doorbell, FastMr, FastReg, QpAttr, QpState, RemoteAccess, RemoteAddress, SendFlag,
    SendFlags, WrOpcode,
};
use core::mem;
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use kernel_ext::dma::{Mapped, Sink, Source};

/// A loan that has not begun.
pub struct NotLent<S, B> {
    /// Why, and the payload that was to stand for the registration.
    pub rejected: Rejected<S>,
    /// The region, which is still free.
    pub region: FastMr,
    /// The buffer.
    pub buffer: B,
}

impl<S, B> From<NotLent<S, B>> for Error {
    fn from(not_lent: NotLent<S, B>) -> Self {
        not_lent.rejected.error
    }
}

/// A buffer that the peers of a domain's QPs can reach through a [`FastMr`], and that the CPU
/// cannot for as long.
///
/// Dropping it is a [`withdraw`](Self::withdraw) that drops the buffer too.
///
/// # Invariants
///
/// `loan` is taken only by the methods that consume the value. `last` marks the last request for
/// its region on `qp`, which is an invalidation if `is_ending`.
pub struct LentMr<S: Source, R: Mapped, B: Source + Sink> {
    loan: Option<(FastMr, B)>,
    qp: Arc<OwnedQp<S, R>>,
    start: RemoteAddress,
    last: SqMark,
    is_ending: bool,
}

/// What registers all of `buffer`, which is then the card's.
fn prepare(
    region: &mut FastMr,
    buffer: &mut (impl Source + Sink),
    remote: RemoteAccess,
) -> Result<FastReg> {
    if !region.pd().device().has_mapped(buffer) {
        return Err(EINVAL);
    }
    buffer.sync_for_device();
    let access = Access {
        local_write: remote.modifies(),
        remote,
        mw_bind: false,
    };
    let segments = buffer.segments().iter().copied();
    let len: u64 = segments.clone().map(|segment| u64::from(segment.len)).sum();
    let reg = region.map(segments, PAGE_SHIFT as u8, access);
    // A peer learns no more of the DMA address than its offset in a page.
    let iova = reg.iova % (1 << PAGE_SHIFT);
    (len > 0 && reg.len == len)
        .then_some(FastReg { iova, ..reg })
        .ok_or(EINVAL)
}

impl<S: Source, R: Mapped, B: Source + Sink> LentMr<S, R, B> {
    /// Posts the registration of `buffer` on `qp`, where later sends can name it. Any context.
    ///
    /// The request is unsignaled, and `payload` only stands for it until it comes back. It fails
    /// as a post does, and with `EINVAL` if `region` is of another domain or cannot hold `buffer`.
    pub fn new(
        qp: &Arc<OwnedQp<S, R>>,
        mut region: FastMr,
        mut buffer: B,
        remote: RemoteAccess,
        payload: KBox<S>,
        doorbell: Doorbell,
    ) -> Result<Self, NotLent<S, B>> {
        let reg = prepare(&mut region, &mut buffer, remote);
        let reg = reg.and_then(|reg| (region.pd() == qp.pd()).then_some(reg).ok_or(EINVAL));
        let posted = match reg {
            Err(error) => Err(Rejected { error, payload }),
            Ok(reg) => {
                let opcode = WrOpcode::RegMr(reg);
                // SAFETY: The card may read and write the segments of the buffer. That and the
                // region are out of reach from here on, until `try_withdraw` or `end` has seen the
                // card let go of both.
                let last = unsafe { qp.post_local(opcode, SendFlags::empty(), payload, doorbell) };
                last.map(|last| (reg, last))
            }
        };
        match posted {
            // INVARIANT: The registration is the last request.
            Ok((reg, last)) => Ok(Self {
                loan: Some((region, buffer)),
                qp: qp.clone(),
                start: RemoteAddress {
                    addr: reg.iova,
                    rkey: reg.key,
                },
                last,
                is_ending: false,
            }),
            Err(rejected) => Err(NotLent {
                rejected,
                region,
                buffer,
            }),
        }
    }

    /// How a peer names the first byte.
    pub fn start(&self) -> RemoteAddress {
        self.start
    }

    /// Posts a signaled invalidation, for which `payload` stands. Any context.
    pub fn post_invalidate(
        &mut self,
        payload: KBox<S>,
        doorbell: Doorbell,
    ) -> Result<(), Rejected<S>> {
        let (rkey, flags) = (self.start.rkey, SendFlag::Signaled.into());
        let opcode = WrOpcode::LocalInv { rkey };
        // SAFETY: An invalidation names no memory.
        self.last = unsafe { self.qp.post_local(opcode, flags, payload, doorbell) }?;
        // INVARIANT: It is the last request now.
        self.is_ending = true;
        Ok(())
    }

    /// Returns the region for another loan, and the buffer as the peers have left it, once the
    /// invalidation's success has been polled. Any context.
    ///
    /// That no longer counts if a send of the QP has failed since, or the QP has been reset.
    /// The caller shows that it holds the loan's `qp`, which therefore is not destroyed here.
    pub fn try_withdraw(mut self, qp: &Arc<OwnedQp<S, R>>) -> Result<(FastMr, B), Self> {
        let has_ended =
            self.is_ending && Arc::ptr_eq(qp, &self.qp) && qp.fate_of(self.last) == Fate::Succeeded;
        let Some((region, mut buffer)) = self.loan.take_if(|_| has_ended) else {
            return Err(self);
        };
        buffer.sync_for_cpu(usize::MAX);
        Ok((region, buffer))
    }

    /// Destroys the region, and returns the buffer as the peers have left it. Sleeps.
    ///
    /// If a request for the region has yet to be polled, the QP is first moved to the error state,
    /// so that it does not run later. If that fails, the buffer is leaked.
    pub fn withdraw(mut self) -> Result<B> {
        self.end()
    }

    fn end(&mut self) -> Result<B> {
        let (region, mut buffer) = self.loan.take().ok_or(ENOENT)?;
        let is_pending = || self.qp.fate_of(self.last) == Fate::Pending;
        if is_pending() && self.qp.modify(&QpAttr::to(QpState::Error)).is_err() && is_pending() {
            mem::forget((region, buffer));
            return Err(EIO);
        }
        region.dereg();
        buffer.sync_for_cpu(usize::MAX);
        Ok(buffer)
    }
}

impl<S: Source, R: Mapped, B: Source + Sink> Drop for LentMr<S, R, B> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
