// SPDX-License-Identifier: GPL-2.0

//! The states of connected QPs, and the events of objects.

use crate::{
    device::{EventSink, ObjectEvent, ObjectEvents, ObjectListener, Subject},
    verbs::{tests::Counter, *},
};
use ib_wire::{AckTimeout, Lid, Mtu, PortNum, Psn, Qkey, Qpn, Retries, RnrTimer, ServiceLevel};
use kernel::sync::atomic::Relaxed;
use QpState::*;
use QpType::{Rc, Uc, Ud, XrcIni, XrcTgt};

const TYPES: [QpType; 5] = [Ud, Uc, Rc, XrcIni, XrcTgt];

/// Which of [`TYPES`] may make a move, as a 1 for each that may.
fn allowed(from: QpState, change: QpAttr) -> [u8; 5] {
    TYPES.map(|qp_type| change.is_legal(qp_type, from).into())
}

fn path() -> Option<AhAttr> {
    Some(AhAttr::local(
        PortNum::FIRST,
        Lid(2),
        ServiceLevel::default(),
    ))
}

impl ObjectListener for Counter {
    fn on_event(&self, _event: ObjectEvent) {
        self.0.add(1, Relaxed);
    }
}

#[kunit_tests(ironband_connected)]
mod suite {
    use super::*;

    #[test]
    fn each_type_needs_its_own_attributes_to_start() {
        let mut init = QpAttr::to(Init);
        (init.port, init.pkey_index) = (Some(PortNum::FIRST), Some(0));
        assert_eq!(allowed(Reset, init), [0; 5]);
        let qkey = Some(Qkey(1));
        assert_eq!(allowed(Reset, QpAttr { qkey, ..init }), [1, 0, 0, 0, 0]);
        init.access = Some(RemoteAccess::ALL);
        assert_eq!(allowed(Reset, init), [0, 1, 1, 1, 1]);

        let mut listen = QpAttr::to(Rtr);
        assert_eq!(allowed(Init, listen), [1, 0, 0, 0, 0]);
        (listen.ah_attr, listen.path_mtu) = (path(), Some(Mtu::Bytes256));
        (listen.dest_qpn, listen.rq_psn) = (Qpn::new(2), Psn::new(0));
        assert_eq!(allowed(Init, listen), [0, 1, 0, 1, 0]);
        listen.max_dest_rd_atomic = Some(1);
        assert_eq!(allowed(Init, listen), [0; 5]);
        listen.min_rnr_timer = RnrTimer::new(1);
        assert_eq!(allowed(Init, listen), [0, 0, 1, 0, 1]);

        let mut start = QpAttr::to(Rts);
        start.sq_psn = Psn::new(0);
        assert_eq!(allowed(Rtr, start), [1, 1, 0, 0, 0]);
        start.ack_timeout = AckTimeout::new(14);
        assert_eq!(allowed(Rtr, start), [0, 0, 0, 0, 1]);
        (start.retry_cnt, start.rnr_retry, start.max_rd_atomic) =
            (Retries::new(7), Retries::new(7), Some(1));
        assert_eq!(allowed(Rtr, start), [0, 0, 1, 1, 0]);
    }

    #[test]
    fn only_a_drained_qp_can_change_its_path_and_its_limits() {
        let [running, drained] = [Rts, Sqd].map(QpAttr::to);
        let (path_mig_state, min_rnr_timer) = (Some(MigState::Rearm), RnrTimer::new(1));
        assert_eq!(
            allowed(
                Rts,
                QpAttr {
                    path_mig_state,
                    ..running
                }
            ),
            [0, 1, 1, 1, 1]
        );
        assert_eq!(
            allowed(
                Rts,
                QpAttr {
                    min_rnr_timer,
                    ..running
                }
            ),
            [0, 0, 1, 0, 1]
        );
        assert_eq!(
            allowed(
                Rts,
                QpAttr {
                    ah_attr: path(),
                    ..running
                }
            ),
            [0; 5]
        );
        assert_eq!(
            allowed(
                Rts,
                QpAttr {
                    ah_attr: path(),
                    ..drained
                }
            ),
            [0; 5]
        );
        let en_sqd_async_notify = Some(true);
        assert_eq!(
            allowed(
                Rts,
                QpAttr {
                    en_sqd_async_notify,
                    ..drained
                }
            ),
            [1; 5]
        );

        let from = Sqd;
        assert_eq!(
            allowed(
                from,
                QpAttr {
                    ah_attr: path(),
                    ..drained
                }
            ),
            [0, 1, 1, 1, 1]
        );
        assert_eq!(
            allowed(
                from,
                QpAttr {
                    max_rd_atomic: Some(1),
                    ..drained
                }
            ),
            [0, 0, 1, 1, 0]
        );
        assert_eq!(
            allowed(
                from,
                QpAttr {
                    path_mtu: Some(Mtu::Bytes256),
                    ..drained
                }
            ),
            [0; 5]
        );
        assert_eq!(
            (allowed(from, running), allowed(Rtr, drained)),
            ([1; 5], [0; 5])
        );
    }

    #[test]
    fn an_event_reaches_its_own_object_until_that_is_closed() -> Result {
        let (sink, heard) = (EventSink::new()?, Counter::new()?);
        let (cq, srq) = (Subject::Cq(7), Subject::Srq(7));
        let events = ObjectEvents::new(&sink, srq)?;
        events.listen(heard.clone());
        sink.report_object(cq, ObjectEvent::Fatal);
        (0..2).for_each(|_| sink.report_object(srq, ObjectEvent::SrqLimitReached));
        let taken = [
            ObjectEvent::Fatal,
            ObjectEvent::SrqLimitReached,
            ObjectEvent::SrqLimitReached,
        ];
        assert_eq!(
            (taken.map(|event| events.take(event)), heard.get()),
            ([false, true, false], 2)
        );

        events.close();
        let successor = ObjectEvents::new(&sink, srq)?;
        drop(events);
        sink.report_object(srq, ObjectEvent::Fatal);
        assert_eq!((successor.take(ObjectEvent::Fatal), heard.get()), (true, 2));
        Ok(())
    }
}
