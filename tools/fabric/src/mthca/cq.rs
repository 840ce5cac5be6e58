// SPDX-License-Identifier: MIT OR Apache-2.0

//! The contexts and entries of completion queues, and their doorbell in Tavor mode.

use super::{
    layout::Layout,
    profile::LOG_MAX_CQES,
    records::{Claim, Purpose},
    regions::entry_ring,
};
use crate::{
    engine::{
        Host,
        completion::{Arrival, Completion, Ending},
        cq::{Cq, Records},
        hca::Hca,
        hcr::{Command, Outcome, Status},
        tables::Kind,
    },
    fields::{Fields, MASK_24},
    rules::{Checked, Fault, fault, require},
};

const IS_SEND: u8 = 0x80;
const OPCODE_RECEIVE_ERROR: u8 = 0xfe;
const OPCODE_SEND_ERROR: u8 = 0xff;

const ADVANCE: u32 = 1;
const ARM_ANY: u32 = 2;
const ARM_SOLICITED: u32 = 3;

pub fn encode(completion: &Completion, mut entry: [u8; 32]) -> [u8; 32] {
    entry.put32(0, completion.qpn);
    entry.put32(24, completion.wqe);
    match &completion.ending {
        Ending::Sent { opcode, length } => {
            length.inspect(|&length| entry.put32(20, length));
            entry.put(28, &[*opcode, IS_SEND]);
        }
        Ending::Received(arrival) => {
            let Arrival {
                base, checksums, ..
            } = arrival;
            entry.put32(8, arrival.source_qp);
            // The checksum's halves are in bytes that the first chip left spare.
            [entry[4], entry[8]] = checksums
                .as_ref()
                .map_or(0, |verdict| verdict.sum)
                .to_be_bytes();
            let header_ok = checksums.as_ref().is_some_and(|verdict| verdict.header_ok);
            entry[12] = (base.sl << 4) | u8::from(header_ok);
            entry[13] = (u8::from(base.grh.is_some()) << 7) | arrival.path_bits;
            entry.put16(14, base.slid);
            entry.put32(
                16,
                arrival
                    .immediate
                    .unwrap_or((arrival.pkey_index as u32) << 16),
            );
            entry.put32(20, arrival.length);
            // A receive completes with the opcode of its last packet.
            entry.put(28, &[base.opcode, 0]);
        }
        Ending::SendFailed(syndrome) | Ending::ReceiveFailed(syndrome) => {
            let is_send = matches!(completion.ending, Ending::SendFailed(_));
            entry.put(16, &[*syndrome as u8, 0]);
            entry.put16(18, completion.doorbells);
            entry[28] = if is_send {
                OPCODE_SEND_ERROR
            } else {
                OPCODE_RECEIVE_ERROR
            };
        }
    }
    entry
}

pub fn create(host: &Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Checked {
    let cqn = command.modifier & MASK_24;
    hca.check_new(host, Kind::Cq, hca.tables.index(Kind::Cq, cqn))?;
    let context: [u8; 64] = command.read_mailbox(host)?;
    require!(
        context.low24(48) == cqn,
        CommandParameter,
        "the context of CQ {cqn:#x} has another number"
    );
    let eqn = hca.eqs.check_exists(context[23].into())?;
    let page = hca.tables.check_doorbell_page(context.low24(12))?;
    let (ring, mut footprint) =
        entry_ring(host, hca, layout, &context, context.low24(24), LOG_MAX_CQES)?;
    let mut records = None;
    if let Some(area) = layout.records {
        let mut claim = Claim {
            area,
            page,
            number: cqn,
            footprint: &mut footprint,
        };
        let consumer = claim.record(host, hca, Purpose::CqConsumer, context.be32(52))?;
        let arming = claim.record(host, hca, Purpose::CqArming, context.be32(56))? + 4;
        let index = host.memory.acquire(consumer)?;
        require!(
            index == 0,
            RecordReset,
            "the consumer index of a new CQ is {index:#x}"
        );
        records = Some(Records {
            consumer,
            arming,
            sequence_shift: 3,
            command_shift: 0,
        });
    } else {
        // The EQ for its errors.
        hca.eqs.check_exists(context[19].into())?;
    }
    let mut cq = Cq::new(ring, footprint, eqn, page, records);
    cq.context = context;
    hca.cqs.queues.insert(cqn, cq);
    Ok(())
}

/// Entries that are still in the old ring are the driver's to move.
pub fn resize(host: &Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Outcome {
    require!(
        command.op_modifier == 1,
        CommandParameter,
        "the card has no CQ moderation"
    );
    let mailbox: [u8; 64] = command.read_mailbox(host)?;
    let mut context = hca.cqs.get(command.modifier)?.context;
    context.put(4, &mailbox[4..13]);
    context.put(28, &mailbox[28..32]);
    let (mut ring, footprint) =
        entry_ring(host, hca, layout, &context, context.low24(24), LOG_MAX_CQES)?;
    let cq = hca.cqs.get(command.modifier)?;
    let waiting = cq.unconsumed(host)?;
    if waiting >= ring.size {
        return Err(Status::BadSize.into());
    }
    ring.producer = cq.ring.producer;
    if layout.records.is_none() {
        ring.producer %= cq.ring.size;
        cq.consumer = ring.producer.wrapping_sub(waiting) & MASK_24;
    }
    (cq.ring, cq.footprint.region) = (ring, footprint.region);
    Ok(())
}

pub fn ring_tavor(host: &Host, hca: &mut Hca, page: u32, request: u32, parameter: u32) -> Checked {
    let cqn = request & MASK_24;
    let in_cq = |fault: Fault| fault.during(format_args!("CQ {cqn:#x}"));
    match request >> 24 {
        ADVANCE => {
            advance(host, hca.cqs.rung(page, cqn)?, parameter.wrapping_add(1)).map_err(in_cq)
        }
        command @ (ARM_ANY | ARM_SOLICITED) => {
            hca.cqs
                .arm_as_published(host, page, cqn, command == ARM_SOLICITED)
        }
        other => Err(in_cq(fault!(DoorbellFormat, "command {other}"))),
    }
}

fn advance(host: &Host, cq: &mut Cq, count: u32) -> Checked {
    let waiting = cq.unconsumed(host)?;
    require!(
        (1..=waiting).contains(&count),
        ConsumerIndex,
        "{count} of {waiting} entries were consumed"
    );
    let first = cq.consumer;
    cq.consumer = (first + count) & MASK_24;
    cq.ring.check_handed_back(host, first, count)
}
