// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands that lend the firmware its memory, start it and stop it.

use super::{
    device::Device,
    hca::Hca,
    hcr::Command,
    icm::{self, PAGE, PrivateArea},
    opcode::*,
};
use crate::rules::{Checked, fault, require};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// As the boot firmware or an earlier kernel left it.
    #[default]
    Unknown,
    Reset,
    Running,
}

#[derive(Default)]
pub struct Firmware {
    pub stage: Stage,
    area: PrivateArea,
    auxiliary: PrivateArea,
    /// The ICM size that the driver declared.
    icm_size: Option<u64>,
}

impl Device {
    /// Runs one of the commands of a card that keeps its state in host memory.
    pub fn lend_memory(&mut self, command: &Command) -> Checked<u64> {
        if !matches!(command.opcode, MAP_FA | RUN_FW | UNMAP_FA) {
            self.expect_stage(Stage::Running)?;
        }
        match command.opcode {
            MAP_FA => self.map_firmware_area(command)?,
            RUN_FW => self.run_firmware()?,
            UNMAP_FA => self.unmap_firmware_area()?,
            SET_ICM_SIZE => return self.set_icm_size(command.input),
            MAP_ICM_AUX => self.map_auxiliary_area(command)?,
            UNMAP_ICM_AUX => self.unmap_auxiliary_area()?,
            MAP_ICM => self.map_icm(command)?,
            UNMAP_ICM => self.unmap_icm(command)?,
            other => return Err(fault!(CommandParameter, "{other:#x} is no command for ICM")),
        }
        Ok(0)
    }

    pub fn expect_stage(&self, stage: Stage) -> Checked {
        let actual = self.firmware.stage;
        require!(
            actual == stage,
            CommandState,
            "the firmware's state is {actual:?}, not {stage:?}"
        );
        Ok(())
    }

    pub fn expect_closed(&self) -> Checked {
        require!(self.hca.is_none(), CommandState, "the HCA is open");
        Ok(())
    }

    fn map_firmware_area(&mut self, command: &Command) -> Checked {
        self.expect_stage(Stage::Reset)?;
        self.firmware
            .area
            .map(&self.host, command, self.spec.firmware_pages.into())
    }

    fn run_firmware(&mut self) -> Checked {
        self.expect_stage(Stage::Reset)?;
        let (mapped, wanted) = (self.firmware.area.pages(), self.spec.firmware_pages);
        require!(
            mapped >= wanted.into(),
            FirmwarePages,
            "{mapped} of {wanted} firmware pages are mapped"
        );
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    fn unmap_firmware_area(&mut self) -> Checked {
        require!(
            self.firmware.auxiliary.pages() == 0,
            CommandState,
            "the auxiliary area is still mapped"
        );
        self.firmware.stage = Stage::Reset;
        self.firmware.icm_size = None;
        self.firmware.area.unmap(&self.host)
    }

    /// Returns the auxiliary pages that the card needs for that much ICM.
    fn set_icm_size(&mut self, size: u64) -> Checked<u64> {
        require!(
            self.firmware.auxiliary.pages() == 0,
            CommandState,
            "the auxiliary area is mapped already"
        );
        require!(
            (1..=self.spec.max_icm).contains(&size),
            CommandParameter,
            "an ICM size of {size:#x}"
        );
        self.firmware.icm_size = Some(size);
        self.auxiliary_pages()
    }

    fn auxiliary_pages(&self) -> Checked<u64> {
        require!(
            self.firmware.icm_size.is_some(),
            CommandState,
            "the ICM size has not been set"
        );
        // Eight bytes for each page of ICM and a little more, which gives what real cards ask for.
        Ok((self.firmware.icm_size.unwrap_or(0) / PAGE * 8).div_ceil(PAGE) + 12)
    }

    fn expect_auxiliary_area(&self) -> Checked {
        let (mapped, wanted) = (self.firmware.auxiliary.pages(), self.auxiliary_pages()?);
        require!(
            mapped >= wanted,
            FirmwarePages,
            "{mapped} of {wanted} auxiliary pages are mapped"
        );
        Ok(())
    }

    fn map_auxiliary_area(&mut self, command: &Command) -> Checked {
        let wanted = self.auxiliary_pages()?;
        self.firmware.auxiliary.map(&self.host, command, wanted)
    }

    fn unmap_auxiliary_area(&mut self) -> Checked {
        require!(
            self.host.icm.is_empty(),
            CommandState,
            "ICM is still mapped"
        );
        self.firmware.auxiliary.unmap(&self.host)
    }

    fn map_icm(&mut self, command: &Command) -> Checked {
        self.expect_auxiliary_area()?;
        let loans = icm::read_loans(&self.host, command)?;
        self.host.icm.map(&loans)?;
        self.hca
            .iter()
            .try_for_each(|hca| hca.tables.guard(&mut self.host))
    }

    fn unmap_icm(&mut self, command: &Command) -> Checked {
        let range = command.input
            ..command
                .input
                .saturating_add(u64::from(command.modifier) * PAGE);
        if let Some(hca) = &self.hca {
            hca.check_icm_unused(&range)?;
        }
        self.host.icm.unmap(&self.host.memory, range)
    }

    /// Checks that the card has the memory for INIT_HCA, and returns the size of its ICM.
    pub fn icm_size(&self) -> Checked<u64> {
        self.expect_auxiliary_area()?;
        Ok(self.firmware.icm_size.unwrap_or(0))
    }

    pub fn open_hca(&mut self, hca: Hca) -> Checked {
        hca.tables.check_room()?;
        if hca.tables.in_icm {
            hca.tables
                .firmware_ranges()
                .try_for_each(|range| self.host.icm.check_mapped(range))?;
            hca.tables.guard(&mut self.host)?;
        }
        self.hca = Some(hca);
        Ok(())
    }

    pub(super) fn close_hca(&mut self, command: &Command) -> Checked {
        let emergency = command.op_modifier == 1;
        let left = self.hca.take().and_then(|hca| hca.any_object());
        self.adapter
            .node
            .ports
            .iter_mut()
            .for_each(|port| port.open = false);
        require!(
            emergency || left.is_none(),
            ObjectInUse,
            "{} still exists",
            left.unwrap_or_default()
        );
        Ok(())
    }
}
