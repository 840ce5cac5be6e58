// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sends and receives that keep the rules.

use super::{CARDS, driver::*, queues::*};
use crate::{
    agent::{attribute, class},
    engine::opcode::*,
    link::{Datagram, PERMISSIVE_LID},
    tests::rig::{TO_ERROR, directed, group, inline, mad, port_info, region, segment, tcp_headers},
};

const FLUSHED: u8 = 5;

/// The address of the WQE that a completion is for.
fn wqe(completion: &[u8; 32]) -> u32 {
    completion.be32(24) & !0x3f
}

/// The WQE, the syndrome and the doorbell count of each error completion.
fn errors(completions: &[[u8; 32]], opcode: u8) -> Vec<(u32, u8, u16)> {
    assert!(completions.iter().all(|entry| entry[28] == opcode));
    completions
        .iter()
        .map(|entry| (wqe(entry), entry[16], entry.be16(18)))
        .collect()
}

#[test]
fn a_datagram_arrives_on_every_card_under_any_seed() {
    for (card, seed) in CARDS
        .into_iter()
        .flat_map(|card| (0..8).map(move |seed| (card, seed)))
    {
        let Pair { driver, a, b } = &mut Pair::seeded(card, seed);
        let payload = driver.receive(b, 1);
        let send = driver.datagram(b.qpn, b"hello");
        driver.send(a, &[send]);
        let (sent, received) = (driver.poll(&mut a.cq)[0], driver.poll(&mut b.cq)[0]);
        assert_eq!(
            (sent.be32(0), wqe(&sent), sent[28], sent[29]),
            (a.qpn, a.send_slot(0) as u32, 0x0a, 0x80)
        );
        assert_eq!(
            (received.be32(0), wqe(&received), received[29]),
            (b.qpn, b.address as u32, 0)
        );
        assert_eq!(
            (received.low24(8), received.be16(14), received.be32(20)),
            (a.qpn, LID, 45)
        );
        assert_eq!(&driver.rig.peek(payload), b"hello");
        let stats = driver.rig.stats();
        assert_eq!(
            (stats.tx_packets, stats.rx_packets, stats.send_doorbells),
            (1, 1, 1)
        );
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn chains_carry_their_flags_and_immediate_data() {
    for card in CARDS {
        let Pair { driver, a, b } = &mut Pair::new(card);
        driver.receive(b, 3);
        let mut chain = vec![driver.datagram(b.qpn, b"x"); 3];
        (chain[0].fenced, chain[0].wqe[11]) = (true, 1);
        (chain[1].fenced, chain[1].opcode) = (true, 0x0b);
        chain[1].wqe.put32(12, 0xdead_beef);
        chain[2].wqe.extend(inline(b"yz"));
        driver.send(a, &chain);
        let sent: Vec<_> = driver
            .poll(&mut a.cq)
            .iter()
            .map(|entry| (wqe(entry), entry[28]))
            .collect();
        assert_eq!(
            sent,
            [(a.send_slot(1) as u32, 0x0b), (a.send_slot(2) as u32, 0x0a)]
        );
        let received: Vec<_> = driver
            .poll(&mut b.cq)
            .iter()
            .map(|entry| (entry[28] & 0x1f, entry.be32(16), entry.be32(20)))
            .collect();
        assert_eq!(received, [(4, 0, 41), (5, 0xdead_beef, 41), (4, 0, 43)]);
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn the_longest_chains_run_past_the_wrap_of_every_counter() {
    for card in ["tavor", "arbel"] {
        let Pair { driver, a, b } = &mut Pair::new(card);
        let chain = vec![driver.datagram(b.qpn, b"x"); 255];
        for _ in 0..260 {
            driver.receive(b, 256);
            driver.send(a, &chain);
            driver.send(a, &chain[..1]);
            assert_eq!(
                (driver.poll(&mut a.cq).len(), driver.poll(&mut b.cq).len()),
                (256, 256)
            );
        }
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_doorbell_may_come_in_two_halves() {
    let Pair { driver, a, b } = &mut Pair::new("sinai");
    let send = driver.datagram(b.qpn, b"x");
    let bytes = driver.link_sends(a, &[send]).to_be_bytes();
    driver.rig.doorbell(UAR, SEND_DOORBELL, &bytes[..4]);
    assert!(driver.poll(&mut a.cq).is_empty());
    driver.rig.doorbell(UAR, SEND_DOORBELL + 4, &bytes[4..]);
    assert_eq!(
        (driver.poll(&mut a.cq).len(), driver.rig.stats().doorbells),
        (1, 1)
    );
}

#[test]
fn tavor_fetches_a_vector_from_its_ddr_some_time_after_the_doorbell() {
    let Pair { driver, a, b } = &mut Pair::new("tavor");
    let offset = 100 << 20;
    driver.rig.card().write(4, offset, &vector());
    driver.receive(b, 1);
    let mut send = driver.datagram(b.qpn, b"x");
    send.wqe.put64(24, DDR_BAR + offset);
    let doorbell = driver.link_sends(a, &[send]);
    driver.ring(SEND_DOORBELL, doorbell);
    assert!(driver.poll(&mut a.cq).is_empty());
    assert!(driver.rig.fabric.settle(driver.rig.now).is_some());
    driver.finish();
    assert_eq!(driver.poll(&mut b.cq).len(), 1);
    driver.rig.assert_no_rule_broken();
}

#[test]
fn tavor_tolerates_a_link_that_a_driver_far_ahead_has_cleared() {
    let mut pair = Pair::new("tavor");
    pair.ping();
    let Pair { driver, a, b } = &mut pair;
    let send = [driver.datagram(b.qpn, b"x")];
    let doorbells: Vec<_> = (0..SLOTS).map(|_| driver.link_sends(a, &send)).collect();
    doorbells
        .into_iter()
        .for_each(|doorbell| driver.ring(SEND_DOORBELL, doorbell));
    driver.rig.assert_no_rule_broken();
}

#[test]
fn tavor_fails_all_pending_sends_with_one_completion() {
    let Pair { driver, a, b } = &mut Pair::new("tavor");
    let chain = vec![driver.datagram(b.qpn, b"x"); 2];
    for _ in 0..3 {
        let doorbell = driver.link_sends(a, &chain);
        driver.ring(SEND_DOORBELL, doorbell);
    }
    driver.rig.post(TO_ERROR.into(), a.qpn, 0, 0xffff);
    driver.finish();
    assert_eq!(
        errors(&driver.poll(&mut a.cq), 0xff),
        [(a.send_slot(0) as u32, FLUSHED, 2)]
    );
    driver.send(a, &chain);
    assert_eq!(
        errors(&driver.poll(&mut a.cq), 0xff),
        [(a.send_slot(6) as u32, FLUSHED, 0)]
    );
    driver.rig.assert_no_rule_broken();
}

#[test]
fn a_failed_send_takes_its_chain_with_it_only_on_tavor() {
    for (card, syndromes) in [("tavor", &[1][..]), ("arbel", &[1, FLUSHED, FLUSHED])] {
        let Pair { driver, a, b } = &mut Pair::new(card);
        let chain = [2049, 1, 1].map(|length| driver.datagram(b.qpn, &vec![0; length]));
        driver.send(a, &chain);
        let expected = (0..)
            .zip(syndromes)
            .map(|(count, &syndrome)| (a.send_slot(count) as u32, syndrome, 0));
        let expected: Vec<_> = expected.collect();
        assert_eq!(errors(&driver.poll(&mut a.cq), 0xff), expected);
    }
}

#[test]
fn receives_are_flushed_together_on_tavor_and_singly_on_arbel() {
    for (card, doorbells) in [("tavor", &[2][..]), ("arbel", &[0, 0, 0])] {
        let Pair { driver, b, .. } = &mut Pair::new(card);
        driver.receive(b, 3);
        driver.rig.command(TO_ERROR, b.qpn, 0);
        let expected = (0..)
            .zip(doorbells)
            .map(|(count, &left)| (b.receive_slot(count) as u32, FLUSHED, left));
        let expected: Vec<_> = expected.collect();
        assert_eq!(errors(&driver.poll(&mut b.cq), 0xfe), expected);
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn an_srq_follows_its_links_and_raises_its_events() {
    for card in CARDS {
        let Pair { driver, a, .. } = &mut Pair::new(card);
        let (address, record, mut qp) = driver.create_srq();
        let slots = [0, 7, 6].map(|index| address + 64 * index);
        let entry = driver.gathered(&[0; 64]);
        slots
            .iter()
            .for_each(|slot| driver.rig.poke(slot + 16, &entry));
        if driver.mem_free {
            driver.rig.poke32(record, 3);
        } else {
            driver.ring(RECEIVE_DOORBELL, doorbell(address as u32, (SRQN << 8) | 3));
        }
        driver.rig.command(ARM_SRQ, SRQN, 2);
        let limit = if driver.mem_free { 28 } else { 20 };
        assert_eq!(driver.rig.query::<64>(QUERY_SRQ, SRQN).be16(limit), 2);
        let chain = vec![driver.datagram(qp.qpn, b"x"); 3];
        driver.send(a, &chain);
        let completed: Vec<_> = driver.poll(&mut qp.cq).iter().map(wqe).collect();
        assert_eq!(completed, slots.map(|slot| slot as u32));
        driver.rig.command(TO_ERROR, qp.qpn, 0);
        assert_eq!(driver.events(), [0x14, 0x13]);
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn arbel_computes_and_verifies_checksums() {
    for (flags, good) in [(0x30, true), (0x10, false)] {
        let Pair { driver, a, b } = &mut Pair::new("arbel");
        let mut frame = tcp_headers();
        frame.put16(6, 40);
        driver.receive(b, 1);
        let mut send = driver.datagram(b.qpn, &frame);
        send.wqe[11] |= flags;
        driver.send(a, &[send]);
        let entry = driver.poll(&mut b.cq)[0];
        assert_eq!(
            (entry[12] & 1, [entry[4], entry[8]] == [0xff; 2]),
            (1, good)
        );
        assert_eq!(driver.rig.stats().checksum_sends, u64::from(good));
    }
}

#[test]
fn a_region_has_its_pages_from_a_command_or_straight_from_the_driver() {
    for card in CARDS {
        let Pair { driver, a, b } = &mut Pair::new(card);
        let pages = [driver.rig.allocate(PAGE), driver.rig.allocate(4 * PAGE)];
        let entries = pages.map(|page| (page | 1).to_be_bytes()).concat();
        let first = driver.table(MTT) + FIRST_MTT;
        let rig = &mut driver.rig;
        match card {
            "tavor" => rig.card().write(4, first - DDR_BAR, &entries),
            "tavor-hidden" => {
                rig.command_with(
                    WRITE_MTT,
                    2,
                    &[&first.to_be_bytes()[..], &[0; 8], &entries].concat(),
                );
            }
            _ => {
                let address = rig.card().host().icm.translate(first).unwrap();
                rig.poke(address, &entries);
            }
        }
        let mut entry = region(MPT + 1);
        entry[2] &= !2;
        entry.put64(24, 2 * PAGE);
        entry.put64(44, first);
        rig.command_with(SW2HW_MPT, MPT + 1, &entry);
        rig.poke(pages[0] + PAGE - 2, b"ab");
        rig.poke(pages[1], b"cd");
        let payload = driver.receive(b, 1);
        let mut send = driver.datagram(b.qpn, b"x");
        send.wqe.put(64, &segment(4, driver.key(MPT + 1), PAGE - 2));
        driver.send(a, &[send]);
        assert_eq!(&driver.rig.peek(payload), b"abcd");
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_group_counts_its_flagged_members_and_may_be_empty_in_a_chain() {
    let Pair { driver, a, b } = &mut Pair::new("arbel");
    let rig = &mut driver.rig;
    let gid = [0xff; 16];
    let bucket = rig.command_with(MGID_HASH, 0, &gid);
    let mut others = (0..0xff).map(|byte| [byte; 16]).skip(1);
    let other = others
        .find(|other| rig.command_with(MGID_HASH, 0, other) == bucket)
        .unwrap();
    rig.command_with(WRITE_MCG, 40, &group(gid, &[(1 << 31) | b.qpn, a.qpn], 0));
    rig.command_with(WRITE_MCG, bucket, &group(other, &[], 40));
    for state in [3, 4] {
        let info = port_info(LID, state);
        rig.ask_card(
            1,
            &mad(class::LID_ROUTED, attribute::PORT_INFO, 0, Some(&info)),
        );
    }
    let mut vector = vector();
    vector.put(5, &[0x80, 0xc0, 0x00]);
    vector.put(16, &gid);
    driver.receive(a, 1);
    driver.receive(b, 1);
    let send = driver.datagram_by(vector, 0xff_ffff, b"all");
    driver.send(a, &[send]);
    assert_eq!(driver.poll(&mut a.cq).len(), 1);
    assert_eq!(driver.poll(&mut b.cq)[0][13], 0x80);
    driver.rig.assert_no_rule_broken();
}

#[test]
fn qp0_reaches_the_switch_with_headers_built_in_software() {
    for card in CARDS {
        let driver = &mut Driver::open(card, 0);
        let mut qp0 = driver.create_qp(SPECIAL_QPS);
        let reply = driver.receive(&mut qp0, 1);
        let smp = directed(&[1], attribute::NODE_INFO, 0, None);
        let packet = Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID).packet(&smp);
        let mut control = vec![0; 16];
        control.put32(8, 3 << 16);
        control.put16(12, PERMISSIVE_LID);
        let wqe = [
            control,
            driver.gathered(&packet.bytes()[..284]),
            inline(&[0; 4]),
        ]
        .concat();
        driver.send(
            &mut qp0,
            &[Send {
                opcode: 0x0a,
                fenced: false,
                wqe,
            }],
        );
        assert_eq!(driver.poll(&mut qp0.cq).len(), 1);
        assert_eq!(driver.rig.peek::<3>(reply + 64), [1, 1, 2]);
        driver.rig.assert_no_rule_broken();
    }
}
