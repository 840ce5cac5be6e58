// SPDX-License-Identifier: MIT OR Apache-2.0

//! How QPs come into being and change state, by command or by error.

use super::{
    eq::Event,
    hca::Hca,
    layout::Kind,
    qp::{CONTEXT_SIZE, Qp},
};
use crate::{
    engine::{
        Host,
        hcr::{Command, Outcome, Status},
        qp_state::{QpState, Transition},
    },
    fields::{Fields, MASK_24, bit},
    rules::{Checked, Fault, require},
};

const SPECIAL_BLOCK: u32 = 8;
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
        if qp.srq.is_some() {
            self.eqs.raise(host, Event::LastWqe { qpn: qp.qpn });
        } else {
            self.flushing.insert(index);
        }
        self.schedule(index);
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

    pub fn configure_special_qps(&mut self, base: u32) -> Checked {
        let in_use = self
            .special_base
            .and_then(|old| (old..old + SPECIAL_BLOCK).find(|&qpn| self.find_qp(qpn).is_some()));
        require!(
            in_use.is_none(),
            ObjectInUse,
            "special QP {:#x} still exists",
            in_use.unwrap_or(0)
        );
        if base != 0 {
            require!(
                base % SPECIAL_BLOCK == 0,
                CommandParameter,
                "a block of special QPs at {base:#x}"
            );
            self.layout.check_index(Kind::Qp, base)?;
        }
        self.special_base = Some(base).filter(|&base| base != 0);
        Ok(())
    }

    pub fn modify_qp(
        &mut self,
        host: &mut Host,
        command: &Command,
        transition: Transition,
    ) -> Outcome {
        let qpn = command.modifier & MASK_24;
        let index = self.layout.index(Kind::Qp, qpn);
        self.layout.check_index(Kind::Qp, index)?;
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
            self.enter_error(host, index);
            return Ok(());
        }

        let mailbox: [u8; CONTEXT_OFFSET + CONTEXT_SIZE] = command.read_mailbox(host)?;
        let context = mailbox.array(CONTEXT_OFFSET);
        let Some(qp) = self.qps.get_mut(&index) else {
            return self.create_qp(host, qpn, index, context);
        };
        qp.modify(host, transition, mailbox.be32(0), &context)?;
        (qp.state, qp.faulted) = (transition.to, false);
        if transition.to == QpState::SendDrained && bit(command.modifier, 31) {
            self.eqs.raise(host, Event::SendQueueDrained { qpn });
        }
        if state == QpState::SendDrained {
            self.schedule(index);
        }
        Ok(())
    }

    fn create_qp(
        &mut self,
        host: &Host,
        qpn: u32,
        index: u32,
        context: [u8; CONTEXT_SIZE],
    ) -> Outcome {
        self.layout.check_new(host, Kind::Qp, index, false)?;
        let offset = self
            .special_base
            .and_then(|base| qpn.checked_sub(base))
            .filter(|&offset| offset < SPECIAL_BLOCK);
        require!(
            offset.is_none_or(|offset| offset < 4),
            ReservedIndex,
            "QP {qpn:#x} is in the special block"
        );
        let special = offset.map(|offset| (offset / 2, offset as u8 % 2 + 1));
        if let Some((0, port)) = special {
            require!(
                !self.kind.is_ethernet(port),
                EthernetPort,
                "port {port} has no QP0"
            );
        }
        let qp = Qp::new(host, &self.layout, qpn, special, context)?;
        self.cqs.check_exists(qp.send_cq)?;
        self.cqs.check_exists(qp.receive_cq)?;
        qp.srq.map(|srqn| self.srq(srqn)).transpose()?;
        self.qps.insert(index, qp);
        Ok(())
    }

    pub fn query_qp(&self, host: &Host, command: &Command) -> Checked {
        let mut mailbox = [0; CONTEXT_OFFSET + CONTEXT_SIZE];
        if let Some(index) = self.find_qp(command.modifier & MASK_24) {
            mailbox.put(CONTEXT_OFFSET, &self.qps[&index].query());
        }
        command.write_mailbox(host, &mailbox)
    }
}
