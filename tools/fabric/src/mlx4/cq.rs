// SPDX-License-Identifier: MIT OR Apache-2.0

//! Completion queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    eq::{Eqs, Event},
    layout::{Kind, Layout, check_doorbell_page},
    ring::EntryRing,
};
use crate::{
    engine::{
        Host,
        hcr::{Command, Outcome, Status},
        notify::{Moderation, Notifier},
        offload::{Transport, Verdict},
    },
    fields::{Fields, MASK_24, distance24},
    link::Datagram,
    rules::{Checked, Fault, fault, require},
};

const IS_SEND: u8 = 0x40;
const OPCODE_RESIZE: u8 = 0x16;
const OPCODE_ERROR: u8 = 0x1e;
const ARM_SOLICITED: u32 = 1;
const ARM_ANY: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syndrome {
    Length = 0x01,
    QpOperation = 0x02,
    Protection = 0x04,
    Flushed = 0x05,
}

/// What became of a work request.
pub enum Ending<'a> {
    Sent {
        opcode: u8,
    },
    Received {
        headers: &'a Datagram,
        length: u32,
        path_bits: u8,
        pkey_index: usize,
        checksums: Option<Verdict>,
    },
    SendFailed(Syndrome),
    ReceiveFailed(Syndrome),
}

pub struct Completion<'a> {
    pub qpn: u32,
    pub wqe: u16,
    pub ending: Ending<'a>,
}

impl Completion<'_> {
    fn is_solicited(&self) -> bool {
        match self.ending {
            Ending::Sent { .. } => false,
            Ending::Received { headers, .. } => headers.solicited,
            Ending::SendFailed(_) | Ending::ReceiveFailed(_) => true,
        }
    }

    /// Writes the completion's fields over `entry`, which holds junk.
    fn encode(&self, mut entry: [u8; 32]) -> [u8; 32] {
        entry.put32(0, self.qpn);
        entry.put16(24, self.wqe);
        match &self.ending {
            Ending::Sent { opcode } => entry[31] = IS_SEND | opcode,
            Ending::Received {
                headers,
                length,
                path_bits,
                pkey_index,
                checksums,
            } => {
                entry.put32(4, headers.immediate.unwrap_or(*pkey_index as u32));
                entry.put32(
                    8,
                    (u32::from(headers.grh.is_some()) << 31)
                        | (u32::from(*path_bits) << 24)
                        | headers.source_qp,
                );
                entry.put16(12, u16::from(headers.sl) << 12);
                entry.put16(14, headers.slid);
                entry.put32(16, u32::from(checksums.as_ref().map_or(0, ip_status)) << 16);
                entry.put32(20, *length);
                entry.put16(26, checksums.as_ref().map_or(0, |verdict| verdict.sum));
                entry[31] = if headers.immediate.is_some() { 2 } else { 1 };
            }
            Ending::SendFailed(syndrome) | Ending::ReceiveFailed(syndrome) => {
                let is_send = matches!(self.ending, Ending::SendFailed(_));
                entry.put(26, &[0, *syndrome as u8]);
                entry[31] = OPCODE_ERROR | if is_send { IS_SEND } else { 0 };
            }
        }
        entry
    }
}

fn ip_status(verdict: &Verdict) -> u16 {
    const IPV4: u16 = 1 << 6;
    let transport = match verdict.transport {
        Some(Transport::Tcp) => 1 << 10,
        Some(Transport::Udp) => 1 << 11,
        None => 0,
    };
    IPV4 | (u16::from(verdict.fragment) << 7) | transport | (u16::from(verdict.header_ok) << 12)
}

pub struct Cq {
    pub ring: EntryRing,
    pub eqn: u32,
    doorbell_page: u32,
    /// The bus address of the consumer index, which the arming record follows.
    record: u64,
    notifier: Notifier,
    /// Whether the record lagged behind the previous arming too.
    record_lagged: bool,
    overflowed: bool,
}

impl Cq {
    fn unconsumed(&self, host: &Host) -> Checked<u32> {
        self.ring
            .unconsumed(host.memory.acquire(self.record)? & MASK_24)
    }

    /// The doorbell is posted, so the record may have been written again since; and two CPUs that
    /// arm at once can leave it one behind. But it cannot be blank, or lag twice running.
    fn check_record(&mut self, host: &Host, sequence: u32) -> Checked {
        let record = host.memory.acquire(self.record + 4)?;
        let lags = (record >> 28) & 3 != sequence;
        let lags_again = std::mem::replace(&mut self.record_lagged, lags) && lags;
        let written = matches!((record >> 24) & 7, ARM_SOLICITED | ARM_ANY);
        require!(
            written && !lags_again,
            ArmRecord,
            "the record is {record:#x} at arming number {sequence}"
        );
        Ok(())
    }
}

