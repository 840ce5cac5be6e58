// SPDX-License-Identifier: MIT OR Apache-2.0

//! A request that is under way: the packets that it sends, and the responses that it takes.

use std::ops::Range;

use super::{
    Outgoing,
    parameters::Parameters,
    work::{Operation, Work},
};
use crate::{
    engine::{
        Host,
        completion::Syndrome,
        payload::Payload,
        regions::{Domain, Regions},
    },
    link::connected::{Header, Part, Request, Response},
    rules::Checked,
};

/// How often a packet asks for an ACK within a message.
const ACK_INTERVAL: u64 = 16;

/// What the requester needs of its card and QP.
pub struct Local<'a> {
    pub host: &'a Host,
    pub regions: &'a Regions,
    pub domain: Domain,
    pub parameters: &'a Parameters,
}

/// A request that has been fetched, and not completed.
pub struct Entry {
    /// As in [`SendWqe`](crate::engine::queues::SendWqe).
    pub id: u32,
    pub opens_chain: bool,
    pub work: Work,
    /// It is reported once those before it have finished, and nothing after it is sent.
    pub failure: Option<Syndrome>,
    pub sequence: Range<u64>,
}

impl Entry {
    /// Where in the message the packet with this sequence number starts.
    fn offset(&self, sequence: u64, parameters: &Parameters) -> usize {
        (sequence - self.sequence.start) as usize * parameters.mtu
    }

    pub fn packet(&self, sequence: u64, local: &Local) -> Checked<Option<Outgoing>> {
        let offset = self.offset(sequence, local.parameters);
        let (first, last) = (offset == 0, sequence + 1 == self.sequence.end);
        let part = Part {
            first,
            last,
            immediate: self.work.immediate.filter(|_| last),
            invalidate: self.work.invalidate.filter(|_| last),
        };
        let read = |payload: &Payload| {
            let length = local.parameters.mtu.min(payload.length - offset);
            payload.read(local.host, local.regions, local.domain, offset, length)
        };
        let (request, payload) = match &self.work.operation {
            Operation::Nothing | Operation::ChangeKey(_) => return Ok(None),
            Operation::Send(payload) => (Request::Send(part), read(payload)?),
            Operation::Write(target, payload) => (
                Request::Write(part, first.then_some(*target)),
                read(payload)?,
            ),
            Operation::Read(target, _) => (Request::Read(target.after(offset)), Vec::new()),
            Operation::Atomic(target, atomic, _) => (Request::Atomic(*target, *atomic), Vec::new()),
        };
        let srq = self.work.remote_srq;
        Ok(Some(Outgoing {
            header: Header::Request { request, srq },
            psn: sequence as u32,
            solicited: self.work.solicited && last,
            wants_ack: local.parameters.transport.is_reliable()
                && (last || sequence % ACK_INTERVAL == 0),
            payload,
        }))
    }

    /// Writes a response to the request's buffers. Returns whether it was the one that is due.
    pub fn store(
        &self,
        sequence: u64,
        response: Response,
        payload: &[u8],
        local: &Local,
    ) -> Checked<bool> {
        let offset = self.offset(sequence, local.parameters);
        let scatter = |buffers, data: &[u8]| {
            local
                .regions
                .scatter(local.host, local.domain, buffers, offset, data)
        };
        match (&self.work.operation, response) {
            (Operation::Read(target, buffers), Response::Data { .. }) => {
                let due = local.parameters.mtu.min(target.length as usize - offset);
                Ok(payload.len() == due && scatter(buffers, payload)?)
            }
            // The card keeps such numbers in the host's byte order, as INIT_HCA has told it.
            (Operation::Atomic(.., buffers), Response::Original(value)) => {
                scatter(buffers, &value.to_le_bytes())
            }
            _ => Ok(false),
        }
    }
}
