// SPDX-License-Identifier: GPL-2.0

//! Events, paths and QP attributes, in the forms that programs read.

use ib_cm::{QpParam, Request};
use ib_core::{
    sa::IbPathRecord,
    verbs::{self, LinkAddress},
};
use kernel::prelude::*;
use rdma_cm::Event;
use rdma_uapi::{
    user_cm::{event::*, AhAttr, ConnParam, Ece, EventInfo, PathRec, PrivateData, QpAttr, UdParam},
    user_verbs::qp_attr,
};

/// A path record's selector that says that a value is exact.
const EXACTLY: u8 = 2;

/// Fills the start of `room`, as far as it goes.
pub(crate) fn fill<T: Default + FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut room = T::default();
    let len = bytes.len().min(size_of::<T>());
    room.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    room
}

fn copy_private_data(bytes: &[u8]) -> (PrivateData, u8) {
    (fill(bytes), bytes.len().try_into().unwrap_or(u8::MAX))
}

fn ah_attr(attr: &verbs::AhAttr) -> AhAttr {
    let LinkAddress::InfiniBand {
        dlid,
        src_path_bits,
    } = attr.link;
    let grh = attr.grh.unwrap_or_default();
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

/// The peer's parameters from this end: its initiator depth is the responder resources asked for.
#[doc(alias = "ucma_copy_conn_event")]
fn conn_param(qp_param: &QpParam, retry_count: u8, private_data: &[u8]) -> UdParam {
    let (private_data, private_data_len) = copy_private_data(private_data);
    let param = ConnParam {
        qp_num: qp_param.qpn.get(),
        private_data,
        private_data_len,
        srq: qp_param.srq.into(),
        responder_resources: qp_param.initiator_depth,
        initiator_depth: qp_param.responder_resources,
        flow_control: qp_param.flow_control.into(),
        retry_count,
        rnr_retry_count: qp_param.rnr_retry_count.get(),
        ..ConnParam::default()
    };
    fill(param.as_bytes())
}

fn ece(qp_param: &QpParam) -> Ece {
    let ib_cm::Ece {
        vendor_id,
        attr_mod,
    } = qp_param.ece;
    Ece {
        vendor_id,
        attr_mod,
    }
}

#[doc(alias = "ucma_copy_ud_event")]
fn ud_param(ud: Option<&rdma_cm::UdParam>, private_data: &[u8]) -> UdParam {
    let (private_data, private_data_len) = copy_private_data(private_data);
    UdParam {
        qp_num: ud.map_or(0, |ud| ud.qpn.get()),
        qkey: ud.map_or(0, |ud| ud.qkey.0),
        ah_attr: ud.map(|ud| ah_attr(&ud.address)).unwrap_or_default(),
        private_data,
        private_data_len,
        reserved: [0; 7],
    }
}

/// An event as a program reads it, but for whose it is.
#[doc(alias = "ucma_create_uevent")]
pub(crate) fn event(event: &Event) -> EventInfo {
    use ib_cm::Event::*;
    let mut info = EventInfo::default();
    let timed_out = ETIMEDOUT.to_errno();
    let param = &mut info.param;
    (info.event, info.status) = match event {
        Event::AddrResolved(Ok(())) => (ADDR_RESOLVED, 0),
        Event::AddrResolved(Err(error)) => (ADDR_ERROR, error.to_errno()),
        Event::AddrInfoResolved(Ok(())) => (ADDRINFO_RESOLVED, 0),
        Event::AddrInfoResolved(Err(error)) => (ADDRINFO_ERROR, error.to_errno()),
        Event::RouteResolved(Ok(())) => (ROUTE_RESOLVED, 0),
        Event::RouteResolved(Err(error)) => (ROUTE_ERROR, error.to_errno()),
        Event::ConnectRequest(request) => {
            *param = match request.request() {
                Request::Req(it) => {
                    info.ece = ece(&it.qp_param);
                    conn_param(&it.qp_param, it.retry_count.get(), request.private_data())
                }
                Request::SidrReq(_) => ud_param(None, request.private_data()),
            };
            (CONNECT_REQUEST, 0)
        }
        Event::Ib(RepReceived(rep)) => {
            *param = conn_param(&rep.qp_param, 0, &rep.private_data.0);
            info.ece = ece(&rep.qp_param);
            (CONNECT_RESPONSE, 0)
        }
        Event::Ib(RejReceived(rej)) => {
            *param = conn_param(&QpParam::default(), 0, &rej.private_data.0);
            (REJECTED, rej.reason.0.into())
        }
        Event::Ib(SidrRepReceived(sidr_rep)) => {
            *param = ud_param(None, &sidr_rep.private_data.0);
            (
                UNREACHABLE,
                sidr_rep.result.err().map_or(0, |status| status.0.into()),
            )
        }
        Event::Ib(Established) => (ESTABLISHED, 0),
        Event::Ib(TimedOut) => (UNREACHABLE, timed_out),
        Event::Ib(Disconnected) => (DISCONNECTED, 0),
        Event::Ib(DreqTimedOut) => (DISCONNECTED, timed_out),
        Event::Ib(TimeWaitExit) => (TIMEWAIT_EXIT, 0),
        Event::UdEstablished(service, private_data) => {
            *param = ud_param(Some(service), &private_data.0);
            (ESTABLISHED, 0)
        }
        Event::Multicast {
            outcome: Ok(group), ..
        } => {
            *param = ud_param(Some(group), &[]);
            (MULTICAST_JOIN, 0)
        }
        Event::Multicast {
            outcome: Err(error),
            ..
        } => (MULTICAST_ERROR, error.to_errno()),
        Event::AddrChange => (ADDR_CHANGE, 0),
        Event::DeviceRemoval => (DEVICE_REMOVAL, 0),
    };
    info
}

#[doc(alias = "ib_copy_path_rec_to_user")]
pub(crate) fn path_rec(path: &IbPathRecord) -> PathRec {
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

#[doc(alias = "ib_copy_qp_attr_to_user")]
pub(crate) fn qp_attr(change: &verbs::QpAttr) -> QpAttr {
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
        ACCESS_FLAGS: qp_access_flags = |access| access.flags(),
        AV: ah_attr = |ah_attr| self::ah_attr(&ah_attr),
        PATH_MTU: path_mtu = |path_mtu| path_mtu.code().into(),
        DEST_QPN: dest_qp_num = |dest_qpn| dest_qpn.get(),
        RQ_PSN: rq_psn = |rq_psn| rq_psn.get(),
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = |max_dest_rd_atomic| max_dest_rd_atomic,
        MIN_RNR_TIMER: min_rnr_timer = |min_rnr_timer| min_rnr_timer.get(),
        SQ_PSN: sq_psn = |sq_psn| sq_psn.get(),
        TIMEOUT: timeout = |ack_timeout| ack_timeout.get(),
        RETRY_CNT: retry_cnt = |retry_cnt| retry_cnt.get(),
        RNR_RETRY: rnr_retry = |rnr_retry| rnr_retry.get(),
        MAX_QP_RD_ATOMIC: max_rd_atomic = |max_rd_atomic| max_rd_atomic,
    }
    attr
}
