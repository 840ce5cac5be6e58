// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counted traffic between guests. The receiver confirms every workload, and loss is an error.

mod checked;
mod client;
mod ping;
mod server;

use std::{
    env, io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use crate::client::Pace;

const USAGE: &str = "\
Usage: ironband-load serve                 answers the workloads below
       ironband-load tcp ADDRESS MIB       sends one stream
       ironband-load streams ADDRESS MIB   sends that much over four
       ironband-load checked ADDRESS BYTES sends a stream whose every byte is checked
       ironband-load udp ADDRESS COUNT     sends 64-byte datagrams, a window at a time
       ironband-load burst ADDRESS COUNT   sends them 32 to a call
       ironband-load paced ADDRESS COUNT   sends them at 1600 a second
       ironband-load echo ADDRESS COUNT    sends them one by one, each after the last one's answer
       ironband-load loaded-echo ADDRESS COUNT  does so beside a stream
       ironband-load ping/N ADDRESS COUNT  pings N addresses in turn, from that one on
       ironband-load batch                 runs the workload on each line of stdin
`blind-udp` waits for no answer. A workload prints the microseconds that it took,
and the echoes add those of the median round trip and of the 99th percentile.";

const PORT: u16 = 47000;
const CHECKED_PORT: u16 = 47001;

/// The payload of every datagram. The first byte holds flags; an answer starts with the number of
/// datagrams that have come since the last one marked [`FIRST`].
type Datagram = [u8; 64];
const FIRST: u8 = 1;
const WANTS_ANSWER: u8 = 2;

/// The window is half of IPoIB's receive ring, so that a slow receiver loses nothing.
const UDP: Pace = Pace {
    burst: 1,
    window: Some(128),
    period: Duration::ZERO,
};
const BURST: Pace = Pace { burst: 32, ..UDP };
const ECHO: Pace = Pace {
    window: Some(1),
    ..UDP
};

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
    let server = SocketAddr::new(address.parse()?, PORT);
    let count = count.parse()?;
    let start = Instant::now();
    let datagrams = |pace| client::datagrams(server, count, pace);
    let mut round_trips = Vec::new();
    match workload {
        "tcp" => client::stream(server, count)?,
        "streams" => client::streams(server, count)?,
        "checked" => client::checked(SocketAddr::new(server.ip(), CHECKED_PORT), count)?,
        "udp" => drop(datagrams(UDP)?),
        "burst" => drop(datagrams(BURST)?),
        "blind-udp" => drop(datagrams(Pace {
            window: None,
            ..UDP
        })?),
        "paced" => drop(datagrams(Pace {
            period: Duration::from_micros(625),
            ..UDP
        })?),
        "echo" => round_trips = datagrams(ECHO)?,
        "loaded-echo" => round_trips = client::beside_stream(server, || datagrams(ECHO))?,
        _ => match workload.strip_prefix("ping/") {
            Some(peers) => ping::spread(server.ip(), peers.parse()?, count)?,
            None => bail!(USAGE),
        },
    }
    let total = start.elapsed();
    round_trips.sort();
    let percentiles = [50, 99].map(|percent| round_trips.get(round_trips.len() * percent / 100));
    let times = [&total]
        .into_iter()
        .chain(percentiles.into_iter().flatten());
    println!(
        "{}",
        Vec::from_iter(times.map(|time| time.as_micros().to_string())).join(" ")
    );
    Ok(())
}
