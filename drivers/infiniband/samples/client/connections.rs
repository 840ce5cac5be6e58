// SPDX-License-Identifier: GPL-2.0

//! Cases for RC and UC QPs that have queues of their own.

use crate::{bench::*, Case};
use ib_core::{device::ObjectEvent, verbs::*};
use ib_wire::{Psn, Qpn};
use kernel::prelude::*;

pub(crate) const CASES: &[Case] = &[
    ("reliable messages", |bench| messages(bench, QpType::Rc)),
    ("unreliable messages", |bench| messages(bench, QpType::Uc)),
    ("inline data", inline_data),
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
    bench.connection(QpType::Rc, None)
}

/// Goes round both queues several times.
fn messages(bench: &Bench, qp_type: QpType) -> Result {
    let [from, to] = bench.connection(qp_type, None)?;
    for seed in 0..70 {
        let (len, immediate) = (
            1 + usize::from(seed) * 71,
            IMMEDIATE.filter(|_| seed % 2 == 1),
        );
        to.qp.post_recv(&mut bench.blanks(1, LONG)?)?;
        from.run(
            WrOpcode::Send {
                imm_data: immediate,
            },
            bench.pattern(len, seed)?,
        )?;
        let Completion { payload, wc } = next_success(&to.recvs)?;
        expect!(
            (
                wc.byte_len as usize,
                wc.imm_data,
                wc.opcode == WcOpcode::RecvRdmaWithImm
            ),
            (len, immediate, false)
        );
        check_pattern(&payload[..len], seed)?;
    }

    let region = RemoteMr::new(
        &bench.pd,
        KBox::into_inner(bench.blank(2 * LONG + 1)?),
        RemoteAccess::ALL,
    )?;
    to.qp.post_recv(&mut bench.blanks(1, 1)?)?;
    for (seed, offset, immediate) in [(1, 0, None), (2, LONG, IMMEDIATE)] {
        let to = region.start().offset(offset as u64);
        from.run(
            WrOpcode::RdmaWrite {
                remote: to,
                imm_data: immediate,
            },
            bench.pattern(LONG, seed)?,
        )?;
    }
    let wc = next_success(&to.recvs)?.wc;
    expect!(
        (
            wc.byte_len as usize,
            wc.imm_data,
            wc.opcode == WcOpcode::RecvRdmaWithImm
        ),
        (LONG, IMMEDIATE, true)
    );
    let memory = region.withdraw();
    check_pattern(&memory[..LONG], 1)?;
    check_pattern(&memory[LONG..2 * LONG], 2)?;
    expect!(memory[2 * LONG], 0);
    Ok(())
}

/// Sends and writes of every length, whose bytes are the caller's again as soon as they are posted.
fn inline_data(bench: &Bench) -> Result {
    for qp_type in [QpType::Rc, QpType::Uc] {
        let [from, to] = bench.connection(qp_type, None)?;
        let mut bytes = [0; INLINE_LEN + 1];
        let mut post = |opcode, len: usize| {
            fill(&mut bytes, len as u8);
            let wr = SendWr {
                inline_data: &bytes[..len],
                ..SendWr::new(opcode)
            };
            from.post(&wr, bench.blank(1)?)?;
            bytes.fill(0);
            next_success(&from.sends).map(drop)
        };
        for len in [1, 28, 29, 44, 45, 88, 89, 104, 105, INLINE_LEN] {
            let memory = KBox::into_inner(bench.blank(len)?);
            let region = RemoteMr::new(&bench.pd, memory, RemoteAccess::ALL)?;
            let remote = region.start();
            to.qp.post_recv(&mut bench.blanks(1, len)?)?;
            post(
                WrOpcode::RdmaWrite {
                    remote,
                    imm_data: None,
                },
                len,
            )?;
            post(WrOpcode::SEND, len)?;
            check_pattern(&next_success(&to.recvs)?.payload, len as u8)?;
            check_pattern(&region.withdraw(), len as u8)?;
        }
        expect!(post(WrOpcode::SEND, INLINE_LEN + 1), Err(EINVAL));
        let remote = RemoteAddress::default();
        expect!(post(WrOpcode::RdmaRead { remote }, 1), Err(EINVAL));
    }
    Ok(())
}

/// One doorbell for more reads than may be under way, and then a write that must not overtake them.
fn reads_and_atomics(bench: &Bench) -> Result {
    let [from, _to] = reliable(bench)?;
    let region = RemoteMr::new(
        &bench.pd,
        KBox::into_inner(bench.pattern(LONG, 3)?),
        RemoteAccess::ALL,
    )?;
    let at = region.start();
    let read = SendWr {
        flags: SendFlags::empty(),
        ..SendWr::new(WrOpcode::RdmaRead { remote: at })
    };
    for _ in 0..5 {
        from.qp
            .post_send(read, bench.blank(LONG)?, Doorbell::Later)?;
    }
    let write = SendWr {
        flags: SendFlag::Fence | SendFlag::Signaled,
        ..SendWr::new(WrOpcode::RdmaWrite {
            remote: at,
            imm_data: None,
        })
    };
    from.post(&write, bench.blank(LONG)?)?;
    for _ in 0..5 {
        let Completion { payload, wc } = next_success(&from.sends)?;
        expect!(wc.opcode, WcOpcode::RdmaRead);
        check_pattern(&payload, 3)?;
    }
    expect!(next_success(&from.sends)?.wc.opcode, WcOpcode::RdmaWrite);

    let swap = |expected, new| WrOpcode::CompareAndSwap {
        remote: at,
        compare: expected,
        swap: new,
    };
    let add = WrOpcode::FetchAndAdd {
        remote: at,
        add: 1 << 40,
    };
    for (operation, before) in [(swap(1, 9), 0), (swap(0, 7), 0), (add, 7)] {
        expect!(
            number_in(&from.run(operation, bench.pattern(ATOMIC_LEN, 1)?)?)?,
            before
        );
    }
    expect!(
        from.post(&SendWr::new(add), bench.blank(ATOMIC_LEN + 1)?),
        Err(EINVAL)
    );
    expect!(number_in(&region.withdraw())?, 7 + (1 << 40));

    let [unreliable, _] = bench.connection(QpType::Uc, None)?;
    expect!(unreliable.post(&read, bench.blank(1)?), Err(EINVAL));
    Ok(())
}

