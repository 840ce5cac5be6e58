// SPDX-License-Identifier: GPL-2.0

//! The commands that ask about an identifier.

use super::with;
use crate::{
    channel::Channel,
    file::Call,
    report::{self, fill},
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

pub(super) fn route(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let Question { response, id, .. } = call.request()?;
    let least = offset_of!(RouteInfo, ibdev_index);
    call.respond(response, least, || {
        with(channel, id, |state| Ok(describe_route(&state.id)))
    })
}

fn describe_route(id: &Id) -> RouteInfo {
    let mut info = RouteInfo {
        addrs: id.addresses().map(write),
        ..RouteInfo::default()
    };
    let Some(place) = id.place() else { return info };
    info.node_guid = place.device().attr().node_guid.0.to_be();
    (info.port_num, info.ibdev_index) = (place.port.get(), place.device().index());
    (info.num_paths, info.ib_route[0]) = match id.path() {
        Some(PathRecord::InfiniBand(path)) => (1, report::path(&path)),
        None => {
            let (sgid, dgid, pkey) = (place.gid.0, id.peer_gid().0, place.pkey.0.to_be());
            (
                0,
                PathRec {
                    sgid,
                    dgid,
                    pkey,
                    ..PathRec::default()
                },
            )
        }
    };
    info
}

pub(super) fn any(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let Question {
        response,
        id,
        argument,
    } = call.request()?;
    let addresses = match argument {
        query::ADDR => Id::addresses,
        query::GID => in_own_terms,
        query::PATH => {
            let describe = || with(channel, id, |state| Ok(describe_path(&state.id)));
            return call.respond(response, offset_of!(PathInfo, path), describe);
        }
        query::IB_SERVICE => return services(channel, call, id, response),
        _ => return Err(ENOSYS),
    };
    call.respond(response, offset_of!(AddrInfo, ibdev_index), || {
        with(channel, id, |state| {
            Ok(describe_addresses(&state.id, addresses(&state.id)))
        })
    })
}

/// Tells how many services have been found, and as many of them as the program has room for.
fn services(channel: &Channel, call: &Call, id: u32, response: u64) -> Result {
    let room = usize::from(call.header.out_len)
        .checked_sub(size_of::<ServiceInfo>())
        .ok_or(ENOSPC)?;
    let bytes = with(channel, id, |state| {
        let (services, mut bytes) = (state.id.services(), KVVec::new());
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

/// Its two addresses as `AF_IB` has them.
fn in_own_terms(id: &Id) -> [Option<Address>; 2] {
    let (own_gid, pkey) = id
        .place()
        .map(|place| (place.gid, place.pkey))
        .unwrap_or_default();
    let [own, peer] = id.addresses();
    [(own, own_gid), (peer, id.peer_gid())].map(|(address, gid)| match address {
        Some(Address::Ib(_)) => address,
        _ => {
            let service_id = address.map_or(0, |address| address.service_id(id.space()));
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
    if let Some(place) = id.place() {
        (info.node_guid, info.pkey) = (
            place.device().attr().node_guid.0.to_be(),
            place.pkey.0.to_be(),
        );
        (info.port_num, info.ibdev_index) = (place.port.get(), place.device().index());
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

pub(super) fn qp_attr(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let Question {
        response,
        id,
        argument,
    } = call.request()?;
    let next = QpState::from_code(argument.try_into()?).ok_or(EINVAL)?;
    call.respond(response, size_of::<QpAttr>(), || {
        with(channel, id, |state| {
            Ok(report::qp_change(&state.id.qp_change(next)?))
        })
    })
}
