// SPDX-License-Identifier: GPL-2.0

//! Events of a device and its ports, on their way from the driver to listeners.

use super::{object_event::Inboxes, Device, Port};
use core::mem;
use ib_wire::PortNum;
use kernel::{
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{Arc, Mutex, SpinLockIrq},
    time::Delta,
};
use kernel_ext::{
    new_worker,
    print::may_log,
    workqueue::{OrderedQueue, Trigger, Worker},
};

/// How long after a failed refresh of a port's cache it is tried again, while the card works.
const REFRESH_RETRY: Delta = Delta::from_secs(1);

/// Something that happened to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The card has failed. Its QPs go to the error state next, and their requests are flushed.
    Fatal,
    /// A port has changed.
    Port(PortNum, PortEvent),
}

/// Something that happened to a port.
///
/// Events that pile up are merged, and delivered in the order of this list. So an event says what
/// to look at again, and [`Port::attr`] says how things stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortEvent {
    /// The port has left the active state.
    #[doc(alias = "IB_EVENT_PORT_ERR")]
    Down,
    /// The port's LID has changed.
    LidChange,
    /// The port's GID table has changed.
    GidChange,
    /// The port's P_Key table has changed.
    PkeyChange,
    /// Another subnet manager is in charge, or is reached differently.
    SmChange,
    /// The subnet manager has forgotten its clients' registrations.
    ClientReregister,
    /// The port has become active.
    Active,
}

impl PortEvent {
    const ALL: [Self; 7] = [
        Self::Down,
        Self::LidChange,
        Self::GidChange,
        Self::PkeyChange,
        Self::SmChange,
        Self::ClientReregister,
        Self::Active,
    ];

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// Events that have not been delivered: a bit for each kind, so that they take bounded room.
pub(super) struct Pending {
    fatal: bool,
    /// Whether there has ever been a fatal event.
    has_failed: bool,
    ports: [u8; 256],
    deliver: Option<Trigger>,
    pub(super) objects: Inboxes,
}

impl Unpin for Pending {}

impl Pending {
    fn of(&mut self, port: PortNum) -> &mut u8 {
        &mut self.ports[usize::from(port.get())]
    }
}

/// Takes a device's events. A driver creates it first, since its interrupts start before the
/// device is registered. Only the locks of objects' listeners nest inside its own.
#[derive(Clone)]
pub struct EventSink(pub(super) Arc<SpinLockIrq<Pending>>);

impl EventSink {
    /// Creates a sink, which keeps events until its device is registered.
    pub fn new() -> Result<Self> {
        let pending = Pending {
            fatal: false,
            has_failed: false,
            ports: [0; 256],
            deliver: None,
            objects: Inboxes::new(),
        };
        let pending = new_spinlock_irq!(pending, "ib_core::pending_events");
        Ok(Self(Arc::pin_init(pending, GFP_KERNEL)?))
    }

    /// Reports `event`. Any context. An event of a port that the device lacks is ignored.
    #[doc(alias = "ib_dispatch_event")]
    pub fn report(&self, event: Event) {
        let mut pending = self.0.lock();
        match event {
            Event::Fatal => (pending.fatal, pending.has_failed) = (true, true),
            Event::Port(port, event) => *pending.of(port) |= event.bit(),
        }
        if let Some(deliver) = &pending.deliver {
            deliver.schedule();
        }
    }
}

/// Hears of a device's events.
pub trait EventListener: Send + Sync {
    /// Called in process context, one event at a time, with the port's cache up to date. It holds
    /// up the other listeners, so it should only take note, and must not subscribe or unsubscribe.
    fn on_event(&self, event: Event);
}

/// A device's listeners, oldest first. The lock is held while they are called.
#[pin_data]
pub(super) struct Listeners {
    #[pin]
    list: Mutex<KVec<Arc<dyn EventListener>>>,
}

impl Listeners {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            list <- new_mutex!(KVec::new(), "ib_core::listeners"),
        })
    }

    fn dispatch(&self, event: Event) {
        for listener in self.list.lock().iter() {
            listener.on_event(event);
        }
    }
}

/// Keeps a listener subscribed. Dropping it waits for a call that has begun.
pub struct Subscription {
    device: Arc<Device>,
    listener: Arc<dyn EventListener>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut list = self.device.listeners.list.lock();
        if let Some(index) = list.iter().position(|l| Arc::ptr_eq(l, &self.listener)) {
            let _ = list.remove(index);
        }
    }
}

impl Device {
    /// Tells `listener` of each event from now on, after those that subscribed earlier.
    #[doc(alias = "ib_register_event_handler")]
    pub fn subscribe(self: &Arc<Self>, listener: Arc<dyn EventListener>) -> Result<Subscription> {
        let mut list = self.listeners.list.lock();
        list.push(listener.clone(), GFP_KERNEL)?;
        Ok(Subscription {
            device: self.clone(),
            listener,
        })
    }

    /// Whether the card has failed, which is for good. Any context.
    pub fn has_failed(&self) -> bool {
        self.events.0.lock().has_failed
    }

    /// Starts the worker that delivers events.
    pub(super) fn start_events(self: &Arc<Self>) -> Result<Worker> {
        let mut worker = new_worker!(&OrderedQueue::for_reclaim(c"ib_events")?, "ib_core::events")?;
        let device = self.clone();
        let again = worker.trigger().clone();
        self.events.0.lock().deliver = Some(again.clone());
        worker.start(move || {
            if mem::take(&mut device.events.0.lock().fatal) {
                device.listeners.dispatch(Event::Fatal);
                device.objects.abandon_all();
            }
            for port in device.ports() {
                if device.deliver_events_of(port).is_err() && !device.has_failed() {
                    again.schedule_after(REFRESH_RETRY);
                }
            }
        })?;
        Ok(worker)
    }

    /// Keeps the events back if the cache cannot be refreshed: listeners would act on stale state.
    fn deliver_events_of(&self, port: &Port) -> Result {
        let number = port.number();
        let bits = mem::take(self.events.0.lock().of(number));
        if bits == 0 {
            return Ok(());
        }
        if let Err(error) = self.ops().and_then(|ops| port.refresh(&**ops)) {
            if may_log() {
                dev_warn!(
                    self.parent(),
                    "cannot read port {}: {error:?}\n",
                    number.get()
                );
            }
            *self.events.0.lock().of(number) |= bits;
            return Err(error);
        }
        for event in PortEvent::ALL {
            if bits & event.bit() != 0 {
                self.listeners.dispatch(Event::Port(number, event));
            }
        }
        Ok(())
    }
}
