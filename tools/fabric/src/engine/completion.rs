// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a completion says, whatever its format.

use super::offload::Verdict;
use crate::{
    link::Datagram,
    rules::{Fault, Rule},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Syndrome {
    Length = 0x01,
    QpOperation = 0x02,
    Protection = 0x04,
    Flushed = 0x05,
}

/// How a completion reports a request that broke a rule.
pub fn syndrome(fault: &Fault) -> Syndrome {
    match fault.rule {
        Rule::SendLength => Syndrome::Length,
        Rule::MemoryKey
        | Rule::ReservedLkey
        | Rule::MttPresent
        | Rule::DmaAddress
        | Rule::ScatterList => Syndrome::Protection,
        _ => Syndrome::QpOperation,
    }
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
    /// The request's count or address, as its queue gave it.
    pub wqe: u32,
    /// If it failed with the rest of its chain: how many later doorbells that spans.
    pub doorbells: u16,
    pub ending: Ending<'a>,
}

impl Completion<'_> {
    pub fn is_solicited(&self) -> bool {
        match self.ending {
            Ending::Sent { .. } => false,
            Ending::Received { headers, .. } => headers.solicited,
            Ending::SendFailed(_) | Ending::ReceiveFailed(_) => true,
        }
    }
}
