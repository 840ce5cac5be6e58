// SPDX-License-Identifier: MIT OR Apache-2.0

//! The states of a queue pair, and the commands that move it between them.

/// Numbered as in a QP context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendError = 4,
    SendDrained = 5,
    Error = 6,
}

impl QpState {
    pub fn receives(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Transition {
    /// `None` if it is legal in every state.
    pub from: Option<QpState>,
    pub to: QpState,
}

impl Transition {
    pub fn from_opcode(opcode: u16) -> Option<Self> {
        use QpState::*;
        let (from, to) = match opcode {
            0x19 => (Some(Reset), Init),
            0x1a => (Some(Init), ReadyToReceive),
            0x1b => (Some(ReadyToReceive), ReadyToSend),
            0x1c => (Some(ReadyToSend), ReadyToSend),
            0x1d => (Some(SendError), ReadyToSend),
            0x1e => (None, Error),
            0x1f => (Some(ReadyToSend), SendDrained),
            0x20 => (Some(SendDrained), ReadyToSend),
            0x21 => (None, Reset),
            0x2d => (Some(Init), Init),
            0x38 => (Some(SendDrained), SendDrained),
            _ => return None,
        };
        Some(Self { from, to })
    }
}
