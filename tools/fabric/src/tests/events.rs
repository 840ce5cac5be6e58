// SPDX-License-Identifier: MIT OR Apache-2.0

//! Arming, moderation and interrupts.

use std::time::Duration;

use super::rig::*;

const SOLICITED: u32 = 1;
const ANY: u32 = 2;
const COMPLETION: u8 = 0;
const NONE: [u8; 0] = [];

#[test]
fn an_arming_gives_one_event_and_a_stale_one_none() {
    let mut subnet = Subnet::cx3();
    subnet.rig.arm(&subnet.b.cq, 1, ANY);
    subnet.ping();
    subnet.ping();
    assert_eq!(subnet.rig.event_kinds(), [COMPLETION]);
    subnet.rig.arm(&subnet.b.cq, 1, ANY);
    assert_eq!(subnet.rig.event_kinds(), NONE);
    // The second completion came after the event and has not been polled, so this fires at once.
    subnet.rig.arm(&subnet.b.cq, 2, ANY);
    assert_eq!(subnet.rig.event_kinds(), [COMPLETION]);
    subnet.rig.assert_no_rule_broken();
}

#[test]
fn a_completion_raises_no_second_event_even_if_it_has_not_been_polled() {
    let mut subnet = Subnet::cx3();
    subnet.rig.arm(&subnet.b.cq, 1, ANY);
    for sequence in [2, 3] {
        subnet.ping();
        assert_eq!(subnet.rig.event_kinds(), [COMPLETION]);
        subnet.rig.arm(&subnet.b.cq, sequence, ANY);
        assert_eq!(subnet.rig.event_kinds(), NONE);
    }
    subnet.rig.assert_no_rule_broken();
}

#[test]
fn a_solicited_arming_waits_for_a_solicited_packet() {
    let mut subnet = Subnet::cx3();
    subnet.rig.arm(&subnet.b.cq, 1, SOLICITED);
    subnet.ping();
    let Subnet { rig, a, b, .. } = &mut subnet;
    assert_eq!(rig.event_kinds(), NONE);
    let mut wqe = addressed(SEND, a, b);
    wqe[11] |= 2;
    rig.receive(b);
    rig.send_wqe(a, &wqe);
    assert_eq!(rig.event_kinds(), [COMPLETION]);
}

#[test]
fn moderation_delays_the_event_until_the_count_or_the_period() {
    let mut subnet = Subnet::cx3();
    let mut context = [0; 64];
    context.put16(16, 20_000);
    context.put16(18, 4);
    assert_eq!(
        subnet
            .rig
            .attempt_with(MODIFY_CQ, 1, subnet.b.cq.number, &context),
        0
    );
    subnet.rig.arm(&subnet.b.cq, 1, ANY);
    (0..3).for_each(|_| subnet.ping());
    assert_eq!(
        (
            subnet.rig.poll(&mut subnet.b.cq).len(),
            subnet.rig.events().len()
        ),
        (3, 0)
    );
    subnet.ping();
    assert_eq!(
        (
            subnet.rig.poll(&mut subnet.b.cq).len(),
            subnet.rig.events().len()
        ),
        (1, 1)
    );

    subnet.rig.arm(&subnet.b.cq, 2, ANY);
    subnet.rig.wait(Duration::from_millis(100));
    subnet.ping();
    subnet.rig.wait(Duration::from_micros(19_999));
    assert_eq!(subnet.rig.event_kinds(), NONE);
    subnet.rig.wait(Duration::from_micros(1));
    assert_eq!(subnet.rig.event_kinds(), [COMPLETION]);
    assert_eq!(subnet.rig.stats().delayed_events, 1);
}

#[test]
fn a_resize_leaves_a_marker_and_goes_on_in_the_new_ring() {
    let mut subnet = Subnet::cx3();
    subnet.ping();
    let (mut new, context) = subnet.rig.ring(subnet.b.cq.number, 2);
    subnet.rig.command_with(MODIFY_CQ, new.number, &context);
    assert!(
        subnet
            .rig
            .poll(&mut subnet.b.cq)
            .iter()
            .map(|entry| entry[31] & 0x1f)
            .eq([1, 0x16])
    );
    (new.consumer, new.record) = (subnet.b.cq.consumer, subnet.b.cq.record);
    for _ in 0..10 {
        subnet.ping();
        assert_eq!(subnet.rig.poll(&mut new).len(), 1);
    }
    subnet.rig.assert_no_rule_broken();
}

fn raise_event(rig: &mut Rig) {
    rig.post(EVENT | u32::from(NOP), 0, 0, 0);
    rig.wait(Duration::from_millis(1));
}

#[test]
fn an_eq_interrupts_once_and_again_if_armed_with_events_left() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open();
    rig.write_config(0x9c, 1 << 31);
    raise_event(&mut rig);
    raise_event(&mut rig);
    assert_eq!(rig.stats().msix_interrupts, 1);
    rig.ring_eq((1 << 31) | 1);
    rig.ring_eq((1 << 31) | 2);
    assert_eq!(
        (rig.stats().msix_interrupts, rig.stats().intx_interrupts),
        (2, 0)
    );
}

#[test]
fn intx_stays_asserted_until_its_bit_is_cleared() {
    for seed in 0..8 {
        let mut rig = Rig::cold("cx2", seed);
        rig.open();
        raise_event(&mut rig);
        rig.events();
        assert!(rig.card().host().interrupts.pin_asserted());
        let pin = rig.adapter[0x10];
        rig.write(
            rig.firmware.be64(0x20) + if pin < 32 { 4 } else { 0 },
            1 << (pin % 32),
        );
        assert!(!rig.card().host().interrupts.pin_asserted());
        assert_eq!(
            (rig.stats().intx_interrupts, rig.stats().msix_interrupts),
            (1, 0)
        );
    }
}

#[test]
fn commands_complete_out_of_order() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open();
    for token in 0..64 {
        rig.post(EVENT | u32::from(NOP), 0, 0, token);
        rig.wait(Duration::from_micros(50));
    }
    rig.wait(Duration::from_millis(1));
    let mut tokens: Vec<u16> = rig.events().iter().map(|event| event.be16(6)).collect();
    assert!(!tokens.is_sorted());
    tokens.sort_unstable();
    assert!(tokens.into_iter().eq(0..64));
}
