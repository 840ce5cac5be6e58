// SPDX-License-Identifier: MIT OR Apache-2.0

use std::time::Duration;

use super::{ipoib::Interface, *};
use crate::{
    agent::{attribute, class, method},
    fields::Fields,
    link::{Datagram, PERMISSIVE_LID},
};

/// A leaf, and the port above it.
struct Rig {
    leaf: Leaf,
    above: Port,
    now: Instant,
}

impl Rig {
    fn new(hosts: u16) -> Self {
        let mut above = Port::new(1, 0);
        above.open = true;
        let mut leaf = Leaf::for_hosts(hosts).pop().unwrap();
        assert!(leaf.train_links(&mut above));
        let now = Instant::now();
        Self { leaf, above, now }
    }

    /// Returns what has come up.
    fn settle(&mut self) -> Vec<Packet> {
        while self.leaf.run(&mut self.above, self.now, &mut |_| ()) {}
        let lanes = &mut self.above.inbound;
        lanes
            .management
            .drain(..)
            .chain(lanes.data.drain(..))
            .collect()
    }
}

#[test]
fn a_directed_route_finds_the_last_host_behind_the_last_leaf() {
    assert_eq!(Leaf::for_hosts(1000).len(), 16);
    let mut rig = Rig::new(1000);
    let mut smp = [0; 256];
    smp.put(0, &[1, class::DIRECTED_ROUTE, 1, method::GET, 0, 0, 1, 2]);
    smp.put16(16, attribute::NODE_DESCRIPTION);
    smp.put32(32, u32::MAX);
    smp.put(129, &[1, 41]);
    rig.above
        .transmit(Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID).packet(&smp));
    let replies = rig.settle();
    let (_, reply) = replies[0].datagram().unwrap();
    assert!(reply[64..].starts_with(b"Ironband host 1000\0"));
    assert_eq!((reply.be16(4), reply[6]), (0x8000, 1));
    assert_eq!(rig.leaf.deadline(), None);
}

#[test]
fn a_host_asks_to_join_until_it_is_accepted() {
    let (mut membership, port) = (membership::Membership::default(), Port::new(1, 0));
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let request = membership.ask_if_due(&port, start).unwrap();
    let mut answer = crate::agent::Mad::from_payload(request.datagram().unwrap().1).unwrap();
    answer.0[3] = method::GET_RESPONSE;
    answer.0.put32(88, 0xb1b);
    answer.0.put16(4, 0x200);
    membership.take_answer(&answer);
    assert!(membership.ask_if_due(&port, start + second).is_none());
    assert!(membership.ask_if_due(&port, start + 10 * second).is_some());

    answer.0.put16(4, 0);
    membership.take_answer(&answer);
    assert_eq!(membership.qkey(), Some(0xb1b));
    assert!(membership.ask_if_due(&port, start + 60 * second).is_none());
}

#[test]
fn only_a_whole_ping_to_its_own_address_is_answered() {
    let interface = |number| Interface {
        address: host_address(number),
        gid: [0; 16],
    };
    let ping = [
        &[8, 0, 0, 0][..],
        &[
            0x45, 0, 0, 28, 0, 0, 0, 0, 64, 1, 0xf0, 0xe5, 192, 0, 2, 1, 198, 18, 1, 232,
        ],
        &[8, 0, 0xf7, 0xfc, 0, 1, 0, 2],
    ]
    .concat();
    let reply = interface(488).answer(&ping).unwrap();
    assert_eq!(
        reply[16..],
        [198, 18, 1, 232, 192, 0, 2, 1, 0, 0, 0xff, 0xfc, 0, 1, 0, 2]
    );
    assert_eq!(interface(489).answer(&ping), None);
    for len in 0..ping.len() {
        assert_eq!(interface(488).answer(&ping[..len]), None);
    }
    for index in 4..ping.len() {
        let mut damaged = ping.clone();
        damaged[index] ^= 4;
        assert_eq!(interface(488).answer(&damaged), None);
    }
}
