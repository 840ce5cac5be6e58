// SPDX-License-Identifier: GPL-2.0

//! The card as the core sees it.

use crate::{
    ah, cq,
    hca::Hca,
    port,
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
    verbs::{AhAttr, Udata},
};
use ib_mellanox::{
    limits::Limits,
    management::{Management, Node},
    user::reply_number,
};
use ib_wire::{Gid, Pkey, PortNum};
use kernel::{alloc::Flags, prelude::*, str::CString, sync::Arc};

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
            sys_image_guid: node.sys_image_guid,
            firmware_version: hca.mode.basics().firmware.version()?,
            hca_type: CString::try_from_fmt(fmt!("{}", hca.chip.name))?,
            board_id: CString::try_from(&*hca.adapter.board_id)?,
            hw_ver: hca.mode.revision(&hca.adapter, node),
            max_qp_wr: hca.mode.usable_depth(limits.max_wqes()),
            max_send_sge: layout::max_sge(limits),
            max_sge_rd: layout::max_sge(limits),
            max_inline_data: layout::max_inline_data(limits),
            max_recv_sge: layout::max_sge(limits),
            max_cqe: limits.max_cqes() - 1,
            max_srq_wr: limits.max_srq_wr(),
            max_qp_init_rd_atom: limits.max_rd_atomic(),
            max_qp_rd_atom: hca.mode.basics().profile.reads_per_qp(),
            num_comp_vectors: 1,
            max_cq_moderation: None,
            fast_reg: None,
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

    fn alloc_ucontext(&self, udata: &mut Udata) -> Result<NewUcontext> {
        user::alloc_ucontext(&self.hca, udata)
    }

    fn alloc_pd(&self, mut user: Option<UserRequest<'_>>) -> Result<KBox<dyn PdOps>> {
        let number = self.hca.pd_numbers.take()?;
        reply_number(user.as_mut(), number.get())?;
        Ok(KBox::new(number, GFP_KERNEL)?)
    }

    fn reg_mr(&self, spec: &MrSpec<'_>, user: Option<UserRequest<'_>>) -> Result<KBox<dyn MrOps>> {
        let region = self.hca.regions.register(spec)?;
        Ok(match user {
            None => KBox::new(region, GFP_KERNEL)?,
            Some(user) => KBox::new(user::of(&user)?.regions.insert(region, spec)?, GFP_KERNEL)?,
        })
    }

    fn create_ah(&self, pd: u32, attr: &AhAttr, flags: Flags) -> Result<NewAh> {
        let (av, kept) = ah::encode(attr, pd, self.limits().gids(), self.hca.static_rate(attr))?;
        self.hca.mode.create_ah(kept, &av, flags)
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
