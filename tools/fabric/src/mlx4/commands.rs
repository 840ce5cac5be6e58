// SPDX-License-Identifier: MIT OR Apache-2.0

//! Firmware commands: which exist, and when each is legal.

use super::{Mlx4, cq, function, layout::Layout, ports, regions, ring, srq};
use crate::{
    engine::{
        commands::not_open,
        completion::Syndrome,
        device::Device,
        firmware::Stage,
        hca::Hca,
        hcr::{Command, Outcome, Status},
        opcode::*,
    },
    fields::Fields,
    rules::{Checked, require},
};

pub const SPECIAL_BLOCK: u32 = 8;

impl Mlx4 {
    pub(super) fn dispatch(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        match command.opcode {
            QUERY_FW => command.write_mailbox(&device.host, &self.profile.query_firmware())?,
            RUN_FW | UNMAP_ICM..=MAP_FA => {
                let output = device.lend_memory(command);
                if let Some((hca, layout)) = device.hca.as_ref().zip(self.layout.as_mut()) {
                    layout.mpts.forget_unmapped(&device.host, &hca.tables);
                }
                return Ok(output?);
            }
            _ => return self.dispatch_running(device, command),
        }
        Ok(0)
    }

    fn dispatch_running(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        device.expect_stage(Stage::Running)?;
        let host = &device.host;
        match command.opcode {
            QUERY_DEV_CAP => command.write_mailbox(host, &self.profile.query_capabilities())?,
            QUERY_ADAPTER => command.write_mailbox(host, &device.spec.query_adapter())?,
            QUERY_PORT => {
                let port = device.adapter.check_port(command.modifier)?;
                command.write_mailbox(host, &self.profile.query_port(port))?;
            }
            SENSE_PORT => return Ok(ports::sense(device, command.modifier)?),
            MOD_STAT_CFG => static_configuration(device, command)?,
            INIT_HCA => {
                device.expect_closed()?;
                let icm_size = device.icm_size()?;
                let parameters = command.read_mailbox(host)?;
                let (layout, hca) =
                    Layout::parse(&mut device.host, parameters, &self.profile, icm_size)?;
                device.open_hca(hca)?;
                self.layout = Some(layout);
            }
            _ => return self.dispatch_open(device, command),
        }
        Ok(0)
    }

    fn dispatch_open(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        let (hca, layout) = device
            .hca
            .as_mut()
            .zip(self.layout.as_mut())
            .ok_or_else(not_open)?;
        let (host, adapter, number) = (&mut device.host, &mut device.adapter, command.modifier);
        let is_cx3 = self.profile.is_cx3();
        match command.opcode {
            QUERY_HCA => command.write_mailbox(host, &layout.parameters)?,
            DIAG_RPRT => {
                let port = (is_cx3 && number != 0).then(|| adapter.check_port(number));
                command.write_mailbox(host, &diagnostics(hca, port.transpose()?))?
            }

            QUERY_FUNC if is_cx3 => function::query(host, &self.profile, layout, command)?,
            QUERY_IF_STAT if is_cx3 => function::read_flow_counter(host, hca, command)?,
            MAD_DEMUX if is_cx3 => function::demultiplex_mads(host, command)?,

            INIT_PORT => adapter.open_port(host, number)?,
            SET_PORT => ports::set_port(host, &self.profile, adapter, command)?,
            SET_NODE => adapter.set_description(command.read_mailbox(host)?),

            WRITE_MTT => hca.tables.write_mtts(host, command, hca.tables.mtt.base)?,
            SW2HW_MPT => layout.mpts.create(host, hca, command)?,
            QUERY_MPT => command.write_mailbox(host, &regions::query(host, hca, number)?)?,
            HW2SW_MPT => layout.mpts.destroy(host, hca, command)?,
            SYNC_TPT => layout.mpts.synchronise(host, hca)?,

            SW2HW_EQ => ring::create_eq(host, hca, layout, command)?,
            SW2HW_CQ => cq::create(host, hca, layout, command)?,
            MODIFY_CQ => cq::modify(host, hca, layout, command)?,
            SW2HW_SRQ => srq::create(host, hca, command)?,
            QUERY_SRQ => command.write_mailbox(host, &srq::query(hca.srq(number)?))?,

            CONF_SPECIAL_QP => configure_special_qps(hca, number)?,
            _ => return device.common_command(&self.profile, command),
        }
        Ok(0)
    }
}

fn configure_special_qps(hca: &mut Hca, base: u32) -> Checked {
    require!(
        base % SPECIAL_BLOCK == 0,
        CommandParameter,
        "a block of special QPs at {base:#x}"
    );
    let before = hca.special_bases;
    let outcome = hca
        .configure_special_qps(0, base)
        .and_then(|()| hca.configure_special_qps(1, if base == 0 { 0 } else { base + 2 }));
    outcome.inspect_err(|_| hca.special_bases = before)
}

/// The counts of one port, or of the whole card.
fn diagnostics(hca: &Hca, only: Option<u8>) -> [u8; 512] {
    let mut report = [0; 512];
    for (&(port, syndrome, is_send), &count) in &hca.failures {
        if only.is_some_and(|only| only != port) {
            continue;
        }
        let pair = |receives: usize| receives + 4 * usize::from(is_send);
        let counter = match syndrome {
            Syndrome::Length => pair(0x00),
            Syndrome::QpOperation => pair(0x08),
            Syndrome::Protection => pair(0x18),
            Syndrome::Flushed => pair(0x20),
            Syndrome::MemoryManagement => pair(0x28),
            Syndrome::BadResponse => 0x34,
            Syndrome::RemoteInvalidRequest => 0x44,
            Syndrome::RemoteAccess => 0x4c,
            Syndrome::RemoteOperation => 0x54,
            Syndrome::RetriesExceeded => 0x5c,
            Syndrome::RnrRetriesExceeded => 0x64,
        };
        let total = report.be32(counter).wrapping_add(count);
        report.put32(counter, total);
    }
    report.put32(0x1a0, hca.cqs.overflows);
    report
}

fn static_configuration(device: &Device, command: &Command) -> Outcome {
    const SET: u8 = 0;
    const QUERY_PORT_GUID: u8 = 2;
    match command.op_modifier {
        SET => {
            let [_, _, sets_page_size, log_pages] = command.read_mailbox(&device.host)?;
            require!(
                sets_page_size == 0 || log_pages == 0,
                CommandParameter,
                "a page size of 2^{log_pages} times 4 KiB"
            );
        }
        QUERY_PORT_GUID => {
            let guid = device
                .spec
                .port_guid(device.adapter.check_port((command.modifier >> 8) & 0xff)?);
            let mut out = [0; 256];
            out.put32(0x14, (guid >> 32) as u32);
            out.put32(0x1c, guid as u32);
            command.write_mailbox(&device.host, &out)?;
        }
        _ => return Err(Status::BadParameter.into()),
    }
    Ok(())
}
