// SPDX-License-Identifier: MIT OR Apache-2.0

//! Requests that fail, and what becomes of those around them.

use std::time::Duration;

use super::*;
use crate::tests::rig::*;

const OPERATIONS: [(u32, u8); 4] = [
    (WRITE, MAY_WRITE),
    (READ, MAY_READ),
    (FETCH_AND_ADD, MAY_UPDATE),
    (COMPARE_AND_SWAP, MAY_UPDATE),
];

/// Posts an operation that would change eight bytes of ones, here or there.
fn access(link: &mut Connected, opcode: u32, window: Window) -> u64 {
    let (local, entry) = link.rig.room(8);
    let operands = match opcode {
        WRITE | READ => Vec::new(),
        _ => operands(2, 0x0101_0101_0101_0101),
    };
    link.post(opcode, &[&window.segment(), &operands, &entry]);
    local
}

/// Checks that an access to twelve bytes of ones ends the connection, and that no byte has moved.
#[track_caller]
fn assert_refused(
    mut link: Connected,
    (opcode, rights): (u32, u8),
    mistake: impl FnOnce(&mut Rig, Window) -> Window,
    (syndrome, event): (u8, u8),
) {
    let window = link.rig.expose(FIRST_REGION, &[1; 12], rights);
    let target = mistake(&mut link.rig, window);
    let local = access(&mut link, opcode, target);
    assert_eq!(link.at_a(), [(0, Err(syndrome))]);
    assert_eq!(link.events(), [(event, link.b.qpn)]);
    assert_eq!(link.states(), [ERROR; 2]);
    assert_eq!(link.rig.peek(window.address), [1; 12]);
    assert_eq!(link.rig.peek(local), [0; 8]);
    link.rig.assert_no_rule_broken();
}

#[test]
fn an_access_needs_the_whole_key_the_pd_and_the_bounds_of_a_live_region() {
    let mistakes: [fn(&mut Rig, Window) -> Window; 6] = [
        |_, window| Window {
            key: window.key + 1,
            ..window
        },
        |_, window| Window {
            address: window.address - 8,
            ..window
        },
        |_, window| Window {
            address: u64::MAX - 7,
            ..window
        },
        |_, window| window.at(8),
        |rig, window| {
            rig.command(HW2SW_MPT, FIRST_REGION, 0);
            window
        },
        |rig, window| {
            let mut entry = region(SECOND_REGION);
            entry[2] |= MAY_ALL << 4;
            entry.put32(12, PD + 1);
            rig.command_with(SW2HW_MPT, SECOND_REGION, &entry);
            Window {
                key: SECOND_REGION << 8,
                ..window
            }
        },
    ];
    for operation in OPERATIONS {
        for mistake in mistakes {
            let link = Connected::new(RELIABLE);
            assert_refused(link, operation, mistake, (ACCESS_DENIED, ACCESS_ERROR));
        }
    }
}

#[test]
fn an_access_needs_its_own_right_in_the_region_and_in_the_qp() {
    let same = |_: &mut Rig, window| window;
    for (opcode, right) in OPERATIONS {
        let (link, rights) = (Connected::new(RELIABLE), MAY_ALL & !right);
        assert_refused(link, (opcode, rights), same, (ACCESS_DENIED, ACCESS_ERROR));
        let link = Connected::new(Settings { rights, ..RELIABLE });
        assert_refused(
            link,
            (opcode, right),
            same,
            (INVALID_REQUEST, REQUEST_ERROR),
        );

        let rights = right;
        let mut link = Connected::new(Settings { rights, ..RELIABLE });
        let window = link.rig.expose(FIRST_REGION, &[1; 12], right);
        access(&mut link, opcode, window);
        assert_eq!(link.at_a(), [(0, Ok(opcode))]);
    }
}

#[test]
fn an_atomic_operation_has_to_be_aligned() {
    assert_refused(
        Connected::new(RELIABLE),
        (FETCH_AND_ADD, MAY_UPDATE),
        |_, window| window.at(4),
        (INVALID_REQUEST, REQUEST_ERROR),
    );
}

#[test]
fn a_write_that_would_run_out_of_its_region_does_not_begin() {
    let mut link = Connected::new(RELIABLE);
    let window = link.rig.expose(FIRST_REGION, &[0; 999], MAY_WRITE);
    let gather = link.rig.gathered(&pattern(1000));
    link.post(WRITE, &[&window.segment(), &gather]);
    assert_eq!(link.at_a(), [(0, Err(ACCESS_DENIED))]);
    assert_eq!(link.rig.peek(window.address), [0; 1000]);
}

#[test]
fn an_unreliable_write_that_is_refused_is_dropped_in_silence() {
    let mut link = Connected::new(UNRELIABLE);
    let window = link.rig.expose(FIRST_REGION, &[1; 8], MAY_READ);
    access(&mut link, WRITE, window);
    link.receive(8);
    link.send(b"next");
    assert_eq!(link.rig.peek(window.address), [1; 8]);
    assert_eq!(link.at_a(), [(0, Ok(WRITE)), (1, Ok(SEND))]);
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);
    assert_eq!(link.events(), []);
}

