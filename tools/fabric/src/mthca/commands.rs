// SPDX-License-Identifier: MIT OR Apache-2.0

//! Firmware commands: which exist, and when each is legal.

use vm_memory::MmapRegion;

use super::{
    Mthca, cq, eq,
    layout::Layout,
    profile::{DDR_SIZE, LANES, MTU_2048, Mode},
    regions, srq,
};
use crate::{
    engine::{
        Host,
        adapter::Adapter,
        commands::not_open,
        device::Device,
        firmware::Stage,
        hca::Hca,
        hcr::{Command, Outcome, Status},
        opcode::*,
    },
    fields::Fields,
    link::{GUIDS, PKEYS},
    rules::{Checked, fault, require},
};

impl Mthca {
    /// The commands that start and stop the firmware, in which the two modes differ.
    pub(super) fn dispatch(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        let profile = &self.profile;
        let records = self.layout.as_ref().and_then(|layout| layout.records);
        match (profile.mode, command.opcode) {
            (Mode::Tavor { .. }, SYS_EN) => {
                device.expect_stage(Stage::Reset)?;
                let ddr = MmapRegion::new(DDR_SIZE as usize).map_err(|_| Status::DdrError)?;
                device.host.memory.local = Some((profile.ddr_start(&device.host), ddr));
                device.firmware.stage = Stage::Running;
            }
            (Mode::Tavor { .. }, SYS_DIS) => {
                device.expect_stage(Stage::Running)?;
                device.expect_closed()?;
                device.host.memory.local = None;
                device.firmware.stage = Stage::Reset;
            }
            (Mode::Tavor { .. }, QUERY_DDR) => {
                device.expect_stage(Stage::Running)?;
                command.write_mailbox(&device.host, &profile.query_ddr(&device.host))?;
            }
            (Mode::Tavor { .. }, RUN_FW..=MAP_FA) | (Mode::MemFree { .. }, SYS_EN | QUERY_DDR) => {
                return Err(fault!(CommandState, "it is for the card's other mode").into());
            }
            (Mode::MemFree { has_ddr: false, .. }, ENABLE_LAM) => {
                return Err(Status::NoAttachedMemory.into());
            }
            (Mode::MemFree { .. }, ENABLE_LAM) => {
                device.expect_stage(Stage::Reset)?;
                command.write_mailbox(&device.host, &profile.query_ddr(&device.host))?;
            }
            // Linux sends this where it means DISABLE_LAM.
            (Mode::MemFree { .. }, SYS_DIS | DISABLE_LAM) => device.expect_stage(Stage::Reset)?,
            (Mode::MemFree { .. }, MAP_ICM)
                if records.is_some_and(|area| area.has_already(&device.host, command)) => {}
            (Mode::MemFree { .. }, RUN_FW..=MAP_FA) => return Ok(device.lend_memory(command)?),
            (mode, QUERY_FW) => {
                if let Mode::Tavor { .. } = mode {
                    device.expect_stage(Stage::Running)?;
                }
                command.write_mailbox(&device.host, &profile.query_firmware(&device.host))?;
            }
            _ => return self.dispatch_running(device, command),
        }
        Ok(0)
    }

    fn dispatch_running(&mut self, device: &mut Device, command: &Command) -> Outcome<u64> {
        device.expect_stage(Stage::Running)?;
        let host = &device.host;
        match command.opcode {
            QUERY_DEV_CAP => command.write_mailbox(host, &self.profile.query_limits())?,
            QUERY_ADAPTER => command.write_mailbox(host, &self.profile.query_adapter())?,
            INIT_HCA => {
                device.expect_closed()?;
                let room = match host.memory.local {
                    Some((start, _)) => start..start + self.profile.free_ddr(),
                    None => 0..device.icm_size()?,
                };
                let parameters = command.read_mailbox(host)?;
                let (layout, hca) =
                    Layout::parse(&mut device.host, parameters, &self.profile, room)?;
                device.open_hca(hca)?;
                self.layout = Some(layout);
            }
            _ => return self.dispatch_open(device, command),
        }
        Ok(0)
    }

    fn dispatch_open(&self, device: &mut Device, command: &Command) -> Outcome<u64> {
        let (hca, layout) = device
            .hca
            .as_mut()
            .zip(self.layout.as_ref())
            .ok_or_else(not_open)?;
        let (host, adapter, number) = (&device.host, &mut device.adapter, command.modifier);
        match command.opcode {
            INIT_PORT => open_port(host, adapter, command)?,
            SET_PORT => {
                adapter.set_capabilities(adapter.check_port(number)?, command.read_mailbox(host)?)
            }

            WRITE_MTT => {
                require!(
                    number % 2 == 0,
                    CommandParameter,
                    "an odd number of MTT entries"
                );
                hca.tables.write_mtts(host, command, 0)?;
            }
            SW2HW_MPT => regions::create(host, hca, layout, command)?,
            HW2SW_MPT => regions::destroy(hca, number)?,
            SYNC_TPT => {}

            SW2HW_EQ => eq::create(host, hca, layout, device.spec.interrupt_pin, command)?,
            SW2HW_CQ => cq::create(host, hca, layout, command)?,
            MODIFY_CQ => cq::resize(host, hca, layout, command)?,
            SW2HW_SRQ => srq::create(host, hca, layout, command)?,
            QUERY_SRQ => command.write_mailbox(host, &srq::query(layout, hca.srq(number)?))?,

            CONF_SPECIAL_QP => configure_special_qps(hca, command)?,
            _ => return device.common_command(layout, command),
        }
        Ok(0)
    }
}

fn open_port(host: &Host, adapter: &mut Adapter, command: &Command) -> Checked {
    let number = adapter.check_port(command.modifier)?;
    let mailbox: [u8; 12] = command.read_mailbox(host)?;
    let (mtu, widths, lanes) = (mailbox[2] >> 4, mailbox[2] & 0xf, mailbox[3] >> 4);
    let (gids, pkeys) = (mailbox.be16(6), mailbox.be16(10));
    require!(
        (1..=MTU_2048).contains(&mtu)
            && (1..=3).contains(&widths)
            && lanes.is_power_of_two()
            && lanes <= LANES,
        CommandParameter,
        "MTU code {mtu}, widths {widths:#x}, {lanes} VLs"
    );
    require!(
        (1..=GUIDS).contains(&gids.into()) && (1..=PKEYS).contains(&pkeys.into()),
        CommandParameter,
        "{gids} GIDs and {pkeys} P_Keys"
    );
    let info = &mut adapter.node.port(number).info;
    info.set_mtu_cap(mtu);
    info.set_vl_cap(lanes);
    adapter.open_port(host, command.modifier)
}

/// The op-modifier says whether the pair is for QP0 or QP1.
fn configure_special_qps(hca: &mut Hca, command: &Command) -> Checked {
    let (number, base) = (command.op_modifier, command.modifier);
    require!(
        number < 2 && base % 2 == 0,
        CommandParameter,
        "a pair of special QPs of type {number} at {base:#x}"
    );
    hca.configure_special_qps(number.into(), base)
}