/// A write that lacks the right, one that runs a byte too far, and one with a withdrawn key.
fn refused_access(bench: &Bench) -> Result {
    let read_only = RemoteAccess {
        read: true,
        ..RemoteAccess::default()
    };
    let lend = |access| RemoteMr::new(&bench.pd, KBox::into_inner(bench.pattern(100, 4)?), access);
    let withdrawn = lend(RemoteAccess::ALL)?.start();
    let regions = [lend(read_only)?, lend(RemoteAccess::ALL)?];
    for to in [regions[0].start(), regions[1].start().offset(1), withdrawn] {
        let [from, responder] = reliable(bench)?;
        let write = SendWr::new(WrOpcode::RdmaWrite {
            remote: to,
            imm_data: None,
        });
        from.qp
            .post_send(write, bench.blank(100)?, Doorbell::Later)?;
        from.post(&SendWr::new(WrOpcode::SEND), bench.blank(1)?)?;
        expect!(next(&from.sends)?.wc.status, WcStatus::RemoteAccess);
        expect!(next(&from.sends)?.wc.status, WcStatus::Flushed);
        expect!(from.qp.state(), QpState::Error);
        wait_for(responder.qp.events(), ObjectEvent::AccessViolation)?;
        expect!(responder.qp.query()?.attr.state, QpState::Error);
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
        (nobody, WcStatus::RetriesExceeded),
        (impatient, WcStatus::RnrRetriesExceeded),
    ] {
        from.qp.reset(drop, drop)?;
        connect(&from.qp, QpType::Rc, route)?;
        from.qp.post_recv(&mut bench.blanks(2, 1)?)?;
        (0..3).try_for_each(|_| from.post(&SendWr::new(WrOpcode::SEND), bench.blank(1)?))?;
        expect!(next(&from.sends)?.wc.status, status);
        for cq in [&from.sends, &from.sends, &from.recvs, &from.recvs] {
            expect!(next(cq)?.wc.status, WcStatus::Flushed);
        }
    }
    Ok(())
}

fn first_request(bench: &Bench) -> Result {
    let [from, to] = reliable(bench)?;
    to.qp.reset(drop, drop)?;
    listen(&to.qp, QpType::Rc, bench.route_to(from.qp.number()))?;
    to.qp.post_recv(&mut bench.blanks(1, LONG)?)?;
    from.run(WrOpcode::SEND, bench.blank(LONG)?)?;
    wait_for(to.qp.events(), ObjectEvent::CommEstablished)?;

    // Five packets, of which two came before the numbers wrapped.
    let (sender, receiver) = (from.qp.query()?.attr, to.qp.query()?.attr);
    expect!((sender.sq_psn, receiver.rq_psn), (Psn::new(3), Psn::new(3)));
    expect!(
        (receiver.state, receiver.dest_qpn),
        (QpState::Rtr, Some(from.qp.number()))
    );
    Ok(())
}

/// A send that waits for a receive holds the event back, and one that is posted later waits.
fn drained_send_queue(bench: &Bench) -> Result {
    let [from, to] = reliable(bench)?;
    let send = SendWr::new(WrOpcode::SEND);
    let before = from.qp.query()?.attr.sq_psn;
    from.post(&send, bench.pattern(10, 1)?)?;
    wait_until(|| {
        from.qp
            .query()
            .is_ok_and(|status| status.attr.sq_psn != before)
    })?;
    from.qp.modify(&QpAttr {
        en_sqd_async_notify: Some(true),
        ..QpAttr::to(QpState::Sqd)
    })?;
    from.post(&send, bench.pattern(10, 2)?)?;
    expect!(
        (
            from.qp.query()?.sq_draining,
            from.qp.events().take(ObjectEvent::SqDrained)
        ),
        (true, false)
    );

    to.qp.post_recv(&mut bench.blanks(2, 10)?)?;
    wait_for(from.qp.events(), ObjectEvent::SqDrained)?;
    check_pattern(&next_success(&to.recvs)?.payload, 1)?;
    from.qp.modify(&QpAttr {
        max_rd_atomic: Some(1),
        ..QpAttr::to(QpState::Sqd)
    })?;
    check_empty(&to.recvs)?;
    from.qp.modify(&QpAttr::to(QpState::Rts))?;
    check_pattern(&next_success(&to.recvs)?.payload, 2)
}

fn drain(bench: &Bench) -> Result {
    let [end, _peer] = reliable(bench)?;
    end.qp.post_recv(&mut bench.blanks(4, 1)?)?;
    (0..3).try_for_each(|_| end.post(&SendWr::new(WrOpcode::SEND), bench.blank(1)?))?;
    let mut batch = KVec::with_capacity(SIZE.max_wr as usize, GFP_KERNEL)?;
    end.qp.drain(PATIENCE, || {
        end.sends.poll(&mut batch, usize::MAX);
        end.recvs.poll(&mut batch, usize::MAX);
    })?;
    expect!(batch.len(), 7);
    expect!(
        batch.iter().all(|done| done.wc.status == WcStatus::Flushed),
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
            from.run(WrOpcode::SEND, bench.pattern(10, sent)?).map(drop)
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
