// SPDX-License-Identifier: GPL-2.0

//! The commands about connections.

use super::{start, with};
use crate::{channel::Channel, file::Command, MAX_BACKLOG};
use ib_cm::{QpParam, RejReason};
use ib_wire::{Qkey, Qpn, Retries};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

use rdma_uapi::{
    user_cm::{Accept, ConnParam, Connect, Ece, IdCommand, PrivateData, Reject},
    user_verbs::event::ESTABLISHED,
};

fn private_bytes(data: &PrivateData, len: u8) -> &[u8] {
    &data.as_flattened()[..len.into()]
}

#[doc(alias = "ucma_copy_conn_param")]
fn conn_param(given: &ConnParam, ece: Ece) -> rdma_cm::ConnParam<'_> {
    let clamp_retries = |count: u8| Retries::from_low_bits(count.min(7));
    rdma_cm::ConnParam {
        qp_param: QpParam {
            qpn: Qpn::from_low_bits(given.qp_num),
            responder_resources: given.responder_resources,
            initiator_depth: given.initiator_depth,
            flow_control: given.flow_control != 0,
            rnr_retry_count: clamp_retries(given.rnr_retry_count),
            srq: given.srq != 0,
            ece: ib_cm::Ece {
                vendor_id: ece.vendor_id,
                attr_mod: ece.attr_mod,
            },
        },
        retry_count: clamp_retries(given.retry_count),
        qkey: (given.qkey != 0).then_some(Qkey(given.qkey)),
        private_data: private_bytes(&given.private_data, given.private_data_len),
    }
}

pub(super) fn listen(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdCommand {
        id,
        argument: backlog,
    } = cmd.request()?;
    with(channel, id, |state| {
        state.cm_id.listen()?;
        let most = MAX_BACKLOG.load(Relaxed).unsigned_abs();
        state.backlog = if backlog == 0 {
            most
        } else {
            backlog.min(most)
        };
        Ok(())
    })
}

pub(super) fn connect(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let (request, ece): (Connect, _) = cmd.extended_request()?;
    if request.conn_param.valid == 0 {
        return Err(EINVAL);
    }
    start(channel, request.id, |id| {
        id.connect(&conn_param(&request.conn_param, ece))
    })
}

/// Without parameters, this confirms a REP with an RTU.
pub(super) fn accept(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let (Accept { uid, connect }, ece) = cmd.extended_request()?;
    with(channel, connect.id, |state| {
        match connect.conn_param.valid {
            0 if state.cm_id.is_ud() => state.cm_id.accept(&rdma_cm::ConnParam::default()),
            0 => state.cm_id.send_rtu(),
            _ => {
                state.cm_id.accept(&conn_param(&connect.conn_param, ece))?;
                state.uid = uid;
                // It may have come here with its listener, while it had no events to send anywhere.
                if channel.get(connect.id).is_ok() {
                    state.channel = channel.clone();
                }
                Ok(())
            }
        }
    })
}

pub(super) fn reject(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: Reject = cmd.request()?;
    let reason = match RejReason(request.reason.into()) {
        RejReason(0) => RejReason::CONSUMER_DEFINED,
        reason @ (RejReason::CONSUMER_DEFINED | RejReason::VENDOR_OPTION_NOT_SUPPORTED) => reason,
        _ => return Err(EINVAL),
    };
    let private_data = private_bytes(&request.private_data, request.private_data_len);
    with(channel, request.id, |state| {
        state.cm_id.reject(reason, private_data)
    })
}

pub(super) fn disconnect(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    with(channel, cmd.request()?, |state| state.cm_id.disconnect())
}

pub(super) fn notify(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdCommand {
        id,
        argument: event,
    } = cmd.request()?;
    with(channel, id, |state| {
        if event != ESTABLISHED.into() {
            return Err(EINVAL);
        }
        state.cm_id.establish()
    })
}
