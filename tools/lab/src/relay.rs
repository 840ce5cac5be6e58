// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gives each session a channel on the serial port of a guest's agent.

use std::{
    collections::HashMap,
    io::{self, BufReader},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex, mpsc},
    thread,
};

use crate::{
    lock,
    protocol::{Frame, Kind, Sender},
};

/// Where the frames of each open channel go; `None` once the guest has gone. The protocol's
/// window bounds the queues.
type Routes = Mutex<Option<HashMap<u32, mpsc::Sender<Frame>>>>;

/// Serves sessions until the guest goes. Those that connect while it boots wait for it.
pub fn serve(agent: UnixStream, listener: UnixListener) -> io::Result<()> {
    let to_agent = Sender::new(agent.try_clone()?);
    let mut from_agent = BufReader::new(agent);
    // The guest's driver drops what arrives before the agent has opened the port.
    Frame::read(&mut from_agent)?;

    let routes = Arc::new(Routes::new(Some(HashMap::new())));
    thread::spawn({
        let routes = routes.clone();
        move || {
            for (channel, session) in (1..).zip(listener.incoming().flatten()) {
                let (routes, to_agent) = (routes.clone(), to_agent.on_channel(channel));
                thread::spawn(move || carry(session, channel, &routes, &to_agent));
            }
        }
    });

    while let Ok(frame) = Frame::read(&mut from_agent) {
        if let Some(route) = lock(&routes).as_ref().and_then(|r| r.get(&frame.channel)) {
            let _ = route.send(frame);
        }
    }
    *lock(&routes) = None;
    Ok(())
}

fn carry(session: UnixStream, channel: u32, routes: &Routes, to_agent: &Sender) -> io::Result<()> {
    let (route, frames) = mpsc::channel::<Frame>();
    let to_session = Sender::new(session.try_clone()?);
    match lock(routes).as_mut() {
        Some(routes) => routes.insert(channel, route),
        None => return Ok(()),
    };

    thread::scope(|scope| {
        scope.spawn(|| {
            for frame in frames {
                to_session.send(frame.kind, &frame.payload);
            }
            let _ = session.shutdown(Shutdown::Both);
        });
        while let Ok(frame) = Frame::read(&mut &session) {
            to_agent.send(frame.kind, &frame.payload);
        }
        if let Some(routes) = lock(routes).as_mut() {
            routes.remove(&channel);
        }
        to_agent.send(Kind::Hangup, &[]);
    });
    Ok(())
}
