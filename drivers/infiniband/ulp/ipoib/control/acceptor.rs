// SPDX-License-Identifier: GPL-2.0

//! The connections that peers have asked for, to receive on.

use super::{eviction::Limits, Context};
use crate::{
    header::{service_id, Terms},
    receive::connected::{Chain, SrqReceiver, OFFLOADING},
};
use ib_cm::{CmId, Event, Incoming, Listener, QpParam, Request, TransportType};
use ib_core::{
    sa::PathRecord,
    verbs::{OwnedQp, QpAttr, QpCap, QpInitAttr, QpState, QpType, RemoteAccess},
};
use ib_wire::{Lid, Pkey};
use kernel::{prelude::*, sync::atomic::Relaxed, time::Delta};
use kernel_ext::net::SendBuffer;

/// Each interface of a port needs one connection. The card's QPs are not all for one port to take.
const MAX_CONNECTIONS_OF_PORT: usize = 4096;

/// A peer ends its own idle connection sooner, unless it has died.
const MAX_IDLE_SWEEPS: u32 = 3;

/// How long the card may take to give back the buffer that a QP was filling.
const DRAIN_TIMEOUT: Delta = Delta::from_secs(1);

/// Fields drop in order.
pub(super) struct Acceptor {
    listener: Listener,
    /// The oldest is first.
    connections: KVVec<Connection>,
    /// Its buffers are large, so it is made for the first connection.
    receiver: Option<SrqReceiver>,
    limits: Limits,
    pkey: Pkey,
    mtu: u32,
}

#[doc(alias = "ipoib_cm_rx")]
struct Connection {
    qp: OwnedQp<SendBuffer, Chain>,
    cm_id: CmId,
    /// Where its request came from. The GID in a request is whatever its sender has written.
    peer: Lid,
    offloads: bool,
}

impl Acceptor {
    pub(super) fn new(Context { shared, .. }: &Context, pkey: Pkey, mtu: u32) -> Result<Self> {
        let service = service_id(shared.transport.qp.number());
        let listener = Listener::new(shared.device(), service..=service, shared.control.clone())
            .inspect_err(|error| shared.warn(fmt!("cannot listen for connections: {error:?}")))?;
        let card = shared.device().attr().user.as_ref();
        Ok(Self {
            listener,
            connections: KVVec::new(),
            receiver: None,
            limits: Limits {
                of_peer: MAX_CONNECTIONS_OF_PORT,
                // Answering each peer takes as many QPs again.
                total: card.map_or(usize::MAX, |card| card.max_qp as usize / 2),
            },
            pkey,
            mtu,
        })
    }

    pub(super) fn update(&mut self, context: &Context) -> Result {
        let shared = &context.shared;
        // Its peer connects again, and is then told to finish its packets.
        let is_untrusted = !shared.trusts_checksums.load(Relaxed);
        self.close_if(|connection, _| {
            connection.has_ended() || (connection.offloads && is_untrusted)
        });
        while let Some(incoming) = self.listener.next_request() {
            if let Err(error) = self.accept(context, KBox::into_inner(incoming)) {
                shared.warn(fmt!("refusing a connection: {error:?}"));
            }
        }
        let coalescing = shared.admin_state.lock().coalescing;
        self.receiver
            .as_ref()
            .map_or(Ok(()), |receiver| receiver.moderator.configure(coalescing))
    }

    fn accept(&mut self, context: &Context, incoming: Incoming) -> Result {
        let shared = &context.shared;
        let Incoming {
            mut cm_id,
            port,
            request,
        } = incoming;
        let (peer, asked) = match (&request, cm_id.path()) {
            (Request::Req(req), Some(PathRecord::InfiniBand(path)))
                if req.transport == TransportType::Rc =>
            {
                (path.dlid, Terms::parse(&req.private_data.0))
            }
            _ => return Err(EINVAL),
        };
        if port != shared.port || request.pkey().partition() != self.pkey.partition() {
            return Err(EINVAL);
        }
        self.make_room_for(peer)?;
        self.connections.reserve(1, GFP_KERNEL)?;
        let receiver = match &mut self.receiver {
            Some(receiver) => receiver,
            none => none.insert(SrqReceiver::new(shared, &context.work_queue)?),
        };
        let transport = &shared.transport;
        let cap = QpCap {
            max_send_wr: 1,
            max_send_sge: 1,
            ..QpCap::default()
        };
        let offloads =
            asked.is_some_and(|asked| asked.offloads) && shared.trusts_checksums.load(Relaxed);
        let init = QpInitAttr {
            qp_context: if offloads { OFFLOADING } else { 0 },
            ..QpInitAttr::new(QpType::Rc, cap)
        };
        let qp = OwnedQp::new(
            &transport.pd,
            &transport.send_cq,
            &receiver.cq,
            Some(&receiver.srq),
            &init,
        )?;
        let init = cm_id.init_qp_attr(QpState::Init)?;
        qp.modify(&QpAttr {
            access: Some(RemoteAccess::default()),
            ..init
        })?;
        // It sends nothing, but Mellanox firmware is known to flush only a QP that has reached RTS.
        for state in [QpState::Rtr, QpState::Rts] {
            qp.modify(&cm_id.init_qp_attr(state)?)?;
        }
        receiver.idle.end(qp.number());
        let qp_param = QpParam {
            qpn: qp.number(),
            srq: true,
            ..QpParam::default()
        };
        cm_id.watch(shared.control.clone());
        let terms = Terms {
            mtu: self.mtu,
            offloads,
        };
        cm_id.accept(qp_param, terms.to_private_data(transport.qp.number())?)?;
        let connection = Connection {
            qp,
            cm_id,
            peer,
            offloads,
        };
        Ok(self.connections.push(connection, GFP_KERNEL)?)
    }

    fn make_room_for(&mut self, peer: Lid) -> Result {
        let holders = self.connections.iter().map(|it| it.peer);
        if let Some(loser) = self.limits.loser(holders, peer)? {
            let oldest = self.connections.iter().find(|it| it.peer == loser);
            let oldest = oldest.map(|it| it.qp.number());
            self.close_if(|connection, _| Some(connection.qp.number()) == oldest);
        }
        Ok(())
    }

    pub(super) fn sweep(&mut self) {
        self.receiver
            .iter()
            .for_each(|receiver| receiver.idle.age());
        self.close_if(|connection, receiver| {
            receiver.idle.of(connection.qp.number()) > MAX_IDLE_SWEEPS
        });
    }

    fn close_if(&mut self, is_over: impl Fn(&mut Connection, &SrqReceiver) -> bool) {
        let Some(receiver) = &self.receiver else {
            return;
        };
        self.connections.retain(|connection| {
            let is_over = is_over(connection, receiver);
            if is_over {
                // A card that fails here leaves the SRQ a buffer short at worst.
                let _ = connection.qp.drain(DRAIN_TIMEOUT, || {});
                let _ = connection.qp.reset(drop, |chain| receiver.take_back(chain));
            }
            !is_over
        });
    }
}

impl Connection {
    fn has_ended(&mut self) -> bool {
        core::iter::from_fn(|| self.cm_id.next_event()).any(|event| event != Event::Established)
    }
}
