// SPDX-License-Identifier: GPL-2.0

//! The card as the core sees it.

use crate::{
    ah,
    caps::Feature,
    counters, cq,
    hca::Hca,
    mr::{self, Mpt},
    profile::LOG_RDMA_PER_QP,
    qp::{self, layout},
    srq, user,
};
use ib_core::{
    device::{
        Description, DeviceAttr, EventSink, Features, NodeDescription, PortAttr, Registration,
    },
    driver::{
        CqSpec, DeviceOps, MadOutcome, MadRequest, MrOps, MrSpec, NewAh, NewCq, NewQp, NewSrq,
        NewUcontext, PdOps, QpSpec, SrqSpec, UserRequest, MAD_LEN,
    },
    verbs::{AhAttr, MwType, Udata},
};
use ib_mellanox::{
    command::Request,
    commands,
    management::{self, Management, Node},
    user::reply_number,
};
use ib_wire::{Gid, Pkey, PortNum, PortState};
use kernel::{alloc::Flags, prelude::*, str::CString, sync::Arc};

/// The first revision of ConnectX, whose segmentation offload is broken.
const REVISION_A0: u32 = 0xa0;

commands! {
    struct SetDescription { text: NodeDescription } = (0x05a, "SET_NODE") -> (),
        |this| Request::mailbox(&this.text).in_modifier(1);
}

struct Device {
    management: Pin<KBox<Management>>,
    hca: Arc<Hca>,
}

pub(crate) fn register(
    hca: &Arc<Hca>,
    events: &EventSink,
    ports: &[PortNum],
) -> Result<Registration> {
    let (management, node) = Management::new(&hca.commands)?;
    let device = Device {
        management,
        hca: hca.clone(),
    };
    Registration::new(Description {
        name_prefix: "mlx4_",
        parent: hca.commands.device(),
        attr: attr(hca, &node)?,
        node_description: node.description,
        ports,
        events: events.clone(),
        ops: Arc::new(device, GFP_KERNEL)?,
    })
}

/// A read must fit in 512 bytes.
const MAX_SGE_RD: u32 = 30;

fn attr(hca: &Hca, node: &Node) -> Result<DeviceAttr> {
    let (caps, chip) = (&hca.caps, hca.commands.function().pci().device_id());
    Ok(DeviceAttr {
        node_guid: node.guid,
        sys_image_guid: node.sys_image_guid,
        firmware_version: hca.firmware.info.version()?,
        hca_type: CString::try_from_fmt(fmt!("MT{chip}"))?,
        board_id: CString::try_from(&*hca.adapter.board_id)?,
        hw_ver: node.revision,
        max_qp_wr: layout::max_qp_wr(caps),
        max_send_sge: layout::max_sge(caps),
        max_sge_rd: MAX_SGE_RD,
        max_inline_data: layout::max_inline_data(caps),
        max_recv_sge: layout::max_sge(caps),
        max_cqe: caps.max_cqes() - 1,
        max_srq_wr: caps.max_srq_wr(),
        max_qp_init_rd_atom: caps.max_rd_atomic(),
        max_qp_rd_atom: 1 << LOG_RDMA_PER_QP,
        num_comp_vectors: hca.completion_eqs().len().try_into()?,
        max_cq_moderation: Some(cq::MAX_MODERATION),
        fast_reg: caps.has_fast_reg().then_some(mr::FAST_REG),
        features: Features {
            checksum_offload: caps.has_checksums(),
            inline_checksums: true,
            segmentation_offload: caps.log_max_gso().is_some()
                && caps.has(Feature::LargeLsoHeaders)
                && node.revision != REVISION_A0,
            block_multicast_loopback: true,
            connections: caps.has_connections(),
            atomics: caps.has_atomics(),
            xrc: caps.has(Feature::Xrc),
            management_events: caps.has(Feature::ManagementEvents),
        },
        user: Some(user::attr(hca, node)),
    })
}

