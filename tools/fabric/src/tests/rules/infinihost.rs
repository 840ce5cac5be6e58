// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rules of the InfiniHost cards, and what the others mean on them.

use crate::{
    engine::opcode::*,
    tests::{
        infinihost::{driver::*, queues::*},
        rig::{RST2INIT, TO_RESET, region},
    },
};

const OPERATION_ERROR: u8 = 0x02;

fn init_hca_with(driver: &mut Driver, mistake: impl FnOnce(&mut [u8; 512])) {
    let mut parameters = driver.prepare_hca();
    mistake(&mut parameters);
    assert_ne!(driver.rig.attempt_with(INIT_HCA, 0, 0, &parameters), 0);
}

fn create_cq_with(driver: &mut Driver, mistake: impl FnOnce(&mut Driver, Ring, &mut [u8; 64])) {
    let (cq, mut context) = driver.cq_context(0x100, 4);
    mistake(driver, cq, &mut context);
    assert_ne!(driver.rig.attempt_with(SW2HW_CQ, 0, cq.number, &context), 0);
}

fn create_qp_with(driver: &mut Driver, mistake: impl FnOnce(&mut Rig, &mut Qp)) {
    let mut qp = driver.prepare_qp(0x408);
    mistake(&mut driver.rig, &mut qp);
    assert_ne!(driver.rig.attempt_with(RST2INIT, 0, qp.qpn, &qp.mailbox), 0);
}

/// After one sound send, rings for a chain of two with `mistake` made in it or in its doorbell.
fn ring_with(pair: &mut Pair, mistake: impl FnOnce(&mut Rig, &Qp, &mut u64)) {
    pair.ping();
    let Pair { driver, a, b } = pair;
    driver.receive(b, 2);
    let chain = vec![driver.datagram(b.qpn, b"x"); 2];
    let mut doorbell = driver.link_sends(a, &chain);
    mistake(&mut driver.rig, a, &mut doorbell);
    driver.ring(SEND_DOORBELL, doorbell);
    driver.finish();
}

/// Returns the syndrome of the send's error completion.
fn send_with(pair: &mut Pair, mistake: impl FnOnce(&mut [u8; 32]), payload: &[u8]) -> Option<u8> {
    let Pair { driver, a, b } = pair;
    let mut vector = vector();
    mistake(&mut vector);
    driver.receive(b, 1);
    let send = driver.datagram_by(vector, b.qpn, payload);
    driver.send(a, &[send]);
    let completion = driver.poll(&mut a.cq)[0];
    (completion[28] == 0xff).then_some(completion[16])
}

fn send_flagged(Pair { driver, a, b }: &mut Pair, flags: u8) {
    let mut send = driver.datagram(b.qpn, b"x");
    send.wqe[11] = flags;
    driver.send(a, &[send]);
    assert_eq!(driver.poll(&mut a.cq)[0][16], OPERATION_ERROR);
}

