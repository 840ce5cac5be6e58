// SPDX-License-Identifier: GPL-2.0

//! The receiving end of a transfer.

use super::{Ack, Segment};

/// Takes the segments of a message in order.
///
/// A path does not reorder packets, so a gap means a loss, and the sender will go back to it. What
/// lies behind the gap is therefore not worth keeping.
#[derive(Clone, Debug)]
pub struct Receiver {
    window_len: u32,
    window: u32,
    received: u32,
    acknowledged: u32,
    is_complete: bool,
}

/// What to do about a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Whether its bytes are the next of the message.
    pub append: bool,
    /// What to tell the sender.
    pub ack: Option<Ack>,
}

impl Receiver {
    /// Awaits the first segment, and will then grant `window_len` at a time.
    pub fn new(window_len: u32) -> Self {
        Self {
            window_len: window_len.max(1),
            window: 1,
            received: 0,
            acknowledged: 0,
            is_complete: false,
        }
    }

    /// Takes in a segment.
    pub fn on_segment(&mut self, segment: &Segment<'_>) -> Verdict {
        let append = !self.is_complete && self.received.checked_add(1) == Some(segment.number);
        let must_ack = if append {
            self.received = segment.number;
            self.is_complete = segment.is_last;
            let window_is_used = self.received == self.window;
            if window_is_used && !self.is_complete {
                self.window = self.window.saturating_add(self.window_len);
            }
            window_is_used || self.is_complete
        } else {
            // A repeat means that an acknowledgement was lost. A gap is reported once.
            segment.number <= self.received || self.acknowledged < self.received
        };
        if must_ack {
            self.acknowledged = self.received;
        }
        let ack = must_ack.then_some(Ack {
            segment: self.received,
            window: self.window,
        });
        Verdict { append, ack }
    }

    /// Whether the last segment has been taken.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}
