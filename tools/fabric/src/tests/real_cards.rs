// SPDX-License-Identifier: MIT OR Apache-2.0

//! The values and features that the models have from real cards.

use super::rig::*;
use crate::{
    agent::{attribute, class},
    fields::bit,
};

#[test]
fn connectx_asks_for_the_memory_of_a_real_card() {
    /// That of Linux's default tables.
    const ICM_SIZE: u64 = 4424 << 20;
    for card in ["cx2", "cx3"] {
        let mut rig = Rig::cold(card, 0);
        rig.start_firmware();
        assert_eq!(4 * rig.firmware.be16(0), 6168);
        let auxiliary_kib = 4 * rig.command(SET_ICM_SIZE, 0, ICM_SIZE);
        assert!(auxiliary_kib.abs_diff(8900) < 20, "{auxiliary_kib}");
        let entry_sizes = [0x80, 0x82, 0x84, 0x86, 0x88, 0x8a, 0x8c];
        let entry_sizes = entry_sizes.map(|offset| rig.capabilities.be16(offset));
        assert_eq!(entry_sizes, [32, 256, 1, 64, 128, 128, 128]);
    }
}

#[test]
fn only_connectx_3_has_the_newer_features() {
    for (card, has_them) in [("cx2", false), ("cx3", true)] {
        let mut rig = Rig::cold(card, 0);
        rig.open();
        let flags = [16, 17, 41, 42, 48].map(|flag| bit(rig.capabilities.be64(0x40), flag));
        assert_eq!(flags, [has_them; 5]);
        let extensions = if has_them { 0xec2 } else { 0x8c0 };
        assert_eq!(rig.capabilities.be32(0x94), extensions);
        assert_eq!(rig.capabilities.be16(0x26) == 1024, has_them);
        assert_eq!(rig.capabilities.be32(0xb0) == 1, has_them);
        assert_eq!(rig.firmware[0x28] == 1 << 6, has_them);
        assert_eq!(rig.attempt(QUERY_FUNC, 0, 0, 0) == 0, has_them);
        assert_eq!(rig.attempt(MAD_DEMUX, 2, 1, 0) == 0, has_them);
        assert_eq!(rig.attempt(MAD_DEMUX, 0, 1, rig.outbox) == 0, has_them);
        rig.assert_no_rule_broken();
    }
}

#[test]
fn with_system_eqs_only_the_reserved_doorbell_pages_are_refused() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open_as_linux();
    let first = rig.query::<12>(QUERY_FUNC, 0)[11];
    for (page, is_free) in [(first - 1, false), (first, true)] {
        let (cq, mut context) = rig.cq_context(0x108, 4);
        context.put16(14, page.into());
        assert_eq!(
            rig.attempt_with(SW2HW_CQ, 0, cq.number, &context) == 0,
            is_free
        );
    }
}

#[test]
fn a_flow_counter_counts_the_packets_of_its_qps() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open_as_linux();
    let mut subnet = Subnet::around(rig);
    for (qp, counter) in [(&mut subnet.a, 5), (&mut subnet.b, 6)] {
        qp.mailbox.put32(0, 1 << 20);
        qp.mailbox[8 + 28] = counter;
        subnet.rig.command_with(RTS2RTS, qp.qpn, &qp.mailbox);
    }
    (0..3).for_each(|_| subnet.ping());
    let mut read = |modifier| {
        let out: [u8; 48] = subnet.rig.query(QUERY_IF_STAT, modifier);
        [16, 24, 32, 40].map(|offset| out.be64(offset))
    };
    assert_eq!(read(5), [0, 0, 3, 3 * 38]);
    assert_eq!(read(6 | (1 << 31)), [3, 3 * 38, 0, 0]);
    assert_eq!(read(6), [0; 4]);
}

#[test]
fn a_group_of_another_protocol_gets_no_packet() {
    const GID: [u8; 16] = [0xff; 16];
    for (protocol, deliveries) in [(0, 1), (1, 0)] {
        let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
        let mut entry = group(GID, &[b.qpn], 0);
        entry[4] = protocol << 6;
        let bucket = rig.command_with(MGID_HASH, 0, &GID);
        rig.command_with(WRITE_MCG, bucket, &entry);
        rig.receive(b);
        let mut wqe = [addressed(SEND, a, b), inline(b"all")].concat();
        wqe[21] = 0x80;
        wqe.put16(22, GROUP_LID);
        wqe.put(32, &GID);
        wqe.put32(48, 0xff_ffff);
        rig.send_wqe(a, &wqe);
        assert_eq!(rig.poll(&mut b.cq).len(), deliveries);
    }
}

#[test]
fn connectx_3_trains_at_fdr_unless_that_is_disabled() {
    let port_info = |rig: &mut Rig, new: Option<&[u8]>| {
        let reply = rig.ask_card(2, &mad(class::LID_ROUTED, attribute::PORT_INFO, 0, new));
        let info: [u8; 64] = reply.array(64);
        (bit(info.be32(20), 14), info[35] >> 4, info[62] >> 4)
    };
    assert_eq!(
        port_info(&mut Subnet::new("cx2", 0).rig, None),
        (false, 4, 0)
    );
    let Subnet { rig, .. } = &mut Subnet::cx3();
    assert_eq!(port_info(rig, None), (true, 4, 1));
    let mut retrain = [0; 64];
    (retrain[33], retrain[63]) = (0x20, 30);
    port_info(rig, Some(&retrain));
    assert_eq!(port_info(rig, None), (true, 4, 0));
}

#[test]
fn a_table_that_went_with_a_shorter_one_may_still_be_unmapped_once() {
    let mut rig = Rig::cold("cx3", 0);
    rig.prepare_hca();
    let (first, pages) = (icm_base(QPC), (CHUNK / PAGE) as u32);
    rig.map_chunk(first + CHUNK);
    rig.command(UNMAP_ICM, 2 * pages, first);
    rig.command(UNMAP_ICM, pages, first + CHUNK);
    rig.assert_no_rule_broken();
    assert_ne!(rig.attempt(UNMAP_ICM, 0, pages, first + CHUNK), 0);
}

#[test]
fn connectx_3_counts_failures_by_port() {
    const FLUSHED_RECEIVES: usize = 0x20;
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    for (qp, requests) in [(a, 1), (b, 2)] {
        for _ in 0..requests {
            rig.receive(qp);
        }
        rig.command(TO_ERROR, qp.qpn, 0);
    }
    let flushed = [0, 1, 2].map(|port| rig.query::<64>(DIAG_RPRT, port).be32(FLUSHED_RECEIVES));
    assert_eq!(flushed, [3, 1, 2]);
}
