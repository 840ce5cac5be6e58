// SPDX-License-Identifier: GPL-2.0

//! The sending end of a transfer.

use super::{Ack, Layout, RmppHeader, RmppStatus, DATA, FIRST, LAST, PAYLOAD_LEN};
use crate::mad::{padded, Class, Mad, MAD_LEN};
use zerocopy::transmute_mut;

/// Cuts a message into segments, and says which may be sent.
#[derive(Clone, Debug)]
pub struct Sender {
    data_offset: usize,
    segments: u32,
    /// The unused bytes of the last segment.
    padding: u32,
    /// The payload length of the whole transfer.
    total: u32,
    acknowledged: u32,
    /// Never less than `acknowledged`.
    sent: u32,
    window: u32,
}

/// What an acknowledgement did for a [`Sender`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It was old.
    None,
    /// It let more segments go.
    WindowOpened,
    /// It confirmed more segments.
    Acknowledged,
}

impl Sender {
    /// Starts on a message of `len` bytes, of which `window` segments may go at once.
    ///
    /// Fails if the class has no RMPP, or the message lacks its headers or overflows their fields.
    pub fn new(class: Class, len: usize, window: u32) -> Option<Self> {
        let data_offset = class.has_rmpp().then_some(class.data_offset())?;
        let data_len = len.checked_sub(data_offset)?;
        let per_segment = MAD_LEN - data_offset;
        let segments = data_len.div_ceil(per_segment).max(1);
        let padding = (segments.checked_mul(per_segment)? - data_len) as u32;
        let segments = u32::try_from(segments).ok()?;
        Some(Self {
            data_offset,
            segments,
            padding,
            total: segments.checked_mul(PAYLOAD_LEN as u32)? - padding,
            acknowledged: 0,
            sent: 0,
            window: window.max(1),
        })
    }

    /// The next segment of `message`, if the window allows one. It stays the next until
    /// [`Self::mark_sent`].
    pub fn next_segment(&self, message: &[u8]) -> Option<Mad> {
        if self.sent >= self.window.min(self.segments) {
            return None;
        }
        let per_segment = MAD_LEN - self.data_offset;
        let rest = message.get(self.data_offset + self.sent as usize * per_segment..)?;
        let data = &rest[..rest.len().min(per_segment)];
        let mut mad = padded(message.get(..self.data_offset)?);
        mad[self.data_offset..][..data.len()].copy_from_slice(data);

        let number = self.sent + 1;
        let mut header = RmppHeader::new(DATA, number, 0);
        if number == 1 {
            header.rtime_flags |= FIRST;
            header.paylen_newwin.set(self.total);
        }
        if number == self.segments {
            header.rtime_flags |= LAST;
            let payload_len = PAYLOAD_LEN as u32 - self.padding;
            header.paylen_newwin.set(payload_len);
        }
        let layout: &mut Layout = transmute_mut!(&mut mad);
        layout.rmpp = header;
        Some(mad)
    }

    /// Moves on from the segment that [`Self::next_segment`] gave.
    pub fn mark_sent(&mut self) {
        self.sent = (self.sent + 1).min(self.segments);
    }

    /// Goes back to the first segment that has not been acknowledged, after a timeout.
    pub fn rewind(&mut self) {
        self.sent = self.acknowledged;
    }

    /// Takes in an acknowledgement.
    pub fn on_ack(&mut self, ack: Ack) -> Result<Progress, RmppStatus> {
        if ack.segment > self.window.min(self.segments) {
            return Err(RmppStatus::SegmentTooBig);
        }
        if ack.segment < self.acknowledged || ack.window < self.window {
            return Ok(Progress::None);
        }
        let progress = if ack.segment > self.acknowledged {
            Progress::Acknowledged
        } else if ack.window > self.window {
            Progress::WindowOpened
        } else {
            Progress::None
        };
        self.acknowledged = ack.segment;
        self.window = ack.window;
        self.sent = self.sent.max(self.acknowledged);
        Ok(progress)
    }

    /// Whether every segment has been acknowledged.
    pub fn is_done(&self) -> bool {
        self.acknowledged == self.segments
    }
}
