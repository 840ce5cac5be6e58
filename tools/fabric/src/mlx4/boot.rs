// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands that lend the firmware its memory, start it and stop it.

use super::{Mlx4, hca::Hca, layout::Layout, profile::MAX_ICM};
use crate::{
    engine::{
        hcr::Command,
        icm::{self, PAGE, PrivateArea},
    },
    rules::{Checked, require},
};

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

impl Mlx4 {
    pub(super) fn expect_stage(&self, stage: Stage) -> Checked {
        let actual = self.firmware.stage;
        require!(
            actual == stage,
            CommandState,
            "the firmware's state is {actual:?}, not {stage:?}"
        );
        Ok(())
    }

    fn expect_closed(&self) -> Checked {
        require!(self.hca.is_none(), CommandState, "the HCA is open");
        Ok(())
    }

    pub(super) fn map_firmware_area(&mut self, command: &Command) -> Checked {
        self.expect_stage(Stage::Reset)?;
        self.firmware
            .area
            .map(&self.host, command, self.profile.firmware_pages.into())
    }

    pub(super) fn run_firmware(&mut self) -> Checked {
        self.expect_stage(Stage::Reset)?;
        let (mapped, wanted) = (self.firmware.area.pages(), self.profile.firmware_pages);
        require!(
            mapped >= wanted.into(),
            FirmwarePages,
            "{mapped} of {wanted} firmware pages are mapped"
        );
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn unmap_firmware_area(&mut self) -> Checked {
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
    pub(super) fn set_icm_size(&mut self, size: u64) -> Checked<u64> {
        require!(
            self.firmware.auxiliary.pages() == 0,
            CommandState,
            "the auxiliary area is mapped already"
        );
        require!(
            (1..=MAX_ICM).contains(&size),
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
        Ok(
            (self.firmware.icm_size.unwrap_or(0) >> 25)
                + u64::from(self.profile.firmware_pages) / 8,
        )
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

    pub(super) fn map_auxiliary_area(&mut self, command: &Command) -> Checked {
        let wanted = self.auxiliary_pages()?;
        self.firmware.auxiliary.map(&self.host, command, wanted)
    }

    pub(super) fn unmap_auxiliary_area(&mut self) -> Checked {
        require!(
            self.host.icm.is_empty(),
            CommandState,
            "ICM is still mapped"
        );
        self.firmware.auxiliary.unmap(&self.host)
    }

    pub(super) fn map_icm(&mut self, command: &Command) -> Checked {
        self.expect_auxiliary_area()?;
        let loans = icm::read_loans(&self.host, command)?;
        self.host.icm.map(&loans)?;
        self.hca
            .iter()
            .try_for_each(|hca| hca.layout.guard(&mut self.host))
    }

    pub(super) fn unmap_icm(&mut self, command: &Command) -> Checked {
        let range = command.input
            ..command
                .input
                .saturating_add(u64::from(command.modifier) * PAGE);
        if let Some(hca) = &mut self.hca {
            hca.give_up_icm(&range)?;
        }
        self.host.icm.unmap(&self.host.memory, range)
    }

    pub(super) fn init_hca(&mut self, command: &Command) -> Checked {
        self.expect_closed()?;
        self.expect_auxiliary_area()?;
        let parameters = command.read_mailbox(&self.host)?;
        let layout = Layout::parse(
            parameters,
            &self.profile,
            self.firmware.icm_size.unwrap_or(0),
        )?;
        layout
            .firmware_ranges()
            .try_for_each(|range| self.host.icm.check_mapped(range))?;
        layout.guard(&mut self.host)?;
        self.hca = Some(Hca::new(
            layout,
            &self.profile,
            self.host.random.u32(..) | 1,
        ));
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
