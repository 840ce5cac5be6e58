// SPDX-License-Identifier: GPL-2.0

//! Conversations between the two ports of a test device.

use crate::{manager::Running, *};
use ib_core::{
    mad::Tenant,
    sa::{IbPathRecord, PathRecord},
    testing::{Options, TestDevice},
    verbs::QpState,
};
use ib_wire::{Lid, Mtu, Pkey, PortNum, Qkey, Qpn, Rate};
use kernel_ext::{
    kunit::eventually,
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

const SERVICE: u64 = 0x1234;

/// Fields drop in order.
struct Bench {
    listener: Listener,
    _manager: Running,
    card: TestDevice,
    /// Tests look for events by themselves.
    idler: Worker,
}

fn offer(qpn: u32) -> Offer {
    Offer {
        qpn: Qpn::from_low_bits(qpn),
        ..Offer::default()
    }
}

fn next<T>(mut take: impl FnMut() -> Option<T>) -> Result<T> {
    let mut found = None;
    eventually(|| {
        found = take();
        found.is_some()
    });
    found.ok_or(ETIMEDOUT)
}

fn rejection(endpoint: &mut Endpoint) -> Result<Reason> {
    match next(|| endpoint.next_event())? {
        Event::Rejected(why) => Ok(why.reason),
        _ => Err(EINVAL),
    }
}

impl Bench {
    fn new() -> Result<Self> {
        let card = TestDevice::new(Options::default())?;
        let idler = new_worker!(&OrderedQueue::new(c"ib_cm_test")?, "ib_cm::test")?;
        let manager = Running::start(card.device())?;
        let listener = Listener::new(card.device(), SERVICE..=SERVICE, idler.trigger().clone())?;
        Ok(Self {
            listener,
            _manager: manager,
            card,
            idler,
        })
    }

    fn notify(&self) -> Trigger {
        self.idler.trigger().clone()
    }

    /// From the first port to the second.
    fn path(&self) -> Result<PathRecord> {
        let gid = |port| {
            self.card
                .device()
                .port(PortNum::new(port).ok_or(EINVAL)?)?
                .gid(0)
        };
        Ok(PathRecord::InfiniBand(IbPathRecord {
            sgid: gid(1)?,
            dgid: gid(2)?,
            slid: Lid(1),
            dlid: Lid(2),
            flow_label: Default::default(),
            hop_limit: 0,
            traffic_class: 0,
            reversible: true,
            pkey: Pkey(0xffff),
            sl: Default::default(),
            mtu: Mtu::Bytes1024,
            rate: Rate::PORT,
            packet_lifetime: 8,
        }))
    }

    fn ask(&self, service_id: u64, qpn: u32) -> Result<Endpoint> {
        let proposal = Proposal {
            service_id,
            transport: Transport::Reliable,
            offer: offer(qpn),
            retries: Default::default(),
            private: Private::join(&[b"hello"]).ok_or(EINVAL)?,
        };
        Endpoint::connect(
            self.card.device(),
            PortNum::FIRST,
            &self.path()?,
            &proposal,
            self.notify(),
        )
    }

    fn incoming(&self) -> Result<KBox<Incoming>> {
        next(|| self.listener.next_request())
    }

    /// Connects QP 7 to QP 8.
    fn connect(&self) -> Result<(Endpoint, KBox<Incoming>)> {
        let mut asker = self.ask(SERVICE, 7)?;
        let mut incoming = self.incoming()?;
        incoming.endpoint.accept(offer(8), Private::NONE)?;
        next(|| asker.next_event())?;
        asker.confirm()?;
        let event = next(|| incoming.endpoint.next_event())?;
        (event == Event::Established)
            .then_some((asker, incoming))
            .ok_or(EINVAL)
    }
}

#[kunit_tests(ironband_cm)]
mod suite {
    use super::*;

    #[test]
    fn each_qp_is_told_of_the_other() -> Result {
        let bench = Bench::new()?;
        let (asker, incoming) = bench.connect()?;
        assert!(incoming.wish.private().starts_with(b"hello"));
        for (own, other, qpn) in [
            (&asker, &incoming.endpoint, 8),
            (&incoming.endpoint, &asker, 7),
        ] {
            let receiving = own.qp_change(QpState::ReadyToReceive)?;
            assert_eq!(receiving.remote_qpn, Some(Qpn::from_low_bits(qpn)));
            assert_eq!(
                receiving.recv_psn,
                other.qp_change(QpState::ReadyToSend)?.send_psn
            );
        }
        Ok(())
    }

    #[test]
    fn dropping_an_end_disconnects() -> Result {
        let bench = Bench::new()?;
        let (asker, mut incoming) = bench.connect()?;
        drop(asker);
        let end = &mut incoming.endpoint;
        assert_eq!(next(|| end.next_event())?, Event::Disconnected);
        end.disconnect()?;
        assert_eq!(next(|| end.next_event())?, Event::TimeWaitOver);
        assert_eq!(end.disconnect(), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn a_request_that_nobody_wants_is_rejected() -> Result {
        let bench = Bench::new()?;
        assert_eq!(
            rejection(&mut bench.ask(SERVICE + 1, 7)?)?,
            Reason::NO_SERVICE
        );
        let mut asker = bench.ask(SERVICE, 7)?;
        drop(bench.incoming()?);
        assert_eq!(rejection(&mut asker)?, Reason::CONSUMER);
        Ok(())
    }

    #[test]
    fn a_qp_that_asks_again_ends_its_stale_connection() -> Result {
        let bench = Bench::new()?;
        let (mut forgotten, _incoming) = bench.connect()?;
        assert_eq!(rejection(&mut bench.ask(SERVICE, 7)?)?, Reason::STALE);
        assert_eq!(next(|| forgotten.next_event())?, Event::Disconnected);
        Ok(())
    }

    #[test]
    fn a_postponed_request_comes_again() -> Result {
        let bench = Bench::new()?;
        let mut asker = bench.ask(SERVICE, 7)?;
        bench.incoming()?.endpoint.postpone();
        bench.incoming()?.endpoint.accept(offer(8), Private::NONE)?;
        assert!(matches!(next(|| asker.next_event())?, Event::Replied(_)));
        Ok(())
    }

    #[test]
    fn a_datagram_service_is_found() -> Result {
        let bench = Bench::new()?;
        let lookup = Lookup {
            service_id: SERVICE,
            pkey: Pkey(0xffff),
            private: Private::NONE,
        };
        let (device, path) = (bench.card.device(), bench.path()?);
        let mut asker = Endpoint::look_up(
            Tenant(1),
            device,
            PortNum::FIRST,
            &path,
            &lookup,
            bench.notify(),
        )?;
        let place = Ok((Qpn::from_low_bits(9), Qkey(5)));
        bench.incoming()?.endpoint.answer(place, Private::NONE)?;
        assert!(matches!(next(|| asker.next_event())?, Event::Answered(it) if it.place == place));
        Ok(())
    }

    #[test]
    fn a_service_has_one_listener() -> Result {
        let bench = Bench::new()?;
        let listen =
            |services| Listener::new(bench.card.device(), services, bench.notify()).map(drop);
        assert_eq!(listen(0..=u64::MAX), Err(EBUSY));
        assert_eq!(listen(0..=SERVICE - 1), Ok(()));
        Ok(())
    }

    #[test]
    fn an_end_outlives_its_device() -> Result {
        let (asker, _incoming) = Bench::new()?.connect()?;
        assert_eq!(asker.disconnect(), Err(ENODEV));
        Ok(())
    }
}