#[derive(Default)]
pub struct Cqs {
    pub queues: BTreeMap<u32, Cq>,
    /// Those whose event may be due, now or when their moderation period ends.
    stirred: BTreeSet<u32>,
    pub overflows: u32,
}

fn missing(cqn: u32) -> Fault {
    fault!(ObjectState, "CQ {cqn:#x} does not exist")
}

fn moderation(context: &[u8; 64]) -> Moderation {
    Moderation {
        period: Duration::from_micros(context.be16(16).into()),
        count: context.be16(18),
    }
}

impl Cqs {
    pub fn create(
        &mut self,
        host: &Host,
        layout: &Layout,
        eqs: &Eqs,
        command: &Command,
    ) -> Checked {
        let cqn = command.modifier;
        layout.check_new(host, Kind::Cq, cqn, self.queues.contains_key(&cqn))?;
        require!(
            command.op_modifier == 0,
            CommandParameter,
            "initialisation by the driver was not offered"
        );
        let context: [u8; 64] = command.read_mailbox(host)?;
        let record = context.be64(56);
        require!(
            record % 8 == 0,
            DmaAddress,
            "the record at {record:#x} is not aligned"
        );
        let consumer = host.memory.acquire(record)?;
        require!(
            consumer == 0,
            RecordReset,
            "the consumer index of a new CQ is {consumer:#x}"
        );
        let mut cq = Cq {
            eqn: eqs.check_exists(context[23].into())?,
            doorbell_page: check_doorbell_page(context.low24(12))?,
            ring: EntryRing::new(host, layout, &context, layout.cqe_size, 0)?,
            record,
            notifier: Notifier::default(),
            record_lagged: false,
            overflowed: false,
        };
        cq.notifier.moderation = moderation(&context);
        self.queues.insert(cqn, cq);
        Ok(())
    }

    pub fn destroy(&mut self, cqn: u32) -> Checked {
        self.queues
            .remove(&cqn)
            .map(drop)
            .ok_or_else(|| missing(cqn))
    }

    pub fn check_exists(&self, cqn: u32) -> Checked<u32> {
        self.queues
            .get(&cqn)
            .map(|_| cqn)
            .ok_or_else(|| missing(cqn))
    }

    pub fn modify(&mut self, host: &mut Host, layout: &Layout, command: &Command) -> Outcome {
        let cqn = command.modifier;
        let cq = self.queues.get_mut(&cqn).ok_or_else(|| missing(cqn))?;
        let context: [u8; 64] = command.read_mailbox(host)?;
        match command.op_modifier {
            // Resize. A marker in the old ring tells the driver where the new one takes over.
            0 => {
                let ring = EntryRing::new(
                    host,
                    layout,
                    &context,
                    layout.cqe_size,
                    cq.ring.producer.wrapping_add(1),
                )?;
                if cq.unconsumed(host)? >= ring.size.min(cq.ring.size) {
                    return Err(Status::BadSize.into());
                }
                let mut marker: [u8; 32] = host.junk();
                marker[31] = OPCODE_RESIZE;
                cq.ring.push(host, marker)?;
                cq.ring = ring;
            }
            1 => cq.notifier.moderation = moderation(&context),
            other => return Err(fault!(CommandParameter, "op-modifier {other}").into()),
        }
        Ok(())
    }

    pub fn arm(&mut self, host: &mut Host, page: u32, request: u32, consumer: u32) -> Checked {
        let (sequence, kind, cqn) = ((request >> 28) & 3, (request >> 24) & 7, request & MASK_24);
        let cq = self
            .queues
            .get_mut(&cqn)
            .ok_or_else(|| fault!(DoorbellTarget, "CQ {cqn:#x} does not exist"))?;
        require!(
            page == cq.doorbell_page,
            DoorbellPage,
            "CQ {cqn:#x} was armed through UAR {page}"
        );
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

    pub fn complete(&mut self, host: &mut Host, eqs: &mut Eqs, cqn: u32, completion: Completion) {
        let Some(cq) = self.queues.get_mut(&cqn).filter(|cq| !cq.overflowed) else {
            return;
        };
        let outcome = cq.unconsumed(host).and_then(|waiting| {
            cq.overflowed = waiting == cq.ring.size;
            require!(
                !cq.overflowed,
                CqOverflow,
                "all {waiting} entries are unconsumed"
            );
            let entry = completion.encode(host.junk());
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
            let Some(cq) = self.queues.get_mut(&cqn) else {
                return false;
            };
            if cq.notifier.fire(host.now) {
                eqs.post(host, cq.eqn, Event::Completion { cqn });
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
