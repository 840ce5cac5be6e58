// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packets that no sound peer sends, and the exact answers to some that one does.

use super::*;
use crate::{
    link::{
        Base,
        connected::{Answer, Atomic, Header, Part, Request, Response, Target, Transport},
    },
    tests::rig::*,
};

/// The headers of a packet from the other end of the connection, `ahead` of its first.
fn addressed_to(qp: &Qp, opcode: u8, ahead: u32) -> Base {
    Base {
        dlid: lid(qp.port),
        slid: lid(3 - qp.port),
        opcode,
        pkey: 0xffff,
        destination_qp: qp.qpn,
        wants_ack: true,
        psn: RELIABLE.psn + ahead,
        ..Base::default()
    }
}

fn arrive(rig: &mut Rig, base: Base, headers: &[u8], payload: &[u8]) {
    let port = rig.card().node().port(base.dlid as u8);
    port.inbound.push(base.packet(headers, payload));
}

fn ask(link: &mut Connected, ahead: u32, request: Request, length: usize) {
    let (opcode, headers) = Header::Request { request, srq: 0 }.encode(Transport::Reliable);
    let base = addressed_to(&link.b, opcode, ahead);
    arrive(&mut link.rig, base, &headers, &vec![1; length]);
}

fn part(first: bool, last: bool) -> Part {
    Part {
        first,
        last,
        immediate: None,
        invalidate: None,
    }
}

fn target(window: Window, length: u32) -> Target {
    let Window { address, key } = window;
    Target {
        address,
        key,
        length,
    }
}

#[test]
fn packets_that_make_no_message_end_the_connection() {
    let send = |first, last| Request::Send(part(first, last));
    for case in 0..8 {
        let mut link = Connected::new(RELIABLE);
        let window = link.rig.expose(FIRST_REGION, &[0; 1024], MAY_ALL);
        let write = |last, length| Request::Write(part(true, last), Some(target(window, length)));
        let first = (send(true, false), MTU);
        let cases = [
            vec![(send(false, true), 1)],
            vec![(send(true, false), MTU - 4)],
            vec![(send(true, true), MTU + 4)],
            vec![first, first],
            vec![first, (Request::Write(part(false, true), None), 1)],
            vec![first, (Request::Read(target(window, 8)), 0)],
            vec![(write(true, 8), 12)],
            vec![(write(false, 8), MTU)],
        ];
        link.receive(1024);
        for (ahead, &(request, length)) in (0..).zip(&cases[case]) {
            ask(&mut link, ahead, request, length);
        }
        link.rig.settle();
        assert_eq!(link.events(), [(REQUEST_ERROR, link.b.qpn)], "case {case}");
        assert_eq!(link.at_b(), [(0, Err(FLUSHED))]);
        assert_eq!(link.rig.peek(window.address), [0; 1024]);
    }
}

#[test]
fn a_packet_from_another_lid_partition_or_transport_is_ignored() {
    const SEND_ONLY: u8 = 0x04;
    let mut link = Connected::new(RELIABLE);
    link.receive(8);
    let sound = addressed_to(&link.b, SEND_ONLY, 0);
    let (slid, pkey, opcode) = (SWITCH_LID, 0x8001, 0x20 | SEND_ONLY);
    for base in [
        Base { slid, ..sound },
        Base { pkey, ..sound },
        Base { opcode, ..sound },
    ] {
        arrive(&mut link.rig, base, &[], b"stray");
    }
    link.rig.settle();
    assert_eq!(link.at_b(), []);
    arrive(&mut link.rig, sound, &[], b"sound");
    link.rig.settle();
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);
}

#[test]
fn a_repeated_atomic_operation_is_not_carried_out_and_takes_no_room_from_the_next() {
    let mut link = Connected::new(Settings {
        log_peer_reads: 0,
        ..RELIABLE
    });
    let window = link.rig.expose(FIRST_REGION, &[0; 8], MAY_UPDATE);
    let add = Request::Atomic(target(window, 8), Atomic::Add(1));
    ask(&mut link, 0, add, 0);
    link.rig.settle();
    ask(&mut link, 0, add, 0);
    ask(&mut link, 1, add, 0);
    link.rig.settle();
    assert_eq!(link.rig.peek(window.address), 2u64.to_le_bytes());
    assert_eq!(link.states(), [READY; 2]);
}

