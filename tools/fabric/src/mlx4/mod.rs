// SPDX-License-Identifier: MIT OR Apache-2.0

//! ConnectX-2 and ConnectX-3, as a single physical function.

mod blueflame;
mod commands;
mod cq;
mod function;
mod keys;
mod layout;
mod ports;
mod profile;
mod qp;
mod regions;
mod registers;
mod ring;
mod send_queue;
mod srq;

use std::time::Instant;

use self::{
    blueflame::Copies,
    layout::Layout,
    profile::Profile,
    registers::{BLUEFLAME_PAGES, Semaphores},
};
use crate::{
    NodeSpec,
    engine::{
        Card,
        device::{Device, Family, Model},
        hcr::{Command, Outcome},
    },
    rules::Checked,
};

struct Mlx4 {
    profile: Profile,
    semaphores: Semaphores,
    copies: Copies,
    /// From the latest INIT_HCA.
    layout: Option<Layout>,
}

pub fn card(node: &NodeSpec, guid: u64, mut random: fastrand::Rng, now: Instant) -> Box<dyn Card> {
    let profile = Profile::new(node.card, guid, &mut random);
    let spec = profile.spec;
    let family = Mlx4 {
        profile,
        semaphores: Semaphores::default(),
        copies: Copies::default(),
        layout: None,
    };
    Box::new(Model::new(&node.name, spec, family, random, now))
}

impl Family for Mlx4 {
    fn power_on(&mut self) {
        self.semaphores = Semaphores::default();
        self.copies = Copies::default();
    }

    fn read(&mut self, device: &mut Device, bar: u32, offset: u64, data: &mut [u8]) -> Checked {
        self.semaphores.read(device, bar, offset, data)
    }

    fn write(&mut self, device: &mut Device, bar: u32, offset: u64, data: &[u8]) -> Checked {
        match bar {
            2 if !device.spec.is_clear_register(bar, offset) => {
                match offset.checked_sub(BLUEFLAME_PAGES) {
                    Some(offset) => registers::copy_wqe(device, &mut self.copies, offset, data),
                    None => registers::ring_doorbell(device, offset, data),
                }
            }
            _ => self.semaphores.write(device, bar, offset, data),
        }
    }

    fn command(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        self.dispatch(device, command)
    }

    /// ConnectX-2 leaves it to the driver to see these in the SMPs that pass through it.
    fn report_changes(&self, device: &mut Device) {
        if let Some(hca) = device.hca.as_mut().filter(|_| self.profile.is_cx3()) {
            ports::report_changes(&mut device.host, &mut device.adapter, &mut hca.eqs);
        }
    }
}
