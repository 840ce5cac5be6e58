// SPDX-License-Identifier: GPL-2.0

//! What `ip`, `ethtool` and sysfs see of an interface, and ask of it.

use crate::{
    address::HardwareAddress,
    children::{self, InterfaceKind},
    header::InfiniBand,
    shared::{RecvCounters, Shared},
    transmit::Transmitter,
};
use ib_wire::Gid;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::net::{
    self,
    ethtool::{self, CoalesceSettings, Statistic},
    link::{self, Refusal},
    Addresses, Blank, Counter, Features, Registered, Stats,
};

pub(crate) mod debugfs;
mod settings;
pub(crate) mod sysfs;

pub(crate) use settings::{Mode, Options, Settings};

/// `IFLA_IPOIB_*`.
mod attribute {
    pub(super) const PKEY: u16 = 1;
    pub(super) const MODE: u16 = 2;
    pub(super) const UMCAST: u16 = 3;
}

pub(crate) struct Admin {
    shared: Arc<Shared>,
    settings: Arc<Settings>,
    kind: InterfaceKind,
    files: Pin<KBox<debugfs::Files>>,
}

impl Admin {
    pub(crate) fn new(
        settings: Arc<Settings>,
        kind: InterfaceKind,
        files: Pin<KBox<debugfs::Files>>,
    ) -> Self {
        Self {
            shared: settings.shared.clone(),
            settings,
            kind,
            files,
        }
    }

    /// Children go up and down with their parent.
    fn set_children_running(&self, device: &Registered, is_up: bool) {
        self.kind.for_each_child(|child| {
            let Some(netdev) = child.netdev.registered(device.rtnl()) else {
                return;
            };
            if let Err(error) = netdev.set_running(is_up) {
                child.warn(fmt!("cannot follow its parent: {error:?}"));
            }
        });
    }
}

impl net::Operations for Admin {
    type Transmit = Transmitter;

    #[doc(alias = "ipoib_open")]
    fn open(&self, device: &Registered) -> Result {
        let mut admin_state = self.shared.admin_state.lock();
        admin_state.broadcast = device.broadcast::<HardwareAddress>()?.gid();
        admin_state.is_up = true;
        drop(admin_state);
        self.shared.control.schedule();
        self.set_children_running(device, true);
        Ok(())
    }

    #[doc(alias = "ipoib_stop")]
    fn stop(&self, device: &Registered) {
        let mut admin_state = self.shared.admin_state.lock();
        admin_state.is_up = false;
        admin_state.groups = Some(KVVec::new());
        drop(admin_state);
        self.settings.flush_control();
        device.set_carrier(false);
        self.set_children_running(device, false);
    }

    fn change_mtu(&self, requested: u32) -> Result<u32> {
        let mut policy = self.shared.mtu.lock();
        policy.request(requested)?;
        Ok(policy.current())
    }

    fn fix_features(&self, wanted: Features) -> Features {
        let is_connected = self.settings.mode() == Mode::Connected;
        let has_rx_checksums = self.shared.transport.has_rx_checksums(is_connected);
        wanted.without(Features::RX_CHECKSUM.when(!has_rx_checksums))
    }

    fn set_features(&self, features: Features) {
        let trusts_checksums = features.contains(Features::RX_CHECKSUM);
        self.shared
            .trusts_checksums
            .store(trusts_checksums, Relaxed);
        self.settings.flush_control();
    }

    /// Only the GUID can change, and children follow. The link is down while the port lacks it.
    #[doc(alias = "ipoib_set_mac")]
    fn set_address(&self, device: &Registered, address: &[u8]) -> Result {
        if device.is_running() {
            return Err(EBUSY);
        }
        let address = HardwareAddress::read_from_bytes(address).map_err(|_| EINVAL)?;
        let first = self.shared.port()?.gid(0)?;
        let guid = address.gid().guid();
        let expected = self
            .shared
            .transport
            .address(Gid::new(first.prefix(), guid));
        if guid.0 == 0 || address != expected {
            return Err(EINVAL);
        }
        let broadcast: HardwareAddress = device.broadcast()?;
        device.set_addresses(address.as_bytes(), broadcast.as_bytes())?;
        let guid = (guid != first.guid()).then_some(guid);
        self.shared.admin_state.lock().guid = guid;
        self.kind.for_each_child(|child| {
            child.admin_state.lock().guid = guid;
            child.control.schedule();
        });
        self.settings.flush_control();
        Ok(())
    }

