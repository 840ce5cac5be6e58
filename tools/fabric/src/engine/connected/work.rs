// SPDX-License-Identifier: MIT OR Apache-2.0

//! A send request of a connected QP, as its WQE gives it.

use super::parameters::Parameters;
use crate::{
    engine::{
        payload::Payload,
        regions::{RemoteAccess, Segment},
        wqe::*,
    },
    fields::Fields,
    link::connected::{ATOMIC_SIZE, Atomic, Target},
    rules::{Checked, fault, require},
};

#[derive(Default)]
pub enum Operation {
    #[default]
    Nothing,
    ChangeKey(KeyChange),
    Send(Payload),
    Write(Target, Payload),
    Read(Target, Vec<Segment>),
    Atomic(Target, Atomic, Vec<Segment>),
}

#[derive(Default)]
pub struct Work {
    pub operation: Operation,
    pub opcode: u8,
    pub immediate: Option<u32>,
    pub invalidate: Option<u32>,
    pub remote_srq: u32,
    pub signalled: bool,
    pub solicited: bool,
    pub fenced: bool,
}

impl Work {
    pub fn parse(mut request: SendRequest, parameters: &Parameters) -> Checked<Self> {
        let (opcode, reliable) = (request.opcode, parameters.transport.is_reliable());
        let most = parameters.max_message;
        let operation = match opcode {
            OPCODE_NOP => Operation::Nothing,
            OPCODE_SEND | OPCODE_SEND_WITH_IMMEDIATE => {
                Operation::Send(Payload::parse(&mut request, most)?)
            }
            OPCODE_SEND_WITH_INVALIDATE if reliable && request.invalidate.is_some() => {
                Operation::Send(Payload::parse(&mut request, most)?)
            }
            OPCODE_WRITE | OPCODE_WRITE_WITH_IMMEDIATE => {
                let target = remote_address(&mut request, parameters, RemoteAccess::Write)?;
                let payload = Payload::parse(&mut request, most)?;
                Operation::Write(target(payload.length), payload)
            }
            OPCODE_READ if reliable => {
                let target = remote_address(&mut request, parameters, RemoteAccess::Read)?;
                let buffers = Payload::parse(&mut request, most)?;
                Operation::Read(target(buffers.length), buffers.scatter_list()?)
            }
            OPCODE_COMPARE_AND_SWAP | OPCODE_FETCH_AND_ADD if reliable => {
                let target = remote_address(&mut request, parameters, RemoteAccess::Atomic)?;
                let operands = request.take(UNIT)?;
                let (new, expected) = (operands.be64(0), operands.be64(8));
                let atomic = match opcode {
                    OPCODE_COMPARE_AND_SWAP => Atomic::Swap { expected, new },
                    _ => Atomic::Add(new),
                };
                let (buffers, size) = (Payload::parse(&mut request, most)?, ATOMIC_SIZE as usize);
                require!(
                    buffers.length >= size,
                    SendLength,
                    "{} bytes for the result of an atomic operation",
                    buffers.length
                );
                Operation::Atomic(target(size), atomic, buffers.scatter_list()?)
            }
            _ => Operation::ChangeKey(request.key_change.ok_or_else(|| {
                let transport = parameters.transport;
                fault!(WqeFormat, "opcode {opcode:#x} on transport {transport:?}")
            })?),
        };
        Ok(Self {
            operation,
            opcode,
            immediate: request.immediate(),
            invalidate: request.invalidate,
            remote_srq: request.remote_srq(),
            signalled: request.signalled,
            solicited: request.solicited(),
            fenced: request.fenced,
        })
    }

    /// How many sequence numbers it takes. A read takes one for each packet of its response.
    pub fn packets(&self, parameters: &Parameters) -> u32 {
        match &self.operation {
            Operation::Nothing | Operation::ChangeKey(_) => 0,
            Operation::Send(payload) | Operation::Write(_, payload) => {
                parameters.packets(payload.length)
            }
            Operation::Read(target, _) => parameters.packets(target.length as usize),
            Operation::Atomic(..) => 1,
        }
    }

    pub fn key_change(&self) -> Option<KeyChange> {
        match self.operation {
            Operation::ChangeKey(change) => Some(change),
            _ => None,
        }
    }

    /// Whether it needs a response of its own, for which no later ACK can stand.
    pub fn fetches(&self) -> bool {
        matches!(self.operation, Operation::Read(..) | Operation::Atomic(..))
    }
}

/// Takes the remote address segment. The target's length follows from the segments after it.
fn remote_address(
    request: &mut SendRequest,
    parameters: &Parameters,
    access: RemoteAccess,
) -> Checked<impl Fn(usize) -> Target + use<>> {
    require!(
        parameters.own_rights.allow(access),
        WqeFormat,
        "the QP's context does not allow opcode {:#x}",
        request.opcode
    );
    let segment = request.take(UNIT)?;
    let (address, key) = (segment.be64(0), segment.be32(8));
    Ok(move |length| Target {
        address,
        key,
        length: length as u32,
    })
}
