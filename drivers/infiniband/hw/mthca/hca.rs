// SPDX-License-Identifier: GPL-2.0

//! A running card: what its objects share, and the order in which it is brought up.

use crate::{
    ah,
    chip::Chip,
    eq::{ring::EventRing, Eqs, InfiniHostEvents, ASYNC_EQ},
    mode::{Mode, StaticRate},
    mr::Regions,
    params, profile,
    qp::table::QpTable,
};
use ib_core::{device::EventSink, verbs::AhAttr};
use ib_mellanox::{
    adapter::Adapter,
    command::Commands,
    eq::Dispatcher,
    ids::{Id, Ids},
    interrupts::Interrupts,
    limits::MAX_PORTS,
    multicast::Multicast,
    qp::Numbers,
    watchdog::Watchdog,
    Family,
};
use ib_wire::PortNum;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use kernel_ext::pci::{Function, ProbeError, Step};

/// The size of BAR 0.
pub(crate) const REGISTERS_LEN: u64 = 1 << 20;

#[doc(alias = "mthca_dev")]
pub(crate) struct Hca {
    _watchdog: Watchdog,
    pub(crate) multicast: Multicast,
    pub(crate) qp_numbers: Numbers,
    pub(crate) cq_numbers: Ids,
    pub(crate) pd_numbers: Ids,
    pub(crate) srq_numbers: Ids,
    /// The pages of doorbells that programs can have.
    pub(crate) user_uars: Ids,
    pub(crate) interrupts: Interrupts<EventRing>,
    /// The domain of the memory of EQs and CQs.
    pub(crate) driver_pd: Id,
    pub(crate) regions: Regions,
    pub(crate) mode: Arc<dyn Mode>,
    pub(crate) commands: Arc<Commands>,

    pub(crate) chip: Chip,
    pub(crate) adapter: Adapter,
    pub(crate) qp_table: QpTable,
    /// Each port's Mb/s when it was last queried, which the core does at each of its events.
    port_rates: [Atomic<u32>; MAX_PORTS],
}

impl Hca {
    /// Brings the card up, and reports its events to `events` from then on.
    // Its frame is large, and must be gone before the clients add theirs.
    #[inline(never)]
    pub(crate) fn start(
        function: &Arc<Function>,
        events: &EventSink,
    ) -> Result<Arc<Self>, ProbeError> {
        let pci = function.pci();
        let has_registers = pci.resource_len(0) == Ok(REGISTERS_LEN);
        let chip = Chip::of(pci.device_id()).filter(|_| has_registers);
        let chip = chip.ok_or(ENODEV).step("recognise the chip")?;
        let commands = Commands::new(function, Family::InfiniHost, events.clone())?;
        if params::tune_pci.value() != 0 {
            function.enlarge_reads().step("tune the PCI bus")?;
        }
        let mode = chip.start(&commands)?;
        let adapter = Adapter::query(&commands).step("identify the board")?;

        let limits = &mode.basics().limits;
        let tables = &mode.basics().profile;
        let cq_numbers =
            Ids::new(limits.reserved_cqs()..tables.cq.entries).step("number the CQs")?;
        let regions = Regions::new(&commands, &mode).step("number the regions")?;
        let pd_numbers = Ids::new(limits.reserved_pds()..profile::PDS).step("number the PDs")?;
        let driver_pd = pd_numbers.take().step("number the PDs")?;
        let eqs = Eqs {
            dispatcher: Dispatcher {
                commands: commands.clone(),
                events: events.clone(),
                family_events: Arc::new(InfiniHostEvents, GFP_KERNEL).step("set up events")?,
            },
            mode: &*mode,
            regions: &regions,
            pd: driver_pd.get(),
            pin: adapter.interrupt_pin,
        };
        let interrupts = Interrupts::start(&commands, &eqs).step("set up interrupts")?;
        let first_qp = limits.reserved_qps().next_multiple_of(2);
        let qp_numbers =
            Numbers::new(&commands, first_qp, tables.qp.entries).step("set up QP0 and QP1")?;

        // A card without SRQs has no table for them, and the core asks it for none.
        let first_srq = limits.reserved_srqs();
        let srq_count = tables.srq.entries;
        let this = Self {
            _watchdog: Watchdog::start(&commands, &mode.basics().firmware)
                .step("start the watchdog")?,
            multicast: Multicast::new(&commands, tables.multicast).step("set up multicast")?,
            cq_numbers,
            srq_numbers: Ids::new(first_srq..srq_count.max(first_srq + 1))
                .step("number the SRQs")?,
            user_uars: Ids::new(
                mode.basics().uar_number + 1..(limits.uar_bytes() / PAGE_SIZE as u64) as u32,
            )
            .step("number the doorbell pages")?,
            qp_table: QpTable::new().step("set up the table of QPs")?,
            port_rates: [const { Atomic::new(0) }; MAX_PORTS],
            qp_numbers,
            pd_numbers,
            interrupts,
            driver_pd,
            regions,
            mode,
            commands,
            chip,
            adapter,
        };
        Arc::new(this, GFP_KERNEL).step("keep the card's state")
    }

    /// The EQ that takes the events of objects.
    pub(crate) fn async_eq(&self) -> u32 {
        self.interrupts.eqs()[ASYNC_EQ].number()
    }

    pub(crate) fn note_rate(&self, port: PortNum, mbps: u32) {
        let rate = self.port_rates.get(port.index());
        rate.inspect(|rate| rate.store(mbps, Relaxed));
    }

    /// How to keep to the static rate of `attr`. Any context.
    pub(crate) fn static_rate(&self, attr: &AhAttr) -> StaticRate {
        let port = self.port_rates.get(attr.port.index());
        let mbps = port.map_or(0, |rate| rate.load(Relaxed));
        ah::static_rate(attr, mbps, |wanted, port| {
            self.mode.static_rate(wanted, port)
        })
    }
}
