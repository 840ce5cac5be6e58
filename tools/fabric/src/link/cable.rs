// SPDX-License-Identifier: MIT OR Apache-2.0

//! A cable: link training, and delivery in each direction.

use super::{Packet, Port};
use crate::control::PortState;

pub struct Cable {
    pub plugged: bool,
    /// The percentage of data packets that it loses, in each direction.
    pub loss: u8,
    /// How many it has lost.
    pub lost: u64,
    random: fastrand::Rng,
}

impl Cable {
    pub fn new(seed: u64) -> Self {
        Self {
            plugged: true,
            loss: 0,
            lost: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Takes the link down or up as the cable and its ends now ask. Returns whether it did.
    pub fn train(&self, a: &mut Port, b: &mut Port) -> bool {
        let retrain = std::mem::take(&mut a.retrain) | std::mem::take(&mut b.retrain);
        let willing = self.plugged && [&a, &b].iter().all(|port| port.open && !port.disabled);
        match (a.state != PortState::Down, b.state != PortState::Down) {
            (true, true) if willing && !retrain => false,
            (false, false) => {
                let Some(agreement) = a.info.negotiate(&b.info).filter(|_| willing) else {
                    return false;
                };
                a.link_up(agreement);
                b.link_up(agreement);
                true
            }
            _ => {
                a.link_down();
                b.link_down();
                true
            }
        }
    }

    /// Moves what `to` has room for, and shows `tap` each packet on its first link. Returns whether
    /// anything moved.
    pub fn carry(&mut self, from: &mut Port, to: &mut Port, tap: &mut impl FnMut(&Packet)) -> bool {
        let mut moved = false;
        while let Some(mut packet) = from.outbound.management.pop_front().or_else(|| {
            if to.inbound.has_room() {
                from.outbound.data.pop_front()
            } else {
                None
            }
        }) {
            moved = true;
            if !std::mem::replace(&mut packet.travelled, true) {
                tap(&packet);
            }
            from.counters.transmitted(&packet);
            if !packet.is_management() && self.random.u8(..100) < self.loss {
                self.lost += 1;
            } else if to.passes(&packet) {
                to.counters.received(&packet);
                to.inbound.push(packet);
            }
        }
        moved
    }
}
