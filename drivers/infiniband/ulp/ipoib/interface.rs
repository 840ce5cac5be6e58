// SPDX-License-Identifier: GPL-2.0

//! Putting an interface together, and taking it apart.

use crate::{
    address::HardwareAddress,
    admin::{self, Admin, Options},
    control::{Control, Identity},
    header::InfiniBand,
    mtu::{self, MtuPolicy},
    publish::publish,
    receive::Receiver,
    shared::{Shared, Status, Wishes},
    transmit::{SendCompletions, Transmitter},
    transport::Transport,
};
use ib_core::device::{Attached, Device, Port, Subscription};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc},
    time::{Delta, Instant},
};
use kernel_ext::{
    net::{
        self, link,
        napi::{Napi, Slot},
        Registration, TxQueue,
    },
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

const TRANSMIT_TIMEOUT: Delta = Delta::from_secs(10);

/// A port's network interface. Fields drop in order, and none of them waits for the subnet.
pub(crate) struct Interface {
    _shown: Attached<net::Device>,
    _events: Subscription,
    /// Closes the interface, and then ends its control worker.
    _registration: Registration<Admin>,
    _publisher: Worker,
    _reaper: Worker,
    _send_completions: Napi<SendCompletions>,
}

impl Interface {
    pub(crate) fn new(
        kind: &Arc<link::Kind<Admin>>,
        device: &Arc<Device>,
        port: &Port,
    ) -> Result<Self> {
        // Closing waits for the control worker under RTNL, so it cannot queue behind the publisher.
        let (own_queue, rtnl_queue) = (
            OrderedQueue::for_reclaim(c"ipoib")?,
            OrderedQueue::new(c"ipoib_rtnl")?,
        );
        let mut control = new_worker!(&own_queue, "ipoib::control")?;
        let mut reaper = new_worker!(&own_queue, "ipoib::reaper")?;
        let mut publisher = new_worker!(&rtnl_queue, "ipoib::publisher")?;

        let (send_slot, recv_slot) = (Slot::new()?, Slot::new()?);
        let transport = Transport::new(
            device,
            port.number(),
            send_slot.scheduler(),
            recv_slot.scheduler(),
        )?;
        let shared = Self::share(transport, port, control.trigger().clone())?;
        let netdev = || shared.netdev.clone();

        let transmitter = Transmitter::new(
            shared.clone(),
            reaper.trigger().clone(),
            send_slot.scheduler(),
        )?;
        let queue = TxQueue::new(netdev(), transmitter)?;
        let mut send_completions =
            Napi::new(send_slot, netdev(), SendCompletions(queue.clone()), ())?;
        send_completions.enable();
        let reaped = queue.clone();
        reaper.start(move || reaped.with(Transmitter::on_timer))?;

        let receiver = Napi::new(recv_slot, netdev(), Receiver(shared.clone()), None)?;
        let mut machine = Control::new(
            shared.clone(),
            queue.clone(),
            receiver,
            publisher.trigger().clone(),
        );
        let events = device.subscribe(shared.clone())?;
        control.start(move || machine.run())?;

        let options = Options::new()?;
        let attributes = admin::sysfs::attributes(&shared, &options)?;
        let admin = Admin::new(shared.clone(), options, control);
        let registration = Registration::new(kind, queue, admin, attributes)?;
        let shown = port.attach_interface(&shared.netdev)?;
        publisher.start(move || publish(&shared))?;

        Ok(Self {
            _shown: shown,
            _events: events,
            _registration: registration,
            _publisher: publisher,
            _reaper: reaper,
            _send_completions: send_completions,
        })
    }

    fn share(transport: Transport, port: &Port, control: Trigger) -> Result<Arc<Shared>> {
        let identity = Identity::of(port, None)?;
        let mtu = MtuPolicy::new(port.attr().max_mtu);
        let netdev = net::Device::new::<InfiniBand>(&net::Config {
            name: c"ib%d",
            parent: transport.qp.device().parent(),
            port: port.number().index().try_into()?,
            address: HardwareAddress::new(transport.qp.number(), identity.gid),
            broadcast: HardwareAddress::broadcast(identity.pkey),
            mtu: mtu.current(),
            max_mtu: mtu::LARGEST,
            fixed_features: transport.fixed_features(),
            optional_features: transport.optional_features(),
            transmit_timeout: TRANSMIT_TIMEOUT,
        })?;

        let link = None;
        let shared = pin_init!(Shared {
            transport,
            port: port.number(),
            netdev,
            sent: Default::default(),
            received: Default::default(),
            wishes <- new_mutex!(Wishes::default(), "ipoib::wishes"),
            status <- new_mutex!(Status { identity, link }, "ipoib::status"),
            pkey: Atomic::new(identity.pkey.0.into()),
            mtu <- new_mutex!(mtu, "ipoib::mtu"),
            alarms: Default::default(),
            control,
            created: Instant::now(),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }
}
