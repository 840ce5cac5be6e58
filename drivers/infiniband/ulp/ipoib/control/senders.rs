// SPDX-License-Identifier: GPL-2.0

//! The connections that an interface has asked for, to send on.

use super::{
    paths::{PathSource, MAX_QUERIES},
    state::{is_transient, Attempts, ConnectFailure},
    Context,
};
use crate::{
    address::Peer,
    header::{service_id, Terms},
    listing::{Listing, Path},
    transmit::{
        connected::Route,
        destinations::{Failure, MAX_DESTINATIONS},
    },
    transport::SendQp,
};
use ib_cm::{CmId, Event, QpParam, RejReason, Rep, ReqParam, TransportType};
use ib_core::{
    sa::{PathQuery, PathRecord},
    verbs::{QpAttr, QpCap, QpInitAttr, QpState, QpType, RemoteAccess},
};
use ib_wire::Retries;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::print::Shown;

/// Answers the requests of the transmitter's table of connections.
pub(super) struct Senders {
    source: PathSource,
    /// The largest that this end receives.
    mtu: u32,
    senders: KVVec<Sender>,
}

/// The table is owed an answer while there is a query, or a connection without a route.
struct Sender {
    peer: Peer,
    query: Option<PathQuery>,
    /// The last path found, which is the connection's.
    path: Option<PathRecord>,
    connection: Option<Connection>,
    attempts: Attempts,
}

#[doc(alias = "ipoib_cm_tx")]
struct Connection {
    /// This outlives the table's reference, which is dropped where nothing may sleep.
    qp: Arc<SendQp>,
    cm_id: CmId,
    /// The peer's, once it has accepted.
    terms: Option<Terms>,
}

impl Senders {
    /// Puts the transmitter in connected mode.
    pub(super) fn start(context: &Context, source: PathSource, mtu: u32) -> Self {
        context
            .queue
            .with(|transmitter, _| transmitter.set_connected(true));
        Self {
            source,
            mtu,
            senders: KVVec::new(),
        }
    }

    pub(super) fn stop(mut self, context: &Context) {
        context
            .queue
            .with(|transmitter, _| transmitter.set_connected(false));
        self.senders
            .iter_mut()
            .for_each(|sender| sender.disconnect(context));
    }

    pub(super) fn update(&mut self, context: &Context) {
        let mut queries = 0;
        for sender in &mut self.senders {
            if let Some(path) = sender.query.as_ref().and_then(PathQuery::result) {
                sender.query = None;
                sender.on_path(context, path, self.mtu);
            }
            sender.poll(context);
            queries += usize::from(sender.query.is_some());
        }
        // The table forgets peers between sweeps too, when it is full.
        if self.senders.len() >= 2 * MAX_DESTINATIONS {
            self.forget_idle(context);
        }
        context.serve_requests(
            MAX_QUERIES.saturating_sub(queries),
            |transmitter| transmitter.connected().routes.take_request(),
            |peer| match self.sender_for(peer) {
                Ok(index) => self.senders[index].query_path(context, &self.source, self.mtu),
                Err(_) => fall_back(context, peer, false),
            },
        );
    }

    fn sender_for(&mut self, peer: Peer) -> Result<usize> {
        if let Some(index) = self.senders.iter().position(|sender| sender.peer == peer) {
            return Ok(index);
        }
        let sender = Sender {
            peer,
            query: None,
            path: None,
            connection: None,
            attempts: Attempts::default(),
        };
        self.senders.push(sender, GFP_KERNEL)?;
        Ok(self.senders.len() - 1)
    }

    /// A connection is checked at its next packet. A request may be on its way to nowhere.
    pub(super) fn on_reroute(&mut self, context: &Context) {
        context
            .queue
            .with(|transmitter, _| transmitter.connected().routes.mark_all_stale());
        for sender in &mut self.senders {
            if sender
                .connection
                .as_ref()
                .is_some_and(|connection| connection.terms.is_none())
            {
                sender.disconnect(context);
                sender.query_path(context, &self.source, self.mtu);
            }
        }
    }

    pub(super) fn list(&self, listing: &mut Listing) -> Result {
        self.senders.iter().try_for_each(|sender| {
            listing.add_path(sender.peer.0, sender.path.as_ref().map(Path::of_record))
        })
    }

    /// Disconnects from the peers that the table has forgotten.
    pub(super) fn forget_idle(&mut self, context: &Context) {
        self.senders.retain(|sender| {
            let peer = sender.peer;
            let is_wanted = context
                .queue
                .with(|transmitter, _| transmitter.connected().routes.contains(peer));
            if !is_wanted {
                sender.disconnect(context);
            }
            is_wanted
        });
    }
}

fn fall_back(context: &Context, peer: Peer, is_lasting: bool) {
    context
        .queue
        .with(|transmitter, queue| transmitter.fall_back(queue, peer, is_lasting));
}

impl Sender {
    fn query_path(&mut self, context: &Context, source: &PathSource, mtu: u32) {
        self.attempts.begin(context.shared.now());
        match source.query_path(context, self.peer.0) {
            Ok(query) => self.query = Some(query),
            Err(error) => self.on_path(context, Err(error), mtu),
        }
    }

