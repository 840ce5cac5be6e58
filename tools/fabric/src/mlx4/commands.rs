// SPDX-License-Identifier: MIT OR Apache-2.0

//! Firmware commands: which exist, when each is legal, and how it completes.

use super::{Mlx4, boot::Stage, eq::Event};
use crate::{
    engine::{
        hcr::{Command, Outcome, Refusal, Status},
        qp_state::Transition,
    },
    fields::Fields,
    rules::{fault, require},
};

pub mod opcode {
    pub const QUERY_DEV_CAP: u16 = 0x03;
    pub const QUERY_FW: u16 = 0x04;
    pub const QUERY_ADAPTER: u16 = 0x06;
    pub const INIT_HCA: u16 = 0x07;
    pub const CLOSE_HCA: u16 = 0x08;
    pub const INIT_PORT: u16 = 0x09;
    pub const CLOSE_PORT: u16 = 0x0a;
    pub const QUERY_HCA: u16 = 0x0b;
    pub const SET_PORT: u16 = 0x0c;
    pub const SW2HW_MPT: u16 = 0x0d;
    pub const QUERY_MPT: u16 = 0x0e;
    pub const HW2SW_MPT: u16 = 0x0f;
    pub const MAP_EQ: u16 = 0x12;
    pub const SW2HW_EQ: u16 = 0x13;
    pub const HW2SW_EQ: u16 = 0x14;
    pub const SW2HW_CQ: u16 = 0x16;
    pub const HW2SW_CQ: u16 = 0x17;
    pub const QUERY_QP: u16 = 0x22;
    pub const CONF_SPECIAL_QP: u16 = 0x23;
    pub const MAD_IFC: u16 = 0x24;
    pub const READ_MCG: u16 = 0x25;
    pub const WRITE_MCG: u16 = 0x26;
    pub const MGID_HASH: u16 = 0x27;
    pub const MODIFY_CQ: u16 = 0x2c;
    pub const SYNC_TPT: u16 = 0x2f;
    pub const DIAG_RPRT: u16 = 0x30;
    pub const NOP: u16 = 0x31;
    pub const MOD_STAT_CFG: u16 = 0x34;
    pub const SW2HW_SRQ: u16 = 0x35;
    pub const HW2SW_SRQ: u16 = 0x36;
    pub const QUERY_SRQ: u16 = 0x37;
    pub const ARM_SRQ: u16 = 0x40;
    pub const QUERY_PORT: u16 = 0x43;
    pub const SET_NODE: u16 = 0x5a;
    pub const RUN_FW: u16 = 0xff6;
    pub const UNMAP_ICM: u16 = 0xff9;
    pub const MAP_ICM: u16 = 0xffa;
    pub const UNMAP_ICM_AUX: u16 = 0xffb;
    pub const MAP_ICM_AUX: u16 = 0xffc;
    pub const SET_ICM_SIZE: u16 = 0xffd;
    pub const UNMAP_FA: u16 = 0xffe;
    pub const MAP_FA: u16 = 0xfff;
}
use opcode::*;

