// SPDX-License-Identifier: MIT OR Apache-2.0

//! When a completion queue raises its event: arming, sequence numbers and moderation.

use std::time::{Duration, Instant};

use crate::{
    fields::distance24,
    rules::{Checked, require},
};

/// An event waits for `count` completions, but no longer than `period` after the first.
#[derive(Clone, Copy, Default)]
pub struct Moderation {
    pub count: u16,
    pub period: Duration,
}

struct Armed {
    solicited_only: bool,
    /// The completions that count towards the event, and when the first of them did.
    waiting: u32,
    since: Option<Instant>,
}

#[derive(Default)]
pub struct Notifier {
    pub moderation: Moderation,
    armed: Option<Armed>,
    events: u64,
    /// The completions since the latest event.
    unannounced: u32,
    /// The producer index just after the latest solicited completion.
    solicited_end: Option<u32>,
}

impl Notifier {
    /// The 2-bit number that the next arming must carry.
    pub fn sequence(&self) -> u32 {
        (self.events + 1) as u32 & 3
    }

    /// Whether an arming counts. One that was overtaken by an event is stale, through no fault of
    /// the driver's, and is ignored.
    pub fn accepts(&self, sequence: u32) -> Checked<bool> {
        let behind = self.sequence().wrapping_sub(sequence) & 3;
        let possible = u64::from(behind) <= self.events.min(2);
        require!(
            possible,
            ArmSequence,
            "armed with sequence number {sequence}, not {}",
            self.sequence()
        );
        Ok(behind == 0)
    }

    /// Completions from `consumer` up to `producer` have not been polled. Those that have come
    /// since the latest event count at once.
    pub fn arm(&mut self, solicited_only: bool, consumer: u32, producer: u32, now: Instant) {
        let missed = distance24(producer, consumer).min(self.unannounced);
        let solicited_missed = self
            .solicited_end
            .is_some_and(|end| distance24(producer, end) < missed);
        let earlier = self.armed.take();
        let solicited_only =
            solicited_only && earlier.as_ref().is_none_or(|armed| armed.solicited_only);
        let waiting = if solicited_only {
            solicited_missed.into()
        } else {
            missed
        };
        let since = (waiting > 0).then(|| earlier.and_then(|armed| armed.since).unwrap_or(now));
        self.armed = Some(Armed {
            solicited_only,
            waiting,
            since,
        });
    }

    /// Notes a completion that moved the producer index to `producer`.
    pub fn completed(&mut self, solicited: bool, producer: u32, now: Instant) {
        self.unannounced = self.unannounced.saturating_add(1);
        if solicited {
            self.solicited_end = Some(producer);
        }
        if let Some(armed) = self
            .armed
            .as_mut()
            .filter(|armed| solicited || !armed.solicited_only)
        {
            armed.waiting += 1;
            armed.since.get_or_insert(now);
        }
    }

    /// Whether an event would have to wait for the end of the moderation period.
    pub fn is_delaying(&self) -> bool {
        let Moderation { count, period } = self.moderation;
        !period.is_zero()
            && self
                .armed
                .as_ref()
                .is_some_and(|armed| armed.waiting < count.into())
    }

    /// When the event is due, if no more completions come.
    pub fn deadline(&self) -> Option<Instant> {
        let delay = self.is_delaying().then_some(self.moderation.period);
        Some(self.armed.as_ref()?.since? + delay.unwrap_or_default())
    }

    /// Whether to raise the event now. If so, the queue is no longer armed.
    pub fn fire(&mut self, now: Instant) -> bool {
        let due = self.deadline().is_some_and(|deadline| deadline <= now);
        if due {
            (self.armed, self.unannounced) = (None, 0);
            self.events += 1;
        }
        due
    }
}
