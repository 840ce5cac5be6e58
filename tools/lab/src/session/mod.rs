// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's end of one command in a guest.

#[cfg(test)]
mod tests;

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    lab::Lab,
    protocol::{CHUNK, Frame, Kind, Sender, Start, Terminal, Window},
};

/// The name of the socket on which the relay offers sessions with `node`.
pub fn socket_name(node: &str) -> String {
    format!("{node}.exec")
}

/// A running command. Dropping this kills it.
pub struct Session {
    stream: UnixStream,
    sender: Sender,
    window: Arc<Window>,
}

impl Session {
    pub fn start(
        lab: &Lab,
        node: &str,
        argv: &[impl Into<OsString> + Clone],
        terminal: Option<Terminal>,
    ) -> Result<Self> {
        let stream = UnixStream::connect(lab.socket(&socket_name(node)))
            .map_err(|_| anyhow!("the guest has stopped"))?;
        let sender = Sender::new(stream.try_clone()?);
        let argv = argv.iter().cloned().map(Into::into).collect();
        sender.send_json(Kind::Start, &Start { argv, terminal })?;
        Ok(Self {
            stream,
            sender,
            window: Arc::new(Window::new()),
        })
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Copies `input` to the command in the background.
    pub fn feed(&self, mut input: impl Read + Send + 'static) {
        let (sender, window) = (self.sender(), self.window.clone());
        thread::spawn(move || {
            let mut buffer = vec![0; CHUNK];
            while window.take() {
                let length = input.read(&mut buffer).unwrap_or(0);
                sender.send(Kind::Stdin, &buffer[..length]);
                if length == 0 {
                    break;
                }
            }
        });
    }

    /// Copies the command's output until it ends, and returns its exit status.
    pub fn wait(self, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<u8> {
        loop {
            let frame = Frame::read(&mut &self.stream).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => anyhow!("the guest does not answer"),
                _ => anyhow!("the guest has stopped"),
            })?;
            let output: &mut dyn Write = match frame.kind {
                Kind::Stdout => stdout,
                Kind::Stderr => stderr,
                Kind::Ack => {
                    self.window.acknowledge();
                    continue;
                }
                Kind::Exit => return frame.payload.first().copied().context("no exit status"),
                kind => bail!("the agent sent {kind:?}"),
            };
            output.write_all(&frame.payload)?;
            output.flush()?;
            self.sender.send(Kind::Ack, &[]);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.window.close();
        // Other threads may hold the stream open.
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }
}

/// Runs a command that must succeed and not be silent for longer than `patience`, and returns
/// what it printed.
pub fn output(
    lab: &Lab,
    node: &str,
    argv: &[impl Into<OsString> + Clone],
    patience: Option<Duration>,
) -> Result<String> {
    let session = Session::start(lab, node, argv, None)?;
    session.stream.set_read_timeout(patience)?;
    session.sender.send(Kind::Stdin, &[]);
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let status = session.wait(&mut stdout, &mut stderr)?;
    ensure!(
        status == 0,
        "{} (exit status {status})",
        String::from_utf8_lossy(&stderr).trim()
    );
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}
