// SPDX-License-Identifier: MIT OR Apache-2.0

//! The connection manager's messages, and its protocol between two ends.

use ib_wire::{cm::*, mad::Mad, Guid, Qkey, Qpn};
use proptest::prelude::*;

use crate::{any_mad, mad_with};

const ACTIVE: u32 = 0x1111_1111;
const PASSIVE: u32 = 0x2222_2222;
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

fn request() -> Req {
    match Message::parse(&request_bytes()).unwrap().body {
        Body::Req(request) => request,
        other => panic!("{other:?}"),
    }
}

fn reply() -> Rep {
    Rep {
        ca_guid: Guid(0xbb),
        qp_param: QpParam {
            qpn: Qpn::from_low_bits(0x65_4321),
            srq: true,
            ..QpParam::default()
        },
        is_xrc: false,
        starting_psn: request().starting_psn,
        ack_delay: 15,
        lacks_failover: false,
        private_data: PrivateData::join(&[b"wel", b"come"]).unwrap(),
    }
}

fn sent(effects: Effects) -> Message {
    Message::parse(&effects.send.expect("a message")).unwrap()
}

/// The two ends once the request has arrived, and the request.
fn asked() -> (StateMachine, StateMachine, Message) {
    let (active, effects) = StateMachine::send_req(ACTIVE, &request());
    let message = sent(effects);
    (
        active,
        StateMachine::receive(PASSIVE, Guid(0xbb), &message).unwrap(),
        message,
    )
}

fn connected() -> (StateMachine, StateMachine) {
    let (mut active, mut passive, _) = asked();
    let replied = active.on_message(&sent(passive.send_rep(&reply()).unwrap()));
    assert_eq!(replied.event, Some(Event::RepReceived(reply())));
    let confirmed = passive.on_message(&sent(active.send_rtu().unwrap()));
    assert_eq!(confirmed.event, Some(Event::Established));
    (active, passive)
}

