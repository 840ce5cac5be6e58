// SPDX-License-Identifier: MIT OR Apache-2.0

//! The connection manager's messages, and two ends in conversation.

use ib_wire::{cm::*, mad::Mad, Guid, Qkey, Qpn};
use proptest::prelude::*;

use crate::{any_mad, mad_with};

const ASKER: u32 = 0x1111_1111;
const ANSWERER: u32 = 0x2222_2222;
const HEADER: [u8; 4] = [1, 7, 2, 3];

fn request_bytes() -> Mad {
    mad_with(&[
        (0, &HEADER),
        (12, &[0x11; 4]),
        (16, &[0, 0x10]),
        (24, &[0x11; 4]),
        (32, &[0, 0, 0, 0, 1, 6, 0x1c, 6]),
        (40, &[0, 0, 0, 0, 0, 0, 0, 0xaa]),
        (56, &[0x12, 0x34, 0x56, 4]),
        (63, &[2]),
        (67, &[(20 << 3) | 1]),
        (68, &[0xab, 0xcd, 0xef, (19 << 3) | 6]),
        (72, &[0x80, 1, (4 << 4) | 7, (2 << 4) | 8]),
        (76, &[0, 1, 0, 2]),
        (80, &[0x51; 16]),
        (96, &[0xd1; 16]),
        (112, &[0x12, 0x34, 0x50, 7, 9, 1, (3 << 4) | 8, 15 << 3]),
        (164, b"hello"),
    ])
}

fn request() -> Request {
    match Message::parse(&request_bytes()).unwrap().body {
        Body::Request(request) => request,
        other => panic!("{other:?}"),
    }
}

fn reply() -> Reply {
    Reply {
        adapter: Guid(0xbb),
        offer: Offer {
            qpn: Qpn::from_low_bits(0x65_4321),
            has_srq: true,
            ..Offer::default()
        },
        is_xrc: false,
        first_psn: request().first_psn,
        ack_delay: 15,
        lacks_failover: false,
        private: Private::join(&[b"wel", b"come"]).unwrap(),
    }
}

fn sent(effects: Effects) -> Message {
    Message::parse(&effects.send.expect("a message")).unwrap()
}

/// The two ends once the request has arrived, and the request.
fn asked() -> (Machine, Machine, Message) {
    let (asker, effects) = Machine::request(ASKER, &request());
    let message = sent(effects);
    (
        asker,
        Machine::receive(ANSWERER, Guid(0xbb), &message).unwrap(),
        message,
    )
}

fn connected() -> (Machine, Machine) {
    let (mut asker, mut answerer, _) = asked();
    let replied = asker.on_message(&sent(answerer.accept(&reply()).unwrap()));
    assert_eq!(replied.event, Some(Event::Replied(reply())));
    let confirmed = answerer.on_message(&sent(asker.confirm().unwrap()));
    assert_eq!(confirmed.event, Some(Event::Established));
    (asker, answerer)
}

#[test]
fn a_request_has_its_fields_where_the_specification_does() {
    let Request {
        offer,
        patience,
        path,
        ..
    } = request();
    assert_eq!(
        (request().service_id, request().adapter),
        (0x0106_1c06, Guid(0xaa))
    );
    assert_eq!(
        (offer.qpn.get(), offer.max_peer_reads, offer.max_reads),
        (0x12_3456, 4, 2)
    );
    assert!(offer.has_flow_control && offer.has_srq && offer.rnr_retries.get() == 7);
    assert_eq!(
        patience,
        Patience {
            requester: 20,
            responder: 19,
            retries: 2
        }
    );
    assert_eq!(
        (request().first_psn.get(), request().retries.get()),
        (0xab_cdef, 6)
    );
    assert_eq!(
        (path.slid.0, path.dlid.0, path.pkey.0, path.mtu.bytes()),
        (1, 2, 0x8001, 2048)
    );
    assert_eq!(
        (path.sgid.0[0], path.flow_label.get(), path.sl.get()),
        (0x51, 0x12345, 3)
    );
    assert_eq!(
        Machine::request(ASKER, &request()).1.send,
        Some(request_bytes())
    );
}

#[test]
fn a_reply_has_its_fields_where_the_specification_does() {
    let expected = mad_with(&[
        (0, &HEADER),
        (12, &[0x11; 4]),
        (16, &[0, 0x13]),
        (24, &[0x22; 4]),
        (28, &[0x11; 4]),
        (36, &[0x65, 0x43, 0x21]),
        (44, &[0xab, 0xcd, 0xef, 0, 0, 0, 15 << 3, 0x10]),
        (59, &[0xbb]),
        (60, b"welcome"),
    ]);
    assert_eq!(asked().1.accept(&reply()).unwrap().send, Some(expected));
}

