// SPDX-License-Identifier: GPL-2.0

//! A driver for KUnit suites, whose card is software.
//!
//! It has two active ports, whose LIDs are their numbers. A datagram for one of those LIDs, for
//! the permissive LID (which reaches the sender's own port) or for an attached group is delivered
//! within the card. Every datagram is also logged, and a test can deliver its own.

use crate::{
    device::{
        CqModeration, Description, Device, DeviceAttr, Event, EventSink, Features, LinkLayer,
        PortAttr, Registration,
    },
    driver::{MadOutcome, MadRequest, MAD_LEN},
    verbs::{AhAttr, QpType, SendFlags, WorkCompletion, WrOpcode},
};
use ib_wire::{Gid, Guid, Pkey, PortNum, Qkey, Qpn};
use kernel::{prelude::*, str::CString, sync::Arc};

mod card;
mod ops;
mod rings;

use card::Card;

/// The length of each port's GID table, of which entries 0 and 1 are in use.
pub const GID_TABLE_LEN: usize = 4;
/// The length of each port's P_Key table, of which entry 0 is in use.
pub const PKEY_TABLE_LEN: usize = 4;
/// The default of [`Options::max_depth`]. It is low because the core fills QP0 and QP1 up to it.
pub const MAX_DEPTH: u32 = 32;

const NAME_PREFIX: &str = "test_";

/// Whether `device` is a [`TestDevice`].
pub fn is_test_device(device: &Device) -> bool {
    device.name().to_bytes().starts_with(NAME_PREFIX.as_bytes())
}

/// Plays a device's own management agents.
pub type Firmware = fn(&MadRequest<'_>, &mut [u8; MAD_LEN]) -> Result<MadOutcome>;

/// What a [`TestDevice`] can do.
#[derive(Clone, Copy)]
pub struct Options {
    /// Whether it can query and modify address handles.
    pub optional_ah_verbs: bool,
    /// Its limit on the depth of a queue and the entries of a CQ.
    pub max_depth: u32,
    /// Its largest CQ moderation.
    pub max_cq_moderation: Option<CqModeration>,
    /// The features that it claims.
    pub features: Features,
    /// The link layer of each port.
    pub link_layers: [LinkLayer; 2],
    /// Its management agents.
    pub firmware: Firmware,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            optional_ah_verbs: false,
            max_depth: MAX_DEPTH,
            max_cq_moderation: None,
            features: Features::default(),
            link_layers: [LinkLayer::InfiniBand; 2],
            firmware: |_, _| Ok(MadOutcome::NotHandled),
        }
    }
}

/// What a port reports.
#[derive(Clone, Copy)]
pub struct PortTables {
    /// Its state.
    pub attr: PortAttr,
    /// Its GID table.
    pub gids: [Gid; GID_TABLE_LEN],
    /// Its P_Key table.
    pub pkeys: [Pkey; PKEY_TABLE_LEN],
}

/// How the card misbehaves.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// Sends stay queued.
    pub stall_sends: bool,
    /// The next send fails, which stops its send queue.
    pub fail_next_send: bool,
    /// No address handle can be created.
    pub refuse_ah: bool,
    /// No QP can be reset.
    pub refuse_reset: bool,
}

/// How many of the driver's objects exist, the core's own included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Protection domains.
    pub pds: usize,
    /// Memory regions.
    pub mrs: usize,
    /// Address handles.
    pub ahs: usize,
    /// CQs.
    pub cqs: usize,
    /// QPs.
    pub qps: usize,
}

/// A datagram that the card has sent.
pub struct Sent {
    /// The type of QP that sent it.
    pub qp_type: QpType,
    /// What its address handle held when the card got to it.
    pub attr: AhAttr,
    /// The QP that it is for.
    pub remote_qpn: Qpn,
    /// The key that it asked for.
    pub qkey: Qkey,
    /// The P_Key index that it asked for.
    pub pkey_index: u16,
    /// Its opcode, with its immediate data.
    pub opcode: WrOpcode,
    /// Its options.
    pub flags: SendFlags,
    /// Its payload.
    pub bytes: KVec<u8>,
}

