// SPDX-License-Identifier: GPL-2.0

//! The card as the core sees it.

use crate::{
    ah::{self, Surroundings},
    cq,
    hca::Hca,
    port,
    qp::{self, geometry},
    srq, user,
};
use ib_core::{
    device::{
        Description, DeviceAttr, EventSink, Features, NodeDescription, PortAttr, Registration,
    },
    driver::{
        user::NewContext, DeviceOps, MadOutcome, MadRequest, MrOps, NewAh, NewCq, NewQp, NewSrq,
        PdOps, QpSpec, RemoteMrOps, SrqSpec, MAD_LEN,
    },
    verbs::{AhAttr, CompletionHandler, RemoteAccess},
};
use ib_mellanox::{
    limits::Limits,
    management::{Management, Node},
};
use ib_wire::{Gid, Pkey, PortNum};
use kernel::{alloc::Flags, prelude::*, str::CString, sync::Arc};
use kernel_ext::dma::Segment;

struct Device {
    management: Pin<KBox<Management>>,
    hca: Arc<Hca>,
}

pub(crate) fn register(hca: &Arc<Hca>, events: EventSink) -> Result<Registration> {
    let (management, node) = Management::new(&hca.commands)?;
    let device = Device {
        management,
        hca: hca.clone(),
    };
    let mut ports = KVec::new();
    for port in (1..=device.limits().ports()).filter_map(PortNum::new) {
        ports.push(port, GFP_KERNEL)?;
    }
    Registration::new(Description {
        name_prefix: "mthca",
        parent: hca.commands.device(),
        attr: device.attr(&node)?,
        node_description: node.description,
        ports: &ports,
        events,
        ops: Arc::new(device, GFP_KERNEL)?,
    })
}

impl Device {
    fn limits(&self) -> &Limits {
        &self.hca.mode.basics().limits
    }

    fn attr(&self, node: &Node) -> Result<DeviceAttr> {
        let (hca, limits) = (&self.hca, self.limits());
        Ok(DeviceAttr {
            node_guid: node.guid,
            system_image_guid: node.system_image_guid,
            firmware_version: hca.mode.basics().firmware.version()?,
            hca_type: CString::try_from_fmt(fmt!("{}", hca.chip.name))?,
            board_id: CString::try_from(&*hca.adapter.board_id)?,
            hardware_revision: hca.mode.revision(&hca.adapter, node),
            max_queue_depth: limits.max_wqes() - 1,
            max_send_segments: geometry::max_segments(limits),
            max_inline_len: 0,
            max_recv_segments: geometry::max_segments(limits),
            max_cq_entries: limits.max_cqes() - 1,
            max_srq_depth: limits.max_srq_depth(),
            max_reads: limits.max_rd_atomic(),
            max_peer_reads: hca.mode.basics().profile.reads_per_qp(),
            completion_vectors: 1,
            max_cq_moderation: None,
            features: Features {
                checksum_offload: limits.has_checksums(),
                connections: limits.has_connections(),
                atomics: limits.has_atomics(),
                ..Features::default()
            },
            user: Some(user::attr(hca, node)),
        })
    }
}

impl DeviceOps for Device {
    fn query_port(&self, port: PortNum) -> Result<PortAttr> {
        let limits = self.limits();
        let attr = (self.management.agent(port)).attr(limits.gids(), limits.pkeys())?;
        self.hca
            .note_rate(port, attr.width.lanes() * attr.speed.mbps());
        Ok(attr)
    }

    fn read_gids(&self, port: PortNum, table: &mut [Gid]) -> Result {
        self.management.agent(port).read_gids(table)
    }

    fn read_pkeys(&self, port: PortNum, table: &mut [Pkey]) -> Result {
        self.management.agent(port).read_pkeys(table)
    }

    fn modify_port_capabilities(&self, port: PortNum, set: u32, clear: u32) -> Result {
        let write = |mask| port::set_capabilities(&self.hca.commands, port, mask);
        self.management.modify_capabilities(port, set, clear, write)
    }

    fn set_node_description(&self, text: &NodeDescription) -> Result {
        self.management.set_description(text);
        Ok(())
    }

    fn process_mad(
        &self,
        request: &MadRequest<'_>,
        reply: &mut [u8; MAD_LEN],
    ) -> Result<MadOutcome> {
        self.management.process(request, reply)
    }

    fn alloc_pd(&self) -> Result<KBox<dyn PdOps>> {
        Ok(KBox::new(self.hca.pd_numbers.take()?, GFP_KERNEL)?)
    }

    fn create_local_mr(&self, pd: u32) -> Result<KBox<dyn MrOps>> {
        Ok(KBox::new(self.hca.regions.local(pd)?, GFP_KERNEL)?)
    }

    fn create_remote_mr(
        &self,
        pd: u32,
        memory: Segment,
        access: RemoteAccess,
    ) -> Result<KBox<dyn RemoteMrOps>> {
        self.hca.regions.remote(pd, memory, access)
    }

    fn create_ah(&self, pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh> {
        let around = Surroundings {
            pd,
            gids: self.limits().gids(),
        };
        let (vector, kept) = ah::encode(attr, &around, self.hca.throttle(attr))?;
        self.hca.mode.create_ah(kept, vector, flags)
    }

    fn create_cq(
        &self,
        entries: u32,
        _vector: u32,
        handler: Arc<dyn CompletionHandler>,
    ) -> Result<NewCq> {
        cq::create(&self.hca, entries, handler)
    }

    fn create_qp(&self, spec: &QpSpec) -> Result<NewQp> {
        qp::create(&self.hca, spec)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq> {
        srq::create(&self.hca, spec)
    }

    fn open_context(&self) -> Result<NewContext> {
        user::open(&self.hca)
    }
}
