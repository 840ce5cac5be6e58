// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pings to many peers.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, UdpSocket},
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

use crate::client::TIMEOUT;

/// How many go out before their answers are waited for.
const WINDOW: usize = 32;
const ECHO_REQUEST: u8 = 8;

/// Sends `count` pings, in turn to `peers` addresses from `first` on. Each must be answered.
pub fn spread(first: IpAddr, peers: u32, count: u32) -> Result<()> {
    let (IpAddr::V4(first), 1..) = (first, peers) else {
        bail!("pings need an IPv4 address, and a peer");
    };
    // The kernel fills in the checksum and the identifier of such a socket's pings.
    let socket = socket(
        AddressFamily::Inet,
        SockType::Datagram,
        SockFlag::empty(),
        SockProtocol::Icmp,
    );
    let socket = UdpSocket::from(socket.context("see net.ipv4.ping_group_range")?);
    socket.set_read_timeout(Some(TIMEOUT))?;

    let mut open = HashSet::new();
    for start in (0..count).step_by(WINDOW) {
        for nth in (start..count).take(WINDOW) {
            let peer = Ipv4Addr::from_bits(first.to_bits().wrapping_add(nth % peers));
            let [.., high, low] = nth.to_be_bytes();
            socket.send_to(&[ECHO_REQUEST, 0, 0, 0, 0, 0, high, low], (peer, 0))?;
            open.insert((IpAddr::from(peer), [high, low]));
        }
        while !open.is_empty() {
            let mut answer = [0; 8];
            let outcome = socket.recv_from(&mut answer);
            let (_, peer) = outcome.with_context(|| format!("no answer to {open:?}"))?;
            let [.., high, low] = answer;
            ensure!(
                open.remove(&(peer.ip(), [high, low])),
                "{} answers unasked",
                peer.ip()
            );
        }
    }
    Ok(())
}
