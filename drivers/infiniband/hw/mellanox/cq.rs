// SPDX-License-Identifier: GPL-2.0

//! What the CQs of both families have in common.

use crate::{
    command::{self, Commands, Failure, Request},
    commands,
    layout::{bytes_of, Encode},
};
use ib_core::verbs::{CompletionHandler, Notify, WcStatus};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Where in a [`Uar`](crate::Uar) a CQ's doorbell is.
pub const DOORBELL: usize = 0x20;

/// The number of CQEs that hold `capacity` completions. A full ring counts as an overflow.
pub fn entries_for(capacity: u32) -> u32 {
    (capacity + 1).next_power_of_two()
}

commands! {
    struct Resize { number: u32, context: [u8; 0x40], op_modifier: u8 }
        = (0x02c, "RESIZE_CQ") -> (),
        |this| Request::mailbox(&this.context)
            .in_modifier(this.number)
            .op_modifier(this.op_modifier);
}

/// Has CQ `number` go on in the ring of `context`. Fails with `EINVAL` if that is too small.
pub fn resize(commands: &Commands, number: u32, context: &dyn Encode) -> Result {
    let (context, op_modifier) = (bytes_of(context), commands.family().cq_resize_op_modifier());
    match commands.attempt(&Resize {
        number,
        context,
        op_modifier,
    }) {
        Err(Failure::Refused(command::Status::BAD_SIZE)) => Err(EINVAL),
        outcome => Ok(outcome?),
    }
}

/// What a CQ shares with its EQ.
pub struct CqEvents {
    /// How many it has had. The card ignores a request for an event that gives an outdated count.
    count: Atomic<u32>,
    handler: Arc<dyn CompletionHandler>,
    /// Whether they only wake a program, and so can wait until the interrupt is over.
    pub(crate) may_wait: bool,
}

/// A request for a CQ's next event.
pub struct Arming {
    /// The number of that event, in two bits.
    pub sequence: u32,
    /// Which completions raise it.
    pub command: u32,
}

impl Arming {
    /// The high word of the doorbell, without the CQ's number.
    #[inline]
    pub fn word(&self) -> u32 {
        (self.sequence << 28) | (self.command << 24)
    }
}

impl CqEvents {
    /// The events of a CQ, which go to `handler`. Those of a program's CQ `may_wait`.
    pub fn new(handler: Arc<dyn CompletionHandler>, may_wait: bool) -> Result<Arc<Self>> {
        let this = Self {
            count: Atomic::new(0),
            handler,
            may_wait,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Counts an event and passes it on. Calls must not overlap.
    #[inline]
    pub fn raise(&self) {
        self.count
            .store(self.count.load(Relaxed).wrapping_add(1), Relaxed);
        self.handler.on_completion();
    }

    /// The request for the next one.
    #[inline]
    pub fn arming(&self, notify: Notify) -> Arming {
        Arming {
            sequence: self.count.load(Relaxed).wrapping_add(1) & 3,
            command: match notify {
                Notify::Solicited => 1,
                Notify::Next => 2,
            },
        }
    }
}

/// The syndrome of a request that was not tried.
pub const FLUSHED: u8 = 0x05;

/// What the syndrome of a failed request means.
#[cold]
pub fn status(syndrome: u8) -> WcStatus {
    match syndrome {
        0x01 => WcStatus::LocalLength,
        0x02 => WcStatus::LocalQpOperation,
        0x04 => WcStatus::LocalProtection,
        FLUSHED => WcStatus::Flushed,
        0x10 => WcStatus::BadResponse,
        0x11 => WcStatus::LocalAccess,
        0x12 => WcStatus::RemoteInvalidRequest,
        0x13 => WcStatus::RemoteAccess,
        0x14 => WcStatus::RemoteOperation,
        0x15 => WcStatus::RetriesExceeded,
        0x16 => WcStatus::RnrRetriesExceeded,
        _ => WcStatus::General,
    }
}

/// Removes the stale ones of `written` CQEs, and returns how many of the first are free now.
///
/// The card may be adding CQEs behind these, so the gaps are closed towards that end.
pub fn close_gaps(
    written: u32,
    mut is_stale: impl FnMut(u32) -> bool,
    copy: impl Fn(u32, u32),
) -> u32 {
    let mut removed = 0;
    for index in (0..written).rev() {
        if is_stale(index) {
            removed += 1;
        } else if removed > 0 {
            copy(index, index + removed);
        }
    }
    removed
}
