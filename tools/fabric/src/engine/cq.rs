// SPDX-License-Identifier: MIT OR Apache-2.0

//! Completion queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::{
    Host, buffer::Footprint, completion::Completion, eq::Eqs, event::Event, notify::Notifier,
    ring::EntryRing,
};
use crate::{
    fields::{MASK_24, distance24},
    rules::{Checked, Fault, fault, require},
};

const ARM_SOLICITED: u32 = 1;
const ARM_ANY: u32 = 2;

/// Writes a completion's fields over an entry that holds junk.
pub type Encoder = fn(&Completion, [u8; 32]) -> [u8; 32];

/// The words in host memory that tell the card what the driver has done with a CQ.
#[derive(Clone, Copy)]
pub struct Records {
    /// The bus addresses of the consumer index and of the arming word.
    pub consumer: u64,
    pub arming: u64,
    /// Where the sequence number and the command are in the arming word.
    pub sequence_shift: u32,
    pub command_shift: u32,
}

pub struct Cq {
    pub ring: EntryRing,
    pub footprint: Footprint,
    pub eqn: u32,
    pub notifier: Notifier,
    /// For a card that needs it again when the queue is resized.
    pub context: [u8; 64],
    doorbell_page: u32,
    /// Without them, doorbells move `consumer`, and each event has to be acknowledged by one.
    records: Option<Records>,
    pub consumer: u32,
    /// Whether the record lagged behind the previous arming too.
    record_lagged: bool,
    overflowed: bool,
}

impl Cq {
    pub fn new(
        ring: EntryRing,
        footprint: Footprint,
        eqn: u32,
        doorbell_page: u32,
        records: Option<Records>,
    ) -> Self {
        Self {
            ring,
            footprint,
            eqn,
            notifier: Notifier::default(),
            context: [0; 64],
            doorbell_page,
            records,
            consumer: 0,
            record_lagged: false,
            overflowed: false,
        }
    }

    pub fn unconsumed(&self, host: &Host) -> Checked<u32> {
        let consumer = match self.records {
            Some(records) => host.memory.acquire(records.consumer)?,
            None => self.consumer,
        };
        self.ring.unconsumed(consumer & MASK_24)
    }

    /// The doorbell is posted, so the record may have been written again since; and two CPUs that
    /// arm at once can leave it one behind. But it cannot be blank, or lag twice running.
    fn check_record(&mut self, host: &Host, sequence: u32) -> Checked {
        let Some(records) = self.records else {
            return Ok(());
        };
        let record = host.memory.acquire(records.arming)?;
        let lags = (record >> records.sequence_shift) & 3 != sequence;
        let lags_again = std::mem::replace(&mut self.record_lagged, lags) && lags;
        let written = matches!(
            (record >> records.command_shift) & 7,
            ARM_SOLICITED | ARM_ANY
        );
        require!(
            written && !lags_again,
            ArmRecord,
            "the record is {record:#x} at arming number {sequence}"
        );
        Ok(())
    }
}

pub struct Cqs {
    /// By their whole numbers.
    pub queues: BTreeMap<u32, Cq>,
    /// Those whose event may be due, now or when their moderation period ends.
    stirred: BTreeSet<u32>,
    /// Those that wait for their event to be acknowledged, with its EQ's producer index after it.
    held: BTreeMap<u32, u32>,
    pub overflows: u32,
    encode: Encoder,
}

fn missing(cqn: u32) -> Fault {
    fault!(ObjectState, "CQ {cqn:#x} does not exist")
}

impl Cqs {
    pub fn new(encode: Encoder) -> Self {
        Self {
            queues: BTreeMap::new(),
            stirred: BTreeSet::new(),
            held: BTreeMap::new(),
            overflows: 0,
            encode,
        }
    }

    pub fn get(&mut self, cqn: u32) -> Checked<&mut Cq> {
        self.queues.get_mut(&cqn).ok_or_else(|| missing(cqn))
    }

    pub fn destroy(&mut self, cqn: u32) -> Checked {
        self.held.remove(&cqn);
        self.queues
            .remove(&cqn)
            .map(drop)
            .ok_or_else(|| missing(cqn))
    }

    /// The queue that a doorbell names.
    pub fn rung(&mut self, page: u32, cqn: u32) -> Checked<&mut Cq> {
        let cq = self
            .queues
            .get_mut(&cqn)
            .ok_or_else(|| fault!(DoorbellTarget, "CQ {cqn:#x} does not exist"))?;
        require!(
            page == cq.doorbell_page,
            DoorbellPage,
            "CQ {cqn:#x} was rung through UAR {page}"
        );
        Ok(cq)
    }