#[test]
fn a_vendors_options_are_where_the_specification_has_them() {
    let ece = Ece {
        vendor_id: 0x0a_0b0c,
        attr_mod: 0x0102_0304,
    };
    let (mut request, mut reply) = (request(), reply());
    (request.offer.ece, reply.offer.ece) = (ece, ece);
    let asking = Machine::request(ASKER, &request).1.send.unwrap();
    assert_eq!(asking[20..24], [1, 2, 3, 4]);
    assert_eq!(asking[28..32], [0, 0xa, 0xb, 0xc]);
    assert_eq!(
        Message::parse(&asking).unwrap().body,
        Body::Request(request)
    );
    let answer = asked().1.accept(&reply).unwrap().send.unwrap();
    assert_eq!(answer[20..24], [1, 2, 3, 4]);
    assert_eq!([answer[39], answer[43], answer[47]], [0xa, 0xb, 0xc]);
    assert_eq!(Message::parse(&answer).unwrap().body, Body::Reply(reply));
}

#[test]
fn an_alternate_path_in_a_request_is_seen_and_can_be_turned_down() {
    let mut mad = request_bytes();
    mad[121] = 5;
    assert!(!request().has_alternate_path);
    assert!(
        matches!(Message::parse(&mad).unwrap().body, Body::Request(it) if it.has_alternate_path)
    );
    let reply = Reply {
        lacks_failover: true,
        ..reply()
    };
    let answer = asked().1.accept(&reply).unwrap().send.unwrap();
    assert_eq!((answer[50] >> 1) & 3, 1);
}

#[test]
fn a_later_alternate_path_is_refused_and_the_connection_stays() {
    let (_, mut answerer) = connected();
    let ids = |first, second| [[first; 4], [second; 4]].concat();
    let offer = mad_with(&[(0, &HEADER), (15, &[9, 0, 0x19]), (24, &ids(0x11, 0x22))]);
    let offer = Message::parse(&offer).unwrap();
    let refusal = |status| {
        let (start, status) = ([9, 0, 0x1a], [status]);
        Some(mad_with(&[
            (0, &HEADER),
            (15, &start),
            (24, &ids(0x22, 0x11)),
            (33, &status),
        ]))
    };
    assert_eq!(answerer.on_message(&offer).send, refusal(2));
    assert_eq!(answerer.state(), State::Established);
    assert_eq!(
        offer.rebuff(Reason::STALE).map(|it| it.to_mad()),
        refusal(1)
    );
}

#[test]
fn an_xrc_target_is_closed_without_a_word() {
    let request = Request {
        transport: Transport::Xrc,
        ..request()
    };
    let first = sent(Machine::request(ASKER, &request).1);
    let mut target = Machine::receive(ANSWERER, Guid(0xbb), &first).unwrap();
    let _ = target.accept(&reply()).and_then(|_| target.establish());
    assert_eq!((target.close().send, target.state()), (None, State::Closed));
    assert!(matches!(
        sent(connected().1.close()).body,
        Body::Disconnect(_)
    ));
}

#[test]
fn an_impossible_request_is_rejected_with_its_reason() {
    for (offset, byte, reason) in [
        (74, 6 << 4, Reason::BAD_MTU),
        (67, 2 << 1, Reason::BAD_TRANSPORT),
    ] {
        let mut mad = request_bytes();
        mad[offset] = byte;
        let answer = Message::parse(&mad)
            .unwrap_err()
            .rebuff(&mad)
            .unwrap()
            .to_mad();
        assert_eq!((answer[17], &answer[28..32]), (0x12, &[0x11; 4][..]));
        assert_eq!(answer[34..36], reason.0.to_be_bytes());
    }
}

#[test]
fn an_unanswered_request_is_repeated_and_then_given_up() {
    let (mut asker, _, first) = asked();
    for _ in 0..request().patience.retries {
        assert_eq!(sent(asker.on_timeout()), first);
    }
    let last = asker.on_timeout();
    assert_eq!(
        (last.event, asker.state()),
        (Some(Event::TimedOut), State::Closed)
    );
    let is_timeout = |why: Rejection| (why.reason, why.adapter) == (Reason::TIMEOUT, Guid(0xaa));
    assert!(matches!(sent(last).body, Body::Reject(why) if is_timeout(why)));
}

