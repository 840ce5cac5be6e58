// SPDX-License-Identifier: GPL-2.0

//! What the parts of an interface share, and through which they talk.

use crate::{control::Identity, listing::Listing, mtu::MtuPolicy, params, transport::Transport};
use ib_core::device::{Device, Event, EventListener, Port, PortEvent};
use ib_wire::{Gid, Guid, Mtu, Pkey, PortNum};
use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::{
    net::{self, ethtool::CoalesceSettings, Counter},
    print::may_log,
    workqueue::Trigger,
};

/// An interface's shared state. The mutexes are leaves.
#[doc(alias = "ipoib_dev_priv")]
#[pin_data]
pub(crate) struct Shared {
    pub(crate) transport: Transport,
    pub(crate) port: PortNum,
    /// A child's partition. The port's own interface is in the port's first.
    pub(crate) partition: Option<Pkey>,
    pub(crate) netdev: Arc<net::Device>,
    pub(crate) sent: SendCounters,
    pub(crate) received: RecvCounters,
    pub(crate) received_on_connections: RecvCounters,
    /// Whether the interface is in connected mode. Changed only under RTNL.
    #[doc(alias = "IPOIB_FLAG_ADMIN_CM")]
    pub(crate) is_connected: Atomic<bool>,
    /// Whether `rx-checksumming` is on, so that the card's word counts, or a connection's CRC.
    pub(crate) trusts_checksums: Atomic<bool>,
    /// Whether to leave alone the groups that programs have joined themselves.
    pub(crate) umcast: Atomic<bool>,
    #[pin]
    pub(crate) admin_state: Mutex<AdminState>,
    #[pin]
    pub(crate) status: Mutex<Status>,
    /// The P_Key in `status`, for readers that cannot sleep.
    pub(crate) pkey: Atomic<u32>,
    /// Changed only under RTNL, together with the device's MTU.
    #[pin]
    pub(crate) mtu: Mutex<MtuPolicy>,
    #[pin]
    pub(crate) listing: Mutex<Result<Listing>>,
    pub(crate) alarms: Alarms,
    /// Asks the control worker to look at everything again.
    pub(crate) control: Trigger,
    pub(crate) created: Instant<Monotonic>,
}

/// What the administrator has asked for.
#[derive(Default)]
pub(crate) struct AdminState {
    #[doc(alias = "IPOIB_FLAG_ADMIN_UP")]
    pub(crate) is_up: bool,
    /// Which of the port's GUIDs to use, if not the first.
    pub(crate) guid: Option<Guid>,
    /// The group in the broadcast address, whose P_Key does not count.
    pub(crate) broadcast: Gid,
    /// The groups to receive, if they have changed since the control worker took them.
    pub(crate) groups: Option<KVVec<Gid>>,
    /// The moderation of the CQs for receives.
    pub(crate) coalescing: CoalesceSettings,
}

/// What the control worker has reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) identity: Identity,
    /// The broadcast group's MTU, while the link can carry packets.
    pub(crate) link: Option<Mtu>,
}

/// A flag that any context can raise for the control worker.
pub(crate) struct Alarm(Atomic<bool>);

impl Default for Alarm {
    fn default() -> Self {
        Self(Atomic::new(false))
    }
}

impl Alarm {
    pub(crate) fn take(&self) -> bool {
        self.0.xchg(false, Full)
    }
}

#[derive(Default)]
pub(crate) struct Alarms {
    /// The QP has stopped working, and needs a reset.
    pub(crate) stuck: Alarm,
    /// The subnet has changed, so paths may have.
    pub(crate) rerouted: Alarm,
    /// The card has failed for good.
    pub(crate) fatal: Alarm,
    /// A reader of debugfs waits for a fresh listing.
    pub(crate) listing_wanted: Alarm,
}

/// Written under the transmit queue's lock, and kept off the receiver's cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct SendCounters {
    pub(crate) packets: Counter,
    pub(crate) bytes: Counter,
    pub(crate) errors: Counter,
    pub(crate) dropped: Counter,
}

/// Written while polling for receives.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct RecvCounters {
    pub(crate) packets: Counter,
    pub(crate) bytes: Counter,
    pub(crate) multicast: Counter,
    pub(crate) errors: Counter,
    pub(crate) dropped: Counter,
}

impl Shared {
    pub(crate) fn device(&self) -> &Arc<Device> {
        self.transport.qp.device()
    }

    pub(crate) fn port(&self) -> Result<&Port> {
        self.device().port(self.port)
    }

    pub(crate) fn pkey(&self) -> Pkey {
        Pkey(self.pkey.load(Relaxed) as u16)
    }

    pub(crate) fn set_pkey(&self, pkey: Pkey) {
        self.pkey.store(pkey.0.into(), Relaxed);
    }

    /// The interface's clock.
    pub(crate) fn now(&self) -> Delta {
        self.created.elapsed()
    }

    pub(crate) fn raise(&self, alarm: &Alarm) {
        alarm.0.xchg(true, Full);
        self.control.schedule();
    }

    /// Logs trouble, within the rate limit. Any context.
    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        if may_log() {
            self.netdev.warn(message);
        }
    }

    /// Logs a step on the way to a peer, if the administrator wants that.
    pub(crate) fn trace_path(&self, message: fmt::Arguments<'_>) {
        if params::debug_level.value() > 0 {
            self.netdev.debug(message);
        }
    }

    /// Logs a step in joining or leaving a group, if the administrator wants that.
    pub(crate) fn trace_group(&self, message: fmt::Arguments<'_>) {
        if params::mcast_debug_level.value() > 0 {
            self.netdev.debug(message);
        }
    }
}

impl EventListener for Shared {
    fn on_event(&self, event: Event) {
        match event {
            Event::Fatal => self.raise(&self.alarms.fatal),
            Event::Port(port, _) if port != self.port => {}
            Event::Port(_, PortEvent::GidChange | PortEvent::PkeyChange) => self.control.schedule(),
            Event::Port(..) => self.raise(&self.alarms.rerouted),
        }
    }
}
