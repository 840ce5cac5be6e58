// SPDX-License-Identifier: MIT OR Apache-2.0

//! Arming, events, interrupts and resizing.

use super::{CARDS, driver::*, queues::*};
use crate::engine::opcode::*;

const COMPLETION: u8 = 0;
const CAUSES: u64 = 0x80704;

#[test]
fn a_cq_fires_once_for_each_arming_and_at_once_for_what_came_since_its_event() {
    for card in CARDS {
        let pair = &mut Pair::new(card);
        pair.driver.arm(&pair.b.cq, 1, false);
        assert_eq!(pair.driver.events(), [0; 0]);
        pair.ping();
        assert_eq!(pair.driver.events(), [COMPLETION]);
        pair.ping();
        assert_eq!(pair.driver.events(), [0; 0]);
        pair.driver.arm(&pair.b.cq, 2, false);
        assert_eq!(pair.driver.events(), [COMPLETION]);
        pair.driver.arm(&pair.b.cq, 3, false);
        assert_eq!(pair.driver.events(), [0; 0]);
        pair.driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn a_cq_can_wait_for_a_solicited_packet() {
    for card in CARDS {
        let mut pair = Pair::new(card);
        pair.driver.arm(&pair.b.cq, 1, true);
        pair.ping();
        let Pair { driver, a, b } = &mut pair;
        assert_eq!(driver.events(), [0; 0]);
        driver.receive(b, 1);
        let mut send = driver.datagram(b.qpn, b"x");
        send.wqe[11] |= SOLICITED;
        driver.send(a, &[send]);
        assert_eq!(driver.events(), [COMPLETION]);
    }
}

#[test]
fn tavor_holds_back_the_next_event_until_the_disarm_doorbell() {
    let mut pair = Pair::new("tavor");
    for expected in [1, 0] {
        pair.ping();
        pair.driver.arm(&pair.b.cq, 0, false);
        assert_eq!(pair.driver.consume_events().len(), expected);
    }
    let Pair { driver, b, .. } = &mut pair;
    driver.disarm(b.cq.number);
    assert_eq!(driver.events(), [COMPLETION]);
    driver.rig.assert_no_rule_broken();
}

#[test]
fn tavor_names_the_eq_that_asserted_the_pin() {
    let mut pair = Pair::new("tavor-hidden");
    pair.ping();
    let Pair { driver, b, .. } = &mut pair;
    assert_eq!(driver.rig.read(CAUSES), 0);
    driver.arm(&b.cq, 0, false);
    for assertions in [1, 2] {
        let rig = &mut driver.rig;
        assert_eq!(
            (rig.read(CAUSES), rig.stats().intx_interrupts),
            (1 << EQN, assertions)
        );
        let pin = rig.adapter[0x10];
        rig.write(0xf00d8 + if pin < 32 { 4 } else { 0 }, 1 << (pin % 32));
        rig.write(CAUSES + 8, 1 << EQN);
        assert_eq!(rig.read(CAUSES), 0);
        // The event is still there, so the EQ fires again.
        driver.arm_eq();
    }
    driver.rig.assert_no_rule_broken();
}

#[test]
fn an_eq_with_a_vector_sends_a_message() {
    for card in CARDS {
        let driver = &mut Driver::open(card, 0);
        let (_, context) = driver.eq_context(EQN + 1, 130);
        let rig = &mut driver.rig;
        rig.write_config(0x84, 1 << 31);
        rig.command_with(SW2HW_EQ, EQN + 1, &context);
        rig.command(MAP_EQ, EQN + 1, 1 << 0x0a);
        rig.post((1 << 22) | u32::from(NOP), 0, 0, 1);
        driver.finish();
        let stats = driver.rig.stats();
        assert_eq!((stats.msix_interrupts, stats.intx_interrupts), (1, 0));
        driver.rig.assert_no_rule_broken();
    }
}

#[test]
fn only_tavor_forgets_the_laps_of_a_cq_that_is_resized() {
    for (card, next) in [("tavor", 1), ("arbel", 1025)] {
        let pair = &mut Pair::new(card);
        for _ in 0..1025 {
            pair.ping();
            pair.driver.poll(&mut pair.a.cq);
            pair.driver.poll(&mut pair.b.cq);
        }
        let (larger, context) = pair.driver.entries(pair.b.qpn, 11);
        assert_eq!(
            pair.driver
                .rig
                .attempt_with(MODIFY_CQ, 1, larger.number, &context),
            0
        );
        pair.b.cq = Ring {
            consumer: next,
            record: pair.b.cq.record,
            ..larger
        };
        pair.ping();
        assert_eq!(pair.driver.poll(&mut pair.b.cq).len(), 1);
        pair.driver.rig.assert_no_rule_broken();
    }
}
