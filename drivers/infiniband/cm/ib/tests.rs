// SPDX-License-Identifier: GPL-2.0

//! Connections and SIDR between the two ports of a test device.

use crate::{device::Running, *};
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
    _cm_dev: Running,
    card: TestDevice,
    /// Tests look for events by themselves.
    idler: Worker,
}

fn qp_param(qpn: u32) -> QpParam {
    QpParam {
        qpn: Qpn::from_low_bits(qpn),
        ..QpParam::default()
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

fn rejection(cm_id: &mut CmId) -> Result<RejReason> {
    match next(|| cm_id.next_event())? {
        Event::RejReceived(rej) => Ok(rej.reason),
        _ => Err(EINVAL),
    }
}

impl Bench {
    fn new() -> Result<Self> {
        let card = TestDevice::new(Options::default())?;
        let idler = new_worker!(&OrderedQueue::new(c"ib_cm_test")?, "ib_cm::test")?;
        let cm_dev = Running::start(card.device())?;
        let listener = Listener::new(card.device(), SERVICE..=SERVICE, idler.trigger().clone())?;
        Ok(Self {
            listener,
            _cm_dev: cm_dev,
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

    fn ask(&self, service_id: u64, qpn: u32) -> Result<CmId> {
        let param = ReqParam {
            service_id,
            transport: TransportType::Rc,
            qp_param: qp_param(qpn),
            retry_count: Default::default(),
            private_data: PrivateData::join(&[b"hello"]).ok_or(EINVAL)?,
        };
        CmId::connect(
            self.card.device(),
            PortNum::FIRST,
            &self.path()?,
            &param,
            self.notify(),
        )
    }

    fn incoming(&self) -> Result<KBox<Incoming>> {
        next(|| self.listener.next_request())
    }

    /// Connects QP 7 to QP 8.
    fn connect(&self) -> Result<(CmId, KBox<Incoming>)> {
        let mut active = self.ask(SERVICE, 7)?;
        let mut incoming = self.incoming()?;
        incoming.cm_id.accept(qp_param(8), PrivateData::NONE)?;
        next(|| active.next_event())?;
        active.send_rtu()?;
        let event = next(|| incoming.cm_id.next_event())?;
        (event == Event::Established)
            .then_some((active, incoming))
            .ok_or(EINVAL)
    }
}

#[kunit_tests(ironband_cm)]
mod suite {
    use super::*;

    #[test]
    fn each_qp_is_told_of_the_other() -> Result {
        let bench = Bench::new()?;
        let (active, incoming) = bench.connect()?;
        assert!(incoming.request.private_data().starts_with(b"hello"));
        for (own, other, qpn) in [(&active, &incoming.cm_id, 8), (&incoming.cm_id, &active, 7)] {
            let receiving = own.init_qp_attr(QpState::Rtr)?;
            assert_eq!(receiving.dest_qpn, Some(Qpn::from_low_bits(qpn)));
            assert_eq!(receiving.rq_psn, other.init_qp_attr(QpState::Rts)?.sq_psn);
        }
        Ok(())
    }

    #[test]
    fn dropping_a_cm_id_disconnects() -> Result {
        let bench = Bench::new()?;
        let (active, mut incoming) = bench.connect()?;
        drop(active);
        let passive = &mut incoming.cm_id;
        assert_eq!(next(|| passive.next_event())?, Event::Disconnected);
        passive.disconnect()?;
        assert_eq!(next(|| passive.next_event())?, Event::TimeWaitExit);
        assert_eq!(passive.disconnect(), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn a_request_that_nobody_wants_is_rejected() -> Result {
        let bench = Bench::new()?;
        assert_eq!(
            rejection(&mut bench.ask(SERVICE + 1, 7)?)?,
            RejReason::INVALID_SERVICE_ID
        );
        let mut active = bench.ask(SERVICE, 7)?;
        drop(bench.incoming()?);
        assert_eq!(rejection(&mut active)?, RejReason::CONSUMER_DEFINED);
        Ok(())
    }

    #[test]
    fn a_qp_that_asks_again_ends_its_stale_connection() -> Result {
        let bench = Bench::new()?;
        let (mut forgotten, _incoming) = bench.connect()?;
        assert_eq!(
            rejection(&mut bench.ask(SERVICE, 7)?)?,
            RejReason::STALE_CONN
        );
        assert_eq!(next(|| forgotten.next_event())?, Event::Disconnected);
        Ok(())
    }

    #[test]
    fn a_postponed_request_comes_again() -> Result {
        let bench = Bench::new()?;
        let mut active = bench.ask(SERVICE, 7)?;
        bench.incoming()?.cm_id.postpone();
        bench
            .incoming()?
            .cm_id
            .accept(qp_param(8), PrivateData::NONE)?;
        assert!(matches!(
            next(|| active.next_event())?,
            Event::RepReceived(_)
        ));
        Ok(())
    }

    #[test]
    fn a_datagram_service_is_found() -> Result {
        let bench = Bench::new()?;
        let sidr_req = SidrReq {
            service_id: SERVICE,
            pkey: Pkey(0xffff),
            private_data: PrivateData::NONE,
        };
        let device = bench.card.device();
        let path = bench.path()?;
        let mut active = CmId::send_sidr_req(
            Tenant(1),
            device,
            PortNum::FIRST,
            &path,
            &sidr_req,
            bench.notify(),
        )?;
        let result = Ok((Qpn::from_low_bits(9), Qkey(5)));
        bench
            .incoming()?
            .cm_id
            .send_sidr_rep(result, PrivateData::NONE)?;
        let event = next(|| active.next_event())?;
        assert!(matches!(event, Event::SidrRepReceived(it) if it.result == result));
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
    fn a_cm_id_outlives_its_device() -> Result {
        let (active, _incoming) = Bench::new()?.connect()?;
        assert_eq!(active.disconnect(), Err(ENODEV));
        Ok(())
    }
}
