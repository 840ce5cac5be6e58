// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sending and receiving, by a driver that keeps the rules.

use std::time::Duration;

use super::rig::*;
use crate::agent::{attribute, class};

const POLL: Duration = Duration::from_millis(1);

/// The ones' complement sum, written out so as to share nothing with the model's.
fn sum(bytes: &[u8]) -> u32 {
    let total: u32 = bytes
        .chunks(2)
        .map(|pair| (u32::from(pair[0]) << 8) | u32::from(*pair.get(1).unwrap_or(&0)))
        .sum();
    (total - 1) % 0xffff + 1
}

fn to_group(from: &Qp, gid: [u8; 16]) -> Vec<u8> {
    let mut wqe = addressed(SEND, from, from);
    wqe[21] = 0x80;
    wqe.put16(22, GROUP_LID);
    wqe.put(32, &gid);
    wqe.put32(48, 0xff_ffff);
    [wqe, inline(b"all")].concat()
}

#[test]
fn a_datagram_crosses_the_switch_on_every_card_and_seed() {
    for (card, seed) in ["cx2", "cx3"]
        .into_iter()
        .flat_map(|card| (0..16).map(move |seed| (card, seed)))
    {
        let Subnet { rig, a, b, .. } = &mut Subnet::new(card, seed);
        let payload = rig.receive(b);
        rig.send(a, b, b"hello");
        assert_eq!(&rig.peek(payload), b"hello");
        let [received] = rig.poll(&mut b.cq)[..] else {
            panic!("{card}, seed {seed}")
        };
        assert_eq!(
            (received.be32(0), received.be32(8), received.be16(14)),
            (b.qpn, a.qpn, lid(1))
        );
        assert_eq!((received.be32(20), received[31] & 0x7f), (45, 1));
        assert_eq!(rig.poll(&mut a.cq)[0][31] & 0x7f, 0x4a);
        rig.assert_no_rule_broken();
    }
}

#[test]
fn the_seed_varies_the_card_and_repeats() {
    let describe = |seed| {
        let mut rig = Rig::cold("cx3", seed);
        rig.start_firmware();
        (rig.firmware, rig.capabilities)
    };
    assert_eq!(describe(1), describe(1));
    assert!(describe(1).0 != describe(2).0 && describe(1).1 != describe(2).1);
}

#[test]
fn the_counters_wrap_and_unsignalled_sends_do_not_complete() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    let list = [segment(100, KEY, rig.outbox), segment(0, 0x100, 0)].concat();
    let mut wqe = [addressed(SEND, a, b), inline(b"x")].concat();
    for count in 0..0x1_0100u32 {
        let signalled = count % 16 == 15;
        wqe[11] = if signalled { 0xc } else { 0 };
        rig.post_scatter_list(b, &list);
        rig.send_wqe(a, &wqe);
        assert_eq!(rig.poll(&mut b.cq)[0].be16(24), count as u16);
        assert_eq!(
            rig.poll(&mut a.cq).first().map(|entry| entry.be16(24)),
            signalled.then_some(count as u16)
        );
    }
    rig.assert_no_rule_broken();
}

#[test]
fn a_full_link_holds_the_sender_back_and_loses_nothing() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    (0..100).for_each(|number| rig.send(a, b, &[number]));
    let completed = rig.poll(&mut a.cq).len();
    assert!(completed < 100);
    let payloads: Vec<u64> = (0..100).map(|_| rig.receive(b)).collect();
    rig.wait(POLL);
    assert_eq!(completed + rig.poll(&mut a.cq).len(), 100);
    assert!(
        payloads
            .into_iter()
            .map(|payload| rig.peek::<1>(payload)[0])
            .eq(0..100)
    );
    assert_eq!(rig.stats().rx_dropped, 0);
    rig.assert_no_rule_broken();
}

