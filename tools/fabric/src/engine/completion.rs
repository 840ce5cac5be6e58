// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a completion says, whatever its format.

use super::offload::Verdict;
use crate::{
    link::Base,
    rules::{Fault, Rule},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Syndrome {
    Length = 0x01,
    QpOperation = 0x02,
    Protection = 0x04,
    Flushed = 0x05,
    /// Of a bind, a fast registration or an invalidation.
    MemoryManagement = 0x06,
    BadResponse = 0x10,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetriesExceeded = 0x15,
    RnrRetriesExceeded = 0x16,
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
        Rule::FastRegister | Rule::PageList | Rule::LocalInvalidate => Syndrome::MemoryManagement,
        _ => Syndrome::QpOperation,
    }
}

/// A message that has used up a receive request.
pub struct Arrival {
    /// Of its last packet.
    pub base: Base,
    pub source_qp: u32,
    pub immediate: Option<u32>,
    /// The key that it has invalidated.
    pub invalidated: Option<u32>,
    /// Whether its data went where the sender said, and not into the request's buffers.
    pub is_write: bool,
    pub length: u32,
    pub path_bits: u8,
    pub pkey_index: usize,
    pub checksums: Option<Verdict>,
}

/// What became of a work request.
pub enum Ending {
    /// Only a read says how long it was.
    Sent {
        opcode: u8,
        length: Option<u32>,
    },
    Received(Arrival),
    SendFailed(Syndrome),
    ReceiveFailed(Syndrome),
}

pub struct Completion {
    pub qpn: u32,
    /// The request's count or address, as its queue gave it.
    pub wqe: u32,
    /// If it failed with the rest of its chain: how many later doorbells that spans.
    pub doorbells: u16,
    /// The SRQ that the request is from, if the QP does not tell.
    pub xrc_srq: Option<u32>,
    pub ending: Ending,
}

impl Completion {
    pub fn new(qpn: u32, wqe: u32, ending: Ending) -> Self {
        Self {
            qpn,
            wqe,
            doorbells: 0,
            xrc_srq: None,
            ending,
        }
    }

    /// Now and then, makes nonsense of what tells the request.
    pub fn corrupt(&mut self, random: &mut fastrand::Rng) {
        match random.u8(..16) {
            0 => self.qpn = random.u32(..1 << 24),
            1 => self.wqe = random.u32(..),
            _ => {}
        }
    }

    pub fn is_solicited(&self) -> bool {
        match &self.ending {
            Ending::Sent { .. } => false,
            Ending::Received(arrival) => arrival.base.solicited,
            Ending::SendFailed(_) | Ending::ReceiveFailed(_) => true,
        }
    }
}
