// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, between the program's form and the core's.
//!
//! A number that is wider than its field on the wire loses its high bits. Programs count on that,
//! for one when they draw a sequence number at random.

use ib_core::verbs::{
    AhAttr, AlternatePath, GlobalRoute, LinkAddress, Migration, QpChange, QpKind, QpState,
    QpStatus, RemoteAccess,
};
use ib_wire::{
    AckTimeout, FlowLabel, Gid, Lid, Mtu, PathBits, PortNum, Psn, Qkey, Qpn, Rate, Retries,
    RnrTimer, ServiceLevel,
};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{qp_attr::*, ModifyQp, QpAttr, QpDest, QpInfo};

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
    let (
        LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        },
        grh,
    ) = (path.link, path.grh.unwrap_or_default());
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

fn alternate(request: &ModifyQp) -> Result<AlternatePath> {
    if request.attr.alt_port_num != request.alt_dest.port_num {
        return Err(EINVAL);
    }
    Ok(AlternatePath {
        path: path(&request.alt_dest)?,
        pkey_index: request.attr.alt_pkey_index,
        ack_timeout: AckTimeout::from_low_bits(request.attr.alt_timeout),
    })
}

/// What `request` asks of a QP of `kind` that is in `state`.
pub(crate) fn change(request: &ModifyQp, kind: QpKind, state: QpState) -> Result<QpChange> {
    // Programs give both ends of an XRC connection what they would give an RC QP.
    let mask = request.attr_mask
        & !match kind {
            QpKind::XrcInitiator => MAX_PEER_READS | RNR_TIMER,
            QpKind::XrcTarget => MAX_READS | RETRIES | RNR_RETRIES,
            _ => 0,
        };
    let (attr, has) = (&request.attr, |bit: u32| mask & bit != 0);
    fn checked<T>(is_given: bool, value: Option<T>) -> Result<Option<T>> {
        is_given.then(|| value.ok_or(EINVAL)).transpose()
    }
    if has(SIZES) {
        return Err(EINVAL);
    }
    let path = has(PATH).then(|| path(&request.dest)).transpose()?;
    // A connection that has been drained moves to the port of its new path.
    let may_move = state == QpState::SendQueueDrained && kind.is_reliable();
    let implied_port = path.filter(|_| may_move).map(|path| path.port);
    Ok(QpChange {
        state: checked(has(STATE), QpState::from_code(attr.qp_state))?.unwrap_or(state),
        port: checked(has(PORT), PortNum::new(attr.port_num))?.or(implied_port),
        pkey_index: has(PKEY_INDEX).then_some(attr.pkey_index),
        qkey: has(QKEY).then_some(Qkey(attr.qkey)),
        send_psn: has(SEND_PSN).then_some(Psn::from_low_bits(attr.sq_psn)),
        access: has(ACCESS).then_some(RemoteAccess::from_flags(attr.qp_access_flags)),
        path,
        mtu: checked(has(MTU), Mtu::from_code(attr.path_mtu))?,
        remote_qpn: has(REMOTE_QPN).then_some(Qpn::from_low_bits(attr.dest_qp_num)),
        recv_psn: has(RECV_PSN).then_some(Psn::from_low_bits(attr.rq_psn)),
        max_peer_reads: has(MAX_PEER_READS).then_some(attr.max_dest_rd_atomic),
        rnr_timer: has(RNR_TIMER).then_some(RnrTimer::from_low_bits(attr.min_rnr_timer)),
        max_reads: has(MAX_READS).then_some(attr.max_rd_atomic),
        ack_timeout: has(TIMEOUT).then_some(AckTimeout::from_low_bits(attr.timeout)),
        retries: has(RETRIES).then_some(Retries::from_low_bits(attr.retry_cnt)),
        rnr_retries: has(RNR_RETRIES).then_some(Retries::from_low_bits(attr.rnr_retry)),
        alternate: has(ALTERNATE).then(|| alternate(request)).transpose()?,
        migration: checked(has(MIGRATION), Migration::from_code(attr.path_mig_state))?,
        announce_drain: has(ANNOUNCE_DRAIN).then_some(attr.draining != 0),
    })
}

/// All of a query's answer that can change. What has not been set is zero.
pub(crate) fn describe(status: &QpStatus) -> QpInfo {
    let (set, alternate) = (&status.settings, status.settings.alternate);
    QpInfo {
        dest: set.path.map(dest).unwrap_or_default(),
        alt_dest: alternate.map(|other| dest(other.path)).unwrap_or_default(),
        attr: QpAttr {
            qkey: set.qkey.unwrap_or_default().0,
            rq_psn: set.recv_psn.unwrap_or_default().get(),
            sq_psn: set.send_psn.unwrap_or_default().get(),
            dest_qp_num: set.remote_qpn.unwrap_or_default().get(),
            qp_access_flags: set.access.map_or(0, RemoteAccess::flags),
            pkey_index: set.pkey_index.unwrap_or(0),
            alt_pkey_index: alternate.map_or(0, |other| other.pkey_index),
            qp_state: set.state.code(),
            cur_qp_state: set.state.code(),
            path_mtu: set.mtu.map_or(0, Mtu::code),
            path_mig_state: set.migration.unwrap_or_default().code(),
            draining: status.is_draining.into(),
            max_rd_atomic: set.max_reads.unwrap_or(0),
            max_dest_rd_atomic: set.max_peer_reads.unwrap_or(0),
            min_rnr_timer: set.rnr_timer.unwrap_or_default().get(),
            port_num: set.port.map_or(0, PortNum::get),
            timeout: set.ack_timeout.unwrap_or_default().get(),
            retry_cnt: set.retries.unwrap_or_default().get(),
            rnr_retry: set.rnr_retries.unwrap_or_default().get(),
            alt_port_num: alternate.map_or(0, |other| other.path.port.get()),
            alt_timeout: alternate.map_or(0, |other| other.ack_timeout.get()),
            ..QpAttr::default()
        },
        ..QpInfo::default()
    }
}
