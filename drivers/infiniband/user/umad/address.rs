// SPDX-License-Identifier: GPL-2.0

//! Between the address in a program's header and the MAD layer's.

use ib_core::{
    mad::Destination,
    verbs::{LinkAddress, RawAhAttr, RawGlobalRoute},
};
use ib_wire::{PortNum, Qpn, Rate};
use kernel::prelude::*;
use rdma_uapi::user_mad::Header;

/// Where `header` says that a MAD goes, or `EINVAL`.
pub(crate) fn destination_of(header: &Header, port: PortNum) -> Result<Destination> {
    let address = RawAhAttr {
        dlid: header.lid.get(),
        sl: header.sl,
        src_path_bits: header.path_bits,
        static_rate: Rate::PORT.code(),
        port: port.get(),
        grh: (header.grh_present != 0).then_some(RawGlobalRoute {
            dgid: header.gid,
            flow_label: header.flow_label.get(),
            sgid_index: header.gid_index,
            hop_limit: header.hop_limit,
            traffic_class: header.traffic_class,
        }),
    };
    Ok(Destination {
        address: address.try_into()?,
        qpn: Qpn::from_low_bits(header.qpn.get()),
        pkey_index: header.pkey_index,
    })
}

/// The header of what agent `id` exchanges with `peer`.
pub(crate) fn header_for(id: u32, peer: &Destination) -> Header {
    let LinkAddress::InfiniBand {
        dlid,
        src_path_bits,
    } = peer.address.link;
    let grh = peer.address.grh.unwrap_or_default();
    Header {
        id,
        qpn: peer.qpn.get().into(),
        lid: dlid.0.into(),
        sl: peer.address.sl.get(),
        path_bits: src_path_bits.get(),
        grh_present: peer.address.grh.is_some().into(),
        gid_index: grh.sgid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        gid: grh.dgid.0,
        flow_label: grh.flow_label.get().into(),
        pkey_index: peer.pkey_index,
        ..Header::default()
    }
}
