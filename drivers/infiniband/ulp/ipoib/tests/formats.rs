// SPDX-License-Identifier: GPL-2.0

//! Addresses and headers, in both directions.

use super::{gid, peer};
use crate::{
    address::{broadcast_group, HardwareAddress},
    header::{protocol, Content, InfiniBand, Terms},
    receive::{Filter, Verdict},
};
use ib_core::verbs::WorkCompletion;
use ib_wire::{Gid, Pkey, Qpn};
use kernel::prelude::*;
use kernel_ext::net::{Frame, LinkLayer, PacketType};

const OWN_QPN: Qpn = Qpn::from_low_bits(0x48);
const OTHER_QPN: Qpn = Qpn::from_low_bits(0x49);
const IPV4_GROUP: u128 = 0xff12_401b_ffff_0000_0000_0000_0f01_0203;
const IPV6_GROUP: u128 = 0xff12_601b_ffff_0000_0000_0001_ff00_0002;

fn group_address(group: u128) -> HardwareAddress {
    HardwareAddress::new(Qpn::MULTICAST, gid(group))
}

fn content(protocol: u16, payload: &[u8]) -> Content {
    InfiniBand::header(HardwareAddress::default(), protocol).content(payload)
}

/// A buffer that holds 16 bytes of IPv6, whether or not a route header came with them.
fn datagram(source: Gid, destination: Gid) -> [u8; 64] {
    let mut buffer = [0xee; 64];
    buffer[8..24].copy_from_slice(&source.0);
    buffer[24..40].copy_from_slice(&destination.0);
    buffer[40..44].copy_from_slice(&[0x86, 0xdd, 0, 0]);
    buffer
}

fn admit(buffer: &mut [u8], len: u32, source_qpn: Qpn, has_grh: bool) -> Verdict {
    let filter = Filter {
        qpn: OWN_QPN,
        guid: peer(1).guid(),
        broadcast: broadcast_group(Pkey::DEFAULT),
    };
    let work = WorkCompletion {
        byte_len: len,
        src_qp: source_qpn,
        has_grh,
        ..Default::default()
    };
    filter.admit(&work, buffer)
}

fn delivered(packet_type: PacketType) -> Verdict {
    Verdict::Deliver(Frame {
        bytes: 20..60,
        protocol: protocol::IPV6,
        packet_type,
        checksum_ok: false,
    })
}

#[kunit_tests(ironband_ipoib_formats)]
mod suite {
    use super::*;

    #[test]
    fn an_address_is_flags_qpn_and_gid() {
        let address = HardwareAddress::new(Qpn::from_low_bits(0x12_3456), peer(7));
        assert_eq!(address.as_bytes()[..4], [0, 0x12, 0x34, 0x56]);
        assert_eq!(address.as_bytes()[4..], peer(7).0);
    }

    #[test]
    fn terms_without_offloads_are_those_of_the_rfc() -> Result {
        for (offloads, extension) in [(false, &[0; 8]), (true, b"offload1")] {
            let terms = Terms {
                mtu: 65520,
                offloads,
            };
            let data = terms.to_private_data::<92>(OWN_QPN)?.0;
            assert_eq!(data[..8], [0, 0, 0, 0x48, 0, 0, 0xff, 0xf4]);
            assert_eq!(data[8..16], *extension);
            assert_eq!(Terms::parse(&data), Some(terms));
        }
        let of_stranger = Terms::parse(&[0x11; 92]).ok_or(EINVAL)?;
        assert!(!of_stranger.offloads);
        assert_eq!(Terms::parse(&[0; 92]), None);
        Ok(())
    }

    #[test]
    fn a_peers_flags_are_not_part_of_its_qpn() {
        let mut address = HardwareAddress::new(OTHER_QPN, peer(2));
        address.as_mut_bytes()[0] = 0x80;
        assert_eq!(address.destination(Pkey::DEFAULT), (peer(2), OTHER_QPN));
    }

    #[test]
    fn broadcast_names_the_partition_as_a_full_member() {
        let expected = group_address(0xff12_401b_8123_0000_0000_0000_ffff_ffff);
        assert_eq!(
            HardwareAddress::of_group(broadcast_group(Pkey(0x0123))),
            expected
        );
        assert_eq!(expected.as_bytes()[..4], [0, 0xff, 0xff, 0xff]);
    }

