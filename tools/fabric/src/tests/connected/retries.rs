// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packets that are lost, and receive requests that are late.

use std::time::Duration;

use super::*;
use crate::tests::rig::*;

const MOMENT: Duration = Duration::from_micros(1);

#[test]
fn a_send_is_tried_at_the_pace_of_the_rnr_timer_until_there_is_a_request() {
    let mut link = Connected::new(RELIABLE);
    link.send(&pattern(100));
    link.rig.pass(100 * RNR_DELAY - MOMENT);
    assert_eq!((link.rig.stats().resent_packets, link.at_a()), (99, vec![]));
    let buffer = link.receive(100);
    link.rig.pass(MOMENT);
    assert_eq!(link.rig.peek_bytes(buffer, 100), pattern(100));
    assert_eq!(link.at_a(), [(0, Ok(SEND))]);
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);
}

#[test]
fn a_send_fails_once_its_rnr_retries_are_used_up_and_the_peer_carries_on() {
    for rnr_retries in [0, 1, 6] {
        let mut link = Connected::new(Settings {
            rnr_retries,
            ..RELIABLE
        });
        link.send(b"early");
        link.rig.pass(10 * RNR_DELAY);
        assert_eq!(link.rig.stats().resent_packets, u64::from(rnr_retries));
        assert_eq!(link.at_a(), [(0, Err(NEVER_READY))]);
        assert_eq!(link.states(), [ERROR, READY]);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_write_with_immediate_data_repeats_only_its_last_packet_for_a_request() {
    let mut link = Connected::new(RELIABLE);
    let window = link.rig.expose(FIRST_REGION, &[0; 1000], MAY_WRITE);
    let gather = link.rig.gathered(&pattern(1000));
    link.post(WRITE_WITH_IMMEDIATE, &[&window.segment(), &gather]);
    assert_eq!(link.at_a(), []);
    link.receive(8);
    link.rig.pass(RNR_DELAY);
    assert_eq!(link.rig.peek_bytes(window.address, 1000), pattern(1000));
    assert_eq!(link.at_b(), [(0, Ok(WRITTEN))]);
    assert_eq!(link.rig.stats().resent_packets, 1);
}

#[test]
fn a_request_fails_after_one_timeout_more_than_it_has_retries() {
    for retries in [0, 3, 7] {
        let mut link = Connected::new(Settings {
            retries,
            ..RELIABLE
        });
        link.lose(100);
        link.send(b"lost");
        link.rig.pass(ACK_TIMEOUT * (retries + 1).into() - MOMENT);
        assert_eq!(link.at_a(), []);
        link.rig.pass(MOMENT);
        assert_eq!(link.at_a(), [(0, Err(NO_ANSWER))]);
        let stats = link.rig.stats();
        assert_eq!(stats.resent_packets, u64::from(retries));
        assert_eq!(stats.lost_packets, stats.resent_packets + 1);
        assert_eq!(link.states(), [ERROR, READY]);
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn progress_restores_the_retries() {
    let mut link = Connected::new(Settings {
        retries: 1,
        ..RELIABLE
    });
    for count in 0..3 {
        link.receive(8);
        link.lose(100);
        link.send(b"again");
        link.lose(0);
        link.rig.pass(ACK_TIMEOUT);
        assert_eq!(link.at_a(), [(count, Ok(SEND))]);
    }
}

#[test]
fn a_timeout_of_0_never_ends_and_a_later_packet_shows_the_gap() {
    let mut link = Connected::new(Settings {
        timeout: 0,
        ..RELIABLE
    });
    let buffers = [link.receive(1), link.receive(1)];
    link.lose(100);
    link.send(b"1");
    link.lose(0);
    link.rig.pass(Duration::from_secs(3600));
    assert_eq!((link.at_a(), link.at_b()), (vec![], vec![]));
    link.send(b"2");
    assert_eq!(buffers.map(|buffer| link.rig.peek(buffer)), [*b"1", *b"2"]);
    assert_eq!(link.at_a(), [(0, Ok(SEND)), (1, Ok(SEND))]);
}

/// Mixes all operations, and checks that each has taken effect once and in its turn.
fn exchange_under_loss(percent: u8, seed: u64) {
    const ROUNDS: usize = 8;
    const SLOT: usize = 8192;
    let settings = Settings {
        psn: 0xff_ff00,
        ..RELIABLE
    };
    let mut link = Connected::prepare(Subnet::new("cx3", seed).rig, settings).start();
    let counter = link.rig.expose(FIRST_REGION, &[0; 8], MAY_UPDATE);
    let window = link.rig.expose(SECOND_REGION, &[0; ROUNDS * SLOT], MAY_ALL);
    let (mut wqes, mut expected) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let data = pattern(1 + 997 * round + seed as usize);
        let (gather, slot) = (link.rig.gathered(&data), window.at(round * SLOT));
        let (copy, copy_entry) = link.rig.room(data.len());
        let (found, found_entry) = link.rig.room(8);
        wqes.extend([
            request(SEND, &[&gather]),
            request(WRITE, &[&slot.segment(), &gather]),
            request(READ, &[&slot.segment(), &copy_entry]),
            request(
                FETCH_AND_ADD,
                &[&counter.segment(), &operands(1, 0), &found_entry],
            ),
        ]);
        let places = [link.receive(SLOT), slot.address, copy];
        expected.extend(places.map(|address| (address, data.clone())));
        expected.push((found, round.to_le_bytes().into()));
    }
    expected.push((counter.address, ROUNDS.to_le_bytes().into()));
    // A message that came twice would take this one.
    link.receive(SLOT);
    link.lose(percent);
    link.post_all(&wqes);
    link.rig.pass(Duration::from_secs(10));

    let opcodes = wqes.iter().map(|wqe| Ok(wqe.be32(0)));
    assert_eq!(link.at_a(), Vec::from_iter((0..).zip(opcodes)));
    assert_eq!(
        link.at_b(),
        Vec::from_iter((0..).zip([Ok(RECEIVED); ROUNDS]))
    );
    for (address, data) in expected {
        assert!(link.rig.peek_bytes(address, data.len()) == data);
    }
    let stats = link.rig.stats();
    assert!(stats.lost_packets > 0 && stats.resent_packets > 0);
    link.rig.assert_no_rule_broken();
}

#[test]
fn a_reliable_connection_does_everything_once_and_in_order_under_loss() {
    // A packet and its answer cross four of this card's cables between them.
    for percent in [1, 3, 5] {
        for seed in 0..12 {
            println!("{percent}%, seed {seed}");
            exchange_under_loss(percent, seed);
        }
    }
}

#[test]
fn an_unreliable_connection_delivers_whole_messages_or_none_and_in_order() {
    let mut link = Connected::new(UNRELIABLE);
    let buffers: Vec<u64> = (0..100).map(|_| link.receive(1100)).collect();
    link.lose(5);
    (1000..1100).for_each(|length| link.send(&pattern(length)));
    assert_eq!(link.at_a(), Vec::from_iter((0..).zip([Ok(SEND); 100])));

    let entries = link.rig.poll(&mut link.b.cq);
    let lengths: Vec<_> = entries
        .iter()
        .map(|entry| entry.be32(20) as usize)
        .collect();
    assert!((30..100).contains(&lengths.len()) && lengths.is_sorted_by(|a, b| a < b));
    for (buffer, length) in buffers.into_iter().zip(lengths) {
        assert_eq!(link.rig.peek_bytes(buffer, length), pattern(length));
    }
    assert_eq!(link.rig.stats().resent_packets, 0);
    link.rig.assert_no_rule_broken();
}

#[test]
fn an_unreliable_message_waits_a_while_for_a_request() {
    let mut link = Connected::new(UNRELIABLE);
    link.send(&pattern(600));
    link.rig.pass(Duration::from_millis(400));
    link.receive(600);
    link.rig.pass(Duration::from_millis(1));
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);

    link.send(&pattern(600));
    link.rig.pass(Duration::from_millis(501));
    link.receive(600);
    link.rig.pass(Duration::from_millis(1));
    assert_eq!((link.at_b(), link.states()), (vec![], [READY; 2]));
}

#[test]
fn a_datagram_that_waits_does_not_hold_up_a_reliable_connection() {
    let Subnet {
        rig, mut a, mut b, ..
    } = Subnet::cx3();
    let mut link = Connected::prepare(rig, RELIABLE).start();
    link.rig.send(&mut a, &b, b"waits");
    link.receive(8);
    link.send(b"passes");
    assert_eq!(link.at_a(), [(0, Ok(SEND))]);
    let payload = link.rig.receive(&mut b);
    link.rig.pass(Duration::from_millis(1));
    assert_eq!(&link.rig.peek(payload), b"waits");
}

#[test]
fn a_cable_loses_no_smp_and_no_more_than_all() {
    let Subnet {
        mut rig, mut qp0, ..
    } = Subnet::cx3();
    assert!(rig.fabric.set_loss("a", 101).is_err());
    assert!(rig.fabric.set_loss("nobody", 1).is_err());
    rig.fabric.set_loss("a", 100).unwrap();
    let get = directed(&[1], crate::agent::attribute::NODE_INFO, 0, None);
    assert_eq!(rig.exchange(&mut qp0, 0xffff, &get).be16(4), 0x8000);
}
