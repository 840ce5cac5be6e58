// SPDX-License-Identifier: GPL-2.0

//! Between the address in a program's header and the MAD layer's.

use ib_core::{
    mad::Destination,
    verbs::{AhAttr, GlobalRoute, LinkAddress},
};
use ib_wire::{FlowLabel, Gid, Lid, PathBits, PortNum, Qpn, Rate, ServiceLevel};
use rdma_uapi::user_mad::Header;

/// Where `header` says that a MAD goes. A number that is too wide loses its high bits.
pub(crate) fn destination_of(header: &Header, port: PortNum) -> Destination {
    Destination {
        address: AhAttr {
            port,
            link: LinkAddress::InfiniBand {
                dlid: Lid(header.lid.get()),
                src_path_bits: PathBits::from_low_bits(header.path_bits),
            },
            sl: ServiceLevel::from_low_bits(header.sl),
            static_rate: Rate::PORT,
            grh: (header.grh_present != 0).then(|| GlobalRoute {
                dgid: Gid(header.gid),
                flow_label: FlowLabel::from_low_bits(header.flow_label.get()),
                sgid_index: header.gid_index,
                hop_limit: header.hop_limit,
                traffic_class: header.traffic_class,
            }),
        },
        qpn: Qpn::from_low_bits(header.qpn.get()),
        pkey_index: header.pkey_index,
    }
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
