// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a firmware command completes, and the commands that are the same on every card.

use super::{
    device::{Device, Family},
    event::Event,
    firmware::Stage,
    hcr::{Command, Outcome, Refusal, Status},
    opcode::*,
    qp::QpFormat,
    qp_state::Transition,
};
use crate::rules::{Fault, fault, require};

pub fn not_open() -> Fault {
    fault!(CommandState, "the HCA is not open")
}

impl Device {
    pub(super) fn run_command(&mut self, family: &mut impl Family, command: &Command) {
        let outcome = self.dispatch(family, command);
        let status = outcome
            .as_ref()
            .err()
            .map_or(0, |refusal| refusal.status() as u8);
        log::debug!(
            "{}: {command:x?}: status {status:#x}",
            self.host.ledger.node()
        );
        let output = outcome.unwrap_or_else(|refusal| {
            if let Refusal::Fault(fault) = refusal {
                self.host
                    .ledger
                    .report(fault.during(format_args!("command {:#x}", command.opcode)));
            }
            0
        });
        if !command.event {
            self.hcr.complete(status, output);
        } else if let Some(hca) = &mut self.hca {
            hca.eqs.raise(
                &mut self.host,
                Event::Command {
                    token: command.token,
                    status,
                    output,
                },
            );
        }
    }

    fn dispatch(&mut self, family: &mut impl Family, command: &Command) -> Outcome<u64> {
        require!(
            self.firmware.stage != Stage::Unknown,
            ResetFirst,
            "the card has not been reset"
        );
        let can_complete = !command.event
            || self
                .hca
                .as_ref()
                .is_some_and(|hca| hca.eqs.takes_commands());
        require!(
            can_complete,
            CommandState,
            "no EQ is mapped for its completion event"
        );
        if self.host.ailments.refuses_command() {
            return Err(Status::InternalError.into());
        }
        if command.opcode == NOP {
            return Ok(0);
        }
        family.command(self, command)
    }

    /// Runs a command for the open HCA that its family has no version of.
    pub fn common_command<F: QpFormat>(&mut self, format: &F, command: &Command) -> Outcome<u64> {
        let hca = self.hca.as_mut().ok_or_else(not_open)?;
        let (host, number) = (&mut self.host, command.modifier);
        match command.opcode {
            CLOSE_HCA => self.close_hca(command)?,
            CLOSE_PORT => self.adapter.close_port(number)?,
            MAD_IFC => self.adapter.process_mad(host, command)?,

            MAP_EQ => hca.eqs.map(command)?,
            HW2SW_EQ => hca.destroy_eq(number)?,
            HW2SW_CQ => hca.destroy_cq(number)?,
            ARM_SRQ => hca.srq(number)?.limit = command.input as u16,
            HW2SW_SRQ => hca.destroy_srq(number)?,

            MGID_HASH => return Ok(hca.groups.hash(&command.read_mailbox(host)?).into()),
            READ_MCG => command.write_mailbox(host, &hca.groups.read(number)?)?,
            WRITE_MCG => hca
                .groups
                .write(number, &command.read_mailbox::<4096>(host)?)?,

            QUERY_QP => hca.query_qp::<F>(host, command)?,
            other => {
                let Some(transition) = Transition::from_opcode(other) else {
                    log::warn!("{}: command {other:#x} is not modelled", host.ledger.node());
                    return Err(Status::BadOpcode.into());
                };
                hca.modify_qp(host, format, command, transition)?;
            }
        }
        Ok(0)
    }
}
