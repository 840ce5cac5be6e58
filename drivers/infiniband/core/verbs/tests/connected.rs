// SPDX-License-Identifier: GPL-2.0

//! The states of connected QPs, and the events of objects.

use crate::{
    device::{EventSink, ObjectEvent, ObjectListener, Subject, Unwatched},
    verbs::{tests::Counter, *},
};
use ib_wire::{AckTimeout, Lid, Mtu, PortNum, Psn, Qkey, Qpn, Retries, RnrTimer, ServiceLevel};
use kernel::{prelude::*, sync::atomic::Relaxed};
use QpKind::{Datagram, Reliable, Unreliable, XrcInitiator, XrcTarget};
use QpState::*;

const KINDS: [QpKind; 5] = [Datagram, Unreliable, Reliable, XrcInitiator, XrcTarget];

/// Which of [`KINDS`] may make a move, as a 1 for each that may.
fn allowed(from: QpState, change: QpChange) -> [u8; 5] {
    KINDS.map(|kind| change.check(kind, from).is_ok().into())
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
    fn each_kind_needs_its_own_attributes_to_start() {
        let mut init = QpChange::to(Init);
        (init.port, init.pkey_index) = (Some(PortNum::FIRST), Some(0));
        assert_eq!(allowed(Reset, init), [0; 5]);
        let qkey = Some(Qkey(1));
        assert_eq!(allowed(Reset, QpChange { qkey, ..init }), [1, 0, 0, 0, 0]);
        init.access = Some(RemoteAccess::ALL);
        assert_eq!(allowed(Reset, init), [0, 1, 1, 1, 1]);

        let mut listen = QpChange::to(ReadyToReceive);
        assert_eq!(allowed(Init, listen), [1, 0, 0, 0, 0]);
        (listen.path, listen.mtu) = (path(), Some(Mtu::Bytes256));
        (listen.remote_qpn, listen.recv_psn) = (Qpn::new(2), Psn::new(0));
        assert_eq!(allowed(Init, listen), [0, 1, 0, 1, 0]);
        listen.max_peer_reads = Some(1);
        assert_eq!(allowed(Init, listen), [0; 5]);
        listen.rnr_timer = RnrTimer::new(1);
        assert_eq!(allowed(Init, listen), [0, 0, 1, 0, 1]);

        let mut start = QpChange::to(ReadyToSend);
        start.send_psn = Psn::new(0);
        assert_eq!(allowed(ReadyToReceive, start), [1, 1, 0, 0, 0]);
        start.ack_timeout = AckTimeout::new(14);
        assert_eq!(allowed(ReadyToReceive, start), [0, 0, 0, 0, 1]);
        (start.retries, start.rnr_retries, start.max_reads) =
            (Retries::new(7), Retries::new(7), Some(1));
        assert_eq!(allowed(ReadyToReceive, start), [0, 0, 1, 1, 0]);
    }

    #[test]
    fn only_a_drained_qp_can_change_its_path_and_its_limits() {
        let [running, drained] = [ReadyToSend, SendQueueDrained].map(QpChange::to);
        let (migration, rnr_timer) = (Some(Migration::Rearm), RnrTimer::new(1));
        assert_eq!(
            allowed(
                ReadyToSend,
                QpChange {
                    migration,
                    ..running
                }
            ),
            [0, 1, 1, 1, 1]
        );
        assert_eq!(
            allowed(
                ReadyToSend,
                QpChange {
                    rnr_timer,
                    ..running
                }
            ),
            [0, 0, 1, 0, 1]
        );
        assert_eq!(
            allowed(
                ReadyToSend,
                QpChange {
                    path: path(),
                    ..running
                }
            ),
            [0; 5]
        );
        assert_eq!(
            allowed(
                ReadyToSend,
                QpChange {
                    path: path(),
                    ..drained
                }
            ),
            [0; 5]
        );
        let announce_drain = Some(true);
        assert_eq!(
            allowed(
                ReadyToSend,
                QpChange {
                    announce_drain,
                    ..drained
                }
            ),
            [1; 5]
        );

        let from = SendQueueDrained;
        assert_eq!(
            allowed(
                from,
                QpChange {
                    path: path(),
                    ..drained
                }
            ),
            [0, 1, 1, 1, 1]
        );
        assert_eq!(
            allowed(
                from,
                QpChange {
                    max_reads: Some(1),
                    ..drained
                }
            ),
            [0, 0, 1, 1, 0]
        );
        assert_eq!(
            allowed(
                from,
                QpChange {
                    mtu: Some(Mtu::Bytes256),
                    ..drained
                }
            ),
            [0; 5]
        );
        assert_eq!(
            (allowed(from, running), allowed(ReadyToReceive, drained)),
            ([1; 5], [0; 5])
        );
    }

    #[test]
    fn an_event_reaches_its_own_object_until_that_is_closed() -> Result {
        let (sink, heard) = (EventSink::new()?, Counter::new()?);
        let (cq, srq) = (Subject::Cq(7), Subject::Srq(7));
        let events = Unwatched::new()?.watch(&sink, srq);
        events.listen(heard.clone());
        sink.report_object(cq, ObjectEvent::Failed);
        (0..2).for_each(|_| sink.report_object(srq, ObjectEvent::BelowLimit));
        let taken = [
            ObjectEvent::Failed,
            ObjectEvent::BelowLimit,
            ObjectEvent::BelowLimit,
        ];
        assert_eq!(
            (taken.map(|event| events.take(event)), heard.get()),
            ([false, true, false], 2)
        );

        events.close();
        let successor = Unwatched::new()?.watch(&sink, srq);
        drop(events);
        sink.report_object(srq, ObjectEvent::Failed);
        assert_eq!(
            (successor.take(ObjectEvent::Failed), heard.get()),
            (true, 2)
        );
        Ok(())
    }
}
