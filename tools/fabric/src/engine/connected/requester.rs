// SPDX-License-Identifier: MIT OR Apache-2.0

//! The sending end of a connection: segmentation, acknowledgements and retries.
//!
//! Sequence numbers are counted in 64 bits here, and cut to 24 on the wire. After a loss, all from
//! the first unacknowledged packet on is sent again.

use std::{collections::VecDeque, time::Instant};

use super::{
    Outgoing,
    entry::{Entry, Local},
    parameters::{Parameters, rnr_delay},
    work::Work,
};
use crate::{
    engine::completion::{Syndrome, syndrome},
    fields::{MASK_24, distance24},
    link::connected::{Answer, Refusal, Response},
    rules::Checked,
};

/// How many packets may be unacknowledged.
const WINDOW: u64 = 256;

pub struct Requester {
    entries: VecDeque<Entry>,
    /// In rising order: the first packet that is not acknowledged, the next to be sent, the first
    /// that has never been sent, and the first of the next request.
    acknowledged: u64,
    cursor: u64,
    fresh: u64,
    end: u64,
    /// The retries of each kind since the last progress.
    retries: u8,
    rnr_retries: u8,
    timeout_at: Option<Instant>,
    paused_until: Option<Instant>,
    failed: bool,
}

impl Requester {
    pub fn new(psn: u32) -> Self {
        let start = psn.into();
        Self {
            entries: VecDeque::new(),
            acknowledged: start,
            cursor: start,
            fresh: start,
            end: start,
            retries: 0,
            rnr_retries: 0,
            timeout_at: None,
            paused_until: None,
            failed: false,
        }
    }

    pub fn next_psn(&self) -> u32 {
        self.end as u32 & MASK_24
    }

    pub fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn due(&self) -> Option<Instant> {
        self.paused_until.or(self.timeout_at)
    }

    /// Whether it has sent all that it has. A change of a key waits until all before it have
    /// finished, which may need the old key again, and holds back all that may need the new one.
    pub fn wants_work(&self) -> bool {
        let change = self.entries.back().and_then(|last| last.work.key_change());
        self.cursor == self.end && !self.failed && change.is_none()
    }

    pub fn is_resending(&self) -> bool {
        self.cursor < self.fresh
    }

    /// Adds a request. A malformed one is added too, and its fault returned.
    pub fn push(
        &mut self,
        id: u32,
        opens_chain: bool,
        work: Checked<Work>,
        parameters: &Parameters,
    ) -> Checked {
        let (work, outcome) = match work {
            Ok(work) => (work, Ok(())),
            Err(fault) => (Work::default(), Err(fault)),
        };
        let start = self.end;
        self.end += u64::from(work.packets(parameters));
        self.failed |= outcome.is_err();
        self.entries.push_back(Entry {
            id,
            opens_chain,
            work,
            failure: outcome.as_ref().err().map(syndrome),
            sequence: start..self.end,
        });
        outcome
    }

    /// Takes the oldest request, if it has succeeded or failed.
    pub fn take_finished(&mut self) -> Option<Entry> {
        let oldest = self.entries.front()?;
        let finished = oldest.failure.is_some() || oldest.sequence.end <= self.acknowledged;
        finished.then(|| self.entries.pop_front())?
    }

    /// Takes all requests, and starts afresh behind them.
    pub fn take_all(&mut self) -> VecDeque<Entry> {
        std::mem::replace(self, Self::new(self.next_psn())).entries
    }

    /// Makes the oldest request fail as flushed, unless it has failed already.
    pub fn flush(&mut self) {
        if let Some(oldest) = self.entries.front_mut() {
            oldest.failure.get_or_insert(Syndrome::Flushed);
        }
    }

    /// The place in `entries` of the request that a sequence number belongs to.
    fn position(&self, sequence: u64) -> usize {
        self.entries
            .partition_point(|entry| entry.sequence.end <= sequence)
    }

    fn fail(&mut self, sequence: u64, why: Syndrome) {
        let position = self.position(sequence);
        if let Some(entry) = self.entries.get_mut(position) {
            entry.failure.get_or_insert(why);
            self.failed = true;
        }
    }

    /// The request that the next packet is from, if it may be sent now.
    fn sendable(&self, parameters: &Parameters) -> Option<&Entry> {
        let position = self.position(self.cursor);
        let entry = self.entries.get(position)?;
        let earlier = self.entries.range(..position);
        let fetching = || earlier.clone().filter(|entry| entry.work.fetches()).count();
        let held = self.paused_until.is_some()
            || self.cursor - self.acknowledged >= WINDOW
            || entry.failure.is_some()
            || entry.work.fenced && fetching() > 0
            || entry.work.fetches() && fetching() >= parameters.own_reads;
        (!held).then_some(entry)
    }

