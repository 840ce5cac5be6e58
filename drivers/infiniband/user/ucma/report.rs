// SPDX-License-Identifier: GPL-2.0

//! Events, paths and QP attributes, in the forms that programs read.

use ib_cm::{Offer, Wish};
use ib_core::{
    sa::IbPathRecord,
    verbs::{self, LinkAddress, QpChange},
};
use kernel::prelude::*;
use rdma_cm::{Datagrams, Event};
use rdma_uapi::{
    user_cm::{event::*, AhAttr, ConnParam, Ece, EventInfo, PathRec, PrivateData, QpAttr, UdParam},
    user_verbs::qp_attr,
};

/// A path record's selector that says that a value is exact.
const EXACTLY: u8 = 2;

/// Fills the start of `room`, as far as it goes.
pub(crate) fn fill<T: Default + FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut room = T::default();
    room.as_mut_bytes()
        .iter_mut()
        .zip(bytes)
        .for_each(|(to, from)| *to = *from);
    room
}

fn private(bytes: &[u8]) -> (PrivateData, u8) {
    (fill(bytes), bytes.len().try_into().unwrap_or(u8::MAX))
}

fn address(attr: &verbs::AhAttr) -> AhAttr {
    let (
        LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        },
        grh,
    ) = (attr.link, attr.grh.unwrap_or_default());
    AhAttr {
        dgid: grh.dgid.0,
        flow_label: grh.flow_label.get(),
        sgid_index: grh.sgid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        dlid: dlid.0,
        sl: attr.sl.get(),
        src_path_bits: src_path_bits.get(),
        static_rate: attr.static_rate.code(),
        is_global: attr.grh.is_some().into(),
        port_num: attr.port.get(),
        ..AhAttr::default()
    }
}

/// The peer's offer as its counterpart: what it asks of this end.
fn connection(offer: &Offer, retry_count: u8, said: &[u8]) -> UdParam {
    let (private_data, private_data_len) = private(said);
    let param = ConnParam {
        qp_num: offer.qpn.get(),
        private_data,
        private_data_len,
        srq: offer.has_srq.into(),
        responder_resources: offer.max_reads,
        initiator_depth: offer.max_peer_reads,
        flow_control: offer.has_flow_control.into(),
        retry_count,
        rnr_retry_count: offer.rnr_retries.get(),
        ..ConnParam::default()
    };
    fill(param.as_bytes())
}

fn ece(offer: &Offer) -> Ece {
    let ib_cm::Ece {
        vendor_id,
        attr_mod,
    } = offer.ece;
    Ece {
        vendor_id,
        attr_mod,
    }
}

fn datagrams(way: Option<&Datagrams>, said: &[u8]) -> UdParam {
    let (private_data, private_data_len) = private(said);
    UdParam {
        qp_num: way.map_or(0, |way| way.qpn.get()),
        qkey: way.map_or(0, |way| way.qkey.0),
        ah_attr: way.map(|way| address(&way.address)).unwrap_or_default(),
        private_data,
        private_data_len,
        reserved: [0; 7],
    }
}