#[test]
fn a_message_that_is_too_long_fails_its_receive_request_and_flushes_the_rest() {
    for (settings, at_sender) in [(RELIABLE, Err(INVALID_REQUEST)), (UNRELIABLE, Ok(SEND))] {
        let mut link = Connected::new(settings);
        let buffer = link.receive(599);
        link.receive(1000);
        link.send(&pattern(600));
        assert_eq!(link.at_b(), [(0, Err(TOO_LONG)), (1, Err(FLUSHED))]);
        assert_eq!(link.at_a(), [(0, at_sender)]);
        assert_eq!(link.rig.peek(buffer + 599), [0]);
        assert_eq!(link.events(), []);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_receive_request_with_a_bad_key_fails_at_both_ends() {
    let mut link = Connected::new(RELIABLE);
    let list = [segment(8, KEY + 1, 0), segment(0, 0x100, 0)].concat();
    link.rig.post_scatter_list(&mut link.b, &list);
    link.send(b"nowhere");
    assert_eq!(link.at_b(), [(0, Err(BAD_LOCAL_KEY))]);
    assert_eq!(link.at_a(), [(0, Err(REMOTE_FAILURE))]);
    assert_eq!(link.rig.fabric.violations()[0].rule, "memory-key");
}

#[test]
fn a_bad_request_fails_in_its_turn_and_those_behind_it_are_flushed_in_theirs() {
    let bad_gather = request(SEND, &[&segment(8, KEY + 1, 0)]);
    for (bad, syndrome) in [
        (bad_gather, BAD_LOCAL_KEY),
        (request(LSO, &[]), BAD_OPERATION),
    ] {
        let mut link = Connected::new(RELIABLE);
        link.rig.receive(&mut link.a);
        let mut quiet = request(SEND, &[]);
        quiet[11] = 0;
        link.post_all(&[request(SEND, &[]), bad, quiet]);
        // The first has no receive request yet.
        assert_eq!(link.at_a(), []);
        link.receive(8);
        link.receive(8);
        link.rig.pass(RNR_DELAY);
        link.send(b"late");

        let entries = link.rig.poll(&mut link.a.cq);
        let (sends, receives): (Vec<_>, _) = entries.iter().partition(|cqe| cqe[31] & 0x40 != 0);
        let expected = [Ok(SEND), Err(syndrome), Err(FLUSHED), Err(FLUSHED)];
        assert_eq!(outcomes(&sends), Vec::from_iter((0..).zip(expected)));
        assert_eq!(outcomes(&receives), [(0, Err(FLUSHED))]);
        assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);
        assert_eq!(link.rig.stats().violations, 1);
    }
}

#[test]
fn a_read_into_a_bad_buffer_fails_when_its_data_comes() {
    let mut link = Connected::new(RELIABLE);
    let window = link.rig.expose(FIRST_REGION, &[1; 8], MAY_READ);
    link.post(READ, &[&window.segment(), &segment(8, KEY + 1, 0)]);
    assert_eq!(link.at_a(), [(0, Err(BAD_LOCAL_KEY))]);
    assert_eq!(link.states(), [ERROR, READY]);
}

#[test]
fn an_unreliable_qp_cannot_read_but_still_receives_and_can_be_restarted() {
    let mut link = Connected::new(UNRELIABLE);
    link.post_all(&[request(READ, &[&[0; 16]]), request(SEND, &[])]);
    assert_eq!(link.at_a(), [(0, Err(BAD_OPERATION)), (1, Err(FLUSHED))]);
    assert_eq!(link.states(), [SEND_ERROR, READY]);
    link.rig.receive(&mut link.a);
    link.rig.send_wqe(&mut link.b, &request(SEND, &[]));
    assert_eq!(link.at_a(), [(0, Ok(RECEIVED))]);

    link.rig.command_with(SQERR2RTS, link.a.qpn, &[0]);
    link.receive(8);
    link.send(b"again");
    assert_eq!(link.at_b(), [(0, Ok(SEND)), (0, Ok(RECEIVED))]);
}

#[test]
fn the_error_state_flushes_requests_that_are_under_way_and_ends_their_retries() {
    let mut link = Connected::new(RELIABLE);
    link.lose(100);
    (0..3).for_each(|_| link.send(b"lost"));
    link.rig.command(TO_ERROR, link.a.qpn, 0);
    assert_eq!(link.at_a(), Vec::from_iter((0..).zip([Err(FLUSHED); 3])));
    link.rig.pass(Duration::from_secs(1));
    assert_eq!((link.rig.stats().resent_packets, link.at_a()), (0, vec![]));
}

#[test]
fn a_read_whose_region_goes_while_it_is_answered_is_refused() {
    let mut link = Connected::new(RELIABLE);
    let length = 4000 * MTU;
    let window = link.rig.expose(FIRST_REGION, &vec![1; length], MAY_READ);
    let (copy, entry) = link.rig.room(length);
    link.rig
        .publish(&mut link.a, &request(READ, &[&window.segment(), &entry]));
    link.rig.announce(link.a.qpn);
    // One go of the fabric is not enough for so many packets.
    link.rig.fabric.settle(link.rig.now);
    link.rig.command(HW2SW_MPT, FIRST_REGION, 0);
    assert_eq!(
        [copy, copy + length as u64 - 1].map(|at| link.rig.peek(at)),
        [[1], [0]]
    );
    assert_eq!(link.at_a(), [(0, Err(ACCESS_DENIED))]);
    assert_eq!(link.events(), [(ACCESS_ERROR, link.b.qpn)]);
}
