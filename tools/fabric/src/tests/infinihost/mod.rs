// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests of the InfiniHost cards, and the minimal driver that they and the rules' tests use.

mod datapath;
pub mod driver;
mod events;
pub mod queues;

pub const CARDS: [&str; 4] = ["tavor", "tavor-hidden", "arbel", "sinai"];
