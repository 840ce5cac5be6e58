// SPDX-License-Identifier: GPL-2.0

//! Every operation, to and from a program that uses libibverbs. This side goes first.
//!
//! `tools/systest/guest/kernel-peer.c` has the same constants.

use crate::bench::*;
use ib_core::{driver::GRH_LEN, verbs::*};
use ib_wire::{Lid, Qkey, Qpn, ServiceLevel};
use kernel::prelude::*;

const QKEY: Qkey = Qkey(0x1b1b);

// Where things are in the region that each side lends.
const WRITTEN: usize = 0;
const READ: usize = 0x2000;
const COUNTER: usize = 0x4000;
const WRITTEN_UNRELIABLY: usize = 0x4008;
const REGION_LEN: usize = WRITTEN_UNRELIABLY + LONG;

/// The seeds of the patterns, which are also the immediate data.
mod seed {
    pub(super) const SEND: u8 = 1;
    pub(super) const WRITE: u8 = 2;
    pub(super) const READ: u8 = 3;
    pub(super) const UNRELIABLE_SEND: u8 = 4;
    pub(super) const UNRELIABLE_WRITE: u8 = 5;
    pub(super) const DONE: u8 = 6;
}

/// What each side tells the other, in big-endian words: its RC and UC QPs, and its region's address
/// and key.
type Greeting = [u64; 4];

fn immediate(seed: u8) -> Option<[u8; 4]> {
    Some([0, 0, 0, seed])
}

fn greet(bench: &Bench, lid: Lid, qpn: Qpn, own: Greeting) -> Result<Greeting> {
    let end = bench.end(QpType::Ud, None)?;
    end.qp.make_ready(PORT, 0, QKEY)?;
    end.qp
        .post_recv(&mut bench.blanks(1, GRH_LEN + size_of::<Greeting>())?)?;
    let ah = Ah::new(
        &bench.pd,
        &AhAttr::local(PORT, lid, ServiceLevel::default()),
        GFP_KERNEL,
    )?;
    let mut payload = bench.blank(size_of::<Greeting>())?;
    payload.copy_from_slice(own.map(u64::to_be_bytes).as_flattened());
    end.qp
        .post_send(SendWr::ud(&ah, qpn, QKEY), payload, Doorbell::Now)?;

    let answer = next_success(&end.recvs)?.payload;
    let mut theirs = Greeting::default();
    for (word, bytes) in theirs
        .iter_mut()
        .zip(answer[GRH_LEN..].chunks(size_of::<u64>()))
    {
        *word = u64::from_be(number_in(bytes)?);
    }
    Ok(theirs)
}

fn act(bench: &Bench, reliable: &End, unreliable: &End, region: RemoteAddress) -> Result {
    let send = |end: &End, seed| {
        end.run(
            WrOpcode::Send {
                imm_data: immediate(seed),
            },
            bench.pattern(LONG, seed)?,
        )
    };
    let write = |end: &End, seed, offset: usize| {
        let (to, immediate) = (region.offset(offset as u64), immediate(seed));
        end.run(
            WrOpcode::RdmaWrite {
                remote: to,
                imm_data: immediate,
            },
            bench.pattern(LONG, seed)?,
        )
    };
    send(reliable, seed::SEND)?;
    write(reliable, seed::WRITE, WRITTEN)?;
    let from = region.offset(READ as u64);
    check_pattern(
        &reliable.run(WrOpcode::RdmaRead { remote: from }, bench.blank(LONG)?)?,
        seed::READ,
    )?;

    let at = region.offset(COUNTER as u64);
    let swap = WrOpcode::CompareAndSwap {
        remote: at,
        compare: 100,
        swap: 200,
    };
    for (operation, before) in [
        (swap, 100),
        (WrOpcode::FetchAndAdd { remote: at, add: 5 }, 200),
    ] {
        expect!(
            number_in(&reliable.run(operation, bench.blank(ATOMIC_LEN)?)?)?,
            before
        );
    }
    send(unreliable, seed::UNRELIABLE_SEND)?;
    write(unreliable, seed::UNRELIABLE_WRITE, WRITTEN_UNRELIABLY)?;
    send(reliable, seed::DONE).map(drop)
}

fn check_arrival(end: &End, seed: u8, is_write: bool) -> Result {
    let Completion { payload, wc } = next_success(&end.recvs)?;
    expect!(
        (
            wc.byte_len as usize,
            wc.imm_data,
            wc.opcode == WcOpcode::RecvRdmaWithImm
        ),
        (LONG, immediate(seed), is_write)
    );
    if is_write {
        Ok(())
    } else {
        check_pattern(&payload, seed)
    }
}

pub(crate) fn meet(bench: &Bench, lid: Lid, qpn: Qpn) -> Result {
    let mut memory = bench.blank(REGION_LEN)?;
    fill(&mut memory[READ..][..LONG], seed::READ);
    memory[COUNTER..][..ATOMIC_LEN].copy_from_slice(&100u64.to_ne_bytes());
    let region = RemoteMr::new(&bench.pd, KBox::into_inner(memory), RemoteAccess::ALL)?;
    let reliable = bench.end(QpType::Rc, None)?;
    let unreliable = bench.end(QpType::Uc, None)?;

    let (number, start) = (|end: &End| end.qp.number().get().into(), region.start());
    let own = [
        number(&reliable),
        number(&unreliable),
        start.addr,
        start.rkey.into(),
    ];
    let [rc, uc, address, key] = greet(bench, lid, qpn, own)?;
    for (end, qp_type, qpn) in [(&reliable, QpType::Rc, rc), (&unreliable, QpType::Uc, uc)] {
        connect(
            &end.qp,
            qp_type,
            Route {
                lid,
                ..bench.route_to(Qpn::from_low_bits(qpn as u32))
            },
        )?;
        end.qp.post_recv(&mut bench.blanks(3, LONG)?)?;
    }
    act(
        bench,
        &reliable,
        &unreliable,
        RemoteAddress {
            addr: address,
            rkey: key.try_into()?,
        },
    )?;

    check_arrival(&reliable, seed::SEND, false)?;
    check_arrival(&reliable, seed::WRITE, true)?;
    check_arrival(&unreliable, seed::UNRELIABLE_SEND, false)?;
    check_arrival(&unreliable, seed::UNRELIABLE_WRITE, true)?;
    check_arrival(&reliable, seed::DONE, false)?;
    let memory = region.withdraw();
    check_pattern(&memory[WRITTEN..][..LONG], seed::WRITE)?;
    check_pattern(&memory[WRITTEN_UNRELIABLY..], seed::UNRELIABLE_WRITE)?;
    expect!(number_in(&memory[COUNTER..])?, 205);
    Ok(())
}
