// SPDX-License-Identifier: MIT OR Apache-2.0

//! One command in a guest, and the threads that carry its input and output.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::OwnedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, Stdio},
    sync::{Arc, mpsc},
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, ioctl_fionread},
    process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};

use crate::protocol::{CHUNK, Frame, Kind, Sender, Start, Terminal, Window};

/// A command whose session is open. Dropping this kills it, unless it has ended.
pub struct Process {
    input: mpsc::Sender<Vec<u8>>,
    window: Arc<Window>,
    terminal: Option<File>,
    group: Pid,
    /// Readable once the command has ended.
    ended: Arc<OwnedFd>,
}

/// A child and our ends of its standard streams.
struct Spawned {
    child: Child,
    stdin: File,
    outputs: Vec<(Kind, File)>,
    terminal: Option<File>,
}

impl Process {
    pub fn start(request: &[u8], sender: &Sender) -> io::Result<Self> {
        let Start { argv, terminal } = serde_json::from_slice(request)?;
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let spawned = match terminal {
            Some(size) => spawn_on_terminal(Command::new("setsid").arg("-c").args(&argv), &size),
            None => spawn_on_pipes(Command::new(program).args(arguments)),
        };
        let Spawned {
            child,
            stdin,
            outputs,
            terminal,
        } = spawned.map_err(|error| {
            let program = program.to_string_lossy();
            io::Error::new(error.kind(), format!("{program}: {error}"))
        })?;

        let group = Pid::from_child(&child);
        let ended = Arc::new(pidfd_open(group, PidfdFlags::empty())?);
        let window = Arc::new(Window::new());
        let (input, chunks) = mpsc::channel();
        let output = Output {
            streams: outputs,
            sender: sender.clone(),
            window: window.clone(),
            ended: ended.clone(),
        };
        let sender = sender.clone();
        thread::Builder::new().spawn(move || write_input(stdin, &chunks, &sender))?;
        thread::Builder::new().spawn(move || output.carry(child))?;
        Ok(Self {
            input,
            window,
            terminal,
            group,
            ended,
        })
    }

    /// Takes a frame from the session without blocking.
    pub fn receive(&self, frame: Frame) {
        match (frame.kind, &self.terminal) {
            (Kind::Stdin, _) => drop(self.input.send(frame.payload)),
            (Kind::Ack, _) => self.window.acknowledge(),
            (Kind::Resize, Some(terminal)) => {
                if let Ok(size) = serde_json::from_slice(&frame.payload) {
                    let _ = resize(terminal, &size);
                }
            }
            _ => {}
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.window.close();
        let mut ended = [PollFd::new(&self.ended, PollFlags::IN)];
        if poll(&mut ended, Some(&Default::default())) == Ok(0) {
            // A shell passes a hangup on to its jobs, which have groups of their own.
            let signal = match self.terminal {
                Some(_) => Signal::HUP,
                None => Signal::KILL,
            };
            let _ = kill_process_group(self.group, signal);
        }
    }
}

fn spawn_on_pipes(command: &mut Command) -> io::Result<Spawned> {
    fn file(pipe: Option<impl Into<OwnedFd>>) -> io::Result<File> {
        Ok(pipe.ok_or(io::ErrorKind::BrokenPipe)?.into().into())
    }

    let mut child = command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    Ok(Spawned {
        stdin: file(child.stdin.take())?,
        outputs: vec![
            (Kind::Stdout, file(child.stdout.take())?),
            (Kind::Stderr, file(child.stderr.take())?),
        ],
        terminal: None,
        child,
    })
}

fn spawn_on_terminal(command: &mut Command, size: &Terminal) -> io::Result<Spawned> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(pty::openpt(flags)?);
    pty::unlockpt(&master)?;
    resize(&master, size)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok(Spawned {
        stdin: master.try_clone()?,
        outputs: vec![(Kind::Stdout, master.try_clone()?)],
        terminal: Some(master),
        child: command
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave)
            .spawn()?,
    })
}

fn resize(terminal: &File, size: &Terminal) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}

fn write_input(mut stdin: File, chunks: &mpsc::Receiver<Vec<u8>>, sender: &Sender) {
    for chunk in chunks {
        if chunk.is_empty() || stdin.write_all(&chunk).is_err() {
            break;
        }
        sender.send(Kind::Ack, &[]);
    }
}

struct Output {
    /// Those that have not reached their end.
    streams: Vec<(Kind, File)>,
    sender: Sender,
    window: Arc<Window>,
    ended: Arc<OwnedFd>,
}

impl Output {
    /// Sends all that the command writes, and then its exit status.
    fn carry(mut self, mut child: Child) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        while !self.forward_until_ended(&mut buffer)? {}

        // A daemon may keep the streams open and busy: only what they hold now is the command's.
        for (kind, stream) in &self.streams {
            // Polling a terminal brings in what is still on its way through the line discipline.
            let _ = poll(
                &mut [PollFd::new(stream, PollFlags::IN)],
                Some(&Default::default()),
            );
            let mut rest = stream.take(ioctl_fionread(stream).unwrap_or(0));
            while self.forward(*kind, &mut rest, &mut buffer) {}
        }
        let status = child.wait()?;
        let status = status.code().or(status.signal().map(|signal| 128 + signal));
        let status = status.and_then(|status| u8::try_from(status).ok());
        self.sender.send(Kind::Exit, &[status.unwrap_or(u8::MAX)]);

        // Closing the streams would kill such a daemon with SIGPIPE.
        for (_, mut stream) in self.streams {
            thread::Builder::new().spawn(move || io::copy(&mut stream, &mut io::sink()))?;
        }
        Ok(())
    }

    /// Waits for output or the command's end, and says whether that has come.
    fn forward_until_ended(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        let mut fds = vec![PollFd::new(&self.ended, PollFlags::IN)];
        fds.extend(
            self.streams
                .iter()
                .map(|s| PollFd::new(&s.1, PollFlags::IN)),
        );
        match poll(&mut fds, None) {
            Err(Errno::INTR) => return Ok(false),
            result => result?,
        };
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        for index in (0..self.streams.len()).rev().filter(|i| ready[i + 1]) {
            let (kind, stream) = &self.streams[index];
            if !self.forward(*kind, stream, buffer) {
                self.streams.remove(index);
            }
        }
        Ok(ready[0])
    }

    /// Sends one chunk, or drops it if the session has gone. False at the stream's end.
    fn forward(&self, kind: Kind, mut stream: impl Read, buffer: &mut [u8]) -> bool {
        let length = stream.read(buffer).unwrap_or(0);
        if length > 0 && self.window.take() {
            self.sender.send(kind, &buffer[..length]);
        }
        length > 0
    }
}
