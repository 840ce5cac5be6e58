// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packets that find no receive request.

use std::time::Duration;

use super::rig::*;

#[test]
fn a_datagram_that_waits_is_counted_once() {
    let mut subnet = Subnet::cx3();
    subnet.ping();
    let Subnet { rig, a, b, .. } = &mut subnet;
    assert_eq!(rig.stats().starved_packets, 0);
    rig.send(a, b, b"late");
    rig.pass(Duration::from_millis(100));
    let payload = rig.receive(b);
    rig.pass(Duration::from_millis(100));
    assert_eq!(&rig.peek(payload), b"late");
    let stats = rig.stats();
    assert_eq!((stats.starved_packets, stats.starved_drops), (1, 0));
}

#[test]
fn a_datagram_that_waits_in_vain_is_counted_once() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    (0..3).for_each(|_| rig.send(a, b, b"lost"));
    rig.pass(Duration::from_secs(1));
    let stats = rig.stats();
    assert_eq!((stats.starved_packets, stats.starved_drops), (3, 3));
}

#[test]
fn without_patience_a_datagram_is_dropped_at_once() {
    let Subnet { rig, a, b, .. } = &mut Subnet::cx3();
    rig.fabric.drop_unposted();
    let dropped = rig.stats().rx_dropped;
    rig.send(a, b, b"lost");
    let payload = rig.receive(b);
    rig.send(a, b, b"next");
    assert_eq!(&rig.peek(payload), b"next");
    let stats = rig.stats();
    assert_eq!((stats.starved_packets, stats.rx_dropped - dropped), (1, 1));
}

#[test]
fn without_patience_an_unreliable_connection_loses_its_message() {
    let mut link = Connected::new(UNRELIABLE);
    link.rig.fabric.drop_unposted();
    link.send(b"lost");
    link.receive(4);
    link.rig.pass(Duration::from_secs(1));
    assert_eq!(link.at_b(), []);
    assert_eq!(link.rig.stats().starved_packets, 1);
}
