// SPDX-License-Identifier: MIT OR Apache-2.0

//! The asking side of the control socket.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use super::{Fault, PortStatus, Request, Stats, Violation, control_socket};
use crate::capture;

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to a running fabric. Several may be open at once.
pub struct Client {
    stream: BufReader<UnixStream>,
}

impl Client {
    /// Connects to the fabric that serves `dir`.
    pub fn connect(dir: impl AsRef<Path>) -> Result<Self> {
        let path = control_socket(dir.as_ref());
        let stream = UnixStream::connect(&path)
            .with_context(|| format!("no fabric answers at {}", path.display()))?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self {
            stream: BufReader::new(stream),
        })
    }

    /// Plugs or pulls the cable of a port.
    pub fn link(&mut self, node: &str, port: u8, up: bool) -> Result<()> {
        self.ask(&Request::Link {
            node: node.into(),
            port,
            up,
        })
    }

    /// Starts a fault on a node, or ends them all.
    pub fn fault(&mut self, node: &str, fault: Fault) -> Result<()> {
        self.ask(&Request::Fault {
            node: node.into(),
            fault,
        })
    }

    /// Delivers the packets of a capture to the first port of a node, as fast as it takes them.
    pub fn inject(&mut self, node: &str, file: &Path) -> Result<()> {
        capture::read(file, |packet| {
            let request = Request::Inject {
                node: node.into(),
                packet: packet.bytes().into(),
            };
            let start = Instant::now();
            while !self.ask::<bool>(&request)? {
                ensure!(start.elapsed() < REPLY_TIMEOUT, "the card takes no packets");
                thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        })
    }

    /// The totals of a node's card.
    pub fn stats(&mut self, node: &str) -> Result<Stats> {
        self.ask(&Request::Stats { node: node.into() })
    }

    /// The ports of a node's card, in order.
    pub fn ports(&mut self, node: &str) -> Result<Vec<PortStatus>> {
        self.ask(&Request::Ports { node: node.into() })
    }

    /// How many of the light hosts are in the broadcast group, and so answer ARP.
    pub fn joined_hosts(&mut self) -> Result<u16> {
        self.ask(&Request::JoinedHosts)
    }

    /// The rules broken so far: the first few cases of each rule on each node.
    pub fn violations(&mut self) -> Result<Vec<Violation>> {
        self.ask(&Request::Violations)
    }

    /// Makes the fabric finish its capture, remove its sockets and exit.
    pub fn quit(&mut self) -> Result<()> {
        self.ask(&Request::Quit)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let line = serde_json::to_string(request)? + "\n";
        self.stream
            .get_mut()
            .write_all(line.as_bytes())
            .context("the fabric has gone")?;
        let mut reply = String::new();
        let length = self
            .stream
            .read_line(&mut reply)
            .context("the fabric does not answer")?;
        ensure!(length > 0, "the fabric has gone");
        serde_json::from_str::<Result<T, String>>(&reply)?.map_err(|message| anyhow!(message))
    }
}
