// SPDX-License-Identifier: GPL-2.0

//! A port's agents, and which of them a datagram is for.

use super::{AgentConfig, Handler, Rmpp, SpecialQp};
use ib_wire::mad::{oui, Class, Header, Mad};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// The top byte of a transaction id stays zero: virtualising cards put a function's number there.
const ID_MASK: u32 = 0x00ff_ffff;

/// The most agents on one port: one for each number but zero.
const MAX_AGENTS: usize = ID_MASK as usize;

/// Shared by all ports, so that a late response never meets a new agent with its number.
static NEXT_ID: Atomic<u32> = Atomic::new(1);

/// The requests that an agent takes.
#[doc(alias = "ib_mad_reg_req")]
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    /// The management class.
    pub class: Class,
    /// The class's version.
    pub class_version: u8,
    /// Bit `n` stands for method `n`.
    pub methods: u128,
    /// The vendor, if the class has an OUI.
    pub oui: [u8; 3],
}

impl Filter {
    fn is_valid_for(&self, config: &AgentConfig) -> bool {
        (matches!(self.class.0, 0x01..=0x4f) || self.class == Class::SM_DIRECTED)
            && self.class_version <= 0x82
            && (!self.class.has_oui() || self.oui != [0; 3])
            && (config.rmpp != Rmpp::Kernel || self.class.has_rmpp())
            && config.qp_type == SpecialQp::of(self.class)
    }

    fn overlaps(&self, other: &Self) -> bool {
        (self.class, self.class_version) == (other.class, other.class_version)
            && (!self.class.has_oui() || self.oui == other.oui)
            && self.methods & other.methods != 0
    }

    /// The narrowest filter that takes `mad`.
    fn around(mad: &Mad) -> Self {
        let header = Header::of(mad);
        Self {
            class: header.class,
            class_version: header.class_version,
            methods: header.method.bit(),
            oui: oui(mad),
        }
    }
}

/// Holds an agent's handler. The lock is held while it is called, so none follows [`Self::close`].
#[pin_data]
pub(super) struct HandlerSlot {
    #[pin]
    handler: Mutex<Option<Arc<dyn Handler>>>,
}

impl HandlerSlot {
    pub(super) fn new(handler: Arc<dyn Handler>) -> Result<Arc<Self>> {
        let slot = pin_init!(Self {
            handler <- new_mutex!(Some(handler), "ib_core::mad_handler"),
        });
        Arc::pin_init(slot, GFP_KERNEL)
    }

    pub(super) fn call<T>(&self, callback: impl FnOnce(&dyn Handler) -> T) -> Option<T> {
        self.handler.lock().as_deref().map(callback)
    }

    pub(super) fn close(&self) {
        let handler = self.handler.lock().take();
        drop(handler);
    }
}

/// An agent as its port knows it.
#[derive(Clone)]
pub(super) struct AgentEntry {
    pub(super) id: u32,
    pub(super) qp_type: SpecialQp,
    pub(super) rmpp: Rmpp,
    pub(super) slot: Arc<HandlerSlot>,
}

#[derive(Default)]
pub(super) struct AgentTable {
    by_id: RBTree<u32, AgentEntry>,
    len: usize,
    /// Those that have a method, which are few. No two overlap.
    filters: KVec<(Filter, u32)>,
}

impl AgentTable {
    pub(super) fn add(&mut self, config: &AgentConfig, slot: &Arc<HandlerSlot>) -> Result<u32> {
        let is_valid = match &config.filter {
            Some(filter) => filter.is_valid_for(config) && self.owner_of(filter).is_none(),
            None => config.rmpp != Rmpp::User,
        };
        if !is_valid {
            return Err(EINVAL);
        }
        if self.len >= MAX_AGENTS {
            return Err(ENOMEM);
        }
        self.filters.reserve(1, GFP_KERNEL)?;

        let id = self.free_id();
        let entry = AgentEntry {
            id,
            qp_type: config.qp_type,
            rmpp: config.rmpp,
            slot: slot.clone(),
        };
        self.by_id.try_create_and_insert(id, entry, GFP_KERNEL)?;
        self.len += 1;
        if let Some(filter) = config.filter.filter(|filter| filter.methods != 0) {
            // The room was reserved above.
            let _ = self.filters.push_within_capacity((filter, id));
        }
        Ok(id)
    }

    fn free_id(&self) -> u32 {
        loop {
            let id = NEXT_ID.fetch_add(1, Relaxed) & ID_MASK;
            if id != 0 && self.get(id).is_none() {
                return id;
            }
        }
    }

    pub(super) fn remove(&mut self, id: u32) {
        if self.by_id.remove(&id).is_some() {
            self.len -= 1;
            self.filters.retain(|(_, owner)| *owner != id);
        }
    }

    pub(super) fn get(&self, id: u32) -> Option<&AgentEntry> {
        self.by_id.get(&id)
    }

    fn owner_of(&self, wanted: &Filter) -> Option<u32> {
        let mut filters = self.filters.iter();
        filters.find_map(|(filter, id)| filter.overlaps(wanted).then_some(*id))
    }

    /// The agent that `mad` is for.
    #[doc(alias = "find_mad_agent")]
    pub(super) fn find_for(&self, mad: &Mad) -> Option<&AgentEntry> {
        let header = Header::of(mad);
        if header.is_response() {
            self.get((header.tid.get() >> 32) as u32)
        } else {
            self.get(self.owner_of(&Filter::around(mad))?)
        }
    }
}
