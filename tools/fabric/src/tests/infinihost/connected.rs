// SPDX-License-Identifier: MIT OR Apache-2.0

//! Connected QPs, whose packets loop back within the first port.

use super::{CARDS, driver::*, queues::*};
use crate::link::Base;
use crate::tests::rig::{
    ACCESS_DENIED, ACK_TIMEOUT, BAD_OPERATION, BIND, COMPARE_AND_SWAP, FAST_REGISTER,
    FETCH_AND_ADD, FLUSHED, IMMEDIATE, LOCAL_INVALIDATE, MAY_ALL, NEVER_READY, NO_ANSWER, READ,
    RELIABLE, RNR_DELAY, SEND, SEND_WITH_IMMEDIATE, SEND_WITH_INVALIDATE, Settings, TO_ERROR,
    UNRELIABLE, WRITE, WRITE_WITH_IMMEDIATE, Window, operands, pattern, segment,
};

const SEND_ERROR: u8 = 0xff;

fn connect(card: &str, settings: Settings) -> Pair {
    let mut driver = Driver::open(card, 0);
    let [a, b] = [(0x408, 0x409), (0x409, 0x408)].map(|(qpn, peer)| {
        let mut qp = driver.prepare_qp(qpn);
        let context = &mut qp.mailbox[8..];
        settings.apply(context, 32, LID, peer);
        context[36] = settings.rnr_retries << 5;
        // It may issue reads, writes and atomic operations.
        context[114] = 0xe0;
        driver.start_qp(&qp);
        qp
    });
    Pair { driver, a, b }
}

fn request(opcode: u32, segments: &[&[u8]]) -> Send {
    let mut wqe = vec![0; 16];
    wqe[11] = SIGNALLED;
    wqe.put32(12, IMMEDIATE);
    wqe.extend(segments.concat());
    Send {
        opcode,
        fenced: false,
        wqe,
    }
}

fn expose(driver: &mut Driver, bytes: &[u8]) -> Window {
    Window {
        key: driver.key(MPT + 1),
        ..driver.rig.expose(MPT + 1, bytes, MAY_ALL)
    }
}

fn room(driver: &mut Driver, length: usize) -> (u64, Vec<u8>) {
    let address = driver.rig.allocate(length as u64);
    (address, segment(length, driver.key(MPT), address))
}

#[test]
fn a_receive_completes_with_the_opcode_of_its_last_packet() {
    for card in CARDS {
        for (settings, transport) in [(RELIABLE, 0), (UNRELIABLE, 0x20)] {
            let (Pair { driver, a, b }, data) = (&mut connect(card, settings), pattern(600));
            let (window, gather) = (expose(driver, &[0; 600]), driver.gathered(&data));
            let buffer = driver.receive(b, 3) - 40;
            let chain = [
                request(SEND, &[&driver.gathered(b"x")]),
                request(SEND_WITH_IMMEDIATE, &[&gather]),
                request(WRITE_WITH_IMMEDIATE, &[&window.segment(), &gather]),
            ];
            driver.send(a, &chain);

            assert_eq!(driver.rig.peek_bytes(buffer, 600), data);
            assert_eq!(driver.rig.peek_bytes(window.address, 600), data);
            let entries = driver.poll(&mut b.cq);
            let found = entries
                .iter()
                .map(|entry| (entry[28] - transport, entry.be32(20)));
            assert_eq!(Vec::from_iter(found), [(0x04, 1), (0x03, 600), (0x09, 600)]);
            assert_eq!([entries[1].be32(16), entries[2].be32(16)], [IMMEDIATE; 2]);
            assert_eq!(driver.poll(&mut a.cq).len(), 3);
            driver.rig.assert_no_rule_broken();
        }
    }
}