#[test]
fn a_response_of_the_wrong_kind_fails_its_request_and_one_to_nothing_is_ignored() {
    let mut link = Connected::new(RELIABLE);
    link.lose(100);
    link.send(b"lost");
    let answers = [
        (1, Response::Answer(Answer::Ack), vec![]),
        (0, Response::Original(1), vec![(0, Err(BAD_RESPONSE))]),
    ];
    for (ahead, response, completions) in answers {
        let header = Header::Response {
            response,
            messages: 0,
        };
        let (opcode, headers) = header.encode(Transport::Reliable);
        arrive(
            &mut link.rig,
            addressed_to(&link.a, opcode, ahead),
            &headers,
            &[],
        );
        link.rig.settle();
        assert_eq!(link.at_a(), completions);
    }
}

#[test]
fn random_packets_break_no_rule_and_leave_no_request_without_its_completion() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (settings, transport) = [(RELIABLE, 0), (UNRELIABLE, 0x20)][seed as usize % 2];
        let mut link = Connected::new(settings);
        let window = link.rig.expose(FIRST_REGION, &[0; 1024], MAY_ALL);
        let segments = [window.segment(), link.rig.room(600).1].concat();
        link.lose(100);
        link.receive(1024);
        link.post(WRITE, &[&segments]);
        link.post(if transport == 0 { READ } else { WRITE }, &[&segments]);
        for _ in 0..100 {
            let qp = if random.bool() { &link.a } else { &link.b };
            let base = addressed_to(qp, transport | random.u8(..0x18), random.u32(..6));
            let mut headers = window.segment();
            headers.put32(12, random.u32(..600));
            if random.bool() {
                headers[0] = random.u8(..0x68);
            }
            let length = [0, 4, 8, 16][random.usize(..4)];
            let payload = vec![1; [0, 12, MTU][random.usize(..3)]];
            arrive(&mut link.rig, base, &headers[..length], &payload);
            link.rig.wait(RNR_DELAY);
        }
        link.rig.command(TO_ERROR, link.a.qpn, 0);
        link.rig.command(TO_ERROR, link.b.qpn, 0);
        assert_eq!(
            (link.at_a().len(), link.at_b().len()),
            (2, 1),
            "seed {seed}"
        );
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn the_ieth_follows_the_bth_and_a_repeated_one_invalidates_nothing() {
    const SEND_FIRST: u8 = 0x00;
    const SEND_LAST_WITH_INVALIDATE: u8 = 0x16;
    const SEND_ONLY_WITH_INVALIDATE: u8 = 0x17;
    let mut link = Connected::with_fast_region();
    let (register, _) = link.rig.fast_register(1);
    let ieth = register.key.to_be_bytes();
    (0..3).for_each(|_| _ = link.receive(2 * MTU));
    let only = addressed_to(&link.b, SEND_ONLY_WITH_INVALIDATE, 0);
    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
    arrive(&mut link.rig, only, &ieth, b"only");
    link.rig.settle();
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED_WITH_INVALIDATE))]);

    assert_eq!(link.run_at_b(&register.wqe()), Ok(FAST_REGISTER));
    arrive(&mut link.rig, only, &ieth, b"only");
    link.rig.settle();
    assert_eq!(link.rig.stats().remote_invalidations, 1);

    let first = addressed_to(&link.b, SEND_FIRST, 1);
    let last = addressed_to(&link.b, SEND_LAST_WITH_INVALIDATE, 2);
    arrive(&mut link.rig, first, &[], &[1; MTU]);
    arrive(&mut link.rig, last, &ieth, b"last");
    link.rig.settle();
    assert_eq!(link.at_b(), [(1, Ok(RECEIVED_WITH_INVALIDATE))]);
    assert_eq!(link.rig.stats().remote_invalidations, 2);
}