#[test]
fn a_receiver_that_never_posts_holds_the_link_only_once() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    (0..100).for_each(|_| rig.send(a, b, b"lost"));
    rig.wait(Duration::from_millis(500));
    assert_eq!(
        (rig.poll(&mut a.cq).len(), rig.stats().rx_dropped),
        (100, 100)
    );
    assert_eq!(
        rig.fabric.settle(rig.now),
        None,
        "an idle fabric needs no timer"
    );
}

#[test]
fn lso_cuts_a_send_into_sound_segments() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    let data: Vec<u8> = (0..2501).map(|index| (index % 251) as u8).collect();
    let buffers = [rig.receive(b), rig.receive(b), rig.receive(b)];
    let mut wqe = [
        addressed(LSO, a, b),
        lso_segment(&tcp_headers(), 1000),
        rig.gathered(&data[..7]),
        rig.gathered(&data[7..]),
    ]
    .concat();
    wqe[11] |= 0x30;
    rig.send_wqe(a, &wqe);

    let completions = rig.poll(&mut b.cq);
    let expected = [
        (0xffff, 0xffff_ff00, 0x90),
        (0, 0x2e8, 0x10),
        (1, 0x6d0, 0x19),
    ];
    for (index, chunk) in data.chunks(1000).enumerate() {
        let frame = &rig.peek::<1044>(buffers[index])[..44 + chunk.len()];
        assert_eq!(&frame[44..], chunk);
        assert_eq!(usize::from(frame.be16(6)), 40 + chunk.len());
        assert_eq!((frame.be16(8), frame.be32(28), frame[37]), expected[index]);
        let pseudo_header = [[0, 6], (20 + chunk.len() as u16).to_be_bytes()].concat();
        assert_eq!(
            (
                sum(&frame[4..24]),
                sum(&[&pseudo_header, &frame[16..]].concat())
            ),
            (0xffff, 0xffff)
        );
        assert_eq!(
            (completions[index].be16(16), completions[index].be16(26)),
            (0x1440, 0xffff)
        );
    }
    assert_eq!(rig.poll(&mut a.cq).len(), 1);
    rig.assert_no_rule_broken();
}

#[test]
fn a_bad_checksum_is_not_reported_as_good() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    let mut frame = tcp_headers();
    frame.put16(6, 40);
    rig.receive(b);
    rig.send(a, b, &frame);
    let completion = rig.poll(&mut b.cq)[0];
    assert_eq!(completion.be16(16), 0x0440);
    assert_ne!(completion.be16(26), 0xffff);
}

#[test]
fn wrong_keys_are_dropped_and_counted() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    rig.receive(b);
    let mut wqe = [addressed(SEND, a, b), inline(b"x")].concat();
    wqe[55] ^= 1;
    rig.send_wqe(a, &wqe);
    rig.ask_card(
        1,
        &mad(
            class::LID_ROUTED,
            attribute::PKEY_TABLE,
            0,
            Some(&[0x80, 0x01]),
        ),
    );
    rig.send(a, b, b"x");
    assert!(rig.poll(&mut b.cq).is_empty());
    let info = rig.ask_card(2, &mad(class::LID_ROUTED, attribute::PORT_INFO, 0, None));
    assert_eq!((info.be16(64 + 46), info.be16(64 + 48)), (1, 1));
}

#[test]
fn multicast_follows_the_chain_and_loops_back_unless_blocked() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    let bucket = rig.command_with(MGID_HASH, 0, &[0xff; 16]);
    let gid = (0..255)
        .map(|last| ((u128::MAX << 8) | last).to_be_bytes())
        .find(|gid| rig.command_with(MGID_HASH, 0, gid) == bucket)
        .unwrap();
    for (block, looped_back) in [(0, 1), (1 << 30, 0)] {
        rig.command_with(
            WRITE_MCG,
            GROUP_BUCKETS,
            &group(gid, &[a.qpn | block, b.qpn], 0),
        );
        rig.command_with(
            WRITE_MCG,
            bucket,
            &group([0xff; 16], &[b.qpn], GROUP_BUCKETS),
        );
        rig.receive(a);
        let payload = rig.receive(b);
        rig.send_wqe(a, &to_group(a, gid));
        assert_eq!(
            (rig.poll(&mut a.cq).len(), rig.poll(&mut b.cq).len()),
            (1 + looped_back, 1)
        );
        assert_eq!((rig.peek(payload - 16), &rig.peek(payload)), (gid, b"all"));
    }
    rig.assert_no_rule_broken();
}

