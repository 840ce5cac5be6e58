// SPDX-License-Identifier: MIT OR Apache-2.0

//! The sending end.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{Datagram, FIRST, WANTS_ANSWER};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Sends `mib` MiB, and waits until the server has read them.
pub fn stream(server: SocketAddr, mib: u32) -> Result<()> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let block = vec![0x5a; 1 << 20];
    for _ in 0..mib {
        stream.write_all(&block)?;
    }
    stream.shutdown(Shutdown::Write)?;
    let mut answer = [0; 8];
    stream
        .read_exact(&mut answer)
        .context("the stream was not confirmed")?;
    let (sent, received) = (u64::from(mib) << 20, u64::from_be_bytes(answer));
    ensure!(received == sent, "{received} of {sent} bytes arrived");
    Ok(())
}

/// Sends `count` datagrams, one every `period`, and waits for an answer after each `window`.
pub fn datagrams(server: SocketAddr, count: u32, window: u32, period: Duration) -> Result<()> {
    let any: IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut datagram: Datagram = [0; size_of::<Datagram>()];
    let mut due = Instant::now();
    for sent in 1..=count {
        if !period.is_zero() {
            due += period;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let ends_window = sent % window == 0 || sent == count;
        datagram[0] =
            if sent == 1 { FIRST } else { 0 } | if ends_window { WANTS_ANSWER } else { 0 };
        socket.send(&datagram)?;
        if ends_window {
            let mut answer = [0; 4];
            socket
                .recv(&mut answer)
                .with_context(|| format!("no answer to datagram {sent}"))?;
            let received = u32::from_be_bytes(answer);
            ensure!(received == sent, "{received} of {sent} datagrams arrived");
            // The wait must not turn into a burst that catches up.
            due = Instant::now();
        }
    }
    Ok(())
}
