// SPDX-License-Identifier: MIT OR Apache-2.0

//! As much of IPoIB as answers ARP, and IPv4 pings that fit in one datagram.

use std::net::Ipv4Addr;

use crate::{fields::Fields, link::Gid};

/// That of every host's interface.
pub const QPN: u32 = 0x48;

const HEADER: usize = 4;
const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;

/// The start of a request for an InfiniBand link address, by an IPv4 address.
const ARP_REQUEST: [u8; 8] = [0, 32, 8, 0, 20, 4, 0, 1];
const ARP_REPLY: u16 = 2;
// Each is a link address, and then an IP address.
const SENDER: usize = 8;
const TARGET: usize = 32;
const LINK_ADDRESS: usize = 20;
const ARP_SIZE: usize = 56;

/// Version 4, without options.
const PLAIN_HEADER: u8 = 0x45;
const IP_HEADER: usize = 20;
const FRAGMENT_BITS: u16 = 0x3fff;
const ICMP: u8 = 1;
const ECHO_REQUEST: u8 = 8;
const ECHO_REPLY: u8 = 0;
const ECHO_HEADER: usize = 8;

pub struct Interface {
    pub address: Ipv4Addr,
    pub gid: Gid,
}

impl Interface {
    /// Both frames start with IPoIB's header.
    pub fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        let (header, packet) = frame.split_at_checked(HEADER)?;
        let answer = match header.be16(0) {
            ARP => self.answer_arp(packet.get(..ARP_SIZE)?),
            IPV4 if packet.len() >= IP_HEADER + ECHO_HEADER => self.answer_ping(packet),
            _ => None,
        };
        Some([header, &answer?].concat())
    }

    fn answer_arp(&self, request: &[u8]) -> Option<Vec<u8>> {
        let address = self.address.octets();
        if !request.starts_with(&ARP_REQUEST) || !request.ends_with(&address) {
            return None;
        }
        let mut reply = request.to_vec();
        reply.put16(6, ARP_REPLY);
        reply.put(TARGET, &request[SENDER..TARGET]);
        reply.put32(SENDER, QPN);
        reply.put(SENDER + 4, &self.gid);
        reply.put(SENDER + LINK_ADDRESS, &address);
        Some(reply)
    }

    fn answer_ping(&self, request: &[u8]) -> Option<Vec<u8>> {
        let (ip, echo) = request.split_at(IP_HEADER);
        let is_ping = (ip[0], ip[9], echo[0]) == (PLAIN_HEADER, ICMP, ECHO_REQUEST)
            && ip.be16(6) & FRAGMENT_BITS == 0
            && ip.ends_with(&self.address.octets());
        let is_intact = |bytes| internet_checksum::checksum(bytes) == [0, 0];
        if !is_ping || !is_intact(ip) || !is_intact(echo) {
            return None;
        }
        // Swapping the addresses leaves the header's checksum right.
        let mut reply = request.to_vec();
        reply[12..IP_HEADER].rotate_left(4);
        let echo = &mut reply[IP_HEADER..];
        echo.put(0, &[ECHO_REPLY, 0, 0, 0]);
        echo.put(2, &internet_checksum::checksum(echo));
        Some(reply)
    }
}
