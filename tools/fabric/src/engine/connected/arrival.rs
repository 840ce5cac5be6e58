// SPDX-License-Identifier: MIT OR Apache-2.0

//! The packets that reach a connected QP: which are carried out, and how the others are answered.

use super::{
    execute::{Attempt, Setback, Visit},
    responder::{Content, Order},
};
use crate::{
    engine::{
        Host,
        completion::{Syndrome, syndrome},
        event::Event,
        flow_counters::Direction,
        hca::Hca,
        port::{self, Addressee},
        qp_state::QpState,
        receive::{Fate, Incoming},
    },
    link::{
        Base, Port,
        connected::{Answer, Header, Refusal, Request, Transport},
    },
};

impl Hca {
    pub(in crate::engine) fn offer_connected(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        incoming: &Incoming,
        base: Base,
        header: Header,
        payload: &[u8],
    ) -> Fate {
        let Some(index) = self.connected_qp(host, port, incoming, &base) else {
            return Fate::Dropped;
        };
        self.qp(index).arm_on(&base);
        if incoming.waiting_since.is_none() {
            self.count_flow(index, Direction::Received, incoming.packet);
        }
        self.schedule(index);
        let (request, srq) = match header {
            Header::Request { request, srq } => (request, srq),
            Header::Response { response, .. } => {
                self.with_requester(host, index, |requester, local| {
                    requester.hear(base.psn, response, payload, local)
                });
                self.complete_sends(host, index);
                return Fate::Taken;
            }
        };
        self.note_first_request(host, index);
        let transport = self.connection(index).parameters.transport;
        let visit = Visit {
            index,
            base,
            payload,
            path_bits: (base.dlid & port.info.path_mask()) as u8,
            xrc_srq: (transport == Transport::Extended).then_some(srq),
        };
        if transport.is_reliable() {
            self.take_reliably(host, &visit, request)
        } else {
            self.take_unreliably(host, &visit, request, incoming)
        }
    }

    /// The index of the QP that a packet is for, if it is from that QP's peer.
    fn connected_qp(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        incoming: &Incoming,
        base: &Base,
    ) -> Option<u32> {
        let Addressee::Qp(qpn) = port::addressee(port, base, incoming.packet.travelled)? else {
            return None;
        };
        let index = self
            .find_qp(qpn)
            .filter(|index| self.qps[index].state.receives())?;
        self.follow_peer(host, index, incoming, base)
            .then_some(())?;
        let qp = &self.qps[&index];
        let parameters = &qp.connection.as_ref()?.parameters;
        let listens = qp.port == incoming.port
            && Transport::of(base.opcode) == Some(parameters.transport)
            && base.slid == parameters.path.dlid;
        (listens && port::check_pkey(port, base, Some(qp.pkey_index)).is_some()).then_some(index)
    }

    fn note_first_request(&mut self, host: &mut Host, index: u32) {
        let has_heard = std::mem::replace(&mut self.connection(index).responder.has_heard, true);
        let qp = &self.qps[&index];
        if !has_heard && qp.state == QpState::ReadyToReceive {
            self.eqs.raise(host, Event::Established { qpn: qp.qpn });
        }
    }

    fn take_reliably(&mut self, host: &mut Host, visit: &Visit, request: Request) -> Fate {
        let (psn, responder) = (visit.base.psn, &mut self.connection(visit.index).responder);
        let attempt = match responder.order(psn) {
            Order::Due => self.carry_out(host, visit, request),
            Order::Repeated => self.answer_again(visit, request),
            Order::Early => {
                responder.ask_for_missing();
                return Fate::Dropped;
            }
        };
        if let Err(setback) = attempt {
            self.refuse(host, visit, setback);
            return Fate::Dropped;
        }
        if visit.base.wants_ack && matches!(request, Request::Send(_) | Request::Write(..)) {
            let responder = &mut self.connection(visit.index).responder;
            responder.answer(psn, Answer::Ack);
        }
        Fate::Taken
    }

    /// Sends a NAK. All but that for a missing receive request end the connection.
    fn refuse(&mut self, host: &mut Host, visit: &Visit, setback: Setback) {
        let connection = self.connection(visit.index);
        let answer = match setback {
            Setback::NotReady => Answer::NotReady(connection.parameters.rnr_timer),
            Setback::Invalid | Setback::TooLong => Answer::Refused(Refusal::InvalidRequest),
            Setback::Denied | Setback::NotInvalidated => Answer::Refused(Refusal::Access),
            Setback::BadBuffers(_) | Setback::Broken(_) => Answer::Refused(Refusal::Operation),
        };
        connection.responder.answer(visit.base.psn, answer);
        self.stop(host, visit.index, setback);
    }

    /// A message that has lost a packet, or that the QP cannot take, is dropped in silence.
    fn take_unreliably(
        &mut self,
        host: &mut Host,
        visit: &Visit,
        request: Request,
        incoming: &Incoming,
    ) -> Fate {
        let responder = &mut self.connection(visit.index).responder;
        let (starts, needs_request) = match request {
            Request::Send(part) => (part.first, part.first),
            Request::Write(part, _) => (part.first, part.immediate.is_some()),
            Request::Read(_) | Request::Atomic(..) => return Fate::Dropped,
        };
        if starts || responder.order(visit.base.psn) != Order::Due {
            responder.message = None;
        }
        if needs_request
            && responder.taken.is_none()
            && self.must_wait(host, incoming, &[visit.index])
        {
            return Fate::Waits;
        }
        match self.carry_out(host, visit, request) {
            Ok(()) => return Fate::Taken,
            Err(Setback::NotReady | Setback::Invalid | Setback::Denied) => {
                self.connection(visit.index).responder.message = None;
            }
            Err(setback) => self.stop(host, visit.index, setback),
        }
        Fate::Dropped
    }

    /// Moves the QP to the error state. A receive request that was at fault says why, and otherwise
    /// an event does.
    fn stop(&mut self, host: &mut Host, index: u32, setback: Setback) {
        let qpn = self.qps[&index].qpn;
        match setback {
            Setback::NotReady => return,
            Setback::Broken(fault) => return self.break_qp(host, index, fault),
            Setback::Invalid => self.eqs.raise(host, Event::InvalidRequest { qpn }),
            Setback::Denied => self.eqs.raise(host, Event::AccessViolation { qpn }),
            Setback::NotInvalidated => self.fail_message(host, index, Syndrome::MemoryManagement),
            Setback::TooLong => self.fail_message(host, index, Syndrome::Length),
            Setback::BadBuffers(fault) => {
                self.fail_message(host, index, syndrome(&fault));
                host.ledger.report(self.qps[&index].blame(fault));
            }
        }
        self.fail_qp(host, index);
    }

    fn fail_message(&mut self, host: &mut Host, index: u32, why: Syndrome) {
        if let Some(taken) = self.connection(index).abandon_message() {
            self.fail_request(host, index, taken, why);
        } else {
            let qpn = self.qps[&index].qpn;
            self.eqs.raise(host, Event::QpFatal { qpn });
        }
    }

    /// Only a read is carried out a second time.
    fn answer_again(&mut self, visit: &Visit, request: Request) -> Attempt {
        let (psn, responder) = (visit.base.psn, &mut self.connection(visit.index).responder);
        responder.go_back(psn);
        match request {
            Request::Send(_) | Request::Write(..) => {}
            Request::Read(target) => return self.read(visit, target).map(drop),
            Request::Atomic(..) => {
                let original = responder.recall(psn).ok_or(Setback::Invalid)?;
                responder.reply(psn, 1, Content::Original(original));
            }
        }
        Ok(())
    }
}
