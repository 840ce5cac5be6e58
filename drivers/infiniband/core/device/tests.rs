// SPDX-License-Identifier: GPL-2.0

//! Devices and clients coming and going, the port caches, and events.

use super::*;
use crate::{
    client::{self, Client},
    testing::{Options, TestDevice},
    verbs::Pd,
};
use ib_wire::{Gid, Guid, Lid, Pkey};
use kernel_ext::kunit::eventually;

const PORT: PortNum = PortNum::FIRST;

/// What happened, in order.
type Log<T> = Arc<Mutex<KVec<T>>>;

fn new_log<T: Send>() -> Result<Log<T>> {
    Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Added(u8),
    /// With whether the device still worked.
    Removed(u8, bool),
}

/// A client that takes test devices, unless its id is 0.
struct Recorder(u8, Log<Step>);

struct Held(u8, Log<Step>, Arc<Device>);

impl Client for Recorder {
    const NAME: &'static CStr = c"recorder";
    type Data = Held;

    fn add(&self, device: &Arc<Device>) -> Result<Held> {
        if self.0 == 0 || !device.name().to_bytes().starts_with(b"test_") {
            return Err(EOPNOTSUPP);
        }
        self.1.lock().push(Step::Added(self.0), GFP_KERNEL)?;
        Ok(Held(self.0, self.1.clone(), device.clone()))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let step = Step::Removed(self.0, Pd::new(&self.2).is_ok());
        let _ = self.1.lock().push(step, GFP_KERNEL);
    }
}

/// Records each event with the LID that the cache had at the time.
struct Watcher(Log<(Event, Option<Lid>)>, Arc<Device>);

impl EventListener for Watcher {
    fn on_event(&self, event: Event) {
        let lid = self.1.port(PORT).map(|port| port.attr().lid).ok();
        let _ = self.0.lock().push((event, lid), GFP_KERNEL);
    }
}

fn watch(device: &Arc<Device>, log: &Log<(Event, Option<Lid>)>) -> Result<Subscription> {
    device.subscribe(Arc::new(Watcher(log.clone(), device.clone()), GFP_KERNEL)?)
}

#[kunit_tests(ironband_device)]
mod suite {
    use super::{Step::*, *};

    #[test]
    fn clients_meet_a_device_in_any_order() -> Result {
        let log = new_log()?;
        let _early = client::Registration::new(Recorder(1, log.clone()))?;
        let _declining = client::Registration::new(Recorder(0, log.clone()))?;
        let mut card = TestDevice::new(Options::default())?;
        let _late = client::Registration::new(Recorder(2, log.clone()))?;
        card.unregister();
        let expected = [Added(1), Added(2), Removed(2, true), Removed(1, true)];
        assert!(**log.lock() == expected);
        Ok(())
    }

    #[test]
    fn a_client_that_leaves_lets_go_of_every_device() -> Result {
        let log = new_log()?;
        let _cards = (
            TestDevice::new(Options::default())?,
            TestDevice::new(Options::default())?,
        );
        drop(client::Registration::new(Recorder(1, log.clone()))?);
        let _unseen = TestDevice::new(Options::default())?;
        let expected = [Added(1), Added(1), Removed(1, true), Removed(1, true)];
        assert!(**log.lock() == expected);
        Ok(())
    }

    #[test]
    fn a_device_gets_the_lowest_free_name() -> Result {
        let mut first = TestDevice::new(Options::default())?;
        let second = TestDevice::new(Options::default())?;
        assert_eq!(&*first.device().name(), c"test_0");
        assert_eq!(&*second.device().name(), c"test_1");
        first.unregister();
        assert_eq!(
            &*TestDevice::new(Options::default())?.device().name(),
            c"test_0"
        );
        assert_eq!(first.device().query_port(PORT), Err(ENODEV));
        Ok(())
    }

    #[test]
    fn an_object_is_listed_with_its_user() -> Result {
        let card = TestDevice::new(Options::default())?;
        let objects = &card.device().objects;
        let pd = Pd::new(card.device())?;
        let age = objects.since(0).last().ok_or(ENOENT)?.age;
        let user = || objects.since(age).next().map(|seen| seen.user);
        assert_eq!(user(), Some(None));
        pd.set_user(c"owner");
        assert_eq!(user(), Some(Some(Name::new(b"owner")?)));
        drop(pd);
        assert_eq!(user(), None);
        Ok(())
    }

    #[test]
    fn a_port_has_one_attachment_of_each_type() -> Result {
        let card = TestDevice::new(Options::default())?;
        let port = card.device().port(PORT)?;
        let narrow = port.attach(Arc::new(1u8, GFP_KERNEL)?)?;
        let _wide = port.attach(Arc::new(2u16, GFP_KERNEL)?)?;
        assert_eq!(port.attach(Arc::new(3u8, GFP_KERNEL)?).err(), Some(EBUSY));
        assert_eq!(*port.attached::<u8>()?, 1);
        drop(narrow);
        assert_eq!(port.attached::<u8>().err(), Some(ENODEV));
        assert_eq!(*port.attached::<u16>()?, 2);
        Ok(())
    }

    #[test]
    fn the_cache_is_fresh_when_a_listener_hears() -> Result {
        let card = TestDevice::new(Options::default())?;
        let log = new_log()?;
        let _subscription = watch(card.device(), &log)?;
        card.change_port(PORT, |port| port.attr.lid = Lid(42));
        assert_eq!(card.device().query_port(PORT)?.lid, Lid(42));
        assert_eq!(card.device().port(PORT)?.attr().lid, Lid(1));

        let event = Event::Port(PORT, PortEvent::LidChange);
        card.report(event);
        assert!(eventually(|| **log.lock() == [(event, Some(Lid(42)))]));
        Ok(())
    }

    #[test]
    fn only_subscribers_hear_and_only_of_real_ports() -> Result {
        let card = TestDevice::new(Options::default())?;
        let (former, present) = (new_log()?, new_log()?);
        drop(watch(card.device(), &former)?);
        let _subscription = watch(card.device(), &present)?;
        card.report(Event::Port(
            PortNum::new(200).ok_or(EINVAL)?,
            PortEvent::Down,
        ));
        card.report(Event::Fatal);
        assert!(eventually(
            || **present.lock() == [(Event::Fatal, Some(Lid(1)))]
        ));
        assert!(former.lock().is_empty());
        Ok(())
    }

    #[test]
    fn tables_are_searched_as_the_subnet_means_them() -> Result {
        let card = TestDevice::new(Options::default())?;
        let port = card.device().port(PORT)?;
        card.change_port(PORT, |port| {
            port.pkeys = [0x0005, 0, 0x8005, 0x0006].map(Pkey)
        });
        card.report(Event::Port(PORT, PortEvent::PkeyChange));
        assert!(eventually(|| port.pkey(0) == Ok(Pkey(5))));

        assert_eq!(port.find_pkey(Pkey(0x0005)), Ok(2));
        assert_eq!(port.find_pkey(Pkey(0x8006)), Ok(3));
        assert_eq!(port.find_pkey(Pkey::DEFAULT), Err(ENOENT));
        assert_eq!(port.find_pkey(Pkey(0x8000)), Err(ENOENT));
        assert_eq!(port.pkey(4), Err(EINVAL));

        assert_eq!(port.find_gid(Gid::new(0xfe80 << 48, Guid(0x201))), Ok(1));
        assert_eq!(port.find_gid(Gid::default()), Err(ENOENT));
        assert_eq!(port.gid(4), Err(EINVAL));
        Ok(())
    }
}
