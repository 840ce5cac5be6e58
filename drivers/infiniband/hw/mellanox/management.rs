// SPDX-License-Identifier: GPL-2.0

//! The management agents in a card's firmware, which see only what the host hands them.

use crate::{
    command::{Command, Commands, Failure, Request, Status},
    commands, flag, layout,
    layout::Layout,
    Family,
};
use ib_core::{
    device::NodeDescription,
    driver::{MadOutcome, MadRequest, GRH_LEN},
};
use ib_wire::{
    mad::{Class, Header, Mad, Method, STATUS_RETURNING},
    smp::{attribute::SM_INFO, Smp},
    Lid, PortNum,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

mod queries;

pub use queries::{Agent, Node};

const MELLANOX_CLASS_1: Class = Class(0x09);
const MELLANOX_CLASS_2: Class = Class(0x0a);
const CONGESTION_CLASS: Class = Class(0x21);

const NODE_DESCRIPTION: u16 = 0x10;
const SL_TO_VL_TABLE: u16 = 0x17;
const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;

const IGNORE_KEYS: u8 = 0b011;
const HAS_WC: u8 = 0b100;

layout! {
    /// A datagram, and how it arrived, from which the firmware makes a trap if its key is wrong.
    struct MadIfcInput[0x200] {
        0x000 => mad: Mad,
        0x100 => local_qpn: u32,
        0x108 => source_qpn: u32,
        0x10c => sl: u8,
        0x10d => grh_and_path_bits: u8,
        0x10e => source_lid: u16,
        0x112 => pkey_index: u16,
        0x140 => grh: [u8; GRH_LEN],
    }
}

commands! {
    struct MadIfc { input: MadIfcInput, port: u8, source: Lid, flags: u8 }
        = (0x024, "MAD_IFC") -> Mad,
        |this| Request::mailbox(&this.input)
            .in_modifier((u32::from(this.source.0) << 16) | u32::from(this.port))
            .op_modifier(this.flags)
            .management(this.flags == HAS_WC);
}

fn is_for_firmware(family: Family, header: &Header) -> bool {
    let is_request = matches!(header.method, Method::GET | Method::SET);
    let attribute = header.attribute.get();
    let is_extended = family.has_extended_agents();
    match header.class {
        Class::SM_LID_ROUTED | Class::SM_DIRECTED => {
            (is_request || header.method == Method::TRAP_REPRESS)
                && attribute != SM_INFO
                && (is_extended || attribute < FIRST_VENDOR_ATTRIBUTE)
        }
        Class::PERFORMANCE | MELLANOX_CLASS_1 | MELLANOX_CLASS_2 => is_request,
        CONGESTION_CLASS => is_request && is_extended,
        _ => false,
    }
}

/// Whether `mad` is a subnet management packet of that kind.
fn is_smp(mad: &Mad, method: Method, attribute: u16) -> bool {
    let header = Header::of(mad);
    header.class.is_subnet_management()
        && (header.method, header.attribute.get()) == (method, attribute)
}

impl MadIfc {
    /// A datagram from this host, which has no sender to blame for a wrong key.
    fn local(port: u8) -> Self {
        Self {
            input: MadIfcInput::ZERO,
            port,
            source: Lid(0),
            flags: IGNORE_KEYS,
        }
    }

    fn new(family: Family, request: &MadRequest<'_>, header: &Header) -> Self {
        let mut this = Self::local(request.port.get());
        let input = &mut this.input;
        input.mad = *request.mad;
        if let Some(work) = request.received {
            input.local_qpn = u32::from(!header.class.is_subnet_management());
            input.source_qpn = work.src_qp.get();
            input.sl = work.sl.get() << 4;
            input.grh_and_path_bits = (u8::from(work.has_grh) << 7) | work.dlid_path_bits.get();
            input.source_lid = flag(family.reads_source_from_mailbox(), work.slid.0);
            input.pkey_index = work.pkey_index;
            input.grh = request.grh.copied().unwrap_or(Layout::ZERO);
            this.source = work.slid;
            this.flags = HAS_WC;
        }
        this
    }
}

/// A card's agents, and what the host keeps for them. Process context.
#[pin_data]
pub struct Management {
    commands: Arc<Commands>,
    #[pin]
    description: Mutex<NodeDescription>,
    /// Held from reading a port's capability mask until it has been written back. Nothing but
    /// another such change waits for it.
    #[pin]
    capabilities: Mutex<()>,
}

impl Management {
    /// Also returns the names of the node.
    pub fn new(commands: &Arc<Commands>) -> Result<(Pin<KBox<Self>>, Node)> {
        let port = PortNum::FIRST;
        let node = Agent { commands, port }.node()?;
        let this = pin_init!(Self {
            commands: commands.clone(),
            description <- new_mutex!(node.description, "ib_mellanox::description"),
            capabilities <- new_mutex!((), "ib_mellanox::capabilities"),
        });
        Ok((KBox::pin_init(this, GFP_KERNEL)?, node))
    }

    /// The subnet management agent behind `port`.
    pub fn agent(&self, port: PortNum) -> Agent<'_> {
        let commands = &self.commands;
        Agent { commands, port }
    }

    /// Changes the node's description, which is the host's to answer with.
    pub fn set_description(&self, text: &NodeDescription) {
        *self.description.lock() = *text;
    }

    /// Sets and clears bits of a port's capability mask, which `write` gives to the card.
    pub fn modify_capabilities(
        &self,
        port: PortNum,
        set: u32,
        clear: u32,
        write: impl FnOnce(u32) -> Result,
    ) -> Result {
        let _alone = self.capabilities.lock();
        write((self.agent(port).capabilities()? | set) & !clear)
    }

    /// Offers a datagram to the firmware.
    #[doc(alias("mlx4_ib_process_mad", "mthca_process_mad"))]
    pub fn process(&self, request: &MadRequest<'_>, reply: &mut Mad) -> Result<MadOutcome> {
        let commands = &self.commands;
        let header = Header::of(request.mad);
        if !is_for_firmware(commands.family(), header) {
            return Ok(MadOutcome::NotHandled);
        }
        *reply = match commands.attempt(&MadIfc::new(commands.family(), request, header)) {
            Ok(_) if header.method == Method::TRAP_REPRESS => return Ok(MadOutcome::Consumed),
            Ok(answer) => answer,
            // Any peer can cause this, with a wrong key for one, so it is not logged.
            Err(failure @ Failure::Refused(Status::BAD_PACKET)) => return Err(failure.into()),
            Err(failure) => return Err(commands.report(MadIfc::NAME, failure)),
        };

        if is_smp(reply, Method::GET_RESPONSE, NODE_DESCRIPTION) && Smp::of(reply).has_succeeded() {
            Smp::of_mut(reply).data = *self.description.lock();
        }
        if header.class == Class::SM_DIRECTED {
            let status = &mut Header::of_mut(reply).status;
            status.set(status.get() | STATUS_RETURNING);
        }
        Ok(MadOutcome::Replied)
    }
}

/// The port's new virtual lanes, as in [`Agent::sl2vl`], if `request` has just set them.
pub fn sl2vl_set_by(request: &Mad, reply: &Mad) -> Option<u64> {
    let has_set = is_smp(request, Method::SET, SL_TO_VL_TABLE) && Smp::of(reply).has_succeeded();
    has_set.then(|| u64::decode(&Smp::of(request).data))
}

#[cfg(ironband_kunit)]
#[kunit_tests(ironband_mellanox_management)]
mod tests {
    use super::*;
    use ib_core::verbs::WorkCompletion;

    #[test]
    fn only_a_received_mad_may_use_the_reserved_slot() {
        let header = Header::new(Class::SM_LID_ROUTED, 1, Method::GET, NODE_DESCRIPTION);
        let wc = WorkCompletion::default();
        let may_use_it = |received| {
            let request = MadRequest {
                port: PortNum::FIRST,
                mad: &header.to_mad(),
                received,
                grh: None,
            };
            let command = MadIfc::new(Family::ConnectX, &request, &header);
            command.request().is_management
        };
        assert!(may_use_it(Some(&wc)));
        assert!(!may_use_it(None));
        assert!(!MadIfc::local(1).request().is_management);
    }
}
