// SPDX-License-Identifier: MIT OR Apache-2.0

//! One end of a link, on a card or on the switch.

use std::collections::{BTreeMap, VecDeque};

use super::{
    Counter, Counters, Gid, Packet, PortInfo,
    port_info::{Agreement, SDR_TO_FDR},
};
use crate::control::{PhysicalState, PortState};

/// The data packets that a buffer takes before it holds back whoever fills it.
pub const CREDITS: usize = 16;
/// The size of a P_Key table, but for ConnectX's.
pub const PKEYS: usize = 64;
pub const GUIDS: usize = 32;

/// One direction's buffers. VL15 has no flow control; all data lanes share one buffer.
#[derive(Default)]
pub struct Lanes {
    pub management: VecDeque<Packet>,
    pub data: VecDeque<Packet>,
}

impl Lanes {
    pub fn push(&mut self, packet: Packet) {
        if packet.is_management() {
            &mut self.management
        } else {
            &mut self.data
        }
        .push_back(packet);
    }

    pub fn has_room(&self) -> bool {
        self.data.len() < CREDITS
    }
}

pub struct Port {
    pub info: PortInfo,
    pub guids: [u64; GUIDS],
    pub pkeys: Vec<u16>,
    /// By input port; a card uses 0.
    pub sl_to_vl: BTreeMap<u8, [u8; 8]>,
    pub arbitration: [[u8; 64]; 4],
    pub counters: Counters,
    pub inbound: Lanes,
    pub outbound: Lanes,
    /// Whether the port's owner lets it train.
    pub open: bool,
    /// Whether a cable is in, which a port can sense without being open.
    pub is_cabled: bool,
    /// It was opened just now, and should not yet meet a subnet manager.
    pub warming_up: bool,
    pub(super) state: PortState,
    pub(super) disabled: bool,
    /// The link has to go down, even if it may come straight back.
    pub(super) retrain: bool,
    /// The link went down or came up since [`Self::take_link_change`].
    changed: bool,
}

impl Port {
    pub fn new(guid: u64, capabilities: u32) -> Self {
        let mut port = Self {
            info: PortInfo::new(capabilities),
            guids: [0; GUIDS],
            pkeys: vec![0; PKEYS],
            sl_to_vl: BTreeMap::new(),
            arbitration: [[0; 64]; 4],
            counters: Counters::default(),
            inbound: Lanes::default(),
            outbound: Lanes::default(),
            open: false,
            is_cabled: false,
            warming_up: false,
            state: PortState::Down,
            disabled: false,
            retrain: false,
            changed: false,
        };
        port.guids[0] = guid;
        port.pkeys[0] = 0xffff;
        port
    }

    /// A switch's port 0, which has no link and is always up.
    pub fn internal(guid: u64, capabilities: u32) -> Self {
        let mut port = Self {
            open: true,
            state: PortState::Active,
            ..Self::new(guid, capabilities)
        };
        port.info.set_speeds(SDR_TO_FDR);
        if let Some(agreement) = port.info.negotiate(&port.info) {
            port.info.adopt(agreement);
        }
        port
    }

    pub fn state(&self) -> PortState {
        self.state
    }

    pub fn physical_state(&self) -> PhysicalState {
        match self.state {
            PortState::Down if self.disabled || !self.open => PhysicalState::Disabled,
            PortState::Down => PhysicalState::Polling,
            _ => PhysicalState::LinkUp,
        }
    }

    /// Carries out a Set of PortInfo. Returns whether it asks clients to register again, or `None`
    /// if it is invalid.
    pub fn configure(&mut self, new: &[u8; 64]) -> Option<bool> {
        let request = self.info.set(new, self.state)?;
        match request.state {
            Some(PortState::Down) => self.retrain = true,
            Some(state) => self.state = state,
            None => {}
        }
        if let Some(physical) = request.physical {
            self.disabled = physical == PhysicalState::Disabled;
            self.retrain = true;
        }
        Some(request.reregister)
    }

    pub fn take_link_change(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn link_up(&mut self, agreement: Agreement) {
        self.info.adopt(agreement);
        self.state = PortState::Init;
        self.changed = true;
    }

    pub(super) fn link_down(&mut self) {
        if self.state != PortState::Down {
            self.state = PortState::Down;
            self.changed = true;
            self.counters.count(Counter::LinkDowned);
            self.inbound = Lanes::default();
            self.outbound = Lanes::default();
        }
    }

    /// Whether the port's state lets `packet` through: only VL15 until it is armed.
    pub(super) fn passes(&self, packet: &Packet) -> bool {
        self.state
            >= if packet.is_management() {
                PortState::Init
            } else {
                PortState::Armed
            }
    }

    /// Queues a packet for the cable. The caller has looked for room.
    pub fn transmit(&mut self, packet: Packet) {
        if self.passes(&packet) {
            self.outbound.push(packet);
        } else {
            self.counters.count(Counter::TransmitDiscards);
        }
    }

    /// Takes a packet as if from the cable. Returns whether there was room for it, or `None` if the
    /// port's state keeps it out.
    pub fn inject(&mut self, packet: Packet) -> Option<bool> {
        let has_room = self.passes(&packet).then(|| self.inbound.has_room())?;
        if has_room {
            self.counters.received(&packet);
            self.inbound.push(packet);
        }
        Some(has_room)
    }

    pub fn has_lid(&self, lid: u16) -> bool {
        lid != 0 && (lid ^ self.info.lid()) & !self.info.path_mask() == 0
    }

    pub fn source_lid(&self, path_bits: u16) -> u16 {
        self.info.lid() | path_bits & self.info.path_mask()
    }

    pub fn gid(&self, index: usize) -> Option<Gid> {
        let guid = *self.guids.get(index)?;
        Some(((u128::from(self.info.gid_prefix()) << 64) | u128::from(guid)).to_be_bytes())
    }

    pub fn vl_for(&self, sl: u8) -> u8 {
        let pair = self
            .sl_to_vl
            .get(&0)
            .map_or(0, |table| table[usize::from(sl / 2)]);
        if sl % 2 == 0 { pair >> 4 } else { pair & 0xf }
    }
}