#[test]
fn a_repeated_request_gets_a_receipt_and_later_the_same_reply() {
    let (mut asker, mut answerer, request) = asked();
    let receipt = sent(answerer.on_message(&request));
    assert!(matches!(
        asker.on_message(&receipt).timer,
        Timer::Start(60_000..)
    ));
    assert_eq!(asker.on_message(&receipt).timer, Timer::Keep);
    let reply = sent(answerer.accept(&reply()).unwrap());
    assert_eq!(sent(answerer.on_message(&request)), reply);
}

#[test]
fn a_lost_confirmation_is_sent_again() {
    let (mut asker, mut answerer, _) = asked();
    let _ = asker.on_message(&sent(answerer.accept(&reply()).unwrap()));
    let _lost = asker.confirm().unwrap();
    let again = asker.on_message(&sent(answerer.on_timeout()));
    assert_eq!(again.event, None);
    assert_eq!(
        answerer.on_message(&sent(again)).event,
        Some(Event::Established)
    );
}

#[test]
fn a_disconnection_ends_in_time_wait_at_both_ends() {
    let (mut asker, mut answerer) = connected();
    let farewell = sent(asker.disconnect().unwrap());
    let for_another_qp = Message {
        body: Body::Disconnect(Qpn::from_low_bits(9)),
        ..farewell
    };
    assert_eq!(answerer.on_message(&for_another_qp), Effects::default());
    assert_eq!(
        answerer.on_message(&farewell).event,
        Some(Event::Disconnected)
    );
    let agreed = asker.on_message(&sent(answerer.disconnect().unwrap()));
    assert_eq!(agreed.event, Some(Event::Disconnected));
    assert_eq!(
        sent(answerer.on_message(&farewell)).body,
        Body::Disconnected
    );
    for mut end in [asker, answerer] {
        assert_eq!(end.state(), State::TimeWait);
        assert_eq!(end.on_timeout().event, Some(Event::TimeWaitOver));
    }
}

#[test]
fn a_look_up_is_answered_once() {
    let lookup = Lookup {
        service_id: 7,
        pkey: request().path.pkey,
        private: Private::NONE,
    };
    let (mut asker, effects) = Machine::look_up(ASKER, &lookup);
    let mut answerer = Machine::receive(ANSWERER, Guid(0), &sent(effects)).unwrap();
    let place = Ok((Qpn::from_low_bits(0x48), Qkey(0x0123_4567)));
    let answer = sent(answerer.answer(place, Private::NONE).unwrap());
    let expected = Answer {
        service_id: 7,
        place,
        private: Private::NONE,
    };
    assert_eq!(
        asker.on_message(&answer).event,
        Some(Event::Answered(expected))
    );
    assert_eq!(asker.on_message(&answer).event, None);
    assert_eq!(answerer.answer(place, Private::NONE), Err(OutOfTurn));
}

#[test]
fn the_ip_header_has_an_ipv4_address_in_its_last_bytes() {
    let header = IpHeader {
        source: "192.0.2.1:258".parse().unwrap(),
        destination: [192, 0, 2, 2].into(),
    };
    let expected = mad_with(&[
        (1, &[0x40, 1, 2]),
        (16, &[192, 0, 2, 1]),
        (32, &[192, 0, 2, 2]),
    ]);
    assert_eq!(header.to_bytes(), expected[..36]);
    assert_eq!(IpHeader::parse(&expected), Some(header));
    assert_eq!(IpHeader::parse(&expected[..35]), None);
    assert_eq!(IpHeader::parse(&[0; 36]), None);
}

proptest! {
    /// A peer may send anything. An end tells no more than three things, and can always be closed.
    #[test]
    fn any_messages_leave_an_end_that_closes(
        start in 0..3usize,
        steps in prop::collection::vec((any_mad(), 0x10..0x1bu8, 0..6u8), 0..24),
    ) {
        let (asker, answerer, _) = asked();
        let ends = [(asker, ANSWERER), (answerer, ASKER), (connected().0, ANSWERER)];
        let (mut end, peer) = ends[start].clone();
        let mut events = 0;
        for (mut mad, kind, action) in steps {
            mad[16..18].copy_from_slice(&[0, kind]);
            mad[24..28].copy_from_slice(&peer.to_be_bytes());
            let effects = match action {
                0 => end.on_timeout(),
                1 => end.accept(&reply()).or_else(|_| end.confirm()).unwrap_or_default(),
                2 => end.disconnect().unwrap_or_default(),
                _ => Message::parse(&mad).map(|it| end.on_message(&it)).unwrap_or_default(),
            };
            events += usize::from(effects.event.is_some());
        }
        prop_assert!(events <= 3);
        let _ = end.close();
        for _ in 0..18 { let _ = end.on_timeout(); }
        prop_assert_eq!(end.state(), State::Closed);
    }
}
