// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rules of ICM, MTTs and memory keys.

use super::{cold, open, reset};
use crate::tests::rig::*;

const PROTECTION_ERROR: u8 = 0x04;
const CHUNK_PAGES: u32 = (CHUNK / PAGE) as u32;

/// Sends eight bytes under `key`, which has to fail.
fn send_with_key(Subnet { rig, a, b, .. }: &mut Subnet, key: u32, address: u64) {
    rig.send_wqe(
        a,
        &[addressed(SEND, a, b), segment(8, key, address)].concat(),
    );
    assert_eq!(rig.poll(&mut a.cq)[0][27], PROTECTION_ERROR);
    assert_eq!(
        rig.stats().tx_packets,
        8,
        "only the SMPs that set up the switch"
    );
}

fn second_region(rig: &mut Rig, change: impl FnOnce(&mut [u8; 64])) -> u32 {
    let mut entry = region(MPT + 1);
    change(&mut entry);
    rig.command_with(SW2HW_MPT, MPT + 1, &entry);
    (MPT + 1) << 8
}

cases! {
    IcmChunk: chunk_not_aligned_to_its_size(rig = reset()) {
        let entry = u128::from((rig.allocate(4 * PAGE) + PAGE) | 1);
        assert_ne!(rig.attempt_with(MAP_FA, 0, 1, &entry.to_be_bytes()), 0);
    }
    IcmChunk: too_many_chunks(rig = reset()) {
        assert_ne!(rig.attempt_with(MAP_FA, 0, 257, &[]), 0);
    }
    FirmwarePages: one_page_short(rig = reset()) {
        let pages = rig.query::<2>(QUERY_FW, 0).be16(0);
        rig.lend(MAP_FA, u64::from(pages) - 1);
        assert_ne!(rig.attempt(RUN_FW, 0, 0, 0), 0);
    }
    IcmUnmapped: qp_in_a_chunk_that_is_not_mapped(rig = open()) {
        let qp = rig.prepare_qp(0x7ff, 1);
        assert_eq!(rig.attempt_with(RST2INIT, 0, qp.qpn, &qp.mailbox), 0x0c);
    }
    IcmUnmapped: reserved_entries_not_mapped(rig = cold()) {
        let parameters = rig.prepare_hca();
        rig.command(UNMAP_ICM, CHUNK_PAGES, icm_base(CQC));
        assert_eq!(rig.attempt_with(INIT_HCA, 0, 0, &parameters), 0x0c);
    }
    IcmInUse: chunk_unmapped_under_a_qp(rig = open()) {
        let qpn = CHUNK as u32 / u32::from(rig.capabilities.be16(0x82));
        rig.map_chunk(icm_base(QPC) + CHUNK);
        rig.create_qp(qpn + 0x88, 1);
        assert_ne!(rig.attempt(UNMAP_ICM, 0, CHUNK_PAGES, icm_base(QPC) + CHUNK), 0);
    }
    IcmCanary: firmware_page_reused_early(rig = cold()) {
        let area = rig.start_firmware();
        rig.poke(area + PAGE, &[0; PAGE as usize]);
        rig.attempt(UNMAP_FA, 0, 0, 0);
    }
    IcmCanary: context_page_reused_early(rig = open()) {
        rig.map_chunk(icm_base(QPC) + CHUNK);
        rig.poke(rig.chunks.last().unwrap().1, &[0; PAGE as usize]);
        rig.attempt(UNMAP_ICM, 0, CHUNK_PAGES, icm_base(QPC) + CHUNK);
    }
    MttRange: reserved_mtt(rig = open()) {
        let (cq, mut context) = rig.cq_context(0x108, 4);
        context.put64(24, 8);
        assert_ne!(rig.attempt_with(SW2HW_CQ, 0, cq.number, &context), 0);
    }
    MttRange: mtt_address_with_the_table_base(rig = open()) {
        let (cq, mut context) = rig.cq_context(0x108, 4);
        let absolute = context.be64(24) + icm_base(MTT);
        context.put64(24, absolute);
        assert_ne!(rig.attempt_with(SW2HW_CQ, 0, cq.number, &context), 0);
    }
    MttPresent: mtt_freed_under_a_qp(Subnet { rig, a, b, .. } = Subnet::cx3()) {
        rig.poke(rig.table(MTT) + a.mailbox.be64(8 + 200), &[0; 8]);
        rig.send(a, b, b"lost");
        assert_eq!(rig.event_kinds(), [0x05]);
    }
    RegionFormat: page_size_less_twelve(rig = open()) {
        let mut entry = region(MPT + 1);
        entry[2] &= !2;
        assert_ne!(rig.attempt_with(SW2HW_MPT, 0, MPT + 1, &entry), 0);
    }
    RegionFormat: key_not_rotated(rig = open()) {
        assert_ne!(rig.attempt_with(SW2HW_MPT, 0, MPT + 1, &region((MPT + 1) << 8)), 0);
    }
    MemoryKey: key_with_stale_high_bits(subnet = Subnet::cx3()) {
        send_with_key(subnet, KEY | 1, subnet.rig.inbox);
    }
    MemoryKey: key_of_another_pd(subnet = Subnet::cx3()) {
        let key = second_region(&mut subnet.rig, |entry| entry.put32(12, PD + 1));
        send_with_key(subnet, key, subnet.rig.inbox);
    }
    MemoryKey: one_byte_past_the_end(subnet = Subnet::cx3()) {
        let address = subnet.rig.inbox;
        let key = second_region(&mut subnet.rig, |entry| entry.put64(24, address + 7));
        send_with_key(subnet, key, address);
    }
    MemoryKey: receive_into_a_read_only_region(Subnet { rig, a, b, .. } = Subnet::cx3()) {
        let key = second_region(rig, |entry| entry[2] &= !8);
        rig.post_scatter_list(b, &[segment(100, key, rig.outbox), segment(0, 0x100, 0)].concat());
        rig.send(a, b, b"lost");
        assert_eq!(rig.poll(&mut b.cq)[0][27], PROTECTION_ERROR);
    }
    MemoryKey: edit_in_icm_without_sync_tpt(subnet = Subnet::cx3()) {
        let rig = &mut subnet.rig;
        let entry = rig.table(DMPT) + u64::from(MPT) * u64::from(rig.capabilities.be16(0x92));
        assert_eq!(rig.attempt(HW2SW_MPT, 1, MPT, 0), 0);
        rig.poke(entry, &[0]);
        send_with_key(subnet, KEY, subnet.rig.inbox);
    }
    ReservedLkey: reserved_key_on_a_user_qp(subnet = Subnet::cx3()) {
        subnet.a = subnet.rig.prepare_qp(0x10a, 1);
        subnet.a.mailbox[8 + 11] = 0;
        subnet.rig.start_qp(&subnet.a);
        send_with_key(subnet, subnet.rig.capabilities.be32(0x98), subnet.rig.inbox);
    }
}