#[test]
fn reads_and_atomic_operations_complete_with_their_opcodes() {
    for card in CARDS {
        let Pair { driver, a, .. } = &mut connect(card, RELIABLE);
        let window = expose(driver, &5u64.to_le_bytes()).segment();
        let results = [(); 3].map(|()| room(driver, 8));
        let chain = [
            request(FETCH_AND_ADD, &[&window, &operands(2, 0), &results[0].1]),
            request(COMPARE_AND_SWAP, &[&window, &operands(9, 7), &results[1].1]),
            request(READ, &[&window, &results[2].1]),
        ];
        driver.send(a, &chain);

        let found = results.map(|(address, _)| u64::from_le_bytes(driver.rig.peek(address)));
        assert_eq!(found, [5, 7, 9]);
        let entries = driver.poll(&mut a.cq);
        let opcodes = Vec::from_iter(entries.iter().map(|entry| u32::from(entry[28])));
        assert_eq!(opcodes, chain.map(|send| send.opcode));
        assert_eq!(entries[2].be32(20), 8);
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_fence_is_taken_from_the_link() {
    for card in ["tavor", "arbel"] {
        for (fenced, expected) in [(true, [1; 8]), (false, [0; 8])] {
            let Pair { driver, a, b } = &mut connect(card, RELIABLE);
            let (window, (_, entry)) = (expose(driver, &[1; 8]), room(driver, 8));
            let buffer = driver.receive(b, 1) - 40;
            let send = Send {
                fenced,
                ..request(SEND, &[&entry])
            };
            driver.send(a, &[request(READ, &[&window.segment(), &entry]), send]);
            assert_eq!(driver.poll(&mut b.cq).len(), 1);
            assert_eq!(driver.rig.peek(buffer), expected);
        }
    }
}

/// Rings three doorbells for five requests, of which the first has to wait and the second fails.
/// Returns the place, the syndrome and the count of doorbells of each error completion.
fn fail_second_of_five(card: &str) -> Vec<(u32, u8, u16)> {
    let Pair { driver, a, b } = &mut connect(card, RELIABLE);
    let send = request(SEND, &[]);
    let nowhere = Window { address: 0, key: 0 }.segment();
    let write = request(WRITE, &[&nowhere, &driver.gathered(b"x")]);
    let chains = [
        &[send.clone(), write, send.clone()][..],
        &[send.clone()],
        &[send],
    ];
    chains.iter().for_each(|chain| driver.send(a, chain));
    driver.receive(b, 1);
    driver.rig.pass(RNR_DELAY);

    driver.rig.assert_no_rule_broken();
    let entries = driver.poll(&mut a.cq);
    assert_eq!(u32::from(entries[0][28]), SEND);
    let errors = entries[1..].iter().map(|entry| {
        assert_eq!(entry[28], SEND_ERROR);
        let place = (entry.be32(24) - a.send_slot(0) as u32) / SQ_STRIDE;
        (place, entry[16], entry.be16(18))
    });
    errors.collect()
}

#[test]
fn in_tavor_mode_one_error_completion_stands_for_all_later_requests() {
    assert_eq!(fail_second_of_five("tavor"), [(1, ACCESS_DENIED, 2)]);
    let flushed = [2, 3, 4].map(|place| (place, FLUSHED, 0));
    let each = [&[(1, ACCESS_DENIED, 0)][..], &flushed].concat();
    assert_eq!(fail_second_of_five("arbel"), each);
}

#[test]
fn tavors_error_completion_counts_the_doorbells_of_requests_that_are_under_way() {
    let Pair { driver, a, .. } = &mut connect("tavor", RELIABLE);
    // Nothing answers, so all are sent and none finishes.
    driver.rig.command(TO_ERROR, 0x409, 0);
    for length in [2, 1, 3] {
        driver.send(a, &vec![request(SEND, &[]); length]);
    }
    assert_eq!(driver.rig.stats().tx_packets, 6);
    driver.rig.pass(8 * ACK_TIMEOUT);
    let entries = driver.poll(&mut a.cq);
    let found = entries.iter().map(|entry| (entry[16], entry.be16(18)));
    assert_eq!(Vec::from_iter(found), [(NO_ANSWER, 2)]);
}

#[test]
fn the_rnr_retry_count_is_in_the_path() {
    let settings = Settings {
        rnr_retries: 2,
        ..RELIABLE
    };
    let Pair { driver, a, .. } = &mut connect("sinai", settings);
    driver.send(a, &[request(SEND, &[])]);
    driver.rig.pass(10 * RNR_DELAY);
    assert_eq!(driver.poll(&mut a.cq)[0][16], NEVER_READY);
    assert_eq!(driver.rig.stats().resent_packets, 2);
    assert_eq!(driver.rig.context_of(a.qpn)[36], 2 << 5);
}

#[test]
fn no_request_changes_a_key() {
    for card in CARDS {
        for opcode in [SEND_WITH_INVALIDATE, BIND, FAST_REGISTER, LOCAL_INVALIDATE] {
            let Pair { driver, a, .. } = &mut connect(card, RELIABLE);
            driver.send(a, &[request(opcode, &[])]);
            let entry = driver.poll(&mut a.cq)[0];
            assert_eq!((entry[28], entry[16]), (SEND_ERROR, BAD_OPERATION));
            assert_eq!(driver.rig.fabric.violations()[0].rule, "wqe-format");
        }
    }
}

#[test]
fn a_send_with_invalidate_from_a_peer_is_an_invalid_request() {
    const REQUEST_ERROR: u8 = 0x10;
    for card in CARDS {
        let Pair { driver, b, .. } = &mut connect(card, RELIABLE);
        driver.receive(b, 1);
        let base = Base {
            dlid: LID,
            slid: LID,
            opcode: 0x17,
            pkey: 0xffff,
            destination_qp: b.qpn,
            psn: RELIABLE.psn,
            ..Base::default()
        };
        let packet = base.packet(&driver.key(MPT).to_be_bytes(), &[]);
        driver.rig.card().node().port(1).inbound.push(packet);
        driver.rig.settle();
        assert_eq!(driver.events(), [REQUEST_ERROR]);
        driver.rig.assert_no_rule_broken();
    }
}
