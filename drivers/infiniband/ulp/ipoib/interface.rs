// SPDX-License-Identifier: GPL-2.0

//! Putting an interface together, and taking it apart.

use crate::{
    address::{broadcast_group, HardwareAddress},
    admin::{debugfs::Files, Admin, Mode, Options, Settings},
    children::InterfaceKind,
    control::{Control, Identity},
    header::InfiniBand,
    listing::Listing,
    mtu::{self, MtuPolicy},
    publish::publish,
    receive::{Moderator, Receiver, ReceiverState},
    shared::{AdminState, Shared, Status},
    transmit::{SendCompletions, Transmitter},
    transport::Transport,
    Driver,
};
use ib_core::device::{Device, Port, Subscription};
use ib_wire::{Gid, Pkey};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc},
    time::{Delta, Instant},
};
use kernel_ext::{
    net::{
        self,
        ethtool::CoalesceSettings,
        napi::{Napi, Slot},
        Blank, Features, Registration, Rtnl, TxQueue,
    },
    new_worker,
    sysfs::Directory,
    workqueue::{OrderedQueue, Trigger, Worker},
};

const TRANSMIT_TIMEOUT: Delta = Delta::from_secs(10);

/// Two of the largest packets, so that the card has the next when it has sent one. Light traffic
/// never reaches this limit, and so needs no interrupt for its sends.
const MIN_QUEUE_LIMIT: u32 = 128 << 10;

/// What an interface is to be.
pub(crate) struct InterfaceConfig<'a> {
    pub(crate) blank: Blank,
    pub(crate) device: &'a Arc<Device>,
    pub(crate) port: &'a Port,
    pub(crate) kind: InterfaceKind,
    pub(crate) options: Options,
}

/// A network interface. Dropping it takes RTNL. Fields drop in order, and none of them waits for
/// the subnet.
pub(crate) struct Interface {
    _events: Subscription,
    /// Closes the interface.
    registration: Registration<Admin>,
    pub(crate) settings: Arc<Settings>,
    _publisher: Worker,
    _reaper: Worker,
    _send_completions: Napi<SendCompletions>,
}

impl Interface {
    pub(crate) fn new(rtnl: &Rtnl, driver: &Driver, config: InterfaceConfig<'_>) -> Result<Self> {
        let InterfaceConfig {
            blank,
            device,
            port,
            kind,
            options,
        } = config;
        // Closing waits for the control worker under RTNL, so it cannot queue behind the publisher.
        let own_queue = OrderedQueue::for_reclaim(c"ipoib")?;
        let rtnl_queue = OrderedQueue::new(c"ipoib_rtnl")?;
        let mut control = new_worker!(&own_queue, "ipoib::control")?;
        let mut reaper = new_worker!(&own_queue, "ipoib::reaper")?;
        let mut publisher = new_worker!(&rtnl_queue, "ipoib::publisher")?;

        let send_slot = Slot::new()?;
        let recv_slot = Slot::new()?;
        let transport = Transport::new(
            device,
            port.number(),
            send_slot.scheduler(),
            recv_slot.scheduler(),
        )?;
        let shared = Self::share(
            blank,
            transport,
            port,
            &kind,
            options,
            control.trigger().clone(),
        )?;

        let queue = Self::make_queue(&shared, reaper.trigger(), &send_slot)?;
        let mut send_completions = Napi::new(
            send_slot,
            shared.netdev.clone(),
            SendCompletions(queue.clone()),
            (),
        )?;
        send_completions.enable();
        let reaped = queue.clone();
        reaper.start(move || reaped.with(Transmitter::on_timer))?;

        let events = device.subscribe(shared.clone())?;
        let moderator = Self::start_control(
            &mut control,
            &shared,
            &queue,
            &own_queue,
            recv_slot,
            publisher.trigger(),
        )?;

        let settings = Arc::new(
            Settings {
                shared: shared.clone(),
                control,
                moderator,
            },
            GFP_KERNEL,
        )?;
        let files = Files::new(driver.debugfs.clone())?;
        let published = shared.clone();
        publisher.load(move || publish(&published))?;
        let (parent, home) = match &kind {
            InterfaceKind::Parent(_) => (None, Some(device.namespace()?)),
            InterfaceKind::Child { parent, .. } => (Some(parent.netdev.clone()), None),
        };

        // Neither the registration nor the publisher can be dropped under RTNL, so they come last.
        let admin = Admin::new(settings.clone(), kind, files);
        let registration =
            Registration::new(rtnl, &driver.kind, parent, home.as_ref(), queue, admin)?;
        publisher.enable();
        Ok(Self {
            _events: events,
            registration,
            settings,
            _publisher: publisher,
            _reaper: reaper,
            _send_completions: send_completions,
        })
    }

