// SPDX-License-Identifier: MIT OR Apache-2.0

//! The switch, the agents and the links, as a subnet manager sees them.

use std::time::Duration;

use super::rig::*;
use crate::{
    agent::{attribute, class, method},
    control::{PhysicalState, PortState},
    link::{Datagram, PERMISSIVE_LID},
};

fn states(rig: &mut Rig, port: usize) -> (PortState, PhysicalState) {
    let status = rig.fabric.ports("a").unwrap()[port - 1];
    (status.state, status.physical_state)
}

fn set_port_info(info: &[u8; 64]) -> [u8; 256] {
    mad(class::LID_ROUTED, attribute::PORT_INFO, 0, Some(info))
}

#[test]
fn a_directed_route_passes_the_switch_and_the_card_answers_nothing_itself() {
    let Subnet { rig, qp0, .. } = &mut Subnet::cx3();
    let mut far = rig.create_qp(SPECIAL_QPS + 1, 2);
    let (request, reply) = (rig.receive(&mut far), rig.receive(qp0));
    rig.send_smp(
        qp0,
        PERMISSIVE_LID,
        &directed(&[1, 2], attribute::NODE_INFO, 0, None),
    );
    let mut smp: [u8; 256] = rig.peek(request);
    assert_eq!(
        (smp[6], smp[193]),
        (2, 1),
        "the hop pointer and the return path"
    );
    assert!(rig.poll(&mut qp0.cq).is_empty());

    smp = rig.ask_card(2, &smp);
    smp[4] |= 0x80;
    rig.send_smp(&mut far, PERMISSIVE_LID, &smp);
    smp = rig.peek(reply);
    assert_eq!(
        (smp[6], smp.be64(64 + 20), smp[64 + 36]),
        (1, 0x0002_c903_0000_0102, 2)
    );
}

#[test]
fn a_pulled_cable_raises_an_event_and_a_trap_that_repeats_until_repressed() {
    let Subnet { rig, qp0, .. } = &mut Subnet::cx3();
    let buffer = rig.receive(qp0);
    (0..3).for_each(|_| _ = rig.receive(qp0));
    rig.fabric.plug("a", 2, false).unwrap();
    rig.settle();
    assert_eq!(states(rig, 2), (PortState::Down, PhysicalState::Polling));
    assert!(
        rig.events()
            .iter()
            .map(|event| (event[1], event[3], event[12] >> 4))
            .eq([(0x09, 1, 2)])
    );
    let mut trap: [u8; 256] = rig.peek(buffer);
    assert_eq!(
        (trap[3], trap.be16(64 + 4), trap.be16(64 + 10)),
        (method::TRAP, 128, SWITCH_LID)
    );

    rig.wait(Duration::from_secs(1));
    assert_eq!(rig.poll(&mut qp0.cq).len(), 2);
    trap[3] = method::TRAP_REPRESS;
    rig.send_smp(qp0, SWITCH_LID, &trap);
    rig.wait(Duration::from_secs(1));
    assert!(rig.poll(&mut qp0.cq).is_empty());

    rig.fabric.plug("a", 2, true).unwrap();
    rig.settle();
    assert_eq!(states(rig, 2), (PortState::Init, PhysicalState::LinkUp));
}

#[test]
fn a_port_joins_a_managed_subnet_once_its_driver_is_quiet_or_runs_the_manager() {
    let Subnet { rig, .. } = &mut Subnet::cx3();
    let reopen = |rig: &mut Rig| {
        rig.command(CLOSE_PORT, 2, 0);
        rig.command(INIT_PORT, 2, 0);
        for _ in 0..4 {
            rig.wait(Duration::from_millis(400));
            rig.command(NOP, 0, 0);
        }
        assert_eq!(states(rig, 2), (PortState::Down, PhysicalState::Polling));
    };
    reopen(rig);
    rig.wait(Duration::from_millis(500));
    assert_eq!(states(rig, 2).0, PortState::Init);
    reopen(rig);
    rig.command_with(SET_PORT, 2, &[0, 0, 0, 0, 0, 0, 0, 2]);
    assert_eq!(states(rig, 2).0, PortState::Init);
}

#[test]
fn no_data_passes_a_port_that_is_not_active() {
    let mut subnet = Subnet::cx3();
    subnet
        .rig
        .ask_card(2, &set_port_info(&port_info(lid(2), 1)));
    assert_eq!(states(&mut subnet.rig, 2).0, PortState::Init);
    subnet.ping();
    assert_eq!(
        (
            subnet.rig.poll(&mut subnet.a.cq).len(),
            subnet.rig.poll(&mut subnet.b.cq).len()
        ),
        (1, 0)
    );
    let refusal = subnet
        .rig
        .ask_card(2, &set_port_info(&port_info(lid(2), 4)));
    assert_eq!(refusal.be16(4), 0x1c, "Init to Active skips Armed");
}

