// SPDX-License-Identifier: GPL-2.0

//! The card as the core sees it.

use crate::{
    ah,
    caps::Feature,
    counters, cq,
    hca::Hca,
    mr::{Mr, Pd},
    qp::{self, geometry},
};
use ib_core::{
    device::{
        Description, DeviceAttr, EventSink, Features, NodeDescription, PortAttr, Registration,
    },
    driver::{
        DeviceOps, MadOutcome, MadRequest, MrOps, NewAh, NewCq, NewQp, PdOps, QpSpec, MAD_LEN,
    },
    verbs::{AhAttr, CompletionHandler},
};
use ib_mellanox::{
    command::Request,
    commands,
    management::{self, Agent, Node},
};
use ib_wire::{Gid, Pkey, PortNum};
use kernel::{
    alloc::Flags,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
};

/// The first revision of ConnectX, whose segmentation offload is broken.
const REVISION_A0: u32 = 0xa0;

commands! {
    struct SetDescription { text: NodeDescription } = (0x05a, "SET_NODE") -> (),
        |this| Request::mailbox(&this.text).on(1);
}

#[pin_data]
struct Device {
    hca: Arc<Hca>,
    #[pin]
    description: Mutex<NodeDescription>,
    /// Held from reading a port's capability mask until it has been written back.
    #[pin]
    capabilities: Mutex<()>,
}

pub(crate) fn register(hca: &Arc<Hca>, events: EventSink) -> Result<Registration> {
    let (commands, port) = (&*hca.commands, PortNum::FIRST);
    let node = Agent { commands, port }.node()?;
    let mut ports = KVec::new();
    for port in hca.ports.iter() {
        ports.push(port.number, GFP_KERNEL)?;
    }
    let device = pin_init!(Device {
        hca: hca.clone(),
        description <- new_mutex!(node.description, "mlx4::description"),
        capabilities <- new_mutex!((), "mlx4::capabilities"),
    });
    let ops: Arc<Device> = Arc::pin_init(device, GFP_KERNEL)?;
    Registration::new(Description {
        name_prefix: "mlx4_",
        parent: commands.device(),
        attr: attr(hca, &node)?,
        node_description: node.description,
        ports: &ports,
        events,
        ops,
    })
}

fn attr(hca: &Hca, node: &Node) -> Result<DeviceAttr> {
    let (caps, chip) = (&hca.caps, hca.commands.function().pci().device_id());
    Ok(DeviceAttr {
        node_guid: node.guid,
        system_image_guid: node.system_image_guid,
        firmware_version: hca.firmware.version()?,
        hca_type: CString::try_from_fmt(fmt!("MT{chip}"))?,
        board_id: CString::try_from(&*hca.adapter.board_id)?,
        hardware_revision: node.revision,
        max_queue_depth: geometry::max_depth(caps),
        max_send_segments: geometry::max_segments(caps),
        max_recv_segments: geometry::max_segments(caps),
        max_cq_entries: caps.cq_size() - 1,
        completion_vectors: hca.interrupts.completion_eqs().len().try_into()?,
        max_cq_moderation: Some(cq::MAX_MODERATION),
        features: Features {
            checksum_offload: caps.has(Feature::IpoibChecksum),
            segmentation_offload: caps.log_segmented_send().is_some()
                && caps.has(Feature::LongSegmentHeaders)
                && node.revision != REVISION_A0,
            block_multicast_loopback: true,
            management_events: caps.has(Feature::ManagementEvents),
        },
    })
}

impl Device {
    fn agent(&self, port: PortNum) -> Result<Agent<'_>> {
        Ok(self.hca.ports.get(port)?.agent(&self.hca.commands))
    }
}

impl DeviceOps for Device {
    fn query_port(&self, port: PortNum) -> Result<PortAttr> {
        let port = self.hca.ports.get(port)?;
        port.agent(&self.hca.commands).attr(port.gids, port.pkeys)
    }

    fn read_gids(&self, port: PortNum, table: &mut [Gid]) -> Result {
        self.agent(port)?.read_gids(table)
    }

    fn read_pkeys(&self, port: PortNum, table: &mut [Pkey]) -> Result {
        self.agent(port)?.read_pkeys(table)
    }

    fn modify_port_capabilities(&self, port: PortNum, set: u32, clear: u32) -> Result {
        let _alone = self.capabilities.lock();
        let mask = (self.agent(port)?.capabilities()? | set) & !clear;
        (self.hca.ports.get(port)?).set_capabilities(&self.hca.commands, mask)
    }

    fn set_node_description(&self, text: &NodeDescription) -> Result {
        *self.description.lock() = *text;
        // This only has the firmware tell the subnet manager, which older firmware cannot.
        let _ = self.hca.commands.attempt(&SetDescription { text: *text });
        Ok(())
    }

    fn process_mad(
        &self,
        request: &MadRequest<'_>,
        reply: &mut [u8; MAD_LEN],
    ) -> Result<MadOutcome> {
        let description = *self.description.lock();
        let outcome = management::process(&self.hca.commands, request, &description, reply)?;
        // Not all firmware has an event for this.
        if let (MadOutcome::Replied, Some(lanes)) =
            (outcome, management::lanes_set_by(request.mad, reply))
        {
            self.hca.lanes.set(request.port, lanes);
        }
        Ok(outcome)
    }

    fn counter_names(&self, port: Option<PortNum>) -> &'static [&'static str] {
        counters::names(&self.hca.caps, port)
    }

    fn read_counters(&self, port: Option<PortNum>, values: &mut [u64]) -> Result {
        counters::read(&self.hca.commands, &self.hca.caps, port, values)
    }

    fn alloc_pd(&self) -> Result<KBox<dyn PdOps>> {
        Ok(KBox::new(Pd::new(&self.hca)?, GFP_KERNEL)?)
    }

    fn create_local_mr(&self, pd: u32) -> Result<KBox<dyn MrOps>> {
        Ok(KBox::new(Mr::local(&self.hca, pd)?, GFP_KERNEL)?)
    }

    fn create_ah(&self, pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh> {
        ah::create(pd, attr, self.hca.caps.rates, flags)
    }

    fn create_cq(
        &self,
        entries: u32,
        vector: u32,
        handler: Arc<dyn CompletionHandler>,
    ) -> Result<NewCq> {
        cq::create(&self.hca, entries, vector, handler)
    }

    fn create_qp(&self, spec: &QpSpec) -> Result<NewQp> {
        qp::create(&self.hca, spec)
    }
}
