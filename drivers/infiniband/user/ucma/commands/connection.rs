// SPDX-License-Identifier: GPL-2.0

//! The commands about connections.

use super::{start, with};
use crate::{channel::Channel, file::Call, MAX_BACKLOG};
use ib_cm::{Offer, Reason};
use ib_wire::{Qkey, Qpn, Retries};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use rdma_cm::Params;
use rdma_uapi::{
    user_cm::{Accept, ConnParam, Connect, Ece, Order, PrivateData, Reject},
    user_verbs::event::ESTABLISHED,
};

fn private(data: &PrivateData, len: u8) -> &[u8] {
    &data.as_flattened()[..len.into()]
}

fn params(
    given: &ConnParam,
    Ece {
        vendor_id,
        attr_mod,
    }: Ece,
) -> Params<'_> {
    let retries = |count: u8| Retries::from_low_bits(count.min(7));
    Params {
        offer: Offer {
            qpn: Qpn::from_low_bits(given.qp_num),
            max_peer_reads: given.responder_resources,
            max_reads: given.initiator_depth,
            has_flow_control: given.flow_control != 0,
            rnr_retries: retries(given.rnr_retry_count),
            has_srq: given.srq != 0,
            ece: ib_cm::Ece {
                vendor_id,
                attr_mod,
            },
        },
        retries: retries(given.retry_count),
        qkey: (given.qkey != 0).then_some(Qkey(given.qkey)),
        private: private(&given.private_data, given.private_data_len),
    }
}

pub(super) fn listen(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let Order {
        id,
        argument: backlog,
    } = call.request()?;
    with(channel, id, |state| {
        state.id.listen()?;
        let most = MAX_BACKLOG.load(Relaxed).unsigned_abs();
        state.backlog = if backlog == 0 {
            most
        } else {
            backlog.min(most)
        };
        Ok(())
    })
}

pub(super) fn connect(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let (request, ece): (Connect, _) = call.extended_request()?;
    if request.conn_param.valid == 0 {
        return Err(EINVAL);
    }
    start(channel, request.id, |id| {
        id.connect(&params(&request.conn_param, ece))
    })
}

/// Without parameters, it confirms a reply.
pub(super) fn accept(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let (Accept { uid, connect }, ece) = call.extended_request()?;
    with(channel, connect.id, |state| {
        match connect.conn_param.valid {
            0 if state.id.is_for_datagrams() => state.id.accept(&Params::default()),
            0 => state.id.confirm(),
            _ => {
                state.id.accept(&params(&connect.conn_param, ece))?;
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

pub(super) fn reject(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let request: Reject = call.request()?;
    let reason = match Reason(request.reason.into()) {
        Reason(0) => Reason::CONSUMER,
        reason @ (Reason::CONSUMER | Reason::VENDOR_OPTION) => reason,
        _ => return Err(EINVAL),
    };
    let private = private(&request.private_data, request.private_data_len);
    with(channel, request.id, |state| {
        state.id.reject(reason, private)
    })
}

pub(super) fn disconnect(channel: &Arc<Channel>, call: &mut Call) -> Result {
    with(channel, call.request()?, |state| state.id.disconnect())
}

pub(super) fn notify(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let Order {
        id,
        argument: event,
    } = call.request()?;
    with(channel, id, |state| match event == ESTABLISHED.into() {
        true => state.id.establish(),
        false => Err(EINVAL),
    })
}