#[test]
fn a_request_has_its_fields_where_the_specification_does() {
    let Req {
        qp_param,
        cm_timeouts,
        path,
        ..
    } = request();
    assert_eq!(
        (request().service_id, request().ca_guid),
        (0x0106_1c06, Guid(0xaa))
    );
    assert_eq!(
        (
            qp_param.qpn.get(),
            qp_param.responder_resources,
            qp_param.initiator_depth
        ),
        (0x12_3456, 4, 2)
    );
    assert!(qp_param.flow_control && qp_param.srq && qp_param.rnr_retry_count.get() == 7);
    assert_eq!(
        cm_timeouts,
        CmTimeouts {
            remote_cm_response: 20,
            local_cm_response: 19,
            max_cm_retries: 2
        }
    );
    assert_eq!(
        (request().starting_psn.get(), request().retry_count.get()),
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
        StateMachine::send_req(ACTIVE, &request()).1.send,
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
    assert_eq!(asked().1.send_rep(&reply()).unwrap().send, Some(expected));
}

#[test]
fn a_vendors_options_are_where_the_specification_has_them() {
    let ece = Ece {
        vendor_id: 0x0a_0b0c,
        attr_mod: 0x0102_0304,
    };
    let (mut request, mut reply) = (request(), reply());
    (request.qp_param.ece, reply.qp_param.ece) = (ece, ece);
    let asking = StateMachine::send_req(ACTIVE, &request).1.send.unwrap();
    assert_eq!(asking[20..24], [1, 2, 3, 4]);
    assert_eq!(asking[28..32], [0, 0xa, 0xb, 0xc]);
    assert_eq!(Message::parse(&asking).unwrap().body, Body::Req(request));
    let answer = asked().1.send_rep(&reply).unwrap().send.unwrap();
    assert_eq!(answer[20..24], [1, 2, 3, 4]);
    assert_eq!([answer[39], answer[43], answer[47]], [0xa, 0xb, 0xc]);
    assert_eq!(Message::parse(&answer).unwrap().body, Body::Rep(reply));
}

#[test]
fn an_alternate_path_in_a_request_is_seen_and_can_be_turned_down() {
    let mut mad = request_bytes();
    mad[121] = 5;
    assert!(!request().has_alternate_path);
    assert!(matches!(Message::parse(&mad).unwrap().body, Body::Req(it) if it.has_alternate_path));
    let reply = Rep {
        lacks_failover: true,
        ..reply()
    };
    let answer = asked().1.send_rep(&reply).unwrap().send.unwrap();
    assert_eq!((answer[50] >> 1) & 3, 1);
}

#[test]
fn a_later_alternate_path_is_refused_and_the_connection_stays() {
    let (_, mut passive) = connected();
    let ids = |first, second| [[first; 4], [second; 4]].concat();
    let lap = mad_with(&[(0, &HEADER), (15, &[9, 0, 0x19]), (24, &ids(0x11, 0x22))]);
    let lap = Message::parse(&lap).unwrap();
    let refusal = |status| {
        let (start, status) = ([9, 0, 0x1a], [status]);
        Some(mad_with(&[
            (0, &HEADER),
            (15, &start),
            (24, &ids(0x22, 0x11)),
            (33, &status),
        ]))
    };
    assert_eq!(passive.on_message(&lap).send, refusal(2));
    assert_eq!(passive.state(), State::Established);
    assert_eq!(
        lap.stateless_reply(RejReason::STALE_CONN)
            .map(|it| it.to_mad()),
        refusal(1)
    );
}

#[test]
fn an_xrc_target_is_closed_without_a_word() {
    let request = Req {
        transport: TransportType::Xrc,
        ..request()
    };
    let first = sent(StateMachine::send_req(ACTIVE, &request).1);
    let mut target = StateMachine::receive(PASSIVE, Guid(0xbb), &first).unwrap();
    let _ = target.send_rep(&reply()).and_then(|_| target.establish());
    assert_eq!((target.close().send, target.state()), (None, State::Closed));
    assert!(matches!(sent(connected().1.close()).body, Body::Dreq(_)));
}

#[test]
fn an_impossible_request_is_rejected_with_its_reason() {
    for (offset, byte, reason) in [
        (74, 6 << 4, RejReason::INVALID_MTU),
        (67, 2 << 1, RejReason::INVALID_TRANSPORT_TYPE),
    ] {
        let mut mad = request_bytes();
        mad[offset] = byte;
        let answer = Message::parse(&mad)
            .unwrap_err()
            .stateless_reply(&mad)
            .unwrap()
            .to_mad();
        assert_eq!((answer[17], &answer[28..32]), (0x12, &[0x11; 4][..]));
        assert_eq!(answer[34..36], reason.0.to_be_bytes());
    }
}

#[test]
fn an_unanswered_request_is_repeated_and_then_given_up() {
    let (mut active, _, first) = asked();
    for _ in 0..request().cm_timeouts.max_cm_retries {
        assert_eq!(sent(active.on_timeout()), first);
    }
    let last = active.on_timeout();
    assert_eq!(
        (last.event, active.state()),
        (Some(Event::TimedOut), State::Closed)
    );
    let is_timeout = |rej: Rej| (rej.reason, rej.ca_guid) == (RejReason::TIMEOUT, Guid(0xaa));
    assert!(matches!(sent(last).body, Body::Rej(rej) if is_timeout(rej)));
}

#[test]
fn a_duplicate_req_gets_an_mra_and_later_the_same_rep() {
    let (mut active, mut passive, request) = asked();
    let mra = sent(passive.on_message(&request));
    assert!(matches!(
        active.on_message(&mra).timer,
        TimerAction::Start(60_000..)
    ));
    assert_eq!(active.on_message(&mra).timer, TimerAction::Keep);
    let reply = sent(passive.send_rep(&reply()).unwrap());
    assert_eq!(sent(passive.on_message(&request)), reply);
}

#[test]
fn a_lost_rtu_is_sent_again() {
    let (mut active, mut passive, _) = asked();
    let _ = active.on_message(&sent(passive.send_rep(&reply()).unwrap()));
    let _lost = active.send_rtu().unwrap();
    let again = active.on_message(&sent(passive.on_timeout()));
    assert_eq!(again.event, None);
    assert_eq!(
        passive.on_message(&sent(again)).event,
        Some(Event::Established)
    );
}

#[test]
fn a_disconnection_ends_in_time_wait_at_both_ends() {
    let (mut active, mut passive) = connected();
    let dreq = sent(active.disconnect().unwrap());
    let for_another_qp = Message {
        body: Body::Dreq(Qpn::from_low_bits(9)),
        ..dreq
    };
    assert_eq!(passive.on_message(&for_another_qp), Effects::default());
    assert_eq!(passive.on_message(&dreq).event, Some(Event::Disconnected));
    let agreed = active.on_message(&sent(passive.disconnect().unwrap()));
    assert_eq!(agreed.event, Some(Event::Disconnected));
    assert_eq!(sent(passive.on_message(&dreq)).body, Body::Drep);
    for mut end in [active, passive] {
        assert_eq!(end.state(), State::TimeWait);
        assert_eq!(end.on_timeout().event, Some(Event::TimeWaitExit));
    }
}

#[test]
fn a_sidr_req_is_answered_once() {
    let sidr_req = SidrReq {
        service_id: 7,
        pkey: request().path.pkey,
        private_data: PrivateData::NONE,
    };
    let (mut active, effects) = StateMachine::send_sidr_req(ACTIVE, &sidr_req);
    let mut passive = StateMachine::receive(PASSIVE, Guid(0), &sent(effects)).unwrap();
    let result = Ok((Qpn::from_low_bits(0x48), Qkey(0x0123_4567)));
    let answer = sent(passive.send_sidr_rep(result, PrivateData::NONE).unwrap());
    let expected = SidrRep {
        service_id: 7,
        result,
        private_data: PrivateData::NONE,
    };
    assert_eq!(
        active.on_message(&answer).event,
        Some(Event::SidrRepReceived(expected))
    );
    assert_eq!(active.on_message(&answer).event, None);
    assert_eq!(
        passive.send_sidr_rep(result, PrivateData::NONE),
        Err(InvalidState)
    );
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
        let (active, passive, _) = asked();
        let ends = [(active, PASSIVE), (passive, ACTIVE), (connected().0, PASSIVE)];
        let (mut end, peer) = ends[start].clone();
        let mut events = 0;
        for (mut mad, kind, action) in steps {
            mad[16..18].copy_from_slice(&[0, kind]);
            mad[24..28].copy_from_slice(&peer.to_be_bytes());
            let effects = match action {
                0 => end.on_timeout(),
                1 => end.send_rep(&reply()).or_else(|_| end.send_rtu()).unwrap_or_default(),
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
