// SPDX-License-Identifier: MIT OR Apache-2.0

//! The context of an event queue, and its doorbell in Tavor mode.

use super::{
    layout::Layout,
    profile::{EQS, VECTORS},
    regions::entry_ring,
};
use crate::{
    engine::{
        Host,
        eq::{Arming, Eq, Line},
        hca::Hca,
        hcr::Command,
        tables::Kind,
    },
    fields::{Fields, MASK_24},
    rules::{Checked, fault, require},
};

const LOG_MAX_EQES: u8 = 22;
/// Below this, the interrupt field is the number of a pin.
const FIRST_VECTOR: u8 = 128;

const ARM: u32 = 2;
const DISARM_CQ: u32 = 3;
const SET_CONSUMER: u32 = 4;

pub fn create(host: &Host, hca: &mut Hca, layout: &Layout, pin: u8, command: &Command) -> Checked {
    let eqn = command.modifier;
    require!(eqn < EQS, ReservedIndex, "the card has no EQ {eqn:#x}");
    hca.check_new(host, Kind::Eq, eqn)?;
    let context: [u8; 64] = command.read_mailbox(host)?;
    let state = context[2] & 0xf;
    let (arming, pd, doorbell_page) = match layout.records {
        Some(_) => (Arming::parse(state, 8)?, context.low24(24), None),
        None => (
            Arming::parse(state, 0)?,
            context.low24(16),
            Some(hca.tables.check_doorbell_page(context.low24(12))?),
        ),
    };
    let line = match context[23].checked_sub(FIRST_VECTOR) {
        None => Line::Pin {
            named: context[23],
            actual: pin,
        },
        Some(vector) => {
            require!(
                u16::from(vector) < VECTORS,
                InterruptVector,
                "the card has no vector {vector}"
            );
            Line::Message(vector.into())
        }
    };
    let (ring, footprint) = entry_ring(host, hca, layout, &context, pd, LOG_MAX_EQES)?;
    let eq = Eq {
        ring,
        footprint,
        line,
        arming,
        doorbell_page,
        consumer: 0,
    };
    hca.eqs.queues.insert(eqn, eq);
    Ok(())
}

pub fn ring_tavor(
    host: &mut Host,
    hca: &mut Hca,
    page: u32,
    request: u32,
    parameter: u32,
) -> Checked {
    let eqn = request & MASK_24;
    let eq = hca.eqs.rung(eqn)?;
    require!(
        eq.doorbell_page == Some(page),
        DoorbellPage,
        "EQ {eqn:#x} was rung through UAR {page}"
    );
    let (size, consumer) = (eq.ring.size, eq.consumer);
    match request >> 24 {
        ARM => {
            hca.eqs.arm(host, eqn)?;
            hca.cqs.check_disarmed(eqn, consumer)
        }
        DISARM_CQ => {
            hca.cqs.disarm(eqn, parameter & MASK_24);
            Ok(())
        }
        SET_CONSUMER => {
            require!(
                parameter < size,
                ConsumerIndex,
                "index {parameter:#x} in an EQ of {size} entries"
            );
            hca.eqs.publish(
                host,
                eqn,
                consumer + parameter.wrapping_sub(consumer) % size,
            )
        }
        other => Err(fault!(DoorbellFormat, "EQ {eqn:#x}: command {other}")),
    }
}
