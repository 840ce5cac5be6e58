// SPDX-License-Identifier: MIT OR Apache-2.0

//! How QPs come into being and change state, by command or by error.

use std::mem;

use super::{
    Host,
    completion::Syndrome,
    connected::Connection,
    event::Event,
    hca::Hca,
    hcr::{Command, Outcome, Status},
    qp::{CONTEXT_SIZE, Qp, QpFormat, counter_index},
    qp_state::{QpState, Transition},
    tables::Kind,
};
use crate::{
    fields::{Fields, MASK_24, bit},
    rules::{Checked, Fault, require},
};

/// In the mailbox of a QP command, the mask of optional parameters comes first.
const CONTEXT_OFFSET: usize = 8;

impl Hca {
    /// Moves a QP to the error state, in which both of its queues are flushed.
    pub fn enter_error(&mut self, host: &mut Host, index: u32) {
        let Some(qp) = self
            .qps
            .get_mut(&index)
            .filter(|qp| qp.state != QpState::Error)
        else {
            return;
        };
        qp.state = QpState::Error;
        let (qpn, has_own_queue) = (qp.qpn, qp.receive.is_some());
        let shares = qp.srq.is_some() || qp.is_xrc_target();
        if let Some(taken) = qp.connection.as_mut().and_then(Connection::abandon_message) {
            self.fail_request(host, index, taken, Syndrome::Flushed);
        }
        if has_own_queue {
            self.flushing.insert(index);
        } else if shares {
            self.eqs.raise(host, Event::LastWqe { qpn });
        }
        self.schedule(index);
    }

    /// The same, by the card's own decision.
    pub(super) fn fail_qp(&mut self, host: &mut Host, index: u32) {
        self.qp(index).faulted = true;
        self.enter_error(host, index);
    }

    /// Gives up on a QP whose queues cannot be read.
    pub fn break_qp(&mut self, host: &mut Host, index: u32, fault: Fault) {
        let Some(qp) = self.qps.get_mut(&index) else {
            return;
        };
        host.ledger.report(qp.blame(fault));
        (qp.state, qp.faulted) = (QpState::Error, true);
        self.flushing.remove(&index);
        self.eqs.raise(host, Event::QpFatal { qpn: qp.qpn });
    }

    /// Makes `base` and the next number stand for QP0 or QP1 of the two ports. 0 undoes that.
    pub fn configure_special_qps(&mut self, number: usize, base: u32) -> Checked {
        let in_use = self.special_bases[number]
            .and_then(|old| (old..old + 2).find(|&qpn| self.find_qp(qpn).is_some()));
        require!(
            in_use.is_none(),
            ObjectInUse,
            "special QP {:#x} still exists",
            in_use.unwrap_or(0)
        );
        if base != 0 {
            self.tables.check_index(Kind::Qp, base)?;
        }
        self.special_bases[number] = Some(base).filter(|&base| base != 0);
        Ok(())
    }

    pub fn modify_qp<F: QpFormat>(
        &mut self,
        host: &mut Host,
        format: &F,
        command: &Command,
        transition: Transition,
    ) -> Outcome {
        let qpn = command.modifier & MASK_24;
        let index = self.tables.index(Kind::Qp, qpn);
        self.tables.check_index(Kind::Qp, index)?;
        let (state, faulted) = self
            .qps
            .get(&index)
            .map_or((QpState::Reset, false), |qp| (qp.state, qp.faulted));
        require!(
            state == QpState::Reset || self.find_qp(qpn).is_some(),
            ObjectState,
            "QP {qpn:#x} shares its index with another"
        );
        if transition.from.is_some_and(|from| from != state) {
            require!(faulted, QpTransition, "QP {qpn:#x} is in state {state:?}");
            return Err(Status::BadQpState.into());
        }
        if transition.to == QpState::Reset {
            // Its completions and events stay where they are: cleaning up is the driver's job.
            self.qps.remove(&index);
            self.flushing.remove(&index);
            self.sending.retain(|&other| other != index);
            return Ok(());
        }
        if transition.to == QpState::Error {
            let qp = self.qps.get_mut(&index);
            if let Some(connection) = qp.and_then(|qp| qp.connection.as_mut()) {
                connection.fall_silent();
            }
            self.enter_error(host, index);
            return Ok(());
        }

        let mailbox: [u8; CONTEXT_OFFSET + CONTEXT_SIZE] = command.read_mailbox(host)?;
        let context = mailbox.array(CONTEXT_OFFSET);
        let counter = counter_index::<F>(mailbox.be32(0), &context);
        counter.map(|index| self.flow_counter(index)).transpose()?;
        let Some(qp) = self.qps.get_mut(&index) else {
            self.tables.check_new(host, Kind::Qp, index, false)?;
            let mut qp = Qp::new(host, self, format, qpn, context)?;
            qp.modify(host, format, transition, 0, &context)?;
            for cqn in [qp.send_cq, qp.receive_cq] {
                self.cqs.get(cqn)?.footprint.check_tags(host)?;
            }
            if let Some(srqn) = qp.srq {
                self.srq(srqn)?.footprint.check_tags(host)?;
            }
            self.qps.insert(index, qp);
            return Ok(());
        };
        qp.modify(host, format, transition, mailbox.be32(0), &context)?;
        (qp.state, qp.faulted) = (transition.to, false);
        qp.counter = counter.or(qp.counter);
        if state != QpState::SendDrained || transition.to != state {
            qp.announces_drain = transition.to == QpState::SendDrained && bit(command.modifier, 31);
        }
        self.migrate_if_told(host, index);
        self.announce_drain(host, index);
        if state == QpState::SendDrained {
            self.schedule(index);
        }
        Ok(())
    }

    /// Raises the event that the driver has asked for, once the last send has finished.
    pub(super) fn announce_drain(&mut self, host: &mut Host, index: u32) {
        let qp = self.qp(index);
        if qp.state == QpState::SendDrained
            && !qp.is_draining()
            && mem::take(&mut qp.announces_drain)
        {
            let qpn = qp.qpn;
            self.eqs.raise(host, Event::SendQueueDrained { qpn });
        }
    }

    pub fn query_qp<F: QpFormat>(&self, host: &Host, command: &Command) -> Checked {
        let mut mailbox = [0; CONTEXT_OFFSET + CONTEXT_SIZE];
        if let Some(index) = self.find_qp(command.modifier & MASK_24) {
            mailbox.put(CONTEXT_OFFSET, &self.qps[&index].query::<F>(host));
        }
        command.write_mailbox(host, &mailbox)
    }
}