#[test]
fn only_connectx_3_reports_a_new_lid() {
    for (card, expected) in [("cx3", vec![(0x1d, 0x15, 2, 9, 0b100)]), ("cx2", vec![])] {
        let Subnet { rig, .. } = &mut Subnet::new(card, 0);
        rig.ask_card(2, &set_port_info(&port_info(9, 0)));
        let events = rig.events();
        assert!(
            events
                .iter()
                .map(|event| (event[1], event[3], event[7], event.be16(10), event.be32(12)))
                .eq(expected)
        );
    }
}

#[test]
fn a_new_capability_comes_to_the_driver_as_a_trap_from_lid_zero() {
    let Subnet { rig, qp0, .. } = &mut Subnet::cx3();
    let buffer = rig.receive(qp0);
    rig.command_with(SET_PORT, 1, &[0, 0, 0, 0, 0, 0, 0, 2]);
    let trap: [u8; 256] = rig.peek(buffer);
    assert_eq!(
        (
            rig.poll(&mut qp0.cq)[0].be16(14),
            trap.be16(64 + 4),
            trap[64 + 19] & 2
        ),
        (0, 144, 2)
    );
}

#[test]
fn a_wrong_m_key_gets_no_answer() {
    let Subnet { rig, .. } = &mut Subnet::cx3();
    let mut info = port_info(lid(1), 0);
    info.put64(0, 0x5ec7e7);
    rig.ask_card(1, &set_port_info(&info));
    assert_eq!(rig.attempt_with(MAD_IFC, 0, 1, &set_port_info(&info)), 0x30);
    assert_eq!(rig.attempt_with(MAD_IFC, 1, 1, &set_port_info(&info)), 0);
    rig.assert_no_rule_broken();
}

#[test]
fn port_counters_count_words_and_clear() {
    let mut subnet = Subnet::cx3();
    subnet.ping();
    let read = |rig: &mut Rig, value| {
        let reply = rig.ask_card(2, &mad(class::PERFORMANCE, 0x12, 0, value));
        (reply.be32(64 + 28), reply.be32(64 + 36))
    };
    assert_eq!(read(&mut subnet.rig, None), ((8 + 12 + 8 + 4 + 4) / 4, 1));
    assert_eq!(read(&mut subnet.rig, Some(&[0, 2, 0x80, 0])), (9, 0));
}

#[test]
fn an_ethernet_port_says_so_and_gets_no_link() {
    for (card, types) in [
        ("cx3,port2=eth", [0x03, 0x0b]),
        ("cx2,port2=eth", [0x01, 0x02]),
    ] {
        let mut rig = Rig::cold(card, 0);
        rig.open();
        assert_eq!(
            [1, 2].map(|port| rig.query::<1>(QUERY_PORT, port)[0]),
            types
        );
        (1..=2).for_each(|port| _ = rig.command(INIT_PORT, port, 0));
        assert_eq!(
            [1, 2].map(|port| states(&mut rig, port).0),
            [PortState::Init, PortState::Down]
        );
    }
}

#[test]
fn connectx_2_refuses_eight_lanes_at_the_largest_mtu() {
    let mut rig = Rig::cold("cx2", 0);
    rig.open();
    assert_eq!(
        [0x80, 0x40].map(|lanes| rig.attempt_with(SET_PORT, 0, 1, &[0, 0x60, 0x50, lanes])),
        [0x40, 0]
    );
    rig.assert_no_rule_broken();
}

#[test]
fn no_management_packet_upsets_the_switch_or_the_card() {
    let Subnet { rig, qp0, .. } = &mut Subnet::cx3();
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..5000 {
        let mut smp = [0; 256];
        random.fill(&mut smp);
        let class =
            [class::LID_ROUTED, class::DIRECTED_ROUTE, class::PERFORMANCE][random.usize(..3)];
        smp.put(0, &[1, class, 1, random.u8(1..=2)]);
        smp.put(6, &[random.u8(..3), random.u8(..3)]);
        smp.put16(16, random.u16(0x10..0x1e));
        smp.put32(20, random.u32(..) >> random.u32(..32));
        // With an M_Key set, the rest would be refused unread.
        smp.put64(64, 0);
        smp.put32(32, u32::MAX);
        let wqe = rig.special_wqe(Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID), &smp);
        rig.send_wqe(qp0, &wqe);
        rig.attempt_with(MAD_IFC, 0, 2, &smp);
        rig.events();
    }
    rig.assert_no_rule_broken();
}
