// SPDX-License-Identifier: MIT OR Apache-2.0

//! A connected QP's turn at its port: its responses, its requests, and their completions.

use super::{
    Connection, Outgoing,
    entry::{Entry, Local},
    requester::Requester,
    work::{Operation, Work},
};
use crate::{
    agent::Node,
    engine::{
        Host,
        completion::{Completion, Ending, Syndrome},
        event::Event,
        flow_counters::Direction,
        hca::Hca,
        port,
        qp_state::QpState,
        send::BURST,
    },
    link::{Base, MANAGEMENT_VL, Port},
    rules::Checked,
};

impl Hca {
    /// Returns whether the QP may have more to do.
    pub(in crate::engine) fn run_connection(
        &mut self,
        host: &mut Host,
        node: &mut Node,
        index: u32,
    ) -> Checked<bool> {
        let Connection {
            requester,
            parameters,
            ..
        } = self.connection(index);
        if requester.is_giving_up(host.now, parameters) && self.qps[&index].is_armed() {
            self.migrate(host, index);
        }
        let port = node.port(self.qps[&index].port);
        self.send_responses(host, port, index)?;
        let mut more = match self.qps[&index].state {
            QpState::ReadyToSend | QpState::SendDrained => self.send_requests(host, port, index)?,
            _ => false,
        };
        if matches!(self.qps[&index].state, QpState::SendError | QpState::Error) {
            self.connection(index).requester.flush();
            self.complete_sends(host, index);
            more = self.take_turn(host, node, index)?;
        }
        let connection = self.connection(index);
        Ok(more || connection.is_sending() || !connection.responder.replies.is_empty())
    }

    /// Takes half of the turn at most, so that the QP's own requests get out too.
    fn send_responses(&mut self, host: &mut Host, port: &mut Port, index: u32) -> Checked {
        for _ in 0..BURST / 2 {
            let Some(packet) = self.next_response(host, port, index) else {
                break;
            };
            self.transmit(host, port, index, &packet)?;
            let qp = &self.qps[&index];
            // Only a read whose region has gone is refused this late.
            if packet.header.is_refusal() && qp.state != QpState::Error {
                self.eqs.raise(host, Event::AccessViolation { qpn: qp.qpn });
                self.fail_qp(host, index);
            }
        }
        Ok(())
    }

    fn next_response(&mut self, host: &Host, port: &Port, index: u32) -> Option<Outgoing> {
        let connection = self.qps.get_mut(&index)?.connection.as_mut()?;
        let (responder, mtu) = (&mut connection.responder, connection.parameters.mtu);
        port::can_send(port).then(|| responder.next_packet(host, &self.regions, mtu))?
    }

