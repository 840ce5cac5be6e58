// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rules of reset, the command register and the commands.

use std::time::Duration;

use super::{cold, open, reset};
use crate::{
    agent::{attribute, class},
    tests::rig::*,
};

const SECOND: Duration = Duration::from_secs(1);

fn init_hca_with(rig: &mut Rig, mistake: impl FnOnce(&mut [u8; 512])) {
    let mut parameters = rig.prepare_hca();
    mistake(&mut parameters);
    assert_eq!(rig.attempt_with(INIT_HCA, 0, 0, &parameters), 0x03);
}

cases! {
    ResetFirst: command_without_reset(rig = cold()) {
        assert_eq!(rig.attempt(QUERY_FW, 0, 0, 0), 0x04);
    }
    ResetSemaphores: reset_without_ownership(rig = cold()) {
        rig.read(RESET_LOCK);
        rig.write(RESET, 1);
    }
    ResetSemaphores: reset_without_the_lock(rig = cold()) {
        rig.read(OWNERSHIP);
        rig.write(RESET, 1);
    }
    ResetWait: access_soon_after_reset(rig = cold()) {
        rig.start_reset();
        rig.wait(SECOND / 2);
        assert_eq!(rig.read(HCR), u32::MAX);
    }
    ConfigRestore: configuration_not_restored(rig = cold()) {
        rig.start_reset();
        rig.wait(SECOND);
        assert_eq!(rig.read(HCR), u32::MAX);
    }
    ConfigRestore: command_restored_before_the_bars(rig = cold()) {
        rig.start_reset();
        rig.wait(SECOND);
        rig.write_config(0x04, 0x6);
    }
    ConfigReserved: dword_22_restored(rig = cold()) {
        rig.start_reset();
        rig.wait(SECOND);
        rig.write_config(22 * 4, 0);
    }
    OwnershipRelease: probe_after_an_unload_that_kept_the_card(rig = reset()) {
        assert_ne!(rig.read(OWNERSHIP), 0);
    }
    RegisterMap: reset_value_swapped_twice(rig = cold()) {
        rig.write(RESET, 1u32.swap_bytes());
    }
    BusMaster: command_without_bus_mastering(rig = reset()) {
        rig.write_config(0x04, 0x2);
        rig.post(QUERY_FW.into(), 0, 0, 0xffff);
    }
    DmaAddress: mailbox_address_cut_to_32_bits(rig = reset()) {
        rig.outbox &= 0xffff_ffff;
        assert_ne!(rig.attempt(QUERY_FW, 0, 0, 0), 0);
    }
    HcrAccess: wide_write(rig = reset()) {
        rig.card().write(0, HCR, &[0; 8]);
    }
    HcrAccess: write_while_go_is_set(rig = reset()) {
        rig.post(NOP.into(), 0, 0, 0xffff);
        rig.write(HCR, 0);
    }
    HcrAccess: control_word_first(rig = reset()) {
        rig.write(HCR + 24, GO | TOGGLE | u32::from(NOP));
    }
    HcrToggle: first_command_without_the_toggle(rig = reset()) {
        rig.post(TOGGLE | u32::from(NOP), 0, 0, 0xffff);
    }
    CommandToken: token_used_twice(rig = open()) {
        (0..2).for_each(|_| rig.post(EVENT | u32::from(NOP), 0, 0, 7));
    }
    CommandToken: too_many_commands(rig = open()) {
        let limit = 1 << rig.firmware[0x0f];
        (0..=limit).for_each(|token| rig.post(EVENT | u32::from(NOP), 0, 0, token));
    }
    CommandState: query_before_the_firmware_runs(rig = reset()) {
        assert_eq!(rig.attempt(QUERY_DEV_CAP, 0, 0, 0), 0x04);
    }
    CommandState: event_command_without_an_eq(rig = reset()) {
        rig.post(EVENT | u32::from(NOP), 0, 0, 0);
        rig.wait(SECOND);
    }
    CommandParameter: port_zero(rig = open()) {
        assert_eq!(rig.attempt(INIT_PORT, 0, 0, 0), 0x03);
    }
    MailboxAlignment: mailbox_in_mid_page(rig = reset()) {
        rig.outbox += 256;
        assert_ne!(rig.attempt(QUERY_FW, 0, 0, 0), 0);
    }
    ReservedIndex: reserved_cq(rig = open()) {
        let (_, context) = rig.cq_context(1, 4);
        assert_eq!(rig.attempt_with(SW2HW_CQ, 0, 1, &context), 0x05);
    }
    ReservedIndex: reserved_pd(rig = open()) {
        let mut entry = region(MPT + 1);
        entry.put32(12, 0);
        assert_eq!(rig.attempt_with(SW2HW_MPT, 0, MPT + 1, &entry), 0x05);
    }
    ObjectState: region_created_twice(rig = open()) {
        assert_eq!(rig.attempt_with(SW2HW_MPT, 0, MPT, &region(MPT)), 0x09);
    }
    ObjectInUse: cq_destroyed_under_its_qp(rig = open()) {
        let qp = rig.create_qp(0x108, 1);
        assert_eq!(rig.attempt(HW2SW_CQ, 1, qp.cq.number, 0), 0x06);
    }
    ObjectInUse: hca_closed_with_objects_left(rig = open()) {
        rig.attempt(CLOSE_HCA, 0, 0, 0);
    }
    QpTransition: rtr_skipped(rig = open()) {
        let qp = rig.prepare_qp(0x108, 1);
        rig.command_with(RST2INIT, qp.qpn, &qp.mailbox);
        assert_eq!(rig.attempt_with(RTR2RTS, 0, qp.qpn, &qp.mailbox), 0x10);
    }
    InitHca: wrong_version(rig = cold()) {
        init_hca_with(rig, |parameters| parameters[0] = 0);
    }
    InitHca: wrong_endianness(rig = cold()) {
        init_hca_with(rig, |parameters| parameters[0x17] |= 2);
    }
    InitHca: table_not_aligned(rig = cold()) {
        init_hca_with(rig, |parameters| parameters[QPC + 6] = 0x10);
    }
    InitHca: tables_overlap(rig = cold()) {
        init_hca_with(rig, |parameters| parameters.put64(MTT, icm_base(QPC)));
    }
    InitHca: flow_counters_on_connectx_2(rig = Rig::cold("cx2", 0)) {
        init_hca_with(rig, |parameters| parameters[0x17] |= 0x10);
    }
    InitHca: b0_steering_on_connectx_2(rig = Rig::cold("cx2", 0)) {
        init_hca_with(rig, |parameters| parameters[0xd8] = 8);
    }
    InitHca: system_eqs_without_their_number(rig = cold()) {
        init_hca_with(rig, |parameters| parameters[0x87] = 0x1f);
    }
    ReservedIndex: eq_below_those_of_the_function(rig = cold()) {
        let eqn = rig.open_as_linux().start - 1;
        let (_, context) = rig.ring(eqn, 4);
        assert_eq!(rig.attempt_with(SW2HW_EQ, 0, eqn, &context), 0x05);
    }
    ReservedIndex: eq_beyond_those_of_the_function(rig = cold()) {
        let eqn = rig.open_as_linux().end;
        let (_, context) = rig.ring(eqn, 4);
        assert_eq!(rig.attempt_with(SW2HW_EQ, 0, eqn, &context), 0x05);
    }
    ReservedIndex: flow_counter_that_init_hca_left_off(rig = open()) {
        let mut qp = rig.prepare_qp(0x108, 1);
        rig.command_with(RST2INIT, qp.qpn, &qp.mailbox);
        qp.mailbox.put32(0, 1 << 20);
        assert_eq!(rig.attempt_with(INIT2RTR, 0, qp.qpn, &qp.mailbox), 0x05);
    }
    CommandParameter: restrictions_that_the_firmware_did_not_give(rig = open()) {
        assert_eq!(rig.attempt_with(MAD_DEMUX, 0, 1, &[1]), 0x03);
    }
    RegisterMap: pin_cleared_in_the_wrong_bar(rig = open()) {
        rig.write(rig.firmware.be64(0x20), 0);
    }
    EthernetPort: infiniband_settings_for_ethernet(rig = Rig::cold("cx2,port2=eth", 0)) {
        rig.open();
        assert_ne!(rig.attempt_with(SET_PORT, 0, 2, &[]), 0);
    }
    ManagementRequest: sm_info_passed_to_firmware(rig = open()) {
        let request = mad(class::LID_ROUTED, attribute::SM_INFO, 0, None);
        assert_ne!(rig.attempt_with(MAD_IFC, 0, 1, &request), 0);
    }
    MulticastChain: link_to_an_entry_not_yet_written(rig = open()) {
        let bucket = rig.command_with(MGID_HASH, 0, &[0xff; 16]);
        let entry = group([0xff; 16], &[0x108], GROUP_BUCKETS);
        assert_ne!(rig.attempt_with(WRITE_MCG, 0, bucket, &entry), 0);
    }
    MulticastChain: group_in_another_bucket(rig = open()) {
        let bucket = rig.command_with(MGID_HASH, 0, &[0xff; 16]);
        assert_ne!(rig.attempt_with(WRITE_MCG, 0, bucket ^ 1, &group([0xff; 16], &[0x108], 0)), 0);
    }
    InterruptVector: vector_that_does_not_exist(rig = open()) {
        let (_, mut context) = rig.ring(EQN + 1, 4);
        (context[2], context[23]) = (9, 128);
        assert_ne!(rig.attempt_with(SW2HW_EQ, 0, EQN + 1, &context), 0);
    }
    InterruptClear: clear_mask_swapped_twice(rig = open()) {
        let pin = rig.adapter[0x10];
        let register = rig.firmware.be64(0x20) + if pin < 32 { 4 } else { 0 };
        rig.doorbell(0, register, &(1u32 << (pin % 32)).to_le_bytes());
    }
}
