// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests that drive a card through its registers, with no QEMU and on a clock of their own.

mod boot_loader;
mod connected;
mod datapath;
mod events;
mod faults;
mod infinihost;
mod injection;
mod port_types;
mod programs;
mod real_cards;
mod rig;
mod rules;
mod starvation;
mod subnet;
