// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ports that can do both InfiniBand and Ethernet.

use super::rig::*;
use crate::{CardKind, control::PortState, fields::bit};

#[test]
fn an_auto_port_suggests_ethernet_and_senses_only_through_a_cable() {
    let mut rig = Rig::cold("cx3,port1=auto", 0);
    rig.fabric.plug("a", 1, false).unwrap();
    rig.start_firmware();
    assert!(bit(rig.capabilities.be64(0x40), 55));
    let types = [1, 2].map(|port| rig.query::<1>(QUERY_PORT, port)[0]);
    assert_eq!(types, [0b1_1011, 0b11]);
    assert_eq!(rig.command(SENSE_PORT, 1, 0), 0);
    rig.fabric.plug("a", 1, true).unwrap();
    rig.settle();
    assert_eq!(rig.command(SENSE_PORT, 1, 0), 1);
}

#[test]
fn a_driver_may_overrule_a_suggestion_but_not_the_cable() {
    let mut rig = Rig::cold("cx3,port1=auto,port2=eth", 0);
    rig.open();
    for port in [1, 2] {
        rig.command_with(SET_PORT, port.into(), &[]);
        rig.create_qp(SPECIAL_QPS + u32::from(port) - 1, port);
        rig.command(INIT_PORT, port.into(), 0);
    }
    let ports = rig.fabric.ports("a").unwrap();
    let states = [ports[0].state, ports[1].state];
    assert_eq!(states, [PortState::Init, PortState::Down]);
    rig.assert_no_rule_broken();
}

#[test]
fn only_connectx_3_has_auto_ports() {
    let text = "cx3,port1=eth,port2=auto";
    assert_eq!(text.parse::<CardKind>().unwrap().to_string(), text);
    for text in ["cx2,port1=auto", "arbel,port1=auto", "cx3,port3=auto"] {
        assert!(text.parse::<CardKind>().is_err(), "{text}");
    }
}