    /// Makes the next packet. Data is read only now, and again if the packet is sent again.
    pub fn next_packet(&mut self, local: &Local) -> Checked<Option<Outgoing>> {
        let Some(entry) = self.sendable(local.parameters) else {
            return Ok(None);
        };
        let next = match entry.work.fetches() {
            true => entry.sequence.end,
            false => self.cursor + 1,
        };
        let packet = entry.packet(self.cursor, local);
        let packet = packet.inspect_err(|fault| self.fail(self.cursor, syndrome(fault)))?;
        (self.cursor, self.fresh) = (next, self.fresh.max(next));
        if !local.parameters.transport.is_reliable() {
            self.acknowledged = next;
        } else if self.timeout_at.is_none() {
            self.start_timer(local);
        }
        Ok(packet)
    }

    fn start_timer(&mut self, local: &Local) {
        let timeout = local.parameters.ack_timeout;
        self.timeout_at = timeout
            .filter(|_| self.acknowledged < self.cursor)
            .map(|timeout| local.host.now + timeout);
    }

    pub fn check_timers(&mut self, now: Instant, parameters: &Parameters) {
        self.paused_until.take_if(|until| *until <= now);
        if self.timeout_at.is_some_and(|at| at <= now) {
            self.retry(parameters);
        }
    }

    /// Whether its last retry has timed out.
    pub fn is_giving_up(&self, now: Instant, parameters: &Parameters) -> bool {
        self.retries >= parameters.retries && self.timeout_at.is_some_and(|at| at <= now)
    }

    /// Sends all that is unacknowledged again, with every retry left.
    pub fn start_over(&mut self) {
        self.retries = 0;
        self.rewind();
    }

    fn rewind(&mut self) {
        (self.cursor, self.timeout_at) = (self.acknowledged, None);
    }

    fn retry(&mut self, parameters: &Parameters) {
        if self.retries >= parameters.retries {
            self.fail(self.acknowledged, Syndrome::RetriesExceeded);
        }
        self.retries += 1;
        self.rewind();
    }

    fn pause(&mut self, timer: u8, local: &Local) {
        let limit = local.parameters.rnr_retries;
        if limit.is_some_and(|limit| self.rnr_retries >= limit) {
            self.fail(self.acknowledged, Syndrome::RnrRetriesExceeded);
        }
        // The peer has answered, so it is there.
        (self.retries, self.rnr_retries) = (0, self.rnr_retries.saturating_add(1));
        self.paused_until = Some(local.host.now + rnr_delay(timer));
        self.rewind();
    }

    fn advance(&mut self, to: u64, local: &Local) {
        if to > self.acknowledged {
            (self.acknowledged, self.cursor) = (to, self.cursor.max(to));
            (self.retries, self.rnr_retries) = (0, 0);
            self.start_timer(local);
        }
    }

    /// Takes all packets before `sequence` as received. Returns false if it has to stop short at a
    /// read or an atomic operation, whose response must then be lost.
    fn acknowledge_before(&mut self, sequence: u64, local: &Local) -> bool {
        let mut waiting = self.entries.range(self.position(self.acknowledged)..);
        let unanswered = waiting.find(|entry| entry.work.fetches());
        let limit = unanswered.map_or(u64::MAX, |entry| {
            entry.sequence.start.max(self.acknowledged)
        });
        self.advance(sequence.min(limit), local);
        sequence <= limit
    }

    /// Takes a response. Returns the fault if a local buffer could not take its data.
    pub fn hear(&mut self, psn: u32, response: Response, payload: &[u8], local: &Local) -> Checked {
        let sequence = self.acknowledged + u64::from(distance24(psn, self.acknowledged as u32));
        if sequence >= self.fresh {
            return Ok(());
        }
        let is_ack = response == Response::Answer(Answer::Ack);
        if !self.acknowledge_before(sequence + u64::from(is_ack), local) {
            // The responses behind this one will show the same gap.
            if self.retries == 0 {
                self.retry(local.parameters);
            }
            return Ok(());
        }
        match response {
            Response::Answer(Answer::Ack) => {}
            Response::Answer(Answer::NotReady(timer)) => self.pause(timer, local),
            Response::Answer(Answer::OutOfSequence) => self.retry(local.parameters),
            Response::Answer(Answer::Refused(refusal)) => self.fail(
                sequence,
                match refusal {
                    Refusal::InvalidRequest => Syndrome::RemoteInvalidRequest,
                    Refusal::Access => Syndrome::RemoteAccess,
                    Refusal::Operation => Syndrome::RemoteOperation,
                },
            ),
            Response::Data { .. } | Response::Original(_) => {
                let entry = &self.entries[self.position(sequence)];
                let stored = entry.store(sequence, response, payload, local);
                match stored.inspect_err(|fault| self.fail(sequence, syndrome(fault)))? {
                    true => self.advance(sequence + 1, local),
                    false => self.fail(sequence, Syndrome::BadResponse),
                }
            }
        }
        Ok(())
    }
}
