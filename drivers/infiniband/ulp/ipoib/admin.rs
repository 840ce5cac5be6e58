// SPDX-License-Identifier: GPL-2.0

//! What `ip`, `ethtool` and sysfs see of an interface, and ask of it.

use crate::{address::HardwareAddress, shared::Shared, transmit::Transmitter};
use ib_core::device::CqModeration;
use ib_wire::Gid;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use kernel_ext::{
    net::{
        self,
        ethtool::{self, Coalescing, Statistic},
        link, Addresses, Registered, Stats,
    },
    workqueue::Worker,
};

pub(crate) mod sysfs;

/// `IFLA_IPOIB_*`.
mod attribute {
    pub(super) const PKEY: u16 = 1;
    pub(super) const MODE: u16 = 2;
    pub(super) const UMCAST: u16 = 3;
}

/// `IPOIB_MODE_DATAGRAM`.
const DATAGRAM_MODE: u16 = 0;

/// Settings that the control worker does not act on.
#[pin_data]
pub(crate) struct Options {
    /// Whether to leave alone the groups that programs have joined themselves, which none can yet.
    umcast: Atomic<bool>,
    #[pin]
    coalescing: Mutex<Coalescing>,
}

impl Options {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let options = pin_init!(Self {
            umcast: Atomic::new(false),
            coalescing <- new_mutex!(Coalescing::default(), "ipoib::coalescing"),
        });
        Arc::pin_init(options, GFP_KERNEL)
    }
}

pub(crate) struct Admin {
    shared: Arc<Shared>,
    options: Arc<Options>,
    control: Worker,
}

impl Admin {
    pub(crate) fn new(shared: Arc<Shared>, options: Arc<Options>, control: Worker) -> Self {
        Self {
            shared,
            options,
            control,
        }
    }

    /// Waits until the control worker has acted on the wishes, as far as the card alone decides.
    fn settle(&self) {
        self.control.run_and_wait();
    }
}

impl net::Operations for Admin {
    type Transmit = Transmitter;

    fn open(&self, _device: &Registered) -> Result {
        self.shared.wishes.lock().is_up = true;
        self.shared.control.schedule();
        Ok(())
    }

    fn stop(&self, device: &Registered) {
        let mut wishes = self.shared.wishes.lock();
        (wishes.is_up, wishes.groups) = (false, Some(KVVec::new()));
        drop(wishes);
        self.settle();
        device.set_carrier(false);
    }

    fn change_mtu(&self, requested: u32) -> Result<u32> {
        let mut policy = self.shared.mtu.lock();
        policy.request(requested)?;
        Ok(policy.current())
    }

    /// Only the GUID can change. The link stays down while the port lacks that GUID.
    fn set_address(&self, device: &Registered, address: &[u8]) -> Result {
        if device.is_running() {
            return Err(EBUSY);
        }
        let address = HardwareAddress::read_from_bytes(address).map_err(|_| EINVAL)?;
        let (first, guid) = (self.shared.port()?.gid(0)?, address.gid().guid());
        let qpn = self.shared.transport.qp.number();
        if guid.0 == 0 || address != HardwareAddress::new(qpn, Gid::new(first.prefix(), guid)) {
            return Err(EINVAL);
        }
        let broadcast = HardwareAddress::broadcast(self.shared.pkey());
        device.set_addresses(address.as_bytes(), broadcast.as_bytes())?;
        self.shared.wishes.lock().guid = (guid != first.guid()).then_some(guid);
        self.settle();
        Ok(())
    }

    fn set_multicast(&self, addresses: Addresses<'_>) -> Result {
        let mut groups = KVVec::new();
        let addresses = addresses.filter_map(|bytes| HardwareAddress::ref_from_bytes(bytes).ok());
        for group in addresses.filter_map(HardwareAddress::ip_group) {
            groups.push(group, GFP_KERNEL)?;
        }
        self.shared.wishes.lock().groups = Some(groups);
        self.shared.control.schedule();
        Ok(())
    }

    fn transmit_timed_out(&self) {
        self.shared.raise(&self.shared.alarms.stuck);
    }

    fn stats(&self) -> Stats {
        let Shared { sent, received, .. } = &*self.shared;
        Stats {
            rx_packets: received.packets.get(),
            rx_bytes: received.bytes.get(),
            rx_errors: received.errors.get(),
            rx_dropped: received.dropped.get(),
            multicast: received.multicast.get(),
            tx_packets: sent.packets.get(),
            tx_bytes: sent.bytes.get(),
            tx_errors: sent.errors.get(),
            tx_dropped: sent.dropped.get(),
        }
    }
}

impl ethtool::Operations for Admin {
    const DRIVER: &'static CStr = c"ib_ipoib";

    const STATISTICS: &'static [Statistic] = &[
        (c"rx_packets", |stats| stats.rx_packets),
        (c"tx_packets", |stats| stats.tx_packets),
        (c"rx_bytes", |stats| stats.rx_bytes),
        (c"tx_bytes", |stats| stats.tx_bytes),
        (c"tx_errors", |stats| stats.tx_errors),
        (c"rx_dropped", |stats| stats.rx_dropped),
        (c"tx_dropped", |stats| stats.tx_dropped),
        (c"multicast", |stats| stats.multicast),
    ];

    fn firmware_version(&self) -> &CStr {
        &self.shared.device().attr().firmware_version
    }

    fn speed(&self) -> Result<u32> {
        let port = self.shared.port()?.attr();
        Ok(port.width.lanes() * port.speed.mbps())
    }

    fn coalescing(&self) -> Coalescing {
        *self.options.coalescing.lock()
    }

    /// The CQ outlives a close, and with it the moderation.
    fn set_coalescing(&self, wanted: Coalescing) -> Result {
        let mut present = self.options.coalescing.lock();
        self.shared.transport.recv_cq.moderate(CqModeration {
            count: wanted.frames,
            period_us: wanted.usecs,
        })?;
        *present = wanted;
        Ok(())
    }
}

impl link::Operations for Admin {
    const KIND: &'static CStr = c"ipoib";
    const LAST_ATTRIBUTE: u16 = attribute::UMCAST;

    fn attribute(&self, number: u16) -> u16 {
        match number {
            attribute::PKEY => self.shared.pkey().0,
            attribute::UMCAST => self.options.umcast.load(Relaxed).into(),
            _ => DATAGRAM_MODE,
        }
    }

    fn change(&self, given: impl Fn(u16) -> Option<u16>) -> Result {
        if given(attribute::MODE).is_some_and(|mode| mode != DATAGRAM_MODE) {
            return Err(EINVAL);
        }
        if let Some(umcast) = given(attribute::UMCAST) {
            self.options.umcast.store(umcast != 0, Relaxed);
        }
        Ok(())
    }
}