#[test]
fn an_srq_follows_its_links_and_reports_its_limit_and_last_wqe() {
    let Subnet { rig, a, .. } = &mut Subnet::cx3();
    let (srq, mut qp) = rig.create_srq(0x80);
    for index in [0, 7, 6] {
        rig.poke(
            srq.address + 32 * index + 16,
            &segment(100, KEY, rig.outbox),
        );
    }
    rig.poke32(srq.record, 3);
    rig.command(ARM_SRQ, 0x80, 2);
    (0..3).for_each(|_| rig.send(a, &qp, b"x"));
    assert!(
        rig.poll(&mut qp.cq)
            .iter()
            .map(|entry| entry.be16(24))
            .eq([0, 7, 6])
    );
    rig.command(TO_ERROR, qp.qpn, 0);
    assert_eq!(rig.event_kinds(), [0x14, 0x13]);
    rig.assert_no_rule_broken();
}

#[test]
fn a_qp_in_error_flushes_what_it_has_and_what_comes() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    rig.receive(b);
    rig.command(TO_ERROR, b.qpn, 0);
    rig.send(b, a, b"x");
    rig.receive(b);
    let due = rig.fabric.settle(rig.now).unwrap();
    rig.wait(due - rig.now);
    let flushed: Vec<_> = rig
        .poll(&mut b.cq)
        .iter()
        .map(|entry| (entry[31] & 0x7f, entry[27]))
        .collect();
    assert_eq!(flushed, [(0x1e, 5), (0x5e, 5), (0x1e, 5)]);
    rig.assert_no_rule_broken();
}

#[test]
fn a_send_error_stops_only_the_send_queue_until_it_is_restarted() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    rig.send(a, b, &[0; 4000]);
    rig.send(a, b, b"flushed");
    assert!(rig.poll(&mut a.cq).iter().map(|entry| entry[27]).eq([1, 5]));
    assert_eq!(rig.query::<9>(QUERY_QP, a.qpn)[8] >> 4, 4);
    rig.receive(a);
    rig.send(b, a, b"still received");
    assert_eq!(rig.poll(&mut a.cq).len(), 1);
    rig.command_with(SQERR2RTS, a.qpn, &a.mailbox);
    let payload = rig.receive(b);
    rig.send(a, b, b"sent");
    assert_eq!(&rig.peek(payload), b"sent");
}

#[test]
fn a_region_is_translated_page_by_page_and_an_edit_counts_after_sync_tpt() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    let (first, translation) = rig.buffer(PAGE);
    rig.allocate(PAGE);
    let (second, _) = rig.buffer(PAGE);
    rig.poke(first + PAGE - 2, b"sp");
    rig.poke(second, b"lit");
    let mut entry = region(MPT + 1);
    entry[2] &= !2;
    entry.put64(16, 0x7000_0ffe);
    entry.put64(24, 5);
    entry.put(44, &translation);
    entry.put32(56, 12);
    rig.command_with(SW2HW_MPT, MPT + 1, &entry);

    let in_icm = rig.table(DMPT) + u64::from(MPT + 1) * u64::from(rig.capabilities.be16(0x92));
    assert_eq!(rig.attempt(HW2SW_MPT, 1, MPT + 1, 0), 0);
    rig.poke32(in_icm + 20, 0x9000_0ffe);
    rig.poke(in_icm, &[0]);
    rig.command(SYNC_TPT, 0, 0);
    let payload = rig.receive(b);
    rig.send_wqe(
        a,
        &[
            addressed(SEND, a, b),
            segment(5, (MPT + 1) << 8, 0x9000_0ffe),
        ]
        .concat(),
    );
    assert_eq!(&rig.peek(payload), b"split");
    rig.assert_no_rule_broken();
}
