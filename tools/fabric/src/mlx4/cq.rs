// SPDX-License-Identifier: MIT OR Apache-2.0

//! The contexts and entries of completion queues.

use std::time::Duration;

use super::{layout::Layout, ring::entry_ring};
use crate::{
    engine::{
        Host,
        completion::{Arrival, Completion, Ending},
        cq::{Cq, Records},
        hca::Hca,
        hcr::{Command, Outcome, Status},
        notify::Moderation,
        offload::{Transport, Verdict},
        tables::Kind,
    },
    fields::Fields,
    rules::{Checked, fault, require},
};

const IS_SEND: u8 = 0x40;
const OPCODE_RESIZE: u8 = 0x16;
const OPCODE_ERROR: u8 = 0x1e;

pub fn encode(completion: &Completion, mut entry: [u8; 32]) -> [u8; 32] {
    entry.put32(0, completion.qpn);
    entry.put16(24, completion.wqe as u16);
    match &completion.ending {
        Ending::Sent { opcode, length } => {
            length.inspect(|&length| entry.put32(20, length));
            entry[31] = IS_SEND | opcode;
        }
        Ending::Received(arrival) => {
            let Arrival {
                base, checksums, ..
            } = arrival;
            let word = arrival.immediate.or(arrival.invalidated);
            entry.put32(4, word.unwrap_or(arrival.pkey_index as u32));
            entry.put32(8, arrival.source_qp);
            entry[8] = (u8::from(base.grh.is_some()) << 7) | arrival.path_bits;
            entry.put16(12, u16::from(base.sl) << 12);
            entry.put16(14, base.slid);
            entry.put32(16, u32::from(checksums.as_ref().map_or(0, ip_status)) << 16);
            entry.put32(20, arrival.length);
            entry.put16(26, checksums.as_ref().map_or(0, |verdict| verdict.sum));
            entry[31] = match arrival.immediate {
                _ if arrival.is_write => 0,
                _ if arrival.invalidated.is_some() => 3,
                None => 1,
                Some(_) => 2,
            };
        }
        Ending::SendFailed(syndrome) | Ending::ReceiveFailed(syndrome) => {
            let is_send = matches!(completion.ending, Ending::SendFailed(_));
            entry.put(26, &[0, *syndrome as u8]);
            entry[31] = OPCODE_ERROR | if is_send { IS_SEND } else { 0 };
        }
    }
    if let Some(srqn) = completion.xrc_srq {
        entry.put(9, &srqn.to_be_bytes()[1..]);
    }
    entry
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

fn moderation(context: &[u8; 64]) -> Moderation {
    Moderation {
        period: Duration::from_micros(context.be16(16).into()),
        count: context.be16(18),
    }
}

pub fn create(host: &Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Checked {
    let cqn = command.modifier;
    hca.check_new(host, Kind::Cq, cqn)?;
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
    let eqn = hca.eqs.check_exists(context[23].into())?;
    let page = hca.tables.check_doorbell_page(context.low24(12))?;
    let (ring, footprint) = entry_ring(host, &hca.tables, &context, layout.cqe_size, 0)?;
    let records = Records {
        consumer: record,
        arming: record + 4,
        sequence_shift: 28,
        command_shift: 24,
    };
    let mut cq = Cq::new(ring, footprint, eqn, page, Some(records));
    cq.notifier.moderation = moderation(&context);
    hca.cqs.queues.insert(cqn, cq);
    Ok(())
}

pub fn modify(host: &mut Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Outcome {
    let cq = hca.cqs.get(command.modifier)?;
    let context: [u8; 64] = command.read_mailbox(host)?;
    match command.op_modifier {
        // Resize. A marker in the old ring tells the driver where the new one takes over.
        0 => {
            let (ring, footprint) = entry_ring(
                host,
                &hca.tables,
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
            (cq.ring, cq.footprint) = (ring, footprint);
        }
        1 => cq.notifier.moderation = moderation(&context),
        other => return Err(fault!(CommandParameter, "op-modifier {other}").into()),
    }
    Ok(())
}
