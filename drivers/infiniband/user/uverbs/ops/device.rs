// SPDX-License-Identifier: GPL-2.0

//! The queries of a device, its ports and their GIDs.

use crate::session::Session;
use ib_core::device::{Device, LinkLayer, UserAttr};
use ib_wire::{Gid, PortNum};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{
    ioctl::{GidEntry, GID_TYPE_IB},
    DeviceInfo, PortInfo, IP_BASED_GIDS, LINK_LAYER_ETHERNET, LINK_LAYER_INFINIBAND,
};

pub(crate) fn user_attr(device: &Device) -> Result<&UserAttr> {
    device.attr().user.as_ref().ok_or(EOPNOTSUPP)
}

pub(crate) fn query_device(device: &Device) -> Result<DeviceInfo> {
    let attr = device.attr();
    let user = user_attr(device)?;
    Ok(DeviceInfo {
        fw_ver: user.firmware_version,
        node_guid: attr.node_guid.0.to_be(),
        sys_image_guid: attr.sys_image_guid.0.to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: user.page_size_cap,
        vendor_id: user.vendor_id,
        vendor_part_id: user.part_id,
        hw_ver: attr.hw_ver,
        max_qp: user.max_qp,
        max_qp_wr: user.max_qp_wr,
        device_cap_flags: user.device_cap_flags,
        max_sge: attr.max_send_sge.min(attr.max_recv_sge),
        max_sge_rd: attr.max_sge_rd,
        max_cq: user.max_cq,
        max_cqe: attr.max_cqe,
        max_mr: user.max_mr,
        max_pd: user.max_pd,
        max_qp_rd_atom: attr.max_qp_rd_atom.into(),
        max_res_rd_atom: user.max_qp.saturating_mul(attr.max_qp_rd_atom.into()),
        max_qp_init_rd_atom: attr.max_qp_init_rd_atom.into(),
        atomic_cap: attr.features.atomics.into(),
        max_mcast_grp: user.max_mcast_grp,
        max_mcast_qp_attach: user.max_mcast_qp_attach,
        max_total_mcast_qp_attach: user.max_mcast_grp.saturating_mul(user.max_mcast_qp_attach),
        max_ah: user.max_ah,
        max_srq: user.max_srq,
        max_srq_wr: user.max_srq_wr,
        max_srq_sge: user.max_srq_sge,
        max_pkeys: device
            .ports()
            .next()
            .map_or(0, |port| port.attr().pkey_table_len),
        local_ca_ack_delay: user.ack_delay,
        phys_port_cnt: device.last_port(),
        ..DeviceInfo::default()
    })
}

pub(crate) fn query_port(session: &Session, port_num: u8) -> Result<PortInfo> {
    let device = session.device();
    let number = PortNum::new(port_num).ok_or(EINVAL)?;
    let port = device.query_port(number)?;
    Ok(PortInfo {
        port_cap_flags: port.capabilities & !IP_BASED_GIDS,
        max_msg_sz: user_attr(device)?.max_msg_sz,
        bad_pkey_cntr: port.pkey_violations.into(),
        qkey_viol_cntr: port.qkey_violations.into(),
        gid_tbl_len: port.gid_table_len.into(),
        pkey_tbl_len: port.pkey_table_len,
        lid: port.lid.0,
        sm_lid: port.sm_lid.0,
        state: port.state.code(),
        max_mtu: port.max_mtu.code(),
        active_mtu: port.active_mtu.code(),
        lmc: port.lmc,
        max_vl_num: port.max_vl_num,
        sm_sl: port.sm_sl.get(),
        subnet_timeout: port.subnet_timeout,
        init_type_reply: port.init_type_reply,
        active_width: port.width.code(),
        active_speed: port.speed.code(),
        phys_state: port.physical_state,
        link_layer: match port.link_layer {
            LinkLayer::InfiniBand => LINK_LAYER_INFINIBAND,
            LinkLayer::Ethernet => LINK_LAYER_ETHERNET,
        },
        ..PortInfo::default()
    })
}

/// Fails with `EINVAL` past the end of the port's table, and with `ENODATA` for an empty entry.
pub(crate) fn gid(session: &Session, port_num: u8, index: u16) -> Result<GidEntry> {
    let (device, number) = (session.device(), PortNum::new(port_num).ok_or(EINVAL)?);
    let gid = match device.port(number) {
        Ok(port) => port.gid(index)?,
        // An Ethernet port's table is empty.
        Err(_) if index < device.query_port(number)?.gid_table_len => Gid::default(),
        Err(error) => return Err(error),
    };
    if gid == Gid::default() {
        return Err(ENODATA);
    }
    Ok(GidEntry {
        gid: gid.0,
        gid_index: index.into(),
        port_num: port_num.into(),
        gid_type: GID_TYPE_IB,
        netdev_ifindex: 0,
    })
}

/// The entries of all ports that are not empty.
pub(crate) fn gids(session: &Session) -> impl Iterator<Item = GidEntry> + '_ {
    session.device().ports().flat_map(move |port| {
        let indices = 0..port.attr().gid_table_len;
        indices.filter_map(move |index| gid(session, port.number().get(), index).ok())
    })
}
