// SPDX-License-Identifier: GPL-2.0

//! Cases for SRQs, and for XRC.

use crate::{bench::*, Case};
use ib_core::{device::ObjectEvent, verbs::*};
use kernel::prelude::*;

pub(crate) const CASES: &[Case] = &[
    ("shared receives", shared_receives),
    ("limit", limit),
    ("reset with shared receives", reset),
];

/// The case that fits what a card says of XRC.
pub(crate) fn xrc_case(bench: &Bench) -> Case {
    match bench.device().attr().features.xrc {
        true => ("one target and two SRQs", xrc),
        false => ("XRC is refused", no_xrc),
    }
}

fn sharing(bench: &Bench, srq: &OwnedSrq<Bytes>) -> Result<[End; 2]> {
    bench.connection(QpType::Rc, Some(srq))
}

/// Two QPs have a CQ each, so the slots come free in another order than they were taken in.
fn shared_receives(bench: &Bench) -> Result {
    let size = SrqAttr {
        max_wr: 3,
        max_sge: 2,
    };
    let srq = OwnedSrq::new(&bench.pd, size, None)?;
    let (first, second) = (sharing(bench, &srq)?, sharing(bench, &srq)?);
    expect!(first[1].qp.post_recv(&mut bench.blanks(1, 1)?), Err(EINVAL));
    let mut buffers = bench.blanks(4, LONG)?;
    expect!(
        (srq.post_recv(&mut buffers), buffers.len()),
        (Err(ENOMEM), 1)
    );

    for round in 0..12 {
        for (seed, [from, _]) in [(round, &first), (!round, &second)] {
            from.run(WrOpcode::SEND, bench.pattern(LONG, seed)?)?;
        }
        for (seed, [_, to]) in [(!round, &second), (round, &first)] {
            let Completion { payload, wc } = next_success(&to.recvs)?;
            expect!(wc.qpn, to.qp.number());
            check_pattern(&payload, seed)?;
        }
        srq.post_recv(&mut bench.blanks(2, LONG)?)?;
    }
    Ok(())
}

fn limit(bench: &Bench) -> Result {
    let srq = OwnedSrq::new(&bench.pd, SIZE, None)?;
    let [from, _to] = sharing(bench, &srq)?;
    srq.post_recv(&mut bench.blanks(4, 1)?)?;
    expect!(srq.set_limit(SIZE.max_wr + 1), Err(EINVAL));
    srq.set_limit(3)?;
    from.run(WrOpcode::SEND, bench.blank(1)?)?;
    expect!(
        (
            srq.limit()?,
            srq.events().take(ObjectEvent::SrqLimitReached)
        ),
        (3, false)
    );
    from.run(WrOpcode::SEND, bench.blank(1)?)?;
    wait_for(srq.events(), ObjectEvent::SrqLimitReached)?;
    expect!(srq.limit()?, 0);
    Ok(())
}

/// What a QP has taken and nobody has polled is not lost to the SRQ.
fn reset(bench: &Bench) -> Result {
    let srq = OwnedSrq::new(&bench.pd, SIZE, None)?;
    srq.post_recv(&mut bench.blanks(SIZE.max_wr as usize, 1)?)?;
    let [from, to] = sharing(bench, &srq)?;
    (0..2).try_for_each(|_| from.run(WrOpcode::SEND, bench.blank(1)?).map(drop))?;
    let mut returned = 0;
    to.qp.reset(drop, |_| returned += 1)?;
    expect!((returned, srq.room()), (2, 2));
    check_empty(&to.recvs)?;

    let [from, to] = sharing(bench, &srq)?;
    from.run(WrOpcode::SEND, bench.blank(1)?)?;
    drop(to);
    expect!(srq.room(), 3);
    Ok(())
}

fn no_xrc(bench: &Bench) -> Result {
    expect!(XrcDomain::new(bench.device()).err(), Some(EOPNOTSUPP));
    expect!(bench.end(QpType::XrcIni, None).err(), Some(EOPNOTSUPP));
    Ok(())
}

/// Both SRQs complete on one CQ, from which only the number in an entry tells them apart.
fn xrc(bench: &Bench) -> Result {
    let (domain, cq) = (XrcDomain::new(bench.device())?, bench.cq(SIZE.max_wr)?);
    let target = Qp::new_xrc_target(&domain)?;
    let from = bench.end(QpType::XrcIni, None)?;
    connect(&target, QpType::XrcTgt, bench.route_to(from.qp.number()))?;
    connect(&from.qp, QpType::XrcIni, bench.route_to(target.number()))?;
    let send = |srq: u32, seed| {
        let wr = SendWr {
            dest: SendDest::XrcSrq(srq),
            ..SendWr::new(WrOpcode::SEND)
        };
        from.post(&wr, bench.pattern(100, seed)?)?;
        Ok::<_, Error>(next(&from.sends)?.wc.status)
    };

    // The size of a buffer tells whose it was.
    let lens = [200, 300];
    let [first, second] = lens.map(|_| OwnedSrq::new(&bench.pd, SIZE, Some((&domain, &cq))));
    let srqs = [first?, second?];
    for (srq, len) in srqs.iter().zip(lens) {
        srq.post_recv(&mut bench.blanks(5, len)?)?;
    }
    let order = [1, 0, 0, 1, 1, 0];
    for (seed, which) in (0..).zip(order) {
        expect!(send(srqs[which].number(), seed)?, WcStatus::Success);
    }
    for (seed, which) in (0..).zip(order) {
        let Completion { payload, wc } = next_success(&cq)?;
        let srq = srqs[which].number();
        expect!(
            (wc.xrc_srqn, wc.qpn, payload.len()),
            (Some(srq), target.number(), lens[which])
        );
        check_pattern(&payload[..100], seed)?;
    }

    let inline = SendWr {
        dest: SendDest::XrcSrq(srqs[0].number()),
        inline_data: b"inline",
        ..SendWr::new(WrOpcode::SEND)
    };
    from.post(&inline, bench.blank(1)?)?;
    next_success(&from.sends)?;
    expect!(next_success(&cq)?.payload.starts_with(b"inline"), true);

    // An SRQ takes its completions with it, and the target refuses its number from then on.
    let [gone, kept] = srqs;
    let number = gone.number();
    expect!(
        (send(number, 7)?, send(kept.number(), 8)?),
        (WcStatus::Success, WcStatus::Success)
    );
    drop(gone);
    check_pattern(&next_success(&cq)?.payload[..100], 8)?;
    check_empty(&cq)?;
    expect!(send(number, 9)?, WcStatus::RemoteInvalidRequest);
    target.drain(PATIENCE, || {})
}