    /// The arming doorbell of a CQ that has records.
    pub fn arm(&mut self, host: &mut Host, page: u32, request: u32, consumer: u32) -> Checked {
        let (sequence, kind, cqn) = ((request >> 28) & 3, (request >> 24) & 7, request & MASK_24);
        let cq = self.rung(page, cqn)?;
        require!(
            matches!(kind, ARM_SOLICITED | ARM_ANY),
            ArmSequence,
            "CQ {cqn:#x}: arming command {kind}"
        );
        let in_cq = |fault: Fault| fault.during(format_args!("CQ {cqn:#x}"));
        if cq.notifier.accepts(sequence).map_err(in_cq)? {
            cq.check_record(host, sequence).map_err(in_cq)?;
            // The index may be laps old by now, but it cannot be ahead.
            let ahead = distance24(cq.ring.producer, consumer) > MASK_24 / 2;
            require!(
                !ahead,
                ConsumerIndex,
                "CQ {cqn:#x} was armed at {consumer:#x}, ahead of the card"
            );
            cq.notifier
                .arm(kind == ARM_SOLICITED, consumer, cq.ring.producer, host.now);
            self.stirred.insert(cqn);
        }
        Ok(())
    }

    /// Arms a CQ that has no records, at the index that its doorbells have published.
    pub fn arm_as_published(
        &mut self,
        host: &Host,
        page: u32,
        cqn: u32,
        solicited_only: bool,
    ) -> Checked {
        let cq = self.rung(page, cqn)?;
        cq.notifier
            .arm(solicited_only, cq.consumer, cq.ring.producer, host.now);
        self.stirred.insert(cqn);
        Ok(())
    }

    /// Acknowledges a CQ's event. The CQ may be gone by the time that the driver sees it.
    pub fn disarm(&mut self, eqn: u32, cqn: u32) {
        if self.queues.get(&cqn).is_some_and(|cq| cq.eqn == eqn) && self.held.remove(&cqn).is_some()
        {
            self.stirred.insert(cqn);
        }
    }

    /// Checks that the events which the driver has consumed from an EQ were acknowledged.
    pub fn check_disarmed(&self, eqn: u32, consumer: u32) -> Checked {
        for (cqn, &after_event) in &self.held {
            require!(
                self.queues[cqn].eqn != eqn || distance24(consumer, after_event) > MASK_24 / 2,
                CqDisarm,
                "CQ {cqn:#x} was not disarmed after its event, and will raise no other"
            );
        }
        Ok(())
    }

    pub fn complete(
        &mut self,
        host: &mut Host,
        eqs: &mut Eqs,
        cqn: u32,
        mut completion: Completion,
    ) {
        let Some(cq) = self.queues.get_mut(&cqn).filter(|cq| !cq.overflowed) else {
            return;
        };
        if host.ailments.corrupts_completions {
            completion.corrupt(&mut host.random);
        }
        let outcome = cq.unconsumed(host).and_then(|waiting| {
            cq.overflowed = waiting >= cq.ring.capacity;
            require!(
                !cq.overflowed,
                CqOverflow,
                "all {waiting} entries are unconsumed"
            );
            let entry = (self.encode)(&completion, host.junk());
            cq.ring.push(host, entry)
        });
        match outcome {
            Ok(()) => {
                cq.notifier
                    .completed(completion.is_solicited(), cq.ring.producer, host.now);
                self.stirred.insert(cqn);
            }
            Err(fault) => host
                .ledger
                .report(fault.during(format_args!("CQ {cqn:#x}"))),
        }
        if cq.overflowed {
            self.overflows += 1;
            eqs.raise(host, Event::CqOverflow { cqn });
        }
    }

    /// Raises the completion events that are due.
    pub fn notify(&mut self, host: &mut Host, eqs: &mut Eqs) {
        self.stirred.retain(|&cqn| {
            let Some(cq) = self
                .queues
                .get_mut(&cqn)
                .filter(|_| !self.held.contains_key(&cqn))
            else {
                return false;
            };
            let is_delayed = cq.notifier.is_delaying();
            if cq.notifier.fire(host.now) {
                host.stats.delayed_events += u64::from(is_delayed);
                eqs.post(host, cq.eqn, Event::Completion { cqn });
                if let (None, Some(eq)) = (cq.records, eqs.queues.get(&cq.eqn)) {
                    self.held.insert(cqn, eq.ring.producer);
                }
            }
            cq.notifier.deadline().is_some()
        });
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.stirred
            .iter()
            .filter_map(|cqn| self.queues.get(cqn)?.notifier.deadline())
            .min()
    }
}
