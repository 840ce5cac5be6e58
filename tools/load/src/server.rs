// SPDX-License-Identifier: MIT OR Apache-2.0

//! The receiving end.

use std::{
    io::{self, Read, Write},
    net::{Ipv6Addr, TcpListener, TcpStream, UdpSocket},
    thread,
};

use anyhow::Result;

use crate::{CHECKED_PORT, Datagram, FIRST, PORT, WANTS_ANSWER, checked};

/// Serves IPv4 and IPv6. It prints a line once it listens.
pub fn serve() -> Result<()> {
    serve_streams(PORT, count_bytes)?;
    serve_streams(CHECKED_PORT, checked::read)?;
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, PORT))?;
    println!("ready");
    count_datagrams(&socket)
}

/// Answers each stream with the number that `count` makes of it.
fn serve_streams(port: u16, count: fn(&mut TcpStream) -> io::Result<u64>) -> Result<()> {
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // The client reports a stream that breaks.
            thread::spawn(move || {
                let total = count(&mut stream)?;
                stream.write_all(&total.to_be_bytes())
            });
        }
    });
    Ok(())
}

fn count_bytes(stream: &mut TcpStream) -> io::Result<u64> {
    let mut buffer = vec![0; 1 << 17];
    let mut total = 0u64;
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(total),
            length => total += length as u64,
        }
    }
}

fn count_datagrams(socket: &UdpSocket) -> Result<()> {
    let mut datagram: Datagram = [0; size_of::<Datagram>()];
    let mut received = 0u32;
    loop {
        let (_, client) = socket.recv_from(&mut datagram)?;
        received = if datagram[0] & FIRST == 0 {
            received.wrapping_add(1)
        } else {
            1
        };
        if datagram[0] & WANTS_ANSWER != 0 {
            datagram[..4].copy_from_slice(&received.to_be_bytes());
            if let Err(error) = socket.send_to(&datagram, client) {
                eprintln!("cannot answer {client}: {error}");
            }
        }
    }
}
