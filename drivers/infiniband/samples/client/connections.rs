// SPDX-License-Identifier: GPL-2.0

//! Cases for RC and UC QPs that have queues of their own.

use crate::{bench::*, Case};
use ib_core::{device::ObjectEvent, verbs::*};
use ib_wire::{Psn, Qpn};
use kernel::prelude::*;

pub(crate) const CASES: &[Case] = &[
    ("reliable messages", |bench| {
        messages(bench, QpKind::Reliable)
    }),
    ("unreliable messages", |bench| {
        messages(bench, QpKind::Unreliable)
    }),
    ("reads and atomics", reads_and_atomics),
    ("refused access", refused_access),
    ("exhausted retries", exhausted_retries),
    ("first request", first_request),
    ("drained send queue", drained_send_queue),
    ("drain", drain),
    ("resize", resize),
];

const IMMEDIATE: Option<[u8; 4]> = Some([1, 2, 3, 4]);

fn reliable(bench: &Bench) -> Result<[End; 2]> {
    bench.connection(QpKind::Reliable, Receives::Own(SIZE))
}

/// Goes round both queues several times.
fn messages(bench: &Bench, kind: QpKind) -> Result {
    let [from, to] = bench.connection(kind, Receives::Own(SIZE))?;
    for seed in 0..70 {
        let (len, immediate) = (
            1 + usize::from(seed) * 71,
            IMMEDIATE.filter(|_| seed % 2 == 1),
        );
        to.qp.post_recv(&mut bench.blanks(1, LONG)?)?;
        from.run(Operation::Send { immediate }, bench.pattern(len, seed)?)?;
        let Completion { payload, work } = next_success(&to.recvs)?;
        expect!(
            (work.len as usize, work.immediate, work.is_write),
            (len, immediate, false)
        );
        check_pattern(&payload[..len], seed)?;
    }

    let region = RemoteMr::new(&bench.pd, bench.blank(2 * LONG + 1)?, RemoteAccess::ALL)?;
    to.qp.post_recv(&mut bench.blanks(1, 1)?)?;
    for (seed, offset, immediate) in [(1, 0, None), (2, LONG, IMMEDIATE)] {
        let to = region.start().offset(offset as u64);
        from.run(
            Operation::Write { to, immediate },
            bench.pattern(LONG, seed)?,
        )?;
    }
    let work = next_success(&to.recvs)?.work;
    expect!(
        (work.len as usize, work.immediate, work.is_write),
        (LONG, IMMEDIATE, true)
    );
    let memory = region.withdraw();
    check_pattern(&memory[..LONG], 1)?;
    check_pattern(&memory[LONG..2 * LONG], 2)?;
    expect!(memory[2 * LONG], 0);
    Ok(())
}

/// One doorbell for more reads than may be under way, and then a write that must not overtake them.
fn reads_and_atomics(bench: &Bench) -> Result {
    let [from, _to] = reliable(bench)?;
    let region = RemoteMr::new(&bench.pd, bench.pattern(LONG, 3)?, RemoteAccess::ALL)?;
    let at = region.start();
    let read = Transfer {
        signalled: false,
        ..Transfer::new(Operation::Read { from: at })
    };
    for _ in 0..5 {
        from.qp
            .post_transfer(&read, bench.blank(LONG)?, Doorbell::Later)?;
    }
    let write = Transfer {
        fenced: true,
        ..Transfer::new(Operation::Write {
            to: at,
            immediate: None,
        })
    };
    from.post(&write, bench.blank(LONG)?)?;
    (0..5).try_for_each(|_| check_pattern(&next_success(&from.sends)?.payload, 3))?;
    next_success(&from.sends)?;

    let swap = |expected, new| Operation::CompareAndSwap { at, expected, new };
    let add = Operation::FetchAndAdd {
        at,
        amount: 1 << 40,
    };
    for (operation, before) in [(swap(1, 9), 0), (swap(0, 7), 0), (add, 7)] {
        expect!(
            number_in(&from.run(operation, bench.pattern(ATOMIC_LEN, 1)?)?)?,
            before
        );
    }
    expect!(
        from.post(&Transfer::new(add), bench.blank(ATOMIC_LEN + 1)?),
        Err(EINVAL)
    );
    expect!(number_in(&region.withdraw())?, 7 + (1 << 40));

    let [unreliable, _] = bench.connection(QpKind::Unreliable, Receives::Own(SIZE))?;
    expect!(unreliable.post(&read, bench.blank(1)?), Err(EINVAL));
    Ok(())
}

/// A write that lacks the right, one that runs a byte too far, and one with a withdrawn key.
fn refused_access(bench: &Bench) -> Result {
    let read_only = RemoteAccess {
        read: true,
        ..RemoteAccess::default()
    };
    let lend = |access| RemoteMr::new(&bench.pd, bench.pattern(100, 4)?, access);
    let withdrawn = lend(RemoteAccess::ALL)?.start();
    let regions = [lend(read_only)?, lend(RemoteAccess::ALL)?];
    for to in [regions[0].start(), regions[1].start().offset(1), withdrawn] {
        let [from, responder] = reliable(bench)?;
        let write = Transfer::new(Operation::Write {
            to,
            immediate: None,
        });
        from.qp
            .post_transfer(&write, bench.blank(100)?, Doorbell::Later)?;
        from.post(&Transfer::new(Operation::SEND), bench.blank(1)?)?;
        expect!(next(&from.sends)?.work.status, Status::RemoteAccess);
        expect!(next(&from.sends)?.work.status, Status::Flushed);
        expect!(from.qp.state(), QpState::Error);
        wait_for(responder.qp.events(), ObjectEvent::AccessViolation)?;
        expect!(responder.qp.query()?.settings.state, QpState::Error);
    }
    (regions.into_iter()).try_for_each(|region| check_pattern(&region.withdraw(), 4))
}