cases! {
    ResetFirst: tavor_enabled_without_a_reset(rig = Rig::cold("tavor", 0)) {
        assert_eq!(rig.attempt(SYS_EN, 0, 0, 0), 0x04);
    }
    CommandState: firmware_queried_before_sys_en(driver = Driver::reset("tavor", 0)) {
        assert_eq!(driver.rig.attempt(QUERY_FW, 0, 0, 0), 0x04);
    }
    CommandState: icm_for_a_tavor(driver = Driver::open("tavor", 0)) {
        assert_eq!(driver.rig.attempt(SET_ICM_SIZE, 0, 0, PAGE), 0x04);
    }
    CommandParameter: second_port_of_a_sinai(driver = Driver::open("sinai", 0)) {
        create_qp_with(driver, |_, qp| qp.mailbox[8 + 32] = 2);
    }
    CommandParameter: mtu_of_4096(driver = Driver::open("arbel", 0)) {
        let mailbox = [0, 0, 0x53, 0x10, 0, 0, 0, 32, 0, 0, 0, 64];
        assert_ne!(driver.rig.attempt_with(INIT_PORT, 0, 2, &mailbox), 0);
    }
    CommandParameter: odd_number_of_mtt_entries(driver = Driver::open("tavor-hidden", 0)) {
        let first = driver.table(MTT) + FIRST_MTT;
        assert_ne!(driver.rig.attempt_with(WRITE_MTT, 0, 1, &first.to_be_bytes()), 0);
    }
    CommandParameter: cq_moderation(Pair { driver, a, .. } = Pair::new("arbel")) {
        assert_ne!(driver.rig.attempt_with(MODIFY_CQ, 0, a.cq.number, &[]), 0);
    }
    InitHca: table_in_the_firmware_area(driver = Driver::reset("tavor", 0)) {
        init_hca_with(driver, |parameters| parameters.put64(0x60, DDR_BAR + (127 << 20)));
    }
    InitHca: table_by_its_offset_in_the_ddr(driver = Driver::reset("tavor-hidden", 0)) {
        init_hca_with(driver, |parameters| parameters.put64(0x60, 0));
    }
    InitHca: checksums_in_tavor_mode(driver = Driver::reset("tavor", 0)) {
        init_hca_with(driver, |parameters| parameters[0x17] = 0x39);
    }
    InitHca: checksums_on_sinai(driver = Driver::reset("sinai", 0)) {
        let mut parameters = driver.prepare_hca();
        parameters[0x17] = 0x39;
        assert_ne!(driver.rig.attempt_with(INIT_HCA, 0, 0, &parameters), 0);
    }
    InitHca: key_layout_of_sinai_on_arbel(driver = Driver::reset("arbel", 0)) {
        init_hca_with(driver, |parameters| parameters[0x0f] = 1);
    }
    RegionFormat: key_without_the_layout_that_was_promised(driver = Driver::reset("sinai", 0)) {
        let mut parameters = driver.prepare_hca();
        parameters[0x0f] = 1;
        driver.rig.command_with(INIT_HCA, 0, &parameters);
        driver.rig.command_with(SW2HW_MPT, 0x88, &region(0x80_0088));
        assert_ne!(driver.rig.attempt_with(SW2HW_MPT, 0, 0x89, &region(0x89)), 0);
    }
    MttRange: mtt_address_without_the_table_base(driver = Driver::open("arbel", 0)) {
        let mut entry = region(MPT + 1);
        entry[2] &= !2;
        entry.put64(24, PAGE);
        entry.put64(44, FIRST_MTT);
        assert_ne!(driver.rig.attempt_with(SW2HW_MPT, 0, MPT + 1, &entry), 0);
    }
    MemoryKey: key_rotated_in_tavor_mode(driver = Driver::open("tavor", 0)) {
        create_cq_with(driver, |_, _, context| context.put32(28, MPT << 8));
    }
    ObjectState: cq_whose_low_bits_are_taken(Pair { driver, a, .. } = Pair::new("tavor")) {
        let (cq, context) = driver.cq_context(a.cq.number | (1 << 20), 4);
        assert_ne!(driver.rig.attempt_with(SW2HW_CQ, 0, cq.number, &context), 0);
    }
    ObjectInUse: region_destroyed_under_its_queue(driver = Driver::open("tavor", 0)) {
        assert_eq!(driver.rig.attempt(HW2SW_MPT, 1, MPT, 0), 0x06);
    }
    IcmChunk: another_page_for_mapped_records(driver = Driver::open("arbel", 0)) {
        assert_eq!(driver.lend_records(driver.records), 0);
        driver.rig.assert_no_rule_broken();
        assert_ne!(driver.lend_records(driver.records + PAGE), 0);
    }
    IcmChunk: page_of_a_table_mapped_again(driver = Driver::open("arbel", 0)) {
        let (icm_address, page) = driver.rig.chunks[0];
        let entry = [icm_address, page].map(u64::to_be_bytes);
        assert_ne!(driver.rig.attempt_with(MAP_ICM, 0, 1, entry.as_flattened()), 0);
    }
    IcmUnmapped: room_for_rdma_reads_not_mapped(driver = Driver::open("arbel", 0)) {
        create_qp_with(driver, |_, qp| qp.mailbox.put32(8 + 152, (0x91 * CHUNK) as u32));
    }
    IcmInUse: records_unmapped_under_their_queues(Pair { driver, .. } = Pair::new("arbel")) {
        let page = (1 << 30) + u64::from(UAR) * PAGE;
        assert_eq!(driver.rig.attempt(UNMAP_ICM, 0, 1, page), 0x06);
    }
    QueueGeometry: both_queues_in_one_place(driver = Driver::open("arbel", 0)) {
        create_qp_with(driver, |_, qp| qp.mailbox.put32(8 + 128, qp.address as u32));
    }
    RecordReset: send_record_kept_over_a_reset(pair = Pair::new("arbel")) {
        pair.ping();
        pair.driver.rig.command(TO_RESET, pair.a.qpn, 0);
        assert_ne!(pair.driver.rig.attempt_with(RST2INIT, 0, pair.a.qpn, &pair.a.mailbox), 0);
    }
    InterruptVector: pin_other_than_the_adapters(driver = Driver::open("arbel", 0)) {
        let (_, context) = driver.eq_context(EQN + 1, driver.rig.adapter[0x10] ^ 1);
        driver.rig.command_with(SW2HW_EQ, EQN + 1, &context);
        driver.rig.command(MAP_EQ, EQN + 1, 1 << 0x0a);
        driver.rig.post((1 << 22) | u32::from(NOP), 0, 0, 1);
        driver.finish();
    }
    DdrAccess: ddr_before_sys_en(driver = Driver::reset("tavor", 0)) {
        driver.rig.card().write(4, 0, &[0; 8]);
    }
    DdrAccess: vector_in_a_context_table(driver = Driver::open("tavor", 0)) {
        let offset = driver.table(QPC) - DDR_BAR;
        driver.rig.card().write(4, offset, &vector());
    }
    EntryOwner: new_cq_left_blank(driver = Driver::open("arbel", 0)) {
        create_cq_with(driver, |driver, cq, _| driver.rig.poke(cq.address + 15 * 32 + 31, &[0]));
    }
    EntryOwner: cqe_consumed_but_not_handed_back(pair = Pair::new("tavor")) {
        pair.ping();
        pair.driver.ring(CQ_DOORBELL, doorbell((1 << 24) | pair.a.cq.number, 0));
    }
    EntryOwner: cqe_still_the_drivers_on_the_next_lap(pair = Pair::new("arbel")) {
        for count in 1..=1025 {
            pair.ping();
            pair.driver.poll(&mut pair.b.cq);
            pair.driver.rig.poke32(pair.a.cq.record, count.min(1024));
        }
    }
    EntryOwner: eqe_consumed_but_not_handed_back(driver = Driver::open("sinai", 0)) {
        driver.rig.post((1 << 22) | u32::from(NOP), 0, 0, 1);
        driver.finish();
        driver.rig.eq.consumer += 1;
        driver.consume_events();
    }
    CqOverflow: tavor_cq_without_its_spare_entry(pair = Pair::new("tavor")) {
        for _ in 0..1024 {
            pair.ping();
            pair.driver.poll(&mut pair.b.cq);
        }
    }
    ConsumerIndex: increment_not_less_one(pair = Pair::new("tavor")) {
        pair.ping();
        pair.driver.drain(&mut pair.a.cq);
        pair.driver.ring(CQ_DOORBELL, doorbell((1 << 24) | pair.a.cq.number, 1));
    }
    ArmRecord: mem_free_cq_armed_by_doorbell_alone(Pair { driver, a, .. } = Pair::new("arbel")) {
        driver.ring(CQ_DOORBELL, doorbell((1 << 28) | (2 << 24) | a.cq.number, 0));
    }
    CqDisarm: event_not_acknowledged(pair = Pair::new("tavor")) {
        pair.ping();
        pair.driver.arm(&pair.a.cq, 0, false);
        pair.driver.consume_events();
        pair.driver.arm_eq();
    }
    DoorbellPage: eq_rung_through_another_uar(driver = Driver::open("tavor", 0)) {
        driver.rig.doorbell(UAR + 1, EQ_DOORBELL, &doorbell((2 << 24) | EQN, 0).to_be_bytes());
    }
    DoorbellTarget: srq_doorbell_with_a_size(Pair { driver, .. } = Pair::new("tavor")) {
        let (address, ..) = driver.create_srq();
        driver.ring(RECEIVE_DOORBELL, doorbell(address as u32 | 4, (SRQN << 8) | 1));
    }
    DoorbellFormat: halves_of_two_doorbells_mixed(driver = Driver::open("tavor", 0)) {
        driver.rig.doorbell(UAR, SEND_DOORBELL, &[0; 4]);
        driver.rig.doorbell(UAR, CQ_DOORBELL, &[0; 4]);
    }
    DoorbellFormat: mem_free_doorbell_for_256_sends(Pair { driver, a, b } = Pair::new("arbel")) {
        let chain = vec![driver.datagram(b.qpn, b"x"); 256];
        driver.send(a, &chain);
    }
    DoorbellRecord: record_without_its_tag(driver = Driver::open("arbel", 0)) {
        // A program tags the records of a CQ only once it has one.
        let (cq, context) = driver.cq_context(0x100, 4);
        driver.rig.poke32(cq.record + 4, 0);
        driver.rig.command_with(SW2HW_CQ, cq.number, &context);
        driver.rig.assert_no_rule_broken();
        create_qp_with(driver, |_, qp| qp.mailbox.put32(8 + 156, cq.number));
    }
    DoorbellRecord: record_with_the_tag_of_another(driver = Driver::open("arbel", 0)) {
        create_cq_with(driver, |driver, cq, _| driver.rig.poke32(cq.record + 4, 0x1_0120));
    }
    DoorbellRecord: consumer_record_below_the_arming_record(driver = Driver::open("arbel", 0)) {
        create_cq_with(driver, |driver, cq, context| {
            driver.rig.poke32(driver.records + 4, (cq.number << 8) | (1 << 5));
            context.put32(52, 0);
            context.put32(56, driver.record(2, cq.number).0);
        });
    }
    SendCounter: record_not_updated(pair = Pair::new("arbel")) {
        ring_with(pair, |rig, a, _| rig.poke32(a.send_record, 1));
    }
    SendCounter: doorbell_with_the_new_count(pair = Pair::new("arbel")) {
        ring_with(pair, |_, _, doorbell| *doorbell += 2 << 40);
    }
    SendCounter: chain_in_a_circle(pair = Pair::new("tavor")) {
        ring_with(pair, |rig, a, _| {
            rig.poke(a.send_slot(2), &doorbell(a.send_slot(1) as u32 | 0x0a, 5).to_be_bytes());
        });
    }
    ChainLink: tavor_chain_not_linked_to_the_one_before(pair = Pair::new("tavor")) {
        ring_with(pair, |rig, a, _| rig.poke32(a.send_slot(0) + 4, 0));
    }
    ChainLink: tavor_chain_without_the_doorbell_bit(pair = Pair::new("tavor")) {
        ring_with(pair, |rig, a, _| rig.poke32(a.send_slot(0) + 4, 5));
    }
    ChainLink: fence_in_the_doorbell_alone(pair = Pair::new("arbel")) {
        ring_with(pair, |_, _, doorbell| *doorbell |= 1 << 37);
    }
    ChainLink: second_wqe_larger_than_its_slot(pair = Pair::new("arbel")) {
        ring_with(pair, |rig, a, _| rig.poke32(a.send_slot(1) + 4, WAITS | 9));
    }
    ChainLink: receive_count_of_0_means_256(Pair { driver, b, .. } = Pair::new("tavor")) {
        let (_, doorbell) = driver.link_receives(b, 2);
        driver.ring(RECEIVE_DOORBELL, doorbell & !0xff);
    }
    ChainLink: mem_free_receive_slots_not_linked(driver = Driver::open("sinai", 0)) {
        create_qp_with(driver, |rig, qp| rig.poke32(qp.receive_slot(3), 0));
    }
    ReceiveCounter: tavor_receive_queue_overrun(Pair { driver, b, .. } = Pair::new("tavor")) {
        for count in [256, 256, 1] {
            driver.receive(b, count);
        }
    }
    ReceiveFill: last_scatter_entry_left_blank(Pair { driver, a, .. } = Pair::new("arbel")) {
        let mut qp = driver.prepare_qp(0x410);
        driver.rig.poke(qp.address + 32, &[0; 32]);
        driver.start_qp(&qp);
        let payload = driver.receive(&mut qp, 1);
        let send = driver.datagram(qp.qpn, b"all the same");
        driver.send(a, &[send]);
        assert_eq!(&driver.rig.peek(payload), b"all the same");
    }
    WqeFormat: flag_that_is_always_set_left_clear(pair = Pair::new("tavor")) {
        send_flagged(pair, SIGNALLED & !1);
    }
    OffloadRequest: checksum_in_tavor_mode(pair = Pair::new("tavor")) {
        send_flagged(pair, SIGNALLED | 0x30);
    }
    SendLength: vector_without_its_message_size(pair = Pair::new("arbel")) {
        assert_eq!(send_with(pair, |vector| vector[10] = 0, &[0; 257]), Some(0x01));
    }
    AddressVector: gid_of_the_other_port(pair = Pair::new("arbel")) {
        let mistake = |vector: &mut [u8; 32]| (vector[5], vector[9]) = (0x80, 32);
        assert_eq!(send_with(pair, mistake, b"x"), Some(OPERATION_ERROR));
    }
    AddressVector: static_rate_that_the_first_chip_lacks(pair = Pair::new("tavor-hidden")) {
        assert_eq!(send_with(pair, |vector| vector[10] |= 4, b"x"), Some(OPERATION_ERROR));
    }
    AddressFiller: last_word_left_blank(pair = Pair::new("arbel")) {
        assert_eq!(send_with(pair, |vector| vector[31] = 0, b"x"), None);
    }
    AddressChanged: vector_reused_after_the_doorbell(Pair { driver, a, b } = Pair::new("tavor")) {
        let send = driver.datagram(b.qpn, b"x");
        let place = send.wqe.be64(24);
        let doorbell = driver.link_sends(a, &[send]);
        driver.ring(SEND_DOORBELL, doorbell);
        driver.rig.poke(place + 6, &(LID + 1).to_be_bytes());
        driver.finish();
        assert_eq!(driver.poll(&mut a.cq)[0][28], 0xff);
    }
}