    #[test]
    fn multicast_goes_to_the_interfaces_own_partition() {
        let address = HardwareAddress::new(OTHER_QPN, gid(IPV4_GROUP));
        let expected = gid(0xff12_401b_8001_0000_0000_0000_0f01_0203);
        assert_eq!(
            address.destination(Pkey(0x8001)),
            (expected, Qpn::MULTICAST)
        );
    }

    #[test]
    fn only_ips_groups_are_listened_to() {
        let broadcast = broadcast_group(Pkey::DEFAULT);
        for group in [IPV4_GROUP, IPV6_GROUP] {
            assert_eq!(group_address(group).ip_group(broadcast), Some(gid(group)));
        }

        let other_scope = group_address(0xff15_401b_ffff_0000_0000_0000_0000_0001);
        let other_signature = group_address(0xff12_401c_ffff_0000_0000_0000_0000_0001);
        let other_qp = HardwareAddress::new(OTHER_QPN, gid(IPV4_GROUP));
        let port = HardwareAddress::new(Qpn::MULTICAST, peer(2));
        for address in [other_scope, other_signature, other_qp, port] {
            assert_eq!(address.ip_group(broadcast), None);
        }
    }

    #[test]
    fn a_link_header_ends_with_what_goes_on_the_wire() {
        let (first, second) = (group_address(IPV4_GROUP), group_address(IPV6_GROUP));
        let mut header = InfiniBand::header(first, protocol::ARP);
        assert_eq!(header.as_bytes()[..20], *first.as_bytes());
        InfiniBand::readdress(&mut header, second);
        assert_eq!(header.as_bytes()[..20], *second.as_bytes());
        assert_eq!(header.as_bytes()[20..], [0x08, 0x06, 0, 0]);
    }

    #[test]
    fn probes_are_told_from_data() {
        let mut ipv6 = [0; 41];
        (ipv6[6], ipv6[40]) = (58, 135);
        assert_eq!(content(protocol::IPV6, &ipv6), Content::Probe);
        assert_eq!(content(protocol::IPV6, &ipv6[..40]), Content::Data);
        assert_eq!(content(protocol::IPV4, &ipv6), Content::Data);
        ipv6[40] = 128;
        assert_eq!(content(protocol::IPV6, &ipv6), Content::Data);
        assert_eq!(content(protocol::ARP, &[]), Content::Probe);
        assert_eq!(content(0x88cc, &[]), Content::Foreign);
    }

    #[test]
    fn a_received_packet_gets_a_link_header_of_zeros() {
        let mut buffer = datagram(peer(2), peer(1));
        assert_eq!(
            admit(&mut buffer, 60, OTHER_QPN, true),
            delivered(PacketType::Host)
        );
        assert_eq!(buffer[20..40], [0; 20]);
        assert_eq!(buffer[40..45], [0x86, 0xdd, 0, 0, 0xee]);
    }

    #[test]
    fn the_route_header_gives_the_packet_type_if_there_is_one() {
        let (everyone, group) = (broadcast_group(Pkey::DEFAULT), gid(IPV6_GROUP));
        for (destination, has_grh, expected) in [
            (everyone, true, PacketType::Broadcast),
            (group, true, PacketType::Multicast),
            (group, false, PacketType::Host),
        ] {
            let verdict = admit(&mut datagram(peer(2), destination), 60, OTHER_QPN, has_grh);
            assert_eq!(verdict, delivered(expected));
        }
    }

    #[test]
    fn only_the_interfaces_own_multicast_is_an_echo() {
        let from = |port, qpn| admit(&mut datagram(peer(port), gid(IPV6_GROUP)), 60, qpn, true);
        assert_eq!(from(1, OWN_QPN), Verdict::Echo);
        assert_eq!(from(2, OWN_QPN), delivered(PacketType::Multicast));
        assert_eq!(from(1, OTHER_QPN), delivered(PacketType::Multicast));
    }

    #[test]
    fn an_impossible_length_is_malformed() {
        for len in [0, 43, 65, u32::MAX] {
            let verdict = admit(&mut datagram(peer(2), peer(1)), len, OTHER_QPN, false);
            assert_eq!(verdict, Verdict::Malformed);
        }
    }
}
