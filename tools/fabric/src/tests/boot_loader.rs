// SPDX-License-Identifier: MIT OR Apache-2.0

//! What iPXE's driver does with a ConnectX, and Linux's does not.

use std::time::Duration;

use super::rig::*;

fn vendor(rig: &mut Rig) -> u16 {
    let mut id = [0; 2];
    rig.card().host().read_config(0, &mut id);
    u16::from_le_bytes(id)
}

#[test]
fn the_vendor_id_says_when_a_reset_is_over() {
    let mut rig = Rig::cold("cx3", 0);
    rig.start_reset();
    assert_eq!(vendor(&mut rig), 0xffff);
    rig.wait(Duration::from_secs(1));
    assert_eq!(vendor(&mut rig), 0x15b3);
    rig.assert_no_rule_broken();
}

#[test]
fn a_reset_without_the_semaphores_is_reported_but_happens() {
    let mut rig = Rig::cold("cx3", 0);
    rig.write(RESET, 0x0100_0001);
    assert_eq!((vendor(&mut rig), rig.stats().violations), (0xffff, 1));
}

#[test]
fn a_port_senses_what_it_is_set_to() {
    let mut rig = Rig::cold("cx3,port2=eth", 0);
    rig.start_firmware();
    assert_eq!([1, 2].map(|port| rig.command(SENSE_PORT, port, 0)), [1, 2]);
}

#[test]
fn the_tables_for_rdma_reads_and_srqs_may_be_left_out() {
    let mut rig = Rig::cold("cx3", 0);
    let mut parameters = rig.prepare_hca();
    parameters.put64(0x90, 0);
    parameters[0x4f] = rig.capabilities[0x14] >> 4;
    rig.command_with(INIT_HCA, 0, &parameters);
}

#[test]
fn write_mtt_takes_an_offset_in_the_table() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open();
    let offset = 8 * PAGE;
    rig.command_with(
        WRITE_MTT,
        1,
        &[offset, 0, 0x1234_5001].map(u64::to_be_bytes).concat(),
    );
    assert_eq!(rig.peek::<8>(rig.table(MTT) + offset).be64(0), 0x1234_5001);
}

#[test]
fn a_region_may_cover_every_address() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    let mut entry = region(MPT + 1);
    entry.put64(24, 0);
    entry.put32(40, 1 << 22);
    rig.command_with(SW2HW_MPT, MPT + 1, &entry);
    let mut gathered = rig.gathered(b"far");
    gathered.put32(4, (MPT + 1) << 8);
    let payload = rig.receive(b);
    rig.send_wqe(a, &[addressed(SEND, a, b), gathered].concat());
    assert_eq!(&rig.peek(payload), b"far");
}
