// SPDX-License-Identifier: MIT OR Apache-2.0

//! Connections that receive through an SRQ, and XRC.

use super::*;
use crate::tests::rig::*;

const SRQS: [u32; 2] = [0x80, 0x81];
/// The C driver's first, even where the firmware has reserved it.
const DOMAIN: u16 = 1;

/// Posts the first request of a new SRQ, and returns its buffer.
fn post_first(rig: &mut Rig, srq: &Srq) -> u64 {
    let (buffer, entry) = rig.room(1000);
    rig.poke(srq.address + 16, &entry);
    rig.poke32(srq.record, 1);
    buffer
}

#[test]
fn a_qp_with_an_srq_waits_for_it_and_says_when_it_has_taken_its_last_request() {
    let mut link = Connected::prepare(Subnet::cx3().rig, RELIABLE);
    let srq = link.rig.prepare_srq();
    link.rig.command_with(SW2HW_SRQ, SRQS[0], &srq.context);
    link.b.mailbox.put32(8 + 172, (1 << 24) | SRQS[0]);
    let mut link = link.start();
    link.send(&pattern(1000));
    assert_eq!(link.at_a(), []);
    let buffer = post_first(&mut link.rig, &srq);
    link.rig.pass(RNR_DELAY);
    assert_eq!(link.rig.peek_bytes(buffer, 1000), pattern(1000));
    assert_eq!(link.at_b(), [(0, Ok(RECEIVED))]);

    link.rig.poke32(srq.record, 2);
    link.rig.command(TO_ERROR, link.b.qpn, 0);
    assert_eq!(link.events(), [(LAST_WQE, link.b.qpn)]);
    assert_eq!(link.at_b(), []);
    link.rig.assert_no_rule_broken();
}

/// `b` is the target. Each SRQ has a CQ of its own and one request, whose buffer is returned.
fn xrc(domains: [u16; 2]) -> (Connected, [(Ring, u64); 2]) {
    let service = XRC;
    let mut link = Connected::prepare(
        Subnet::cx3().rig,
        Settings {
            service,
            ..RELIABLE
        },
    );
    link.b.mailbox.put16(8 + 154, DOMAIN);
    link.b.mailbox[8 + 10] = (7 << 3) | 1;
    let queues = [0, 1].map(|index| {
        let rig = &mut link.rig;
        let (cq, mut srq) = (rig.create_cq(0x200 + index as u32, 4), rig.prepare_srq());
        srq.context.put16(6, domains[index]);
        srq.context.put32(8, cq.number);
        rig.command_with(SW2HW_SRQ, SRQS[index], &srq.context);
        (cq, post_first(rig, &srq))
    });
    (link.start(), queues)
}

fn to_srq(srqn: u32, mut wqe: Vec<u8>) -> Vec<u8> {
    wqe.put(8, &srqn.to_be_bytes()[1..]);
    wqe
}

#[test]
fn one_xrc_target_feeds_the_srq_that_each_message_names() {
    let (mut link, mut queues) = xrc([DOMAIN; 2]);
    for index in [1, 0] {
        let data = pattern(600 + index);
        let send = request(SEND, &[&link.rig.gathered(&data)]);
        link.post_all(&[to_srq(SRQS[index], send)]);
        let (cq, buffer) = &mut queues[index];
        assert_eq!(link.rig.peek_bytes(*buffer, data.len()), data);
        let entries = link.rig.poll(cq);
        assert_eq!(outcomes(&entries), [(0, Ok(RECEIVED))]);
        assert_eq!(entries[0].be32(0), link.b.qpn);
        assert_eq!(entries[0].low24(8), SRQS[index]);
    }
    assert_eq!(link.at_a(), [(0, Ok(SEND)), (1, Ok(SEND))]);
    assert_eq!(link.at_b(), []);
    link.rig.assert_no_rule_broken();
}

#[test]
fn an_xrc_target_reaches_no_srq_outside_its_domain() {
    for srqn in [SRQS[1], SRQS[1] + 1] {
        let (mut link, [_, (mut cq, _)]) = xrc([DOMAIN, DOMAIN + 1]);
        link.post_all(&[to_srq(srqn, request(SEND, &[]))]);
        assert_eq!(link.at_a(), [(0, Err(INVALID_REQUEST))]);
        let qpn = link.b.qpn;
        assert_eq!(link.events(), [(REQUEST_ERROR, qpn), (LAST_WQE, qpn)]);
        assert!(link.rig.poll(&mut cq).is_empty());
        link.rig.assert_no_rule_broken();
    }
}

#[test]
fn an_xrc_access_is_checked_in_the_pd_of_its_srq() {
    let (mut link, _) = xrc([DOMAIN; 2]);
    let mut other = link.rig.prepare_srq();
    other.context.put16(6, DOMAIN);
    other.context.put32(8, link.b.cq.number);
    other.context.put32(24, PD + 1);
    link.rig.command_with(SW2HW_SRQ, 0x82, &other.context);
    let window = link.rig.expose(FIRST_REGION, &[1; 8], MAY_READ);
    let read = request(READ, &[&window.segment(), &link.rig.room(8).1]);
    link.post_all(&[to_srq(SRQS[0], read.clone()), to_srq(0x82, read)]);
    assert_eq!(link.at_a(), [(0, Ok(READ)), (1, Err(ACCESS_DENIED))]);
}

#[test]
fn an_xrc_send_invalidates_a_key_in_the_pd_of_its_srq() {
    let (mut link, [_, (mut cq, _)]) = xrc([DOMAIN; 2]);
    let entry = link.rig.fast_entry();
    link.rig.command_with(SW2HW_MPT, FAST_MPT, &entry);
    let send = to_srq(SRQS[1], send_with_invalidate(FAST_KEY, &[]));
    assert_eq!(link.run_at_a(&send), Ok(SEND_WITH_INVALIDATE));
    let entries = link.rig.poll(&mut cq);
    assert_eq!(outcomes(&entries), [(0, Ok(RECEIVED_WITH_INVALIDATE))]);
    assert_eq!(entries[0].be32(4), FAST_KEY);
}
