// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, between the program's form and the core's.
//!
//! A number that is wider than its field on the wire loses its high bits. Programs count on that,
//! for one when they draw a sequence number at random.

use ib_core::verbs::{
    AhAttr, AltPath, GlobalRoute, LinkAddress, MigState, QpAttr, QpState, QpStatus, QpType,
    RemoteAccess,
};
use ib_wire::{
    AckTimeout, FlowLabel, Gid, Lid, Mtu, PathBits, PortNum, Psn, Qkey, Qpn, Rate, Retries,
    RnrTimer, ServiceLevel,
};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{self as abi, qp_attr::*, ModifyQp, QpDest, QpInfo};

pub(crate) fn path(dest: &QpDest) -> Result<AhAttr> {
    Ok(AhAttr {
        port: PortNum::new(dest.port_num).ok_or(EINVAL)?,
        link: LinkAddress::InfiniBand {
            dlid: Lid(dest.dlid),
            src_path_bits: PathBits::from_low_bits(dest.src_path_bits),
        },
        sl: ServiceLevel::from_low_bits(dest.sl),
        static_rate: Rate::from_code(dest.static_rate).ok_or(EINVAL)?,
        grh: (dest.is_global != 0).then(|| GlobalRoute {
            dgid: Gid(dest.dgid),
            flow_label: FlowLabel::from_low_bits(dest.flow_label),
            sgid_index: dest.sgid_index,
            hop_limit: dest.hop_limit,
            traffic_class: dest.traffic_class,
        }),
    })
}

fn dest(path: AhAttr) -> QpDest {
    let LinkAddress::InfiniBand {
        dlid,
        src_path_bits,
    } = path.link;
    let grh = path.grh.unwrap_or_default();
    QpDest {
        dgid: grh.dgid.0,
        flow_label: grh.flow_label.get(),
        dlid: dlid.0,
        reserved: 0,
        sgid_index: grh.sgid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        sl: path.sl.get(),
        src_path_bits: src_path_bits.get(),
        static_rate: path.static_rate.code(),
        is_global: path.grh.is_some().into(),
        port_num: path.port.get(),
    }
}

fn alternate(request: &ModifyQp) -> Result<AltPath> {
    if request.attr.alt_port_num != request.alt_dest.port_num {
        return Err(EINVAL);
    }
    Ok(AltPath {
        ah_attr: path(&request.alt_dest)?,
        pkey_index: request.attr.alt_pkey_index,
        ack_timeout: AckTimeout::from_low_bits(request.attr.alt_timeout),
    })
}

/// What `request` asks of a QP of `qp_type` that is in `state`.
pub(crate) fn decode(request: &ModifyQp, qp_type: QpType, state: QpState) -> Result<QpAttr> {
    // Programs give both ends of an XRC connection what they would give an RC QP.
    let mask = request.attr_mask
        & !match qp_type {
            QpType::XrcIni => MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER,
            QpType::XrcTgt => MAX_QP_RD_ATOMIC | RETRY_CNT | RNR_RETRY,
            _ => 0,
        };
    let attr = &request.attr;
    let has = |bit: u32| mask & bit != 0;
    fn checked<T>(is_given: bool, value: Option<T>) -> Result<Option<T>> {
        is_given.then(|| value.ok_or(EINVAL)).transpose()
    }
    if has(CAP) {
        return Err(EINVAL);
    }
    let path = has(AV).then(|| path(&request.dest)).transpose()?;
    // A connection that has been drained moves to the port of its new path.
    let may_move = state == QpState::Sqd && qp_type.is_reliable();
    let implied_port = path.filter(|_| may_move).map(|path| path.port);
    Ok(QpAttr {
        state: checked(has(STATE), QpState::from_code(attr.qp_state))?.unwrap_or(state),
        port: checked(has(PORT), PortNum::new(attr.port_num))?.or(implied_port),
        pkey_index: has(PKEY_INDEX).then_some(attr.pkey_index),
        qkey: has(QKEY).then_some(Qkey(attr.qkey)),
        sq_psn: has(SQ_PSN).then_some(Psn::from_low_bits(attr.sq_psn)),
        access: has(ACCESS_FLAGS).then_some(RemoteAccess::from_flags(attr.qp_access_flags)),
        ah_attr: path,
        path_mtu: checked(has(PATH_MTU), Mtu::from_code(attr.path_mtu))?,
        dest_qpn: has(DEST_QPN).then_some(Qpn::from_low_bits(attr.dest_qp_num)),
        rq_psn: has(RQ_PSN).then_some(Psn::from_low_bits(attr.rq_psn)),
        max_dest_rd_atomic: has(MAX_DEST_RD_ATOMIC).then_some(attr.max_dest_rd_atomic),
        min_rnr_timer: has(MIN_RNR_TIMER).then_some(RnrTimer::from_low_bits(attr.min_rnr_timer)),
        max_rd_atomic: has(MAX_QP_RD_ATOMIC).then_some(attr.max_rd_atomic),
        ack_timeout: has(TIMEOUT).then_some(AckTimeout::from_low_bits(attr.timeout)),
        retry_cnt: has(RETRY_CNT).then_some(Retries::from_low_bits(attr.retry_cnt)),
        rnr_retry: has(RNR_RETRY).then_some(Retries::from_low_bits(attr.rnr_retry)),
        alt_path: has(ALT_PATH).then(|| alternate(request)).transpose()?,
        path_mig_state: checked(
            has(PATH_MIG_STATE),
            MigState::from_code(attr.path_mig_state),
        )?,
        en_sqd_async_notify: has(EN_SQD_ASYNC_NOTIFY).then_some(attr.draining != 0),
    })
}

/// All of a query's answer that can change. What has not been set is zero.
pub(crate) fn encode(status: &QpStatus) -> QpInfo {
    let set = &status.attr;
    let alternate = set.alt_path;
    QpInfo {
        dest: set.ah_attr.map(dest).unwrap_or_default(),
        alt_dest: alternate
            .map(|other| dest(other.ah_attr))
            .unwrap_or_default(),
        attr: abi::QpAttr {
            qkey: set.qkey.unwrap_or_default().0,
            rq_psn: set.rq_psn.unwrap_or_default().get(),
            sq_psn: set.sq_psn.unwrap_or_default().get(),
            dest_qp_num: set.dest_qpn.unwrap_or_default().get(),
            qp_access_flags: set.access.map_or(0, RemoteAccess::flags),
            pkey_index: set.pkey_index.unwrap_or(0),
            alt_pkey_index: alternate.map_or(0, |other| other.pkey_index),
            qp_state: set.state.code(),
            cur_qp_state: set.state.code(),
            path_mtu: set.path_mtu.map_or(0, Mtu::code),
            path_mig_state: set.path_mig_state.unwrap_or_default().code(),
            draining: status.sq_draining.into(),
            max_rd_atomic: set.max_rd_atomic.unwrap_or(0),
            max_dest_rd_atomic: set.max_dest_rd_atomic.unwrap_or(0),
            min_rnr_timer: set.min_rnr_timer.unwrap_or_default().get(),
            port_num: set.port.map_or(0, PortNum::get),
            timeout: set.ack_timeout.unwrap_or_default().get(),
            retry_cnt: set.retry_cnt.unwrap_or_default().get(),
            rnr_retry: set.rnr_retry.unwrap_or_default().get(),
            alt_port_num: alternate.map_or(0, |other| other.ah_attr.port.get()),
            alt_timeout: alternate.map_or(0, |other| other.ack_timeout.get()),
            ..abi::QpAttr::default()
        },
        ..QpInfo::default()
    }
}
