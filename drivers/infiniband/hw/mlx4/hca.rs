// SPDX-License-Identifier: GPL-2.0

//! A running card: what its objects share, and the order in which it is brought up.

use crate::{
    caps::Caps,
    context::Context,
    eq::{ring::EventRing, ConnectXEvents, Eqs},
    firmware::{self, Firmware, Ownership},
    port::{Ports, Sl2Vl},
    profile,
};
use ib_core::device::EventSink;
use ib_mellanox::{
    adapter::Adapter,
    command::Commands,
    eq::{Dispatcher, Eq},
    icm::CARD_PAGE,
    ids::Ids,
    interrupts::Interrupts,
    multicast::Multicast,
    objects::region::Generations,
    qp::Numbers,
    watchdog::Watchdog,
    Family, Uar, UAR_BAR,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::pci::{Function, Mmio, ProbeError, Step};

/// How many QP numbers after the firmware's own stand for Ethernet addresses.
const ETHERNET_QPS: u32 = 256;

/// The page with the doorbells of the kernel's QPs and CQs. Those before it are the EQs'.
pub(crate) const KERNEL_UAR: u32 = 128;

/// How many pages of doorbells one of the kernel's pages spans. A program gets them all.
pub(crate) const UARS_PER_PAGE: u32 = (PAGE_SIZE / CARD_PAGE) as u32;

#[doc(alias = "mlx4_dev")]
pub(crate) struct Hca {
    _watchdog: Watchdog,
    pub(crate) multicast: Multicast,
    pub(crate) qp_numbers: Numbers,
    pub(crate) cq_numbers: Ids,
    pub(crate) mpt_numbers: Ids,
    pub(crate) key_generations: Generations,
    pub(crate) pd_numbers: Ids,
    pub(crate) srq_numbers: Ids,
    pub(crate) xrc_domains: Ids,
    /// The parts of the user access region that programs can have, in the kernel's pages.
    pub(crate) user_uars: Ids,
    interrupts: Interrupts<EventRing>,
    pub(crate) uar: Arc<Uar>,
    pub(crate) context: Context,
    pub(crate) firmware: Firmware,
    pub(crate) commands: Arc<Commands>,
    _ownership: Ownership,

    pub(crate) adapter: Adapter,
    pub(crate) caps: Caps,
    pub(crate) ports: Ports,
    pub(crate) sl2vl: Arc<Sl2Vl>,
    /// Whether the firmware takes a new SL-to-VL map with no word to the host.
    pub(crate) hides_sl2vl_changes: bool,
}

impl Hca {
    /// Brings the card up, and reports its events to `events` from then on.
    // Its frame is large, and must be gone before the clients add theirs.
    #[inline(never)]
    pub(crate) fn start(
        function: &Arc<Function>,
        events: &EventSink,
    ) -> Result<Arc<Self>, ProbeError> {
        let ownership = Ownership::take(function).step("take ownership of the card")?;
        let commands = Commands::new(function, Family::ConnectX, events.clone())?;
        let firmware = Firmware::start(&commands).step("start the firmware")?;
        let caps = Caps::query(&commands).step("read the card's capabilities")?;
        let ports = Ports::find(&commands, &firmware, &caps).step("query the ports")?;

        let context = Context::open(&commands, &caps)?;
        let adapter = Adapter::query(&commands).step("identify the board")?;
        let is_firewall = caps.can_restrict_management()
            && firmware::apply_management_restrictions(&commands)
                .step("set up the management firewall")?;
        let uar = map_kernel_uar(function, &caps).step("map the doorbells")?;

        let sl2vl = Arc::new(Sl2Vl::default(), GFP_KERNEL).step("set up events")?;
        let eqs = Eqs {
            dispatcher: Dispatcher {
                commands: commands.clone(),
                events: events.clone(),
                family_events: Arc::new(ConnectXEvents(sl2vl.clone()), GFP_KERNEL)
                    .step("set up events")?,
            },
            firmware: &firmware,
            adapter: &adapter,
            caps: &caps,
            context: &context,
            numbers: caps.free_eqs(&commands).step("find the free EQs")?,
        };
        let interrupts = Interrupts::start(&commands, &eqs).step("set up interrupts")?;

        let qp_numbers =
            Numbers::new(&commands, first_qp(&caps), profile::QPS).step("set up QP0 and QP1")?;

        let this = Self {
            _watchdog: Watchdog::start(&commands, &firmware.info).step("start the watchdog")?,
            multicast: Multicast::new(&commands, context.multicast).step("set up multicast")?,
            cq_numbers: Ids::new(caps.reserved_cqs()..profile::CQS).step("number the CQs")?,
            mpt_numbers: Ids::new(caps.reserved_mpts()..profile::MPTS)
                .step("number the regions")?,
            pd_numbers: Ids::new(caps.reserved_pds()..profile::PDS).step("number the PDs")?,
            key_generations: Generations::default(),
            srq_numbers: Ids::new(caps.reserved_srqs()..profile::SRQS).step("number the SRQs")?,
            xrc_domains: Ids::new(caps.plain_srq_domain() + 1..profile::XRC_DOMAINS)
                .step("number the XRC domains")?,
            user_uars: Ids::new(KERNEL_UAR / UARS_PER_PAGE + 1..caps.uar_pages() / UARS_PER_PAGE)
                .step("number the doorbell pages")?,
            hides_sl2vl_changes: is_firewall && !caps.reports_sl2vl_changes(),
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
            sl2vl,
        };
        Arc::new(this, GFP_KERNEL).step("keep the card's state")
    }

    /// The EQs of the completion vectors.
    pub(crate) fn completion_eqs(&self) -> &[Eq<EventRing>] {
        &self.interrupts.eqs()[1..]
    }
}

pub(crate) fn first_qp(caps: &Caps) -> u32 {
    (caps.reserved_qps() + ETHERNET_QPS + 1).next_power_of_two()
}

fn map_kernel_uar(function: &Arc<Function>, caps: &Caps) -> Result<Arc<Uar>> {
    if caps.uar_pages() <= KERNEL_UAR {
        return Err(ENODEV);
    }
    let uar = Mmio::map(function, UAR_BAR, u64::from(KERNEL_UAR) * CARD_PAGE as u64)?;
    Ok(Arc::new(uar, GFP_KERNEL)?)
}