/// A registered test device.
pub struct TestDevice {
    registration: Option<Registration>,
    device: Arc<Device>,
    card: Arc<Card>,
}

impl TestDevice {
    /// Registers a device named `test_N`.
    pub fn new(options: Options) -> Result<Self> {
        let card = Card::new(options)?;
        let text = |text| CString::try_from_fmt(fmt!("{text}"));
        let registration = Registration::new(Description {
            name_prefix: NAME_PREFIX,
            parent: card.bus.device(),
            attr: DeviceAttr {
                user: None,
                node_guid: Guid(0x100),
                sys_image_guid: Guid(0x100),
                firmware_version: text("1.0.0")?,
                hca_type: text("test")?,
                board_id: text("test")?,
                hw_ver: 0,
                max_qp_wr: options.max_depth,
                max_send_sge: 32,
                max_sge_rd: 0,
                max_inline_data: 16,
                max_recv_sge: rings::MAX_RECV_SGE as u32,
                max_cqe: options.max_depth,
                max_srq_wr: 0,
                max_qp_init_rd_atom: 0,
                max_qp_rd_atom: 0,
                num_comp_vectors: 1,
                max_cq_moderation: options.max_cq_moderation,
                fast_reg: None,
                features: options.features,
            },
            node_description: [0; 64],
            ports: &[PortNum::FIRST, PortNum::new(2).ok_or(EINVAL)?],
            events: EventSink::new()?,
            ops: Arc::new(ops::Driver(card.clone()), GFP_KERNEL)?,
        })?;
        Ok(Self {
            device: registration.device().clone(),
            registration: Some(registration),
            card,
        })
    }

    /// The device.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Does what unbinding a card does.
    pub fn unregister(&mut self) {
        self.registration = None;
    }

    /// Changes what a port reports. The core learns of it with the next [`Self::report`].
    pub fn change_port(&self, port: PortNum, change: impl FnOnce(&mut PortTables)) {
        self.card.lock().ports.get_mut(port.index()).map(change);
    }

    /// Raises an event.
    pub fn report(&self, event: Event) {
        self.device.events().report(event);
    }

    /// Replaces the faults, and carries out the sends that they no longer hold up.
    pub fn set_faults(&self, faults: Faults) {
        let mut state = self.card.lock();
        state.faults = faults;
        state.transmit(&self.card.bus);
    }

    /// Counts the driver's objects.
    pub fn census(&self) -> Census {
        self.card.lock().census()
    }

    /// How many doorbells have been rung for sends.
    pub fn doorbells(&self) -> usize {
        self.card.lock().doorbells
    }

    /// How many doorbells have been rung for receives.
    pub fn recv_doorbells(&self) -> usize {
        self.card.lock().recv_doorbells
    }

    /// The moderation that a CQ was last given.
    pub fn last_moderation(&self) -> Option<CqModeration> {
        self.card.lock().last_moderation
    }

    /// Takes the oldest of the last 1024 datagrams sent.
    pub fn take_sent(&self) -> Option<Sent> {
        self.card.lock().sent.remove(0).ok()
    }

    /// Delivers a datagram to QP `qpn` of `port`, as from the sender that `from` describes.
    /// Returns whether a receive took it.
    pub fn deliver(&self, port: PortNum, qpn: Qpn, from: WorkCompletion, bytes: &[u8]) -> bool {
        let accepts = |qp: &card::Qp| qp.port == Some(port) && qp.wire_number() == qpn;
        self.card
            .lock()
            .receive(&self.card.bus, accepts, from, bytes)
    }

    /// Writes `wc` into the send CQ of QP `on`, whether or not it is true.
    pub fn forge_completion(&self, on: Qpn, wc: WorkCompletion) {
        let mut state = self.card.lock();
        if let Some(cq) = state.qps.get(&on).map(|qp| qp.send_cq) {
            state.complete(cq, wc);
        }
    }
}
