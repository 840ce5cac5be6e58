// SPDX-License-Identifier: MIT OR Apache-2.0

//! The answering side of the control socket.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, mpsc::Sender},
    thread,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::Shared;
use crate::{control::Request, fabric::Fabric};

/// Enough for the longest packet, at four characters to a byte.
const MAX_REQUEST: u64 = 40_000;

pub fn serve(
    shared: &Arc<Shared>,
    listener: &UnixListener,
    quit: &Sender<Result<()>>,
) -> Result<()> {
    loop {
        let (stream, _) = listener.accept()?;
        let (shared, quit) = (shared.clone(), quit.clone());
        thread::spawn(move || {
            if let Err(error) = converse(&shared, &stream, &quit) {
                log::warn!("control connection: {error}");
            }
        });
    }
}

fn converse(shared: &Shared, mut stream: &UnixStream, quit: &Sender<Result<()>>) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut line = String::new();
        if reader.by_ref().take(MAX_REQUEST).read_line(&mut line)? == 0 {
            return Ok(());
        }
        let request = serde_json::from_str(&line);
        let reply = match &request {
            Ok(request) => shared
                .with(|fabric, _| answer(fabric, request))
                .map_err(|error| error.to_string()),
            Err(error) => Err(format!("bad request: {error}")),
        };
        let sent = stream.write_all((serde_json::to_string(&reply)? + "\n").as_bytes());
        if matches!(request, Ok(Request::Quit)) {
            quit.send(Ok(())).ok();
        }
        sent?;
    }
}

fn answer(fabric: &mut Fabric, request: &Request) -> Result<Value> {
    Ok(match request {
        Request::Link { node, port, up } => json!(fabric.plug(node, *port, *up)?),
        Request::Fault { node, fault } => json!(fabric.inflict(node, *fault)?),
        Request::Inject { node, packet } => json!(fabric.inject(node, packet)?),
        Request::Stats { node } => json!(fabric.stats(node)?),
        Request::Ports { node } => json!(fabric.ports(node)?),
        Request::JoinedHosts => json!(fabric.joined_hosts()),
        Request::Violations => json!(fabric.violations()),
        Request::Quit => Value::Null,
    })
}