impl DeviceOps for Device {
    fn query_port(&self, port: PortNum) -> Result<PortAttr> {
        let port = self.hca.ports.get(port)?;
        let agent = port.agent(&self.hca.commands);
        let attr = agent.attr(port.gids, port.pkeys)?;
        // The core asks at each of the port's events, and so when it has come up.
        if self.hca.hides_sl2vl_changes && attr.state == PortState::Active {
            self.hca.sl2vl.read(agent);
        }
        Ok(attr)
    }

    fn read_gids(&self, port: PortNum, table: &mut [Gid]) -> Result {
        self.management.agent(port).read_gids(table)
    }

    fn read_pkeys(&self, port: PortNum, table: &mut [Pkey]) -> Result {
        self.management.agent(port).read_pkeys(table)
    }

    fn modify_port_capabilities(&self, port: PortNum, set: u32, clear: u32) -> Result {
        let (commands, target) = (&self.hca.commands, self.hca.ports.get(port)?);
        let write = |mask| target.set_capabilities(commands, mask);
        self.management.modify_capabilities(port, set, clear, write)
    }

    fn set_node_description(&self, text: &NodeDescription) -> Result {
        self.management.set_description(text);
        // This only has the firmware tell the subnet manager, which older firmware cannot.
        let _ = self.hca.commands.attempt(&SetDescription { text: *text });
        Ok(())
    }

    fn process_mad(
        &self,
        request: &MadRequest<'_>,
        reply: &mut [u8; MAD_LEN],
    ) -> Result<MadOutcome> {
        let outcome = self.management.process(request, reply)?;
        // Not all firmware has an event for this.
        if let (MadOutcome::Replied, Some(lanes)) =
            (outcome, management::sl2vl_set_by(request.mad, reply))
        {
            self.hca.sl2vl.set(request.port, lanes);
        }
        Ok(outcome)
    }

    fn counter_names(&self, port: Option<PortNum>) -> &'static [&'static str] {
        counters::names(&self.hca.caps, port)
    }

    fn read_counters(&self, port: Option<PortNum>, values: &mut [u64]) -> Result {
        counters::read(&self.hca.commands, &self.hca.caps, port, values)
    }

    fn alloc_ucontext(&self, udata: &mut Udata) -> Result<NewUcontext> {
        user::alloc_ucontext(&self.hca, udata)
    }

    fn alloc_pd(&self, mut user: Option<UserRequest<'_>>) -> Result<KBox<dyn PdOps>> {
        let number = self.hca.pd_numbers.take()?;
        reply_number(user.as_mut(), number.get())?;
        Ok(KBox::new(number, GFP_KERNEL)?)
    }

    fn alloc_xrcd(&self) -> Result<KBox<dyn PdOps>> {
        Ok(KBox::new(self.hca.xrc_domains.take()?, GFP_KERNEL)?)
    }

    fn reg_mr(&self, spec: &MrSpec<'_>, _: Option<UserRequest<'_>>) -> Result<KBox<dyn MrOps>> {
        Ok(KBox::new(Mpt::region(&self.hca, spec)?, GFP_KERNEL)?)
    }

    fn alloc_mw(
        &self,
        pd: u32,
        mw_type: MwType,
        _: Option<UserRequest<'_>>,
    ) -> Result<KBox<dyn MrOps>> {
        Ok(KBox::new(Mpt::window(&self.hca, pd, mw_type)?, GFP_KERNEL)?)
    }

    fn create_ah(&self, pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh> {
        ah::create(pd, attr, self.hca.caps.rates, flags)
    }

    fn create_cq(&self, spec: &CqSpec, user: Option<UserRequest<'_>>) -> Result<NewCq> {
        cq::create(&self.hca, spec, user)
    }

    fn create_qp(&self, spec: &QpSpec, user: Option<UserRequest<'_>>) -> Result<NewQp> {
        qp::create(&self.hca, spec, user)
    }

    fn create_srq(&self, spec: &SrqSpec, user: Option<UserRequest<'_>>) -> Result<NewSrq> {
        srq::create(&self.hca, spec, user)
    }
}
