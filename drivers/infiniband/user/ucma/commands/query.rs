// SPDX-License-Identifier: GPL-2.0

//! The commands that ask about an ID.

use super::with;
use crate::{
    channel::Channel,
    file::Command,
    marshal::{self, fill},
};
use core::mem::offset_of;
use ib_core::{
    sa::{PathRecord, ServiceRecord},
    verbs::QpState,
};
use kernel::{prelude::*, sync::Arc, uaccess::UserSlice};
use rdma_cm::{Address, IbAddress, Id};
use rdma_uapi::user_cm::*;

fn write<T: Default + FromBytes + IntoBytes>(address: Option<Address>) -> T {
    address
        .map(|address| fill(&address.to_bytes()))
        .unwrap_or_default()
}

pub(super) fn query_route(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdQuery { response, id, .. } = cmd.request()?;
    let least = offset_of!(RouteInfo, ibdev_index);
    cmd.respond(response, least, || {
        with(channel, id, |state| Ok(describe_route(&state.cm_id)))
    })
}

fn describe_route(id: &Id) -> RouteInfo {
    let mut info = RouteInfo {
        addrs: id.addresses().map(write),
        ..RouteInfo::default()
    };
    let Some(dev_addr) = id.dev_addr() else {
        return info;
    };
    info.node_guid = dev_addr.device().attr().node_guid.0.to_be();
    info.port_num = dev_addr.port.get();
    info.ibdev_index = dev_addr.device().index();
    (info.num_paths, info.ib_route[0]) = match id.path() {
        Some(PathRecord::InfiniBand(path)) => (1, marshal::path_rec(&path)),
        None => (
            0,
            PathRec {
                sgid: dev_addr.sgid.0,
                dgid: id.dgid().0,
                pkey: dev_addr.pkey.0.to_be(),
                ..PathRec::default()
            },
        ),
    };
    info
}

pub(super) fn query(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdQuery {
        response,
        id,
        argument,
    } = cmd.request()?;
    let addresses = match argument {
        query::ADDR => Id::addresses,
        query::GID => as_ib_addresses,
        query::PATH => {
            let describe = || with(channel, id, |state| Ok(describe_path(&state.cm_id)));
            return cmd.respond(response, offset_of!(PathInfo, path), describe);
        }
        query::IB_SERVICE => return query_ib_service(channel, cmd, id, response),
        _ => return Err(ENOSYS),
    };
    cmd.respond(response, offset_of!(AddrInfo, ibdev_index), || {
        with(channel, id, |state| {
            Ok(describe_addresses(&state.cm_id, addresses(&state.cm_id)))
        })
    })
}

/// Tells how many services have been found, and as many of them as the program has room for.
fn query_ib_service(channel: &Channel, cmd: &Command, id: u32, response: u64) -> Result {
    let room = usize::from(cmd.header.out_len)
        .checked_sub(size_of::<ServiceInfo>())
        .ok_or(ENOSPC)?;
    let bytes = with(channel, id, |state| {
        let services = state.cm_id.services();
        let mut bytes = KVVec::new();
        if services.is_empty() {
            return Err(ENODATA);
        }
        let info = ServiceInfo {
            num_service_recs: services.len().try_into()?,
            reserved: 0,
        };
        bytes.extend_from_slice(info.as_bytes(), GFP_KERNEL)?;
        for service in services.iter().take(room / size_of::<ServiceRecord>()) {
            bytes.extend_from_slice(&service.0, GFP_KERNEL)?;
        }
        Ok(bytes)
    })?;
    UserSlice::new(UserPtr::from_addr(response.try_into()?), bytes.len())
        .writer()
        .write_slice(&bytes)
}

/// The ID's source and destination as `AF_IB` has them.
#[doc(alias = "ucma_query_gid")]
fn as_ib_addresses(id: &Id) -> [Option<Address>; 2] {
    let (own_gid, pkey) = id
        .dev_addr()
        .map(|dev_addr| (dev_addr.sgid, dev_addr.pkey))
        .unwrap_or_default();
    let [own, dst_addr] = id.addresses();
    [(own, own_gid), (dst_addr, id.dgid())].map(|(address, gid)| match address {
        Some(Address::Ib(_)) => address,
        _ => {
            let service_id = address.map_or(0, |address| address.service_id(id.port_space()));
            Some(Address::Ib(IbAddress {
                pkey,
                gid,
                service_id,
                ..IbAddress::default()
            }))
        }
    })
}

fn describe_addresses(id: &Id, addresses: [Option<Address>; 2]) -> AddrInfo {
    let mut info = AddrInfo {
        sizes: addresses.map(|address| address.map_or(0, |address| address.size() as u16)),
        addrs: addresses.map(write),
        ..AddrInfo::default()
    };
    if let Some(dev_addr) = id.dev_addr() {
        info.node_guid = dev_addr.device().attr().node_guid.0.to_be();
        info.pkey = dev_addr.pkey.0.to_be();
        info.port_num = dev_addr.port.get();
        info.ibdev_index = dev_addr.device().index();
    }
    info
}

fn describe_path(id: &Id) -> PathInfo {
    let Some(PathRecord::InfiniBand(path)) = id.path() else {
        return PathInfo::default();
    };
    let path = PathData {
        flags: MAIN_PATH,
        reserved: 0,
        path_rec: fill(&path.to_bytes(id.service_id())),
    };
    PathInfo {
        num_paths: 1,
        reserved: 0,
        path,
    }
}

pub(super) fn init_qp_attr(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdQuery {
        response,
        id,
        argument,
    } = cmd.request()?;
    let next = QpState::from_code(argument.try_into()?).ok_or(EINVAL)?;
    cmd.respond(response, size_of::<QpAttr>(), || {
        with(channel, id, |state| {
            Ok(marshal::qp_attr(&state.cm_id.init_qp_attr(next)?))
        })
    })
}
