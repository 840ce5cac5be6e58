// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counters of traffic, each shared by the QPs that name it.

use super::hca::Hca;
use crate::{
    link::Packet,
    rules::{Checked, fault},
};

#[derive(Clone, Copy)]
pub enum Direction {
    Received,
    Sent,
}

/// Packets and bytes, in the order of [`Direction`].
pub type FlowCounter = [[u64; 2]; 2];

impl Hca {
    pub fn flow_counter(&mut self, index: u8) -> Checked<&mut FlowCounter> {
        let counter = self.flow_counters.get_mut(usize::from(index));
        counter.ok_or_else(|| fault!(ReservedIndex, "flow counter {index} does not exist"))
    }

    /// Counts a packet of the QP at `index`.
    pub(super) fn count_flow(&mut self, index: u32, direction: Direction, packet: &Packet) {
        if let Some(counter) = self.qps[&index].counter {
            let [packets, bytes] =
                &mut self.flow_counters[usize::from(counter)][direction as usize];
            *packets += 1;
            *bytes += packet.bytes().len() as u64;
        }
    }
}
