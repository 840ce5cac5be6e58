// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rules of work queues, completion queues and event queues.

use super::open;
use crate::{
    link::{Datagram, PERMISSIVE_LID},
    tests::rig::*,
};

const LENGTH_ERROR: u8 = 0x01;
const OPERATION_ERROR: u8 = 0x02;

fn create_qp_with(rig: &mut Rig, mistake: impl FnOnce(&mut Rig, &mut Qp)) {
    let mut qp = rig.prepare_qp(0x108, 1);
    mistake(rig, &mut qp);
    assert_ne!(rig.attempt_with(RST2INIT, 0, qp.qpn, &qp.mailbox), 0);
}

/// Sends a WQE with `mistake` made in it, and returns the syndrome of its error completion.
fn send_with(
    Subnet { rig, a, b, .. }: &mut Subnet,
    opcode: u32,
    mistake: impl FnOnce(&mut Rig, &mut Vec<u8>),
) -> u8 {
    let mut wqe = addressed(opcode, a, b);
    mistake(rig, &mut wqe);
    rig.send_wqe(a, &wqe);
    let completion = rig.poll(&mut a.cq)[0];
    assert_eq!(completion[31] & 0x7f, 0x5e);
    completion[27]
}

fn send_lso_with(subnet: &mut Subnet, headers: &[u8]) {
    let segments = [lso_segment(headers, 1000), subnet.rig.gathered(&[0; 3000])].concat();
    assert_eq!(
        send_with(subnet, LSO, |_, wqe| wqe.extend(segments)),
        OPERATION_ERROR
    );
}

fn send_smp_with(Subnet { rig, qp0, .. }: &mut Subnet, mistake: impl FnOnce(&mut Vec<u8>)) {
    let mut wqe = rig.special_wqe(Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID), &[0; 256]);
    mistake(&mut wqe);
    rig.send_wqe(qp0, &wqe);
    assert_eq!(rig.poll(&mut qp0.cq)[0][27], OPERATION_ERROR);
}