    // This and the next build large values, which must not lie on the stack while QPs are made.
    #[inline(never)]
    fn make_queue(
        shared: &Arc<Shared>,
        reaper: &Trigger,
        slot: &Slot,
    ) -> Result<Arc<TxQueue<Transmitter>>> {
        let transmitter = Transmitter::new(shared.clone(), reaper.clone(), slot.scheduler())?;
        TxQueue::new(shared.netdev.clone(), transmitter)
    }

    #[inline(never)]
    fn start_control(
        worker: &mut Worker,
        shared: &Arc<Shared>,
        queue: &Arc<TxQueue<Transmitter>>,
        work_queue: &Arc<OrderedQueue>,
        slot: Slot,
        publisher: &Trigger,
    ) -> Result<Moderator> {
        let (moderator, meter) = Moderator::new(shared, &shared.transport.recv_cq, work_queue)?;
        let state = ReceiverState { ring: None, meter };
        let receiver = Napi::new(slot, shared.netdev.clone(), Receiver(shared.clone()), state)?;
        let mut machine = Control::new(
            shared.clone(),
            queue.clone(),
            work_queue.clone(),
            receiver,
            publisher.clone(),
        );
        worker.start(move || machine.run())?;
        Ok(moderator)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.settings.shared
    }

    /// Gives the interface its files in sysfs.
    pub(crate) fn show(&self, rtnl: &Rtnl, files: Directory) -> Result {
        self.registration.show(rtnl, files)
    }

    fn share(
        blank: Blank,
        transport: Transport,
        port: &Port,
        kind: &InterfaceKind,
        options: Options,
        control: Trigger,
    ) -> Result<Arc<Shared>> {
        let (guid, partition) = match kind {
            InterfaceKind::Parent(_) => (None, None),
            InterfaceKind::Child { parent, pkey, .. } => {
                (parent.admin_state.lock().guid, Some(*pkey))
            }
        };
        // Network managers make addresses up, so one counts only if the port has its GUID.
        let prefix = port.gid(0)?.prefix();
        let given = HardwareAddress::given(blank.address())
            .map(|address| address.gid().guid())
            .filter(|&guid| guid.0 != 0 && port.find_gid(Gid::new(prefix, guid)).is_ok());
        let admin_state = AdminState {
            guid: given.or(guid),
            broadcast: HardwareAddress::given(blank.broadcast())
                .map_or(broadcast_group(Pkey::DEFAULT), |address| address.gid()),
            coalescing: CoalesceSettings {
                is_adaptive: transport.qp.device().attr().max_cq_moderation.is_some(),
                ..CoalesceSettings::default()
            },
            ..AdminState::default()
        };
        let identity = Identity::of(port, &admin_state, partition)?;
        let mut mtu = MtuPolicy::new(port.attr().max_mtu);
        let is_connected = options.mode == Some(Mode::Connected);
        if is_connected {
            mtu.connect(transport.connected_mtu().ok_or(EINVAL)?);
        }
        let netdev = net::Device::new::<InfiniBand>(
            blank,
            &net::Config {
                parent: transport.qp.device().parent(),
                port: port.number().index().try_into()?,
                address: transport.address(identity.gid),
                broadcast: HardwareAddress::of_group(identity.broadcast),
                mtu: mtu.current(),
                max_mtu: mtu::LARGEST,
                fixed_features: transport.fixed_features(),
                optional_features: transport.optional_features(),
                transmit_timeout: TRANSMIT_TIMEOUT,
                min_queue_limit: MIN_QUEUE_LIMIT,
            },
        )?;

        let trusts_checksums = transport
            .optional_features()
            .contains(Features::RX_CHECKSUM);
        let shared = pin_init!(Shared {
            transport,
            port: port.number(),
            partition,
            netdev,
            sent: Default::default(),
            received: Default::default(),
            received_on_connections: Default::default(),
            is_connected: Atomic::new(is_connected),
            trusts_checksums: Atomic::new(trusts_checksums),
            umcast: Atomic::new(options.umcast == Some(true)),
            admin_state <- new_mutex!(admin_state, "ipoib::admin_state"),
            status <- new_mutex!(Status { identity, link: None }, "ipoib::status"),
            pkey: Atomic::new(identity.pkey.0.into()),
            mtu <- new_mutex!(mtu, "ipoib::mtu"),
            listing <- new_mutex!(Ok(Listing::default()), "ipoib::listing"),
            alarms: Default::default(),
            control,
            created: Instant::now(),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }
}