impl Mlx4 {
    pub(super) fn run_command(&mut self, command: &Command) {
        let outcome = self.dispatch(command);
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

    /// Returns the immediate output, which is 0 for most commands.
    fn dispatch(&mut self, command: &Command) -> Outcome<u64> {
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
        match command.opcode {
            NOP => {}
            QUERY_FW => command.write_mailbox(&self.host, &self.profile.query_firmware())?,
            MAP_FA => self.map_firmware_area(command)?,
            RUN_FW => self.run_firmware()?,
            UNMAP_FA => self.unmap_firmware_area()?,
            _ => return self.dispatch_running(command),
        }
        Ok(0)
    }

    fn dispatch_running(&mut self, command: &Command) -> Outcome<u64> {
        self.expect_stage(Stage::Running)?;
        match command.opcode {
            QUERY_DEV_CAP => {
                command.write_mailbox(&self.host, &self.profile.query_capabilities())?
            }
            QUERY_ADAPTER => command.write_mailbox(&self.host, &self.profile.query_adapter())?,
            QUERY_PORT => {
                let port = self.adapter.check_port(command.modifier)?;
                command.write_mailbox(&self.host, &self.profile.query_port(port))?;
            }
            MOD_STAT_CFG => self.static_configuration(command)?,
            SET_ICM_SIZE => return Ok(self.set_icm_size(command.input)?),
            MAP_ICM_AUX => self.map_auxiliary_area(command)?,
            UNMAP_ICM_AUX => self.unmap_auxiliary_area()?,
            MAP_ICM => self.map_icm(command)?,
            UNMAP_ICM => self.unmap_icm(command)?,
            INIT_HCA => self.init_hca(command)?,
            _ => return self.dispatch_open(command),
        }
        Ok(0)
    }

    fn dispatch_open(&mut self, command: &Command) -> Outcome<u64> {
        let hca = self
            .hca
            .as_mut()
            .ok_or_else(|| fault!(CommandState, "the HCA is not open"))?;
        let (host, number) = (&mut self.host, command.modifier);
        match command.opcode {
            CLOSE_HCA => self.close_hca(command)?,
            QUERY_HCA => command.write_mailbox(host, &hca.layout.parameters)?,
            DIAG_RPRT => command.write_mailbox(host, &hca.diagnostics())?,

            INIT_PORT => self.adapter.open_port(host, number)?,
            CLOSE_PORT => self.adapter.close_port(number)?,
            SET_PORT => self.adapter.set_port(host, command)?,
            SET_NODE => self.adapter.set_description(command.read_mailbox(host)?),
            MAD_IFC => self.adapter.process_mad(host, command)?,

            SW2HW_MPT => hca.regions.create(host, &hca.layout, command)?,
            QUERY_MPT => {
                command.write_mailbox(host, &hca.regions.query(host, &hca.layout, number)?)?
            }
            HW2SW_MPT => hca.regions.destroy(host, &hca.layout, command)?,
            SYNC_TPT => hca.regions.synchronise(host, &hca.layout)?,

            SW2HW_EQ => hca.eqs.create(host, &hca.layout, command)?,
            MAP_EQ => hca.eqs.map(command)?,
            HW2SW_EQ => hca.destroy_eq(number)?,

            SW2HW_CQ => hca.cqs.create(host, &hca.layout, &hca.eqs, command)?,
            MODIFY_CQ => hca.cqs.modify(host, &hca.layout, command)?,
            HW2SW_CQ => hca.destroy_cq(number)?,

            SW2HW_SRQ => hca.create_srq(host, command)?,
            QUERY_SRQ => command.write_mailbox(host, &hca.srq(number)?.query())?,
            ARM_SRQ => hca.srq(number)?.limit = command.input as u16,
            HW2SW_SRQ => hca.destroy_srq(number)?,

            MGID_HASH => return Ok(hca.groups.hash(&command.read_mailbox(host)?).into()),
            READ_MCG => command.write_mailbox(host, &hca.groups.read(number)?)?,
            WRITE_MCG => hca
                .groups
                .write(number, &command.read_mailbox::<4096>(host)?)?,

            CONF_SPECIAL_QP => hca.configure_special_qps(number)?,
            QUERY_QP => hca.query_qp(host, command)?,
            other => {
                let Some(transition) = Transition::from_opcode(other) else {
                    log::warn!("{}: command {other:#x} is not modelled", host.ledger.node());
                    return Err(Status::BadOpcode.into());
                };
                hca.modify_qp(host, command, transition)?;
            }
        }
        Ok(0)
    }

    fn static_configuration(&self, command: &Command) -> Outcome {
        const SET: u8 = 0;
        const QUERY_PORT_GUID: u8 = 2;
        match command.op_modifier {
            SET => {
                let [_, _, sets_page_size, log_pages] = command.read_mailbox(&self.host)?;
                require!(
                    sets_page_size == 0 || log_pages == 0,
                    CommandParameter,
                    "a page size of 2^{log_pages} times 4 KiB"
                );
            }
            QUERY_PORT_GUID => {
                let guid = self
                    .profile
                    .port_guid(self.adapter.check_port((command.modifier >> 8) & 0xff)?);
                let mut out = [0; 256];
                out.put32(0x14, (guid >> 32) as u32);
                out.put32(0x1c, guid as u32);
                command.write_mailbox(&self.host, &out)?;
            }
            _ => return Err(Status::BadParameter.into()),
        }
        Ok(())
    }
}