    /// Returns whether it stopped for want of room or time, and not of requests.
    fn send_requests(&mut self, host: &mut Host, port: &mut Port, index: u32) -> Checked<bool> {
        let Connection {
            requester,
            parameters,
            ..
        } = self.connection(index);
        requester.check_timers(host.now, parameters);
        self.complete_sends(host, index);
        for _ in 0..BURST {
            if matches!(self.qps[&index].state, QpState::SendError | QpState::Error)
                || !port::can_send(port)
            {
                break;
            }
            let fetched = self.fetch_work(host, index)?;
            let resending = self.connection(index).requester.is_resending();
            let packet =
                self.with_requester(host, index, |requester, local| requester.next_packet(local));
            let packet = packet.flatten();
            if let Some(packet) = &packet {
                host.stats.resent_packets += u64::from(resending);
                self.transmit(host, port, index, packet)?;
            }
            self.complete_sends(host, index);
            if !fetched && packet.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives the requester the next WQE, if it is ready for one. Returns whether it did.
    fn fetch_work(&mut self, host: &mut Host, index: u32) -> Checked<bool> {
        let wanted = self.connection(index).requester.wants_work();
        let qp = self.qp(index);
        if !wanted || qp.state != QpState::ReadyToSend {
            return Ok(false);
        }
        let Some(wqe) = qp.send.fetch(host)? else {
            return Ok(false);
        };
        qp.sent = qp.sent.wrapping_add(1);
        self.with_requester(host, index, |requester, local| {
            let work = wqe
                .request
                .and_then(|request| Work::parse(request, local.parameters));
            requester.push(wqe.id, wqe.opens_chain, work, local.parameters)
        });
        Ok(true)
    }

    /// Lets the requester work, and reports the rule that one of its requests has broken, if any.
    pub(super) fn with_requester<T>(
        &mut self,
        host: &mut Host,
        index: u32,
        work: impl FnOnce(&mut Requester, &Local) -> Checked<T>,
    ) -> Option<T> {
        let qp = self.qps.get_mut(&index)?;
        let connection = qp.connection.as_mut()?;
        let local = Local {
            host,
            regions: &self.regions,
            domain: qp.domain,
            parameters: &connection.parameters,
        };
        let outcome = work(&mut connection.requester, &local);
        host.ledger.check(outcome.map_err(|fault| qp.blame(fault)))
    }

    fn transmit(
        &mut self,
        host: &mut Host,
        port: &mut Port,
        index: u32,
        packet: &Outgoing,
    ) -> Checked {
        let qp = &self.qps[&index];
        let (pkey, migrated) = (port.pkeys[qp.pkey_index], qp.is_migrated());
        let parameters = &self.connection(index).parameters;
        let (opcode, headers) = packet.header.encode(parameters.transport);
        let path = &parameters.path;
        let base = Base {
            vl: port.vl_for(path.sl),
            sl: path.sl,
            dlid: path.dlid,
            slid: port.source_lid(path.path_bits.into()),
            grh: path.grh(port)?,
            opcode,
            solicited: packet.solicited,
            migrated,
            pkey,
            destination_qp: parameters.remote_qp,
            wants_ack: packet.wants_ack,
            psn: packet.psn,
        };
        host.stats.tx_packets += 1;
        // A service level that is mapped to VL15 is discarded.
        if base.vl != MANAGEMENT_VL {
            let packet = base.packet(&headers, &packet.payload);
            self.count_flow(index, Direction::Sent, &packet);
            port::send(port, packet, false);
        }
        Ok(())
    }

    /// Completes the requests that have finished, and changes a key once that is next.
    pub(super) fn complete_sends(&mut self, host: &mut Host, index: u32) {
        let (qpn, cqn) = (self.qps[&index].qpn, self.qps[&index].send_cq);
        while let Some(entry) = self.connection(index).requester.take_finished() {
            let change = || self.change_key(host, index, entry.work.key_change()?).err();
            if let Some(why) = entry.failure.or_else(change) {
                self.fail_sends(host, index, &entry, why);
            } else if entry.work.signalled {
                let length = match entry.work.operation {
                    Operation::Read(target, _) => Some(target.length),
                    _ => None,
                };
                let opcode = entry.work.opcode;
                let ending = Ending::Sent { opcode, length };
                self.complete(host, cqn, Completion::new(qpn, entry.id, ending));
            }
        }
        self.announce_drain(host, index);
    }

    /// Reports a request that has failed, flushes those that were fetched after it, and stops.
    fn fail_sends(&mut self, host: &mut Host, index: u32, failed: &Entry, why: Syndrome) {
        let connection = self.connection(index);
        let reliable = connection.parameters.transport.is_reliable();
        let mut later = connection.requester.take_all();
        let qp = self.qp(index);
        let (qpn, cqn) = (qp.qpn, qp.send_cq);
        let mut completion = Completion::new(qpn, failed.id, Ending::SendFailed(why));
        if let Some(unfetched) = qp.send.abandon_chain() {
            let fetched = later.drain(..).filter(|entry| entry.opens_chain).count();
            completion.doorbells = unfetched + fetched as u16;
        }
        if !reliable && qp.state != QpState::Error {
            (qp.state, qp.faulted) = (QpState::SendError, true);
        }
        self.complete(host, cqn, completion);
        for entry in later {
            let ending = Ending::SendFailed(Syndrome::Flushed);
            self.complete(host, cqn, Completion::new(qpn, entry.id, ending));
        }
        if reliable && self.qps[&index].state != QpState::Error {
            self.fail_qp(host, index);
        }
    }
}
