// SPDX-License-Identifier: MIT OR Apache-2.0

//! What rdma-core and the flash tools do, and a kernel driver does not.

use super::rig::*;

#[test]
fn the_longest_send_slots_start_without_stamps() {
    let Subnet { rig, b, .. } = &mut Subnet::cx3();
    let mut qp = rig.prepare_qp(0x110, 1);
    rig.lengthen_slots(&mut qp);
    rig.start_qp(&qp);
    let payload = rig.receive(b);
    let wqe = [addressed(SEND, &qp, b), inline(b"hello")].concat();
    rig.publish(&mut qp, &wqe);
    rig.ring_send(&qp);
    assert_eq!(&rig.peek(payload), b"hello");
    rig.assert_no_rule_broken();
}

#[test]
fn a_program_may_name_a_rate_that_the_card_lacks() {
    let Subnet { rig, b, .. } = &mut Subnet::cx3();
    let mut qp = rig.prepare_qp(0x110, 1);
    qp.mailbox[8 + 11] = 0;
    rig.start_qp(&qp);
    let payload = rig.receive(b);
    let mut wqe = [addressed(SEND, &qp, b), inline(b"hello")].concat();
    wqe[26] = 21;
    rig.send_wqe(&mut qp, &wqe);
    assert_eq!(&rig.peek(payload), b"hello");
    rig.assert_no_rule_broken();
}

#[test]
fn the_gateway_names_the_chip() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open();
    let mut read = |address| {
        let mut data = [0; 4];
        rig.write_config(0x58, address);
        rig.card().host().read_config(0x5c, &mut data);
        u32::from_le_bytes(data)
    };
    assert_eq!([read(0xf0014), read(0xf0400)], [0x1_01f5, 0xbada_cce5]);
    rig.assert_no_rule_broken();
}

#[test]
fn an_srq_may_have_only_its_spare_entry() {
    let Subnet { rig, .. } = &mut Subnet::cx3();
    let mut srq = rig.prepare_srq();
    srq.context[0] = 0;
    rig.poke32(srq.address, 0);
    rig.command_with(SW2HW_SRQ, 0x80, &srq.context);
    rig.assert_no_rule_broken();
}
