// SPDX-License-Identifier: MIT OR Apache-2.0

//! The sending end.

use std::{
    io::{self, Read, Write},
    mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket},
    panic::resume_unwind,
    sync::mpsc::{self, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};

use crate::{Datagram, FIRST, WANTS_ANSWER, checked};

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// By so many MiB a stream has filled every queue on its way.
const FULL_SPEED_MIB: u64 = 16;

/// Has `write` send and count some bytes, and waits until the server has read them.
fn send(server: SocketAddr, write: impl FnOnce(&mut TcpStream) -> io::Result<u64>) -> Result<()> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let sent = write(&mut stream)?;
    stream.shutdown(Shutdown::Write)?;
    let mut answer = [0; 8];
    stream
        .read_exact(&mut answer)
        .context("the stream was not confirmed")?;
    let received = u64::from_be_bytes(answer);
    ensure!(received == sent, "{received} of {sent} bytes arrived whole");
    Ok(())
}

pub fn checked(server: SocketAddr, bytes: u32) -> Result<()> {
    send(server, |stream| {
        checked::write(stream, bytes as usize).map(|()| bytes.into())
    })
}

/// Sends `mib` MiB that cost nothing to make.
pub fn stream(server: SocketAddr, mib: u32) -> Result<()> {
    stream_while(server, |sent| sent < mib.into())
}

/// Sends one MiB after another, for as long as `goes_on` says so of their count.
fn stream_while(server: SocketAddr, mut goes_on: impl FnMut(u64) -> bool) -> Result<()> {
    let block = vec![0x5a; 1 << 20];
    send(server, |stream| {
        let mut sent = 0;
        while goes_on(sent) {
            stream.write_all(&block)?;
            sent += 1;
        }
        Ok(sent << 20)
    })
}

/// Runs `work` while a stream is at full speed.
pub fn beside_stream<T>(server: SocketAddr, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (announce, announced) = mpsc::channel();
    let (working, work_ends) = mpsc::channel::<()>();
    let sender = thread::spawn(move || {
        stream_while(server, |sent| {
            (sent != FULL_SPEED_MIB || announce.send(()).is_ok())
                && work_ends.try_recv() == Err(TryRecvError::Empty)
        })
    });
    let outcome = announced.recv().map(|()| work());
    drop(working);
    sender.join().unwrap_or_else(|p| resume_unwind(p))?;
    outcome?
}

/// Sends `mib` MiB over four connections at once.
pub fn streams(server: SocketAddr, mib: u32) -> Result<()> {
    thread::scope(|scope| {
        let senders = [0, 1, 2, 3].map(|nth| scope.spawn(move || stream(server, (mib + nth) / 4)));
        senders
            .into_iter()
            .try_for_each(|sender| sender.join().unwrap_or_else(|p| resume_unwind(p)))
    })
}

/// How datagrams are sent.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How many go to the kernel in one call, for it to cut apart.
    pub burst: u32,
    /// After how many an answer is waited for: a multiple of `burst`.
    pub window: Option<u32>,
    /// From one call to the next.
    pub period: Duration,
}

/// Sends `count` datagrams. Returns how long each window took, with its answer.
pub fn datagrams(server: SocketAddr, count: u32, pace: Pace) -> Result<Vec<Duration>> {
    let socket = connect(server)?;
    if pace.burst > 1 {
        setsockopt(&socket, UdpGsoSegment, &size_of::<Datagram>().try_into()?)?;
    }
    let (mut sent, mut burst, mut times) = (0, Vec::<Datagram>::new(), Vec::new());
    let mut start = Instant::now();
    let mut due = start;
    while sent < count {
        if !pace.period.is_zero() {
            due += pace.period;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let ends_window = |nth| {
            pace.window
                .is_some_and(|window| nth % window == 0 || nth == count)
        };
        burst.clear();
        for nth in (sent + 1..=count).take(pace.burst as usize) {
            let mut datagram: Datagram = [0; size_of::<Datagram>()];
            datagram[0] =
                if nth == 1 { FIRST } else { 0 } | if ends_window(nth) { WANTS_ANSWER } else { 0 };
            burst.push(datagram);
            sent = nth;
        }
        socket.send(burst.as_flattened())?;
        if ends_window(sent) {
            let mut answer = [0; 4];
            socket
                .recv(&mut answer)
                .with_context(|| format!("no answer to datagram {sent}"))?;
            let received = u32::from_be_bytes(answer);
            ensure!(received == sent, "{received} of {sent} datagrams arrived");
            // The wait must not turn into a burst that catches up.
            due = Instant::now();
            times.push(due - mem::replace(&mut start, due));
        }
    }
    Ok(times)
}

fn connect(server: SocketAddr) -> Result<UdpSocket> {
    let any: IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    Ok(socket)
}