    /// Without a subnet manager, the last path is the best guess.
    fn on_path(&mut self, context: &Context, answer: Result<PathRecord>, mtu: u32) {
        let is_unanswered = answer.is_err_and(is_transient);
        let path = if is_unanswered {
            self.path
        } else {
            answer.ok()
        };
        if core::mem::replace(&mut self.path, path) != path {
            self.disconnect(context);
        }
        let peer = self.peer;
        if self.connection.is_some() && is_unanswered {
            context.queue.with(|transmitter, _| {
                let now = context.shared.now();
                transmitter
                    .connected()
                    .routes
                    .fail(peer, Failure::Unanswered, now)
            });
        } else if self.connection.is_some() {
            self.publish_route(context);
        } else {
            match path.map(|path| Connection::connect(context, peer, &path, mtu)) {
                Some(Ok(connection)) => self.connection = Some(connection),
                Some(Err(_)) => self.fail(context, ConnectFailure::Refused),
                None => self.fail(context, ConnectFailure::Unreachable),
            }
        }
    }

    fn fail(&mut self, context: &Context, failure: ConnectFailure) {
        let shared = &context.shared;
        let gid = Shown(self.peer.0);
        shared.trace_path(fmt!("no connection to {gid}: {failure:?}"));
        fall_back(
            context,
            self.peer,
            self.attempts.fail(failure, shared.now()),
        );
    }

    fn publish_route(&self, context: &Context) {
        if let Some(Connection {
            qp,
            terms: Some(terms),
            ..
        }) = &self.connection
        {
            let route = Route {
                qp: qp.clone(),
                terms: *terms,
            };
            context
                .queue
                .with(|transmitter, queue| transmitter.connect(queue, self.peer, route));
        }
    }

    /// Catches up with the connection. When one ends, the next packet asks for another.
    fn poll(&mut self, context: &Context) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        let was_ready = connection.terms.is_some();
        match connection.poll() {
            Ok(()) if was_ready => {}
            Ok(()) if connection.terms.is_none() => {}
            Ok(()) => {
                self.attempts = Attempts::default();
                self.publish_route(context);
            }
            Err(failure) => {
                self.disconnect(context);
                if !was_ready {
                    self.fail(context, failure);
                }
            }
        }
    }

    fn disconnect(&mut self, context: &Context) {
        if let Some(connection) = self.connection.take() {
            context
                .queue
                .with(|transmitter, _| transmitter.connected().routes.withdraw(self.peer));
            context.reset(&connection.qp);
        }
    }
}

impl Connection {
    fn connect(context: &Context, (_, qpn): Peer, path: &PathRecord, mtu: u32) -> Result<Self> {
        let (shared, transport) = (&context.shared, &context.shared.transport);
        let cap = QpCap {
            max_recv_wr: 1,
            max_inline_data: 0,
            ..transport.cap
        };
        let init = QpInitAttr::new(QpType::Rc, cap);
        let qp = SendQp::new(
            &transport.pd,
            &transport.send_cq,
            &transport.recv_cq,
            None,
            &init,
        )?;
        let qp = Arc::new(qp, GFP_KERNEL)?;
        let terms = Terms {
            mtu,
            offloads: true,
        };
        let param = ReqParam {
            service_id: service_id(qpn),
            transport: TransportType::Rc,
            qp_param: QpParam {
                qpn: qp.number(),
                ..QpParam::default()
            },
            // The protocols above send again, and would only be misled if the link did too.
            retry_count: Retries::default(),
            private_data: terms.to_private_data(transport.qp.number())?,
        };
        let notify = shared.control.clone();
        let cm_id = CmId::connect(shared.device(), shared.port, path, &param, notify)?;
        Ok(Self {
            qp,
            cm_id,
            terms: None,
        })
    }

    /// Fails once the connection is of no more use.
    fn poll(&mut self) -> Result<(), ConnectFailure> {
        while let Some(event) = self.cm_id.next_event() {
            match event {
                Event::RepReceived(rep) => {
                    self.on_rep(&rep).map_err(|_| ConnectFailure::Refused)?
                }
                Event::RejReceived(rej)
                    if [RejReason::CONSUMER_DEFINED, RejReason::NO_RESOURCES]
                        .contains(&rej.reason) =>
                {
                    return Err(ConnectFailure::Refused)
                }
                _ => return Err(ConnectFailure::Unreachable),
            }
        }
        let is_broken = self.terms.is_some() && self.qp.state() != QpState::Rts;
        (!is_broken)
            .then_some(())
            .ok_or(ConnectFailure::Unreachable)
    }

    fn on_rep(&mut self, rep: &Rep) -> Result {
        let terms = Terms::parse(&rep.private_data.0).ok_or(EINVAL)?;
        let init = self.cm_id.init_qp_attr(QpState::Init)?;
        self.qp.modify(&QpAttr {
            access: Some(RemoteAccess::default()),
            ..init
        })?;
        for state in [QpState::Rtr, QpState::Rts] {
            self.qp.modify(&self.cm_id.init_qp_attr(state)?)?;
        }
        self.cm_id.send_rtu()?;
        self.terms = Some(terms);
        Ok(())
    }
}
