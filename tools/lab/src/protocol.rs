// SPDX-License-Identifier: MIT OR Apache-2.0

//! The frames that pass between a session and a guest's agent.
//!
//! All of a guest's sessions share one serial port, so nobody may stop reading it. Instead, each
//! side sends at most [`WINDOW`] data frames beyond those that the other has acknowledged.

use std::{
    io::{self, Read, Write},
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};

use crate::lock;

/// The name of the virtio serial port.
pub const PORT_NAME: &str = "ironband.agent";
const HEADER: usize = 9;
/// The most data in a frame: with its header, what the guest's driver takes in one write.
pub const CHUNK: usize = 32 * 1024 - HEADER;
/// More than the arguments of any command.
const MAX_PAYLOAD: usize = 16 << 20;
pub const WINDOW: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The agent's first frame.
    Hello,
    /// Opens a channel; holds a [`Start`].
    Start,
    /// Data, or the end of the input if empty.
    Stdin,
    Stdout,
    Stderr,
    /// One data frame has been consumed.
    Ack,
    /// Holds a [`Terminal`].
    Resize,
    /// Closes a channel; holds the exit status as one byte.
    Exit,
    /// The session has gone.
    Hangup,
}

impl Kind {
    const ALL: [Self; 9] = [
        Self::Hello,
        Self::Start,
        Self::Stdin,
        Self::Stdout,
        Self::Stderr,
        Self::Ack,
        Self::Resize,
        Self::Exit,
        Self::Hangup,
    ];
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<std::ffi::OsString>,
    /// Asks for a pseudo-terminal in place of pipes.
    pub terminal: Option<Terminal>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    /// Chosen by the relay; zero between it and a session.
    pub channel: u32,
    pub kind: Kind,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "malformed frame");
        let mut header = [0; HEADER];
        from.read_exact(&mut header)?;
        let [kind, c0, c1, c2, c3, length @ ..] = header;
        let kind = *Kind::ALL.get(usize::from(kind)).ok_or_else(invalid)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_PAYLOAD {
            return Err(invalid());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload)?;
        Ok(Self {
            channel: u32::from_le_bytes([c0, c1, c2, c3]),
            kind,
            payload,
        })
    }
}

/// Sends whole frames on one channel of a stream that threads share.
#[derive(Clone)]
pub struct Sender {
    stream: Arc<Mutex<dyn Write + Send>>,
    channel: u32,
}

impl Sender {
    pub fn new(stream: impl Write + Send + 'static) -> Self {
        Self {
            stream: Arc::new(Mutex::new(stream)),
            channel: 0,
        }
    }

    pub fn on_channel(&self, channel: u32) -> Self {
        Self {
            stream: self.stream.clone(),
            channel,
        }
    }

    /// Errors are left to whoever reads the stream, who sees it end.
    pub fn send(&self, kind: Kind, payload: &[u8]) {
        let length = u32::try_from(payload.len()).unwrap_or(u32::MAX);
        let frame = [
            &[kind as u8][..],
            &self.channel.to_le_bytes(),
            &length.to_le_bytes(),
            payload,
        ];
        let _ = lock(&self.stream).write_all(&frame.concat());
    }

    pub fn send_json(&self, kind: Kind, value: &impl Serialize) -> io::Result<()> {
        self.send(kind, &serde_json::to_vec(value)?);
        Ok(())
    }
}

/// Counts the data frames that may still be sent.
pub struct Window {
    /// `None` once the peer has gone.
    credits: Mutex<Option<usize>>,
    changed: Condvar,
}

impl Window {
    pub fn new() -> Self {
        Self {
            credits: Mutex::new(Some(WINDOW)),
            changed: Condvar::new(),
        }
    }

    /// Waits for room for one frame. False if the peer has gone.
    pub fn take(&self) -> bool {
        let mut credits = self
            .changed
            .wait_while(lock(&self.credits), |credits| *credits == Some(0))
            .unwrap_or_else(PoisonError::into_inner);
        credits.as_mut().map(|left| *left -= 1).is_some()
    }

    pub fn acknowledge(&self) {
        if let Some(credits) = lock(&self.credits).as_mut() {
            *credits += 1;
        }
        self.changed.notify_all();
    }

    pub fn close(&self) {
        *lock(&self.credits) = None;
        self.changed.notify_all();
    }
}