    #[doc(alias = "ipoib_set_rx_mode_async")]
    fn set_multicast(&self, addresses: Addresses<'_>) -> Result {
        let mut groups = KVVec::new();
        let broadcast = self.shared.admin_state.lock().broadcast;
        let addresses = addresses.filter_map(|bytes| HardwareAddress::ref_from_bytes(bytes).ok());
        for group in addresses.filter_map(|address| address.ip_group(broadcast)) {
            groups.push(group, GFP_KERNEL)?;
        }
        self.shared.admin_state.lock().groups = Some(groups);
        self.shared.control.schedule();
        Ok(())
    }

    #[doc(alias = "ipoib_timeout")]
    fn transmit_timed_out(&self) {
        self.shared.raise(&self.shared.alarms.stuck);
    }

    fn stats(&self) -> Stats {
        let Shared {
            sent,
            received,
            received_on_connections,
            ..
        } = &*self.shared;
        let both = |counter: fn(&RecvCounters) -> &Counter| {
            counter(received)
                .get()
                .wrapping_add(counter(received_on_connections).get())
        };
        Stats {
            rx_packets: both(|of| &of.packets),
            rx_bytes: both(|of| &of.bytes),
            rx_errors: both(|of| &of.errors),
            rx_dropped: both(|of| &of.dropped),
            multicast: received.multicast.get(),
            tx_packets: sent.packets.get(),
            tx_bytes: sent.bytes.get(),
            tx_errors: sent.errors.get(),
            tx_dropped: sent.dropped.get(),
        }
    }
}

impl ethtool::Operations for Admin {
    const DRIVER: &'static CStr = crate::C_NAME;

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

    fn coalescing(&self) -> CoalesceSettings {
        self.shared.admin_state.lock().coalescing
    }

    /// The CQ outlives a close, and with it the moderation.
    fn set_coalescing(&self, mut wanted: CoalesceSettings) -> Result {
        if wanted.fixed.frames.max(wanted.fixed.usecs) > u16::MAX.into() {
            return Err(EINVAL);
        }
        // A script for the C driver names only these, and expects them to hold.
        let present = self.coalescing();
        wanted.is_adaptive &= !present.is_adaptive || wanted.fixed == present.fixed;
        self.settings.moderator.configure(wanted)?;
        self.shared.admin_state.lock().coalescing = wanted;
        self.shared.control.schedule();
        Ok(())
    }
}

fn read_options(given: &dyn Fn(u16) -> Option<u16>) -> Result<Options, Refusal> {
    let mode = match given(attribute::MODE) {
        None => None,
        Some(0) => Some(Mode::Datagram),
        Some(1) => Some(Mode::Connected),
        Some(_) => {
            return Err(Refusal::new(
                EINVAL,
                c"The mode must be datagram or connected",
            ))
        }
    };
    Ok(Options {
        mode,
        umcast: given(attribute::UMCAST).map(|value| value != 0),
    })
}

impl link::Operations for Admin {
    const KIND: &'static CStr = c"ipoib";
    const LAST_ATTRIBUTE: u16 = attribute::UMCAST;
    type Layer = InfiniBand;

    fn attribute(&self, number: u16) -> u16 {
        match number {
            attribute::PKEY => self.shared.pkey().0,
            attribute::UMCAST => self.shared.umcast.load(Relaxed).into(),
            _ => (self.settings.mode() == Mode::Connected).into(),
        }
    }

    fn change(
        &self,
        device: &Registered,
        given: &dyn Fn(u16) -> Option<u16>,
    ) -> Result<(), Refusal> {
        self.settings.change(device, read_options(given)?)
    }

    #[doc(alias = "ipoib_new_child_link")]
    fn add_child(
        &self,
        device: &Registered,
        child: Blank,
        given: &dyn Fn(u16) -> Option<u16>,
    ) -> Result<(), Refusal> {
        let InterfaceKind::Parent(children) = &self.kind else {
            return Err(Refusal::new(EINVAL, c"A child can have no children"));
        };
        let pkey = children::partition(given(attribute::PKEY).unwrap_or(self.shared.pkey().0))?;
        let options = read_options(given)?;
        options.check(&self.shared)?;
        Ok(children.add_by_netlink(device.rtnl(), &self.shared, child, pkey, options)?)
    }

    fn on_name(&self, name: Option<&CStr>) {
        self.files.rename(&self.settings, name);
    }

    fn on_delete(&self) {
        if let InterfaceKind::Child { cleanup, .. } = &self.kind {
            cleanup.schedule();
        }
    }
}