/// All of an event but for whose it is.
pub(crate) fn event(event: &Event) -> EventInfo {
    use ib_cm::Event::*;
    let mut info = EventInfo::default();
    let (timed_out, param) = (ETIMEDOUT.to_errno(), &mut info.param);
    (info.event, info.status) = match event {
        Event::Address(Ok(())) => (ADDR_RESOLVED, 0),
        Event::Address(Err(error)) => (ADDR_ERROR, error.to_errno()),
        Event::Service(Ok(())) => (ADDRINFO_RESOLVED, 0),
        Event::Service(Err(error)) => (ADDRINFO_ERROR, error.to_errno()),
        Event::Route(Ok(())) => (ROUTE_RESOLVED, 0),
        Event::Route(Err(error)) => (ROUTE_ERROR, error.to_errno()),
        Event::Request(arrival) => {
            *param = match arrival.wish() {
                Wish::Connection(it) => {
                    info.ece = ece(&it.offer);
                    connection(&it.offer, it.retries.get(), arrival.private())
                }
                Wish::Lookup(_) => datagrams(None, arrival.private()),
            };
            (CONNECT_REQUEST, 0)
        }
        Event::Connection(Replied(reply)) => {
            *param = connection(&reply.offer, 0, &reply.private.0);
            info.ece = ece(&reply.offer);
            (CONNECT_RESPONSE, 0)
        }
        Event::Connection(Rejected(why)) => {
            *param = connection(&Offer::default(), 0, &why.private.0);
            (REJECTED, why.reason.0.into())
        }
        Event::Connection(Answered(answer)) => {
            *param = datagrams(None, &answer.private.0);
            (
                UNREACHABLE,
                answer.place.err().map_or(0, |denial| denial.0.into()),
            )
        }
        Event::Connection(Established) => (ESTABLISHED, 0),
        Event::Connection(TimedOut) => (UNREACHABLE, timed_out),
        Event::Connection(Disconnected) => (DISCONNECTED, 0),
        Event::Connection(Abandoned) => (DISCONNECTED, timed_out),
        Event::Connection(TimeWaitOver) => (TIMEWAIT_EXIT, 0),
        Event::Found(service, said) => {
            *param = datagrams(Some(service), &said.0);
            (ESTABLISHED, 0)
        }
        Event::Group {
            outcome: Ok(group), ..
        } => {
            *param = datagrams(Some(group), &[]);
            (MULTICAST_JOIN, 0)
        }
        Event::Group {
            outcome: Err(error),
            ..
        } => (MULTICAST_ERROR, error.to_errno()),
        Event::Moved => (ADDR_CHANGE, 0),
        Event::Removed => (DEVICE_REMOVAL, 0),
    };
    info
}

pub(crate) fn path(path: &IbPathRecord) -> PathRec {
    PathRec {
        dgid: path.dgid.0,
        sgid: path.sgid.0,
        dlid: path.dlid.0.to_be(),
        slid: path.slid.0.to_be(),
        flow_label: path.flow_label.get().to_be(),
        reversible: path.reversible.into(),
        mtu: path.mtu.code().into(),
        pkey: path.pkey.0.to_be(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        sl: path.sl.get(),
        mtu_selector: EXACTLY,
        rate_selector: EXACTLY,
        rate: path.rate.code(),
        packet_life_time_selector: EXACTLY,
        packet_life_time: path.packet_lifetime,
        ..PathRec::default()
    }
}

pub(crate) fn qp_change(change: &QpChange) -> QpAttr {
    let mut attr = QpAttr {
        qp_attr_mask: qp_attr::STATE,
        qp_state: change.state.code().into(),
        ..QpAttr::default()
    };
    macro_rules! give {
        ($($bit:ident: $field:ident = |$from:ident| $value:expr,)*) => {$(
            if let Some($from) = change.$from {
                attr.$field = $value;
                attr.qp_attr_mask |= qp_attr::$bit;
            }
        )*};
    }
    give! {
        PORT: port_num = |port| port.get(),
        PKEY_INDEX: pkey_index = |pkey_index| pkey_index,
        QKEY: qkey = |qkey| qkey.0,
        ACCESS: qp_access_flags = |access| access.flags(),
        PATH: ah_attr = |path| address(&path),
        MTU: path_mtu = |mtu| mtu.code().into(),
        REMOTE_QPN: dest_qp_num = |remote_qpn| remote_qpn.get(),
        RECV_PSN: rq_psn = |recv_psn| recv_psn.get(),
        MAX_PEER_READS: max_dest_rd_atomic = |max_peer_reads| max_peer_reads,
        RNR_TIMER: min_rnr_timer = |rnr_timer| rnr_timer.get(),
        SEND_PSN: sq_psn = |send_psn| send_psn.get(),
        TIMEOUT: timeout = |ack_timeout| ack_timeout.get(),
        RETRIES: retry_cnt = |retries| retries.get(),
        RNR_RETRIES: rnr_retry = |rnr_retries| rnr_retries.get(),
        MAX_READS: max_rd_atomic = |max_reads| max_reads,
    }
    attr
}
