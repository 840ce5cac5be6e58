// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each operation, where nothing goes wrong.

use super::*;
use crate::tests::rig::*;

const LENGTHS: [usize; 6] = [1, MTU - 1, MTU, MTU + 1, 3 * MTU, 300 * MTU + 5];

#[test]
fn a_send_of_any_length_arrives_whole_in_as_few_packets_as_can_be() {
    for settings in [RELIABLE, UNRELIABLE] {
        let mut link = Connected::new(settings);
        for (count, length) in (0..).zip(LENGTHS) {
            let buffer = link.receive(length + 1);
            let before = link.rig.context_of(link.a.qpn).low24(120);
            link.send(&pattern(length));
            let found = link.rig.peek_bytes(buffer, length + 1);
            assert_eq!(found, [pattern(length), vec![0]].concat());
            let entries = link.rig.poll(&mut link.b.cq);
            assert_eq!(outcomes(&entries), [(count, Ok(RECEIVED))]);
            assert_eq!(entries[0].be32(0), link.b.qpn);
            assert_eq!(entries[0].be32(20) as usize, length);
            assert_eq!(link.at_a(), [(count, Ok(SEND))]);
            let packets = link.rig.context_of(link.a.qpn).low24(120) - before;
            assert_eq!(packets as usize, length.div_ceil(MTU));
        }
        assert_eq!(link.rig.stats().resent_packets, 0);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_message_spans_gather_and_scatter_entries_that_end_within_packets() {
    for settings in [RELIABLE, UNRELIABLE] {
        let (mut link, data) = (Connected::new(settings), pattern(1000));
        let [first, second] = [300, 900].map(|length| link.rig.room(length));
        let list = [first.1, second.1].concat();
        link.rig.post_scatter_list(&mut link.b, &list);
        let gather = [&data[10..255], &data[255..257], &data[257..]];
        let gather = gather.map(|piece| link.rig.gathered(piece)).concat();
        link.post(SEND_WITH_IMMEDIATE, &[&inline(&data[..10]), &gather]);

        assert_eq!(link.rig.peek_bytes(first.0, 300), data[..300]);
        assert_eq!(link.rig.peek_bytes(second.0, 700), data[300..]);
        let entries = link.rig.poll(&mut link.b.cq);
        assert_eq!(outcomes(&entries), [(0, Ok(RECEIVED_WITH_IMMEDIATE))]);
        assert_eq!((entries[0].be32(4), entries[0].be32(20)), (IMMEDIATE, 1000));
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_write_takes_a_receive_request_only_for_immediate_data() {
    for settings in [RELIABLE, UNRELIABLE] {
        for length in LENGTHS {
            let (mut link, data) = (Connected::new(settings), pattern(length));
            let blank = vec![0; 2 * length + 2];
            let window = link.rig.expose(FIRST_REGION, &blank, MAY_WRITE);
            let (buffer, gather) = (link.receive(8), link.rig.gathered(&data));
            link.post(WRITE, &[&window.at(1).segment(), &gather]);
            assert_eq!(link.at_b(), []);
            let second = window.at(length + 2).segment();
            link.post(WRITE_WITH_IMMEDIATE, &[&second, &gather]);

            let found = link.rig.peek_bytes(window.address, blank.len());
            assert_eq!(found, [&[0], &*data, &[0], &data].concat());
            assert_eq!(link.rig.peek(buffer), [0; 8]);
            let entries = link.rig.poll(&mut link.b.cq);
            assert_eq!(outcomes(&entries), [(0, Ok(WRITTEN))]);
            assert_eq!(entries[0].be32(4), IMMEDIATE);
            assert_eq!(entries[0].be32(20) as usize, length);
            assert_eq!(link.at_a(), [(0, Ok(WRITE)), (1, Ok(WRITE_WITH_IMMEDIATE))]);
            link.rig.assert_no_rule_broken();
        }
    }
}

#[test]
fn a_read_fills_a_scatter_list_and_reports_its_length() {
    for length in LENGTHS {
        let (mut link, data) = (Connected::new(RELIABLE), pattern(length + 8));
        let window = link.rig.expose(FIRST_REGION, &data, MAY_READ);
        let [first, second] = [7, length].map(|length| link.rig.room(length));
        link.post(READ, &[&window.at(1).segment(), &first.1, &second.1]);

        assert_eq!(link.rig.peek_bytes(first.0, 7), data[1..8]);
        assert_eq!(link.rig.peek_bytes(second.0, length), data[8..]);
        let entries = link.rig.poll(&mut link.a.cq);
        assert_eq!(outcomes(&entries), [(0, Ok(READ))]);
        assert_eq!(entries[0].be32(20) as usize, length + 7);
        assert_eq!(link.at_b(), []);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn an_empty_message_needs_neither_key_nor_buffer() {
    let mut link = Connected::new(RELIABLE);
    link.rig
        .post_scatter_list(&mut link.b, &segment(0, 0x100, 0));
    link.post(WRITE, &[&[0; 16]]);
    link.post(READ, &[&[0; 16]]);
    link.post(SEND, &[]);
    assert_eq!(link.at_a(), [(0, Ok(WRITE)), (1, Ok(READ)), (2, Ok(SEND))]);
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);
    link.rig.assert_no_rule_broken();
}

#[test]
fn an_atomic_operation_returns_what_it_found() {
    let mut link = Connected::new(RELIABLE);
    let window = link
        .rig
        .expose(FIRST_REGION, &5u64.to_le_bytes(), MAY_UPDATE);
    let (result, entry) = link.rig.room(8);
    let cases = [
        (FETCH_AND_ADD, operands(1 << 40, 0), 5, (1 << 40) + 5),
        (
            COMPARE_AND_SWAP,
            operands(9, 5),
            (1 << 40) + 5,
            (1 << 40) + 5,
        ),
        (
            COMPARE_AND_SWAP,
            operands(9, (1 << 40) + 5),
            (1 << 40) + 5,
            9,
        ),
        (FETCH_AND_ADD, operands(u64::MAX, 0), 9, 8),
    ];
    for (count, (opcode, operands, found, left)) in (0..).zip(cases) {
        link.post(opcode, &[&window.segment(), &operands, &entry]);
        let values = [result, window.address].map(|at| u64::from_le_bytes(link.rig.peek(at)));
        assert_eq!(values, [found, left]);
        assert_eq!(link.at_a(), [(count, Ok(opcode))]);
    }
    link.rig.assert_no_rule_broken();
}

#[test]
fn sequence_numbers_wrap_within_a_message() {
    for packets_left in 1..=9 {
        let psn = (1 << 24) - packets_left;
        let (mut link, data) = (Connected::new(Settings { psn, ..RELIABLE }), pattern(1000));
        let window = link.rig.expose(FIRST_REGION, &data, MAY_READ);
        let (copy, entry) = link.rig.room(1000);
        let buffer = link.receive(1000);
        link.post(READ, &[&window.segment(), &entry]);
        link.post(SEND, &[&segment(1000, KEY, copy)]);
        link.post(READ, &[&window.segment(), &entry]);

        assert_eq!(link.rig.peek_bytes(buffer, 1000), data);
        assert_eq!(link.at_a(), [(0, Ok(READ)), (1, Ok(SEND)), (2, Ok(READ))]);
        let [a, b] = [link.a.qpn, link.b.qpn].map(|qpn| link.rig.context_of(qpn));
        assert_eq!([a.low24(120), b.low24(148)], [12 - packets_left; 2]);
    }
}

#[test]
fn only_a_fence_holds_a_send_until_the_read_before_it_has_finished() {
    for (fence, expected) in [(FENCE, pattern(600)), (0, vec![0; 600])] {
        let mut link = Connected::new(RELIABLE);
        let window = link.rig.expose(FIRST_REGION, &pattern(600), MAY_READ);
        let (buffer, (_, entry)) = (link.receive(600), link.rig.room(600));
        let mut send = request(SEND, &[&entry]);
        send[7] = fence;
        link.post_all(&[request(READ, &[&window.segment(), &entry]), send]);
        assert_eq!(link.at_a(), [(0, Ok(READ)), (1, Ok(SEND))]);
        assert_eq!(link.rig.peek_bytes(buffer, 600), expected);
    }
}

#[test]
fn no_more_reads_are_under_way_than_the_context_allows() {
    let with_room_for = |log_peer_reads| {
        let mut link = Connected::new(Settings {
            log_peer_reads,
            ..RELIABLE
        });
        let window = link.rig.expose(FIRST_REGION, &[1; 8], MAY_READ);
        let read = request(READ, &[&window.segment(), &link.rig.room(8).1]);
        link.post_all(&vec![read; 12]);
        let outcomes = link.at_a().into_iter().map(|(_, outcome)| outcome);
        outcomes.collect::<Vec<_>>()
    };
    assert_eq!(with_room_for(2), [Ok(READ); 12]);
    assert_eq!(
        with_room_for(1)[..3],
        [Ok(READ), Ok(READ), Err(INVALID_REQUEST)]
    );
}

#[test]
fn an_unsignalled_request_has_no_completion_and_a_nop_keeps_its_place() {
    let mut link = Connected::new(RELIABLE);
    let mut quiet = request(SEND, &[]);
    quiet[11] = 0;
    link.post_all(&[quiet, request(0, &[])]);
    assert_eq!(link.at_a(), []);
    link.receive(8);
    link.rig.pass(RNR_DELAY);
    assert_eq!(link.at_a(), [(1, Ok(0))]);
}

#[test]
fn a_solicited_message_raises_an_event_and_another_does_not() {
    let mut link = Connected::new(RELIABLE);
    link.rig.arm(&link.b.cq, 1, 1);
    let mut send = request(SEND, &[&link.rig.gathered(&pattern(600))]);
    for (flag, events) in [(0, vec![]), (2, vec![(0, link.b.cq.number)])] {
        send[11] |= flag;
        link.receive(600);
        link.post_all(&[send.clone()]);
        assert_eq!(link.events(), events);
    }
}

#[test]
fn a_wqe_copied_to_either_half_of_a_blueflame_register_is_sent_once_it_is_whole() {
    let mut link = Connected::new(RELIABLE);
    // A program was killed here.
    link.rig.write_blueflame(0, &[0, 0, 0, 0, 0, 0, 0, 5]);
    for (count, half) in [(0, 0), (1, 256), (2, 0)] {
        let buffer = link.receive(100);
        let mut wqe = request(SEND, &[&inline(&[7; 44]), &inline(&[8; 12])]);
        wqe.put32(4, link.a.qpn << 8);
        let slot = link.a.slot(link.a.sent);
        link.rig.publish(&mut link.a, &wqe);
        let copy: [u8; 128] = link.rig.peek(slot);
        link.rig.write_blueflame(half, &copy[..120]);
        assert_eq!(link.at_b(), []);
        link.rig.write_blueflame(half + 120, &copy[120..]);
        assert_eq!(link.at_a(), [(count, Ok(SEND))]);
        assert_eq!(link.at_b(), [(count, Ok(RECEIVED))]);
        assert_eq!(link.rig.peek(buffer + 43), [7, 8]);
    }
    assert_eq!(link.rig.stats().blueflame_sends, 3);
    link.rig.assert_no_rule_broken();
}

#[test]
fn busy_qps_leave_another_its_turn_at_the_port() {
    let mut rig = Subnet::cx3().rig;
    let mut cq = rig.create_cq(0x200, 5);
    let window = rig.expose(FIRST_REGION, &vec![0; 500 * MTU], MAY_WRITE);
    let long = request(WRITE, &[&window.segment(), &rig.room(500 * MTU).1]);
    let qpns = Vec::from_iter((0x120..).step_by(2).take(20));
    for &qpn in &qpns {
        let mut link = Connected::numbered(rig, RELIABLE, [qpn, qpn + 1]);
        link.a.mailbox.put32(8 + 124, cq.number);
        let mut link = link.start();
        let length = if qpn == qpns[19] { 32 } else { long.len() };
        link.rig.publish(&mut link.a, &long[..length]);
        rig = link.rig;
    }
    qpns.iter().for_each(|&qpn| rig.announce(qpn));
    rig.settle();
    let entries = rig.poll(&mut cq);
    assert_eq!(outcomes(&entries), [(0, Ok(WRITE)); 20]);
    assert_eq!(entries[0].be32(0), qpns[19]);
}
