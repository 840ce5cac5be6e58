// SPDX-License-Identifier: MIT OR Apache-2.0

//! The connected transports, on ConnectX. What InfiniHost does otherwise is tested with that card.

mod errors;
mod invalidation;
mod migration;
mod operations;
mod registration;
mod retries;
mod shared;
mod states;
mod windows;
mod wire;

/// The indices of two regions that the rig leaves free.
const FIRST_REGION: u32 = 0x181;
const SECOND_REGION: u32 = 0x182;

// The opcodes of receive completions.
const WRITTEN: u32 = 0;
const RECEIVED: u32 = 1;
const RECEIVED_WITH_IMMEDIATE: u32 = 2;
const RECEIVED_WITH_INVALIDATE: u32 = 3;

// The states in a context.
const READY: u8 = 3;
const SEND_ERROR: u8 = 4;
const DRAINED: u8 = 5;
const ERROR: u8 = 6;
const DRAINING: u8 = 7;

// The kinds of events.
const ESTABLISHED: u8 = 0x02;
const QUEUE_DRAINED: u8 = 0x03;
const REQUEST_ERROR: u8 = 0x10;
const ACCESS_ERROR: u8 = 0x11;
const LAST_WQE: u8 = 0x13;