/// Each failure is followed by a reset, after which the QP is used again.
fn exhausted_retries(bench: &Bench) -> Result {
    let [from, to] = reliable(bench)?;
    let route = bench.route_to(to.qp.number());
    let nobody = Route {
        qpn: Qpn::from_low_bits(0x7f_0000),
        ack_timeout: 8,
        ..route
    };
    let impatient = Route {
        rnr_retries: 2,
        ..route
    };
    for (route, status) in [
        (nobody, Status::RetriesExceeded),
        (impatient, Status::RnrRetriesExceeded),
    ] {
        from.qp.reset(drop, drop)?;
        connect(&from.qp, QpKind::Reliable, route)?;
        from.qp.post_recv(&mut bench.blanks(2, 1)?)?;
        (0..3).try_for_each(|_| from.post(&Transfer::new(Operation::SEND), bench.blank(1)?))?;
        expect!(next(&from.sends)?.work.status, status);
        for cq in [&from.sends, &from.sends, &from.recvs, &from.recvs] {
            expect!(next(cq)?.work.status, Status::Flushed);
        }
    }
    Ok(())
}

fn first_request(bench: &Bench) -> Result {
    let [from, to] = reliable(bench)?;
    to.qp.reset(drop, drop)?;
    listen(&to.qp, QpKind::Reliable, bench.route_to(from.qp.number()))?;
    to.qp.post_recv(&mut bench.blanks(1, LONG)?)?;
    from.run(Operation::SEND, bench.blank(LONG)?)?;
    wait_for(to.qp.events(), ObjectEvent::Established)?;

    // Five packets, of which two came before the numbers wrapped.
    let (sender, receiver) = (from.qp.query()?.settings, to.qp.query()?.settings);
    expect!(
        (sender.send_psn, receiver.recv_psn),
        (Psn::new(3), Psn::new(3))
    );
    expect!(
        (receiver.state, receiver.remote_qpn),
        (QpState::ReadyToReceive, Some(from.qp.number()))
    );
    Ok(())
}

/// A send that waits for a receive holds the event back, and one that is posted later waits.
fn drained_send_queue(bench: &Bench) -> Result {
    let [from, to] = reliable(bench)?;
    let send = Transfer::new(Operation::SEND);
    let before = from.qp.query()?.settings.send_psn;
    from.post(&send, bench.pattern(10, 1)?)?;
    wait_until(|| {
        from.qp
            .query()
            .is_ok_and(|status| status.settings.send_psn != before)
    })?;
    from.qp.modify(&QpChange {
        announce_drain: Some(true),
        ..QpChange::to(QpState::SendQueueDrained)
    })?;
    from.post(&send, bench.pattern(10, 2)?)?;
    expect!(
        (
            from.qp.query()?.is_draining,
            from.qp.events().take(ObjectEvent::Drained)
        ),
        (true, false)
    );

    to.qp.post_recv(&mut bench.blanks(2, 10)?)?;
    wait_for(from.qp.events(), ObjectEvent::Drained)?;
    check_pattern(&next_success(&to.recvs)?.payload, 1)?;
    from.qp.modify(&QpChange {
        max_reads: Some(1),
        ..QpChange::to(QpState::SendQueueDrained)
    })?;
    check_empty(&to.recvs)?;
    from.qp.modify(&QpChange::to(QpState::ReadyToSend))?;
    check_pattern(&next_success(&to.recvs)?.payload, 2)
}

fn drain(bench: &Bench) -> Result {
    let [end, _peer] = reliable(bench)?;
    end.qp.post_recv(&mut bench.blanks(4, 1)?)?;
    (0..3).try_for_each(|_| end.post(&Transfer::new(Operation::SEND), bench.blank(1)?))?;
    let mut batch = KVec::with_capacity(SIZE.depth as usize, GFP_KERNEL)?;
    end.qp.drain(PATIENCE, || {
        end.sends.poll(&mut batch, usize::MAX);
        end.recvs.poll(&mut batch, usize::MAX);
    })?;
    expect!(batch.len(), 7);
    expect!(
        batch.iter().all(|done| done.work.status == Status::Flushed),
        true
    );
    Ok(())
}

/// The entries wait in the CQ, and lie across the end of its ring, while it grows and shrinks.
fn resize(bench: &Bench) -> Result {
    let [from, to] = reliable(bench)?;
    let (mut sent, mut received) = (0, 0);
    let mut send = |count| {
        to.qp.post_recv(&mut bench.blanks(count, 10)?)?;
        (0..count).try_for_each(|_| {
            sent += 1;
            from.run(Operation::SEND, bench.pattern(10, sent)?)
                .map(drop)
        })
    };
    for entries in [15, 100, 15, 31, 15, 14, 1000] {
        send(9)?;
        expect!(to.recvs.resize(8), Err(EINVAL));
        to.recvs.resize(entries)?;
        expect!(to.recvs.arm(Notify::Next), false);
        send(4)?;
        for _ in 0..13 {
            received += 1;
            check_pattern(&next_success(&to.recvs)?.payload, received)?;
        }
        check_empty(&to.recvs)?;
    }
    Ok(())
}
