// SPDX-License-Identifier: GPL-2.0

//! Claiming a card, and starting its firmware.

use ib_mellanox::{
    command::{Commands, Request},
    commands,
    firmware::Info,
    icm::FirmwareArea,
    layout,
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};
use kernel_ext::pci::{Function, Mmio};

const OWNER_SEMAPHORE: u64 = 0x8_069c;

/// How long the card needs after it has been given up.
const RELEASE_TIME: Delta = Delta::from_secs(1);

/// The revision of the command interface before ports had commands of their own, and since.
const OLD_INTERFACE: u16 = 2;
const INTERFACE: u16 = 3;

/// Keeps the card's other PCI functions from driving it.
pub(crate) struct Ownership(Mmio<4>);

impl Ownership {
    /// Fails with `EBUSY` if someone else has it.
    pub(crate) fn take(function: &Arc<Function>) -> Result<Self> {
        let semaphore = Mmio::map(function, 0, OWNER_SEMAPHORE)?;
        match semaphore.read32::<0>() {
            0 => Ok(Self(semaphore)),
            _ => Err(EBUSY),
        }
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.0.write32::<0>(0);
        fsleep(RELEASE_TIME);
    }
}

layout! {
    struct Own[0x100] {
        0x0a => interface: u16,
        0x20 => clear_interrupt_offset: u64,
        /// In the top two bits, half the BAR's number.
        0x28 => clear_interrupt_bar: u8,
    }

    struct StaticConfig[0x100] {
        0x02 => sets_page_size: u8,
        0x03 => log_page_size: u8,
    }

    /// Which subnet management packets the firmware keeps from the host.
    struct Restrictions[0x100] {
        0x00 => attributes: [u32; 64],
    }
}

const SUBNET_CLASS: u32 = 1;

/// Where the [`Restrictions`] on Set, GetResp, Trap and TrapRepress start.
const GUARDED_METHODS: [usize; 4] = [0x10, 0x20, 0x40, 0x70];

commands! {
    struct ModStatCfg = (0x034, "MOD_STAT_CFG") -> (),
        |_| Request::mailbox(&StaticConfig { sets_page_size: 1, log_page_size: 0 });
    struct QueryMadDemux = (0x203, "MAD_DEMUX") -> Restrictions,
        |_| Request::NONE.in_modifier(SUBNET_CLASS).op_modifier(2);
    struct ConfigMadDemux { restrictions: Restrictions } = (0x203, "MAD_DEMUX") -> (),
        |this| Request::mailbox(&this.restrictions).in_modifier(SUBNET_CLASS);
}

/// Running firmware.
pub(crate) struct Firmware {
    pub(crate) info: Info,
    own: Own,
    _area: FirmwareArea,
}

impl Firmware {
    pub(crate) fn start(commands: &Arc<Commands>) -> Result<Self> {
        let (info, own) = Info::query::<Own>(commands)?;
        let interface = own.interface;
        if !(OLD_INTERFACE..=INTERFACE).contains(&interface) {
            dev_err!(commands.device(), "unknown command interface {interface}\n");
            return Err(ENODEV);
        }
        let area = FirmwareArea::start(commands, info.pages.into())?;
        // If it is refused, the card's own minimum page size holds, which is checked later.
        let _ = commands.execute(&ModStatCfg);
        Ok(Self {
            info,
            own,
            _area: area,
        })
    }

    pub(crate) fn has_old_port_commands(&self) -> bool {
        self.own.interface == OLD_INTERFACE
    }

    /// The BAR and the offset of the 64-bit register that clears INTx.
    pub(crate) fn clear_interrupt_register(&self) -> (u8, u64) {
        let bar = (self.own.clear_interrupt_bar >> 6) * 2;
        (bar, self.own.clear_interrupt_offset)
    }
}

/// Lets firmware that is set up as a firewall answer the packets that it guards, and returns
/// whether it is one.
pub(crate) fn apply_management_restrictions(commands: &Commands) -> Result<bool> {
    let restrictions = commands.execute(&QueryMadDemux)?;
    let is_firewall = GUARDED_METHODS
        .iter()
        .all(|at| restrictions.attributes[at / 4] != 0);
    commands.execute(&ConfigMadDemux { restrictions })?;
    if is_firewall {
        dev_info!(commands.device(), "the card is in secure-host mode\n");
    }
    Ok(is_firewall)
}
