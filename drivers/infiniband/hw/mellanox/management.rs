// SPDX-License-Identifier: GPL-2.0

//! The management agents in a card's firmware, which see only what the host hands them.

use crate::{
    command::{Command, Commands, Failure, Request, Status},
    commands, layout,
    layout::{Encode, Layout},
};
use ib_core::{
    device::NodeDescription,
    driver::{MadOutcome, MadRequest, GRH_LEN, MAD_LEN},
};
use ib_wire::Lid;
use kernel::prelude::*;

mod queries;

pub use queries::{Agent, Node};

const CLASS_SUBNET: u8 = 0x01;
const CLASS_PERFORMANCE: u8 = 0x04;
const CLASS_VENDOR_1: u8 = 0x09;
const CLASS_VENDOR_2: u8 = 0x0a;
const CLASS_CONGESTION: u8 = 0x21;
const CLASS_SUBNET_DIRECTED: u8 = 0x81;

const GET: u8 = 0x01;
const SET: u8 = 0x02;
const TRAP_REPRESS: u8 = 0x07;
const GET_RESPONSE: u8 = 0x81;

const NODE_DESCRIPTION: u16 = 0x10;
const SL_TO_VL_TABLE: u16 = 0x17;
const SM_INFO: u16 = 0x20;

/// In the status of a directed-route packet: it is on its way back.
const RETURNING: u16 = 0x8000;
const SMP_DATA: usize = 64;

const IGNORE_KEYS: u8 = 0b011;
const HAS_ARRIVAL: u8 = 0b100;

type Mad = [u8; MAD_LEN];

layout! {
    struct Header[24] {
        0x00 => base_version: u8,
        0x01 => class: u8,
        0x02 => class_version: u8,
        0x03 => method: u8,
        0x04 => status: u16,
        0x10 => attribute: u16,
        0x14 => modifier: u32,
    }

    /// A datagram, and how it arrived, from which the firmware makes a trap if its key is wrong.
    struct Delivery[0x200] {
        0x000 => mad: Mad,
        0x100 => local_qpn: u32,
        0x108 => source_qpn: u32,
        0x10c => sl: u8,
        0x10d => grh_and_path_bits: u8,
        0x112 => pkey_index: u16,
        0x140 => grh: [u8; GRH_LEN],
    }
}

commands! {
    struct MadIfc { delivery: Delivery, port: u8, source: Lid, flags: u8 }
        = (0x024, "MAD_IFC") -> Mad,
        |this| Request::mailbox(&this.delivery)
            .on((u32::from(this.source.0) << 16) | u32::from(this.port))
            .variant(this.flags);
}

impl Header {
    fn is_subnet_management(&self) -> bool {
        matches!(self.class, CLASS_SUBNET | CLASS_SUBNET_DIRECTED)
    }

    fn is_for_firmware(&self) -> bool {
        match self.class {
            CLASS_SUBNET | CLASS_SUBNET_DIRECTED => {
                matches!(self.method, GET | SET | TRAP_REPRESS) && self.attribute != SM_INFO
            }
            CLASS_PERFORMANCE | CLASS_VENDOR_1 | CLASS_VENDOR_2 | CLASS_CONGESTION => {
                matches!(self.method, GET | SET)
            }
            _ => false,
        }
    }

    fn is_success(&self) -> bool {
        self.status & !RETURNING == 0
    }
}

impl MadIfc {
    /// A datagram from this host, which has no sender to blame for a wrong key.
    fn local(port: u8) -> Self {
        Self {
            delivery: Delivery::ZERO,
            port,
            source: Lid(0),
            flags: IGNORE_KEYS,
        }
    }

    fn new(request: &MadRequest<'_>, header: &Header) -> Self {
        let mut this = Self::local(request.port.get());
        let delivery = &mut this.delivery;
        delivery.mad = *request.mad;
        if let Some(work) = request.received {
            delivery.local_qpn = u32::from(!header.is_subnet_management());
            delivery.source_qpn = work.source_qpn.get();
            delivery.sl = work.sl.get() << 4;
            delivery.grh_and_path_bits = (u8::from(work.has_grh) << 7) | work.dlid_path_bits.get();
            delivery.pkey_index = work.pkey_index;
            delivery.grh = request.grh.copied().unwrap_or(Layout::ZERO);
            this.source = work.source_lid;
            this.flags = HAS_ARRIVAL | if request.ignore_keys { IGNORE_KEYS } else { 0 };
        }
        this
    }
}

/// Offers a datagram to the firmware. The node's description is the host's to answer with.
pub fn process(
    commands: &Commands,
    request: &MadRequest<'_>,
    description: &NodeDescription,
    reply: &mut Mad,
) -> Result<MadOutcome> {
    let question = Header::decode(request.mad);
    if !question.is_for_firmware() {
        return Ok(MadOutcome::NotHandled);
    }
    *reply = match commands.attempt(&MadIfc::new(request, &question)) {
        Ok(_) if question.method == TRAP_REPRESS => return Ok(MadOutcome::Consumed),
        Ok(answer) => answer,
        Err(Failure::Refused(Status::BAD_PACKET)) => return Ok(MadOutcome::Consumed),
        Err(failure) => return Err(commands.report(MadIfc::NAME, failure)),
    };

    let mut answer = Header::decode(reply);
    if answer.is_subnet_management()
        && answer.is_success()
        && (answer.method, answer.attribute) == (GET_RESPONSE, NODE_DESCRIPTION)
    {
        description.encode_at(reply, SMP_DATA);
    }
    if question.class == CLASS_SUBNET_DIRECTED {
        answer.status |= RETURNING;
        answer.encode(reply);
    }
    Ok(MadOutcome::Replied)
}

/// The port's new virtual lanes, as in [`Agent::lanes`], if `request` has just set them.
pub fn lanes_set_by(request: &Mad, reply: &Mad) -> Option<u64> {
    let question = Header::decode(request);
    let sets_lanes = question.is_subnet_management()
        && (question.method, question.attribute) == (SET, SL_TO_VL_TABLE);
    (sets_lanes && Header::decode(reply).is_success()).then(|| u64::decode_at(request, SMP_DATA))
}
