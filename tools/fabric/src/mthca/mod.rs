// SPDX-License-Identifier: MIT OR Apache-2.0

//! InfiniHost, in Tavor mode and in mem-free mode.

mod address;
mod commands;
mod cq;
mod descriptor;
mod eq;
mod layout;
mod mem_free;
mod profile;
mod qp;
mod records;
mod regions;
mod registers;
mod srq;
mod tavor;

use std::time::Instant;

use self::{layout::Layout, profile::Profile, registers::HalfDoorbells};
use crate::{
    NodeSpec,
    engine::{
        Card,
        device::{Device, Family, Model},
        hcr::{Command, Outcome},
    },
    rules::Checked,
};

struct Mthca {
    profile: Profile,
    halves: HalfDoorbells,
    /// From the latest INIT_HCA.
    layout: Option<Layout>,
}

pub fn card(node: &NodeSpec, guid: u64, mut random: fastrand::Rng, now: Instant) -> Box<dyn Card> {
    let profile = Profile::new(node.card, guid, &mut random);
    let spec = profile.spec;
    let family = Mthca {
        profile,
        halves: HalfDoorbells::default(),
        layout: None,
    };
    Box::new(Model::new(&node.name, spec, family, random, now))
}

impl Family for Mthca {
    fn power_on(&mut self) {
        self.halves = HalfDoorbells::default();
    }

    fn read(&mut self, device: &mut Device, bar: u32, offset: u64, data: &mut [u8]) -> Checked {
        self.read_register(device, bar, offset, data)
    }

    fn write(&mut self, device: &mut Device, bar: u32, offset: u64, data: &[u8]) -> Checked {
        self.write_register(device, bar, offset, data)
    }

    fn command(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        self.dispatch(device, command)
    }
}
