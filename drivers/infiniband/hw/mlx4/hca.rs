// SPDX-License-Identifier: GPL-2.0

//! A running card: what its objects share, and the order in which it is brought up.

use crate::{
    caps::Caps,
    context::Context,
    eq::Dispatcher,
    firmware::{self, Firmware, Ownership},
    interrupts::Interrupts,
    multicast::Multicast,
    port::{Lanes, Ports},
    profile,
    qp::Numbers,
};
use ib_core::device::EventSink;
use ib_mellanox::{adapter::Adapter, command::Commands, ids::Ids, Family, Step};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::pci::{Function, Mmio};

const FAMILY: Family = Family {
    toggles_commands: true,
    locks_reset: true,
};

/// The BAR of the user access region, and the size of its pages.
pub(crate) const UAR_BAR: u8 = 2;
pub(crate) const UAR_PAGE: usize = 4096;

/// The page with the doorbells of the kernel's QPs and CQs. Those before it are the EQs'.
pub(crate) const KERNEL_UAR: u32 = 128;

/// A page of doorbells.
pub(crate) type Uar = Mmio<UAR_PAGE>;

pub(crate) struct Hca {
    pub(crate) multicast: Multicast,
    pub(crate) qp_numbers: Numbers,
    pub(crate) cq_numbers: Ids,
    pub(crate) mpt_numbers: Ids,
    pub(crate) pd_numbers: Ids,
    pub(crate) interrupts: Interrupts,
    pub(crate) uar: Arc<Uar>,
    pub(crate) context: Context,
    pub(crate) firmware: Firmware,
    pub(crate) commands: Arc<Commands>,
    _ownership: Ownership,

    pub(crate) adapter: Adapter,
    pub(crate) caps: Caps,
    pub(crate) ports: Ports,
    pub(crate) lanes: Arc<Lanes>,
}

impl Hca {
    /// Brings the card up, and reports its events to `events` from then on.
    pub(crate) fn start(function: &Arc<Function>, events: &EventSink) -> Result<Arc<Self>> {
        let device = function.device();
        let ownership = Ownership::take(function).step(device, "take ownership of the card")?;
        let commands =
            Commands::new(function, FAMILY, events.clone()).step(device, "reset the card")?;
        let firmware = Firmware::start(&commands).step(device, "start the firmware")?;
        let caps = Caps::query(&commands).step(device, "read the card's capabilities")?;
        let ports =
            Ports::find(&commands, &firmware, &caps).step(device, "find an InfiniBand port")?;

        let context = Context::open(&commands, &caps)?;
        let adapter = Adapter::query(&commands).step(device, "identify the board")?;
        if caps.can_restrict_management() {
            firmware::apply_management_restrictions(&commands)
                .step(device, "set up the management firewall")?;
        }
        let uar = map_kernel_uar(function, &caps).step(device, "map the doorbells")?;

        let lanes = Arc::new(Lanes::default(), GFP_KERNEL)?;
        let dispatcher = Dispatcher {
            commands: commands.clone(),
            events: events.clone(),
            lanes: lanes.clone(),
        };
        let interrupts = Interrupts::start(&dispatcher, &firmware, &adapter, &caps, &context)
            .step(device, "set up interrupts")?;
        let qp_numbers = Numbers::new(&commands, &caps).step(device, "set up QP0 and QP1")?;
        (ports.configure(&commands, &lanes)).step(device, "configure the ports")?;

        let this = Self {
            multicast: Multicast::new(&commands)?,
            cq_numbers: Ids::new(caps.reserved_cqs()..profile::CQS)?,
            mpt_numbers: Ids::new(caps.reserved_mpts()..profile::MPTS)?,
            pd_numbers: Ids::new(caps.reserved_pds()..profile::PDS)?,
            qp_numbers,
            interrupts,
            uar,
            context,
            firmware,
            commands,
            _ownership: ownership,
            adapter,
            caps,
            ports,
            lanes,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

fn map_kernel_uar(function: &Arc<Function>, caps: &Caps) -> Result<Arc<Uar>> {
    if caps.uar_pages() <= KERNEL_UAR {
        return Err(ENODEV);
    }
    let uar = Mmio::map(function, UAR_BAR, u64::from(KERNEL_UAR) * UAR_PAGE as u64)?;
    Ok(Arc::new(uar, GFP_KERNEL)?)
}
