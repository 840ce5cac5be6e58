// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counted traffic between guests. The receiver confirms every workload, and loss is an error.

mod client;
mod server;

use std::{
    env, io,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

const USAGE: &str = "\
Usage: ironband-load serve                 answers the workloads below
       ironband-load tcp ADDRESS MIB       sends one stream
       ironband-load udp ADDRESS COUNT     sends 64-byte datagrams, a window at a time
       ironband-load paced ADDRESS COUNT   sends them at 1600 a second
       ironband-load echo ADDRESS COUNT    sends them one by one, each after the last one's answer
       ironband-load batch                 runs the workload on each line of stdin
A workload prints the microseconds that it took.";

const PORT: u16 = 47000;

/// The payload of every datagram. The first byte holds flags; an answer starts with the number of
/// datagrams that have come since the last one marked [`FIRST`].
type Datagram = [u8; 64];
const FIRST: u8 = 1;
const WANTS_ANSWER: u8 = 2;

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.join(" ").as_str() {
        "serve" => server::serve(),
        "batch" => io::stdin().lines().try_for_each(|line| run(&line?)),
        order => run(order),
    }
}

fn run(order: &str) -> Result<()> {
    let [workload, address, count] = order.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!(USAGE);
    };
    let server = (address.parse::<IpAddr>()?, PORT).into();
    let count = count.parse()?;
    let start = Instant::now();
    match workload {
        "tcp" => client::stream(server, count)?,
        // Half of IPoIB's receive ring, so that a slow receiver loses nothing.
        "udp" => client::datagrams(server, count, 128, Duration::ZERO)?,
        "paced" => client::datagrams(server, count, 128, Duration::from_micros(625))?,
        "echo" => client::datagrams(server, count, 1, Duration::ZERO)?,
        _ => bail!(USAGE),
    }
    println!("{}", start.elapsed().as_micros());
    Ok(())
}