cases! {
    QueueGeometry: send_stride_below_64(rig = open()) {
        create_qp_with(rig, |_, qp| qp.mailbox[8 + 10] = (6 << 3) | 1);
    }
    SendQueueInit: owner_bit_not_set(rig = open()) {
        create_qp_with(rig, |rig, qp| rig.poke32(qp.slot(SQ_SIZE - 1), 0));
    }
    SendQueueInit: slot_not_stamped(rig = open()) {
        create_qp_with(rig, |rig, qp| rig.poke32(qp.slot(3) + 128, 0));
    }
    SendQueueInit: longest_slot_not_stamped_as_far_as_its_size(rig = open()) {
        create_qp_with(rig, |rig, qp| {
            rig.lengthen_slots(qp);
            rig.poke32(qp.address + 4, 5);
        });
    }
    SendQueueInit: send_queue_first_despite_its_smaller_stride(rig = open()) {
        create_qp_with(rig, |_, qp| qp.mailbox[8 + 9] = (3 << 3) | 5);
    }
    SendHeadroom: headroom_filled(Subnet { rig, a, .. } = Subnet::cx3()) {
        (0..=SQ_SIZE - HEADROOM).for_each(|_| rig.publish(a, &[0; 16]));
        rig.ring_send(a);
    }
    SendStamp: slots_never_stamped_again(Subnet { rig, a, b, .. } = Subnet::cx3()) {
        for _ in 0..SQ_SIZE {
            rig.receive(b);
            rig.publish(a, &[addressed(SEND, a, b), inline(b"x")].concat());
            rig.ring_send(a);
        }
    }
    WqeFormat: size_covers_a_stamp(subnet = Subnet::cx3()) {
        assert_eq!(send_with(subnet, SEND, |_, wqe| wqe.extend([0xff; 16])), OPERATION_ERROR);
    }
    WqeFormat: rdma_write_on_a_ud_qp(subnet = Subnet::cx3()) {
        assert_eq!(send_with(subnet, 0x08, |_, _| ()), OPERATION_ERROR);
    }
    InlineBoundary: inline_segment_across_64_bytes(subnet = Subnet::cx3()) {
        assert_eq!(send_with(subnet, SEND, |_, wqe| wqe.extend(inline(&[0; 61]))), OPERATION_ERROR);
    }
    LsoHeader: long_header_without_its_flag(subnet = Subnet::cx3()) {
        let mut headers = [tcp_headers(), vec![1; 20]].concat();
        headers[36] = 0xa0;
        send_lso_with(subnet, &headers);
    }
    LsoHeader: headers_without_ipoib(subnet = Subnet::cx3()) {
        send_lso_with(subnet, &tcp_headers()[4..]);
    }
    OffloadRequest: checksum_of_ipv6(subnet = Subnet::cx3()) {
        send_with(subnet, SEND, |_, wqe| {
            wqe[11] |= 0x30;
            wqe.extend(inline(&[0x86, 0xdd, 0, 0]));
        });
    }
    SendLength: one_byte_over_the_mtu(subnet = Subnet::cx3()) {
        let payload = subnet.rig.gathered(&[0; 2049]);
        assert_eq!(send_with(subnet, SEND, |_, wqe| wqe.extend(payload)), LENGTH_ERROR);
    }
    SpecialHeader: no_room_for_the_icrc(subnet = Subnet::cx3()) {
        send_smp_with(subnet, |wqe| wqe.truncate(wqe.len() - 16));
    }
    SpecialHeader: smp_without_the_vl15_flag(subnet = Subnet::cx3()) {
        send_smp_with(subnet, |wqe| wqe[9] &= !2);
    }
    AddressVector: address_of_another_pd(subnet = Subnet::cx3()) {
        send_with(subnet, SEND, |_, wqe| wqe[19] += 1);
    }
    AddressVector: address_of_another_port(subnet = Subnet::cx3()) {
        send_with(subnet, SEND, |_, wqe| wqe[16] = 2);
    }
    AddressVector: static_rate_without_its_offset(subnet = Subnet::cx3()) {
        send_with(subnet, SEND, |_, wqe| wqe[26] = 3);
    }
    AddressVector: static_rate_that_the_card_lacks(subnet = Subnet::cx3()) {
        send_with(subnet, SEND, |_, wqe| wqe[26] = 21);
    }
    ScatterList: short_list_without_a_terminator(Subnet { rig, a, b, .. } = Subnet::cx3()) {
        rig.post_scatter_list(b, &segment(100, KEY, rig.outbox));
        rig.send(a, b, b"lost");
    }
    ReceiveCounter: record_in_host_byte_order(Subnet { rig, a, b, .. } = Subnet::cx3()) {
        rig.poke32(b.record, 0x100);
        rig.send(a, b, b"lost");
    }
    RecordReset: record_kept_across_reset(Subnet { rig, b, .. } = Subnet::cx3()) {
        rig.receive(b);
        assert_eq!(rig.attempt(TO_RESET, 2, b.qpn, 0), 0);
        assert_ne!(rig.attempt_with(RST2INIT, 0, b.qpn, &b.mailbox), 0);
    }
    SrqList: entries_not_filled_with_the_invalid_key(rig = open()) {
        let srq = rig.prepare_srq();
        rig.poke32(srq.address + 32 + 20, 0);
        assert_ne!(rig.attempt_with(SW2HW_SRQ, 0, 0x80, &srq.context), 0);
    }
    SrqList: spare_entry_posted(Subnet { rig, a, .. } = Subnet::cx3()) {
        let (srq, qp) = rig.create_srq(0x80);
        rig.poke32(srq.record, SRQ_SIZE.into());
        rig.send(a, &qp, b"lost");
    }
    DoorbellPage: send_through_another_uar(Subnet { rig, a, .. } = Subnet::cx3()) {
        rig.doorbell(UAR + 1, 0x14, &(a.qpn << 8).to_be_bytes());
    }
    DoorbellPage: context_names_a_page_of_the_eqs(rig = open()) {
        create_qp_with(rig, |_, qp| qp.mailbox.put32(8 + 12, 127));
    }
    DoorbellTarget: qpn_without_its_high_bits(Subnet { rig, b, .. } = Subnet::cx3()) {
        rig.doorbell(UAR, 0x14, &((b.qpn & 0x7ff) << 8).to_be_bytes());
    }
    BlueflameCopy: copy_with_a_gap(Subnet { rig, .. } = Subnet::cx3()) {
        rig.write_blueflame(0, &[0, 0, 0, 0, 0, 0, 0, 1]);
        rig.assert_no_rule_broken();
        rig.write_blueflame(16, &[0; 8]);
    }
    BlueflameCopy: copy_larger_than_half_a_register(Subnet { rig, .. } = Subnet::cx3()) {
        rig.write_blueflame(0, &[0, 0, 0, 0, 0, 0, 0, 17]);
    }
    CqOverflow: consumer_index_never_published(Subnet { rig, a, .. } = Subnet::cx3()) {
        let signalled_nop = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xc, 0, 0, 0, 0];
        (0..a.cq.size).for_each(|_| rig.send_wqe(a, &signalled_nop));
        rig.assert_no_rule_broken();
        rig.send_wqe(a, &signalled_nop);
        assert_eq!(rig.event_kinds(), [0x04]);
    }
    EqOverflow: events_never_consumed(rig = open()) {
        for token in 0..=rig.eq.size as u16 {
            rig.assert_no_rule_broken();
            rig.post(EVENT | u32::from(NOP), 0, 0, token);
            rig.wait(std::time::Duration::from_millis(1));
        }
    }
    ConsumerIndex: eq_index_ahead_of_the_card(rig = open()) {
        rig.ring_eq(1);
    }
    ConsumerIndex: cq_index_ahead_of_the_card(subnet = Subnet::cx3()) {
        subnet.rig.poke32(subnet.b.cq.record, 1);
        subnet.ping();
    }
    ArmSequence: sequence_starts_at_zero(Subnet { rig, b, .. } = Subnet::cx3()) {
        rig.arm(&b.cq, 0, 2);
    }
    ArmRecord: record_never_written(Subnet { rig, b, .. } = Subnet::cx3()) {
        rig.ring_cq(&b.cq, 1, 2);
    }
    ArmRecord: record_written_only_once(subnet = Subnet::cx3()) {
        subnet.rig.arm(&subnet.b.cq, 1, 2);
        for sequence in [2, 3] {
            subnet.ping();
            subnet.rig.ring_cq(&subnet.b.cq, sequence, 2);
        }
    }
}
