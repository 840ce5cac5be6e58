// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the transitions of a connected QP set, and what a query shows.

use super::*;
use crate::tests::rig::*;

const RTS2RTS: u16 = 0x1c;

#[test]
fn draining_finishes_what_has_begun_and_begins_nothing() {
    let mut link = Connected::new(RELIABLE);
    link.send(b"1");
    link.rig.command_with(RTS2SQD, (1 << 31) | link.a.qpn, &[0]);
    link.send(b"2");
    assert_eq!((link.states(), link.events()), ([DRAINING, READY], vec![]));

    link.receive(1);
    link.receive(1);
    link.rig.pass(10 * RNR_DELAY);
    assert_eq!(link.at_a(), [(0, Ok(SEND))]);
    assert_eq!(link.events(), [(QUEUE_DRAINED, link.a.qpn)]);
    assert_eq!(link.states(), [DRAINED, READY]);

    link.rig.command_with(SQD2RTS, link.a.qpn, &[0]);
    assert_eq!((link.at_a(), link.events()), (vec![(1, Ok(SEND))], vec![]));
    link.rig.assert_no_rule_broken();
}

#[test]
fn a_qp_that_cannot_send_yet_answers_and_announces_its_first_request() {
    let mut link = Connected::prepare(Subnet::cx3().rig, RELIABLE);
    link.rig.start_qp(&link.a);
    link.rig.command_with(RST2INIT, link.b.qpn, &link.b.mailbox);
    link.receive(1);
    link.receive(1);
    link.send(b"1");
    assert_eq!((link.at_a(), link.events()), (vec![], vec![]));

    link.rig.command_with(INIT2RTR, link.b.qpn, &link.b.mailbox);
    link.rig.pass(ACK_TIMEOUT);
    link.send(b"2");
    assert_eq!(link.at_a(), [(0, Ok(SEND)), (1, Ok(SEND))]);
    assert_eq!(link.events(), [(ESTABLISHED, link.b.qpn)]);
}

#[test]
fn a_query_shows_what_each_transition_had_to_set() {
    let mut link = Connected::prepare(Subnet::cx3().rig, RELIABLE);
    let (qpn, whole) = (link.b.qpn, link.b.mailbox);
    // The Linux drivers pass each field only in the transition that sets it.
    let for_receiving = [20, 21, 22, 23, 30, 31, 145, 148, 149, 150, 151];
    let for_sending = [32, 113, 114, 120, 121, 122, 123];
    let without = |fields: &[usize]| {
        let mut mailbox = whole;
        fields.iter().for_each(|offset| mailbox[8 + offset] = 0);
        mailbox
    };
    let both = [&for_receiving[..], &for_sending].concat();
    link.rig.command_with(RST2INIT, qpn, &without(&both));
    link.rig.command_with(INIT2RTR, qpn, &without(&for_sending));
    link.rig
        .command_with(RTR2RTS, qpn, &without(&for_receiving));
    let context = link.rig.context_of(qpn);
    assert_eq!((context[0] >> 4, &context[1..]), (READY, &whole[9..]));
}

#[test]
fn a_later_transition_sets_only_the_parameters_that_it_names() {
    const NEW_WRITE_RIGHT: u32 = 1 << 3;
    let mut link = Connected::new(RELIABLE);
    let window = link.rig.expose(FIRST_REGION, &[0; 8], MAY_ALL);
    let segments = [window.segment(), link.rig.room(8).1].concat();
    let mask = NEW_WRITE_RIGHT.to_be_bytes();
    link.rig.command_with(RTS2RTS, link.b.qpn, &mask);
    link.post(READ, &[&segments]);
    link.post(WRITE, &[&segments]);
    assert_eq!(link.at_a(), [(0, Ok(READ)), (1, Err(INVALID_REQUEST))]);
}
