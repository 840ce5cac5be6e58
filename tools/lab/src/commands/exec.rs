// SPDX-License-Identifier: MIT OR Apache-2.0

//! `exec` and `shell`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::getpgrp,
    termios::{self, OptionalActions, Termios},
};
use signal_hook::{
    consts::{SIGHUP, SIGTERM, SIGWINCH},
    iterator::Signals,
};

use crate::{
    lab::Lab,
    protocol::{Kind, Terminal},
    session::Session,
};

/// Runs a command on our standard streams, and returns its exit status.
pub fn exec(lab: &Lab, node: &str, argv: &[OsString]) -> Result<u8> {
    lab.config()?.check_runs_commands(node)?;
    let run = || {
        let session = Session::start(lab, node, argv, None)?;
        session.feed(ForegroundStdin);
        session.wait(&mut io::stdout(), &mut io::stderr())
    };
    run().with_context(|| node.to_owned())
}

/// Runs a shell, on a terminal if we have one, and returns its exit status.
pub fn shell(lab: &Lab, node: &str) -> Result<u8> {
    if !io::stdin().is_terminal() {
        return exec(lab, node, &["bash".into()]);
    }
    lab.config()?.check_runs_commands(node)?;
    interact(lab, node).with_context(|| node.to_owned())
}

fn interact(lab: &Lab, node: &str) -> Result<u8> {
    // The guest has descriptions of the common terminals only.
    let argv = ["env", "TERM=xterm-256color", "bash", "--login"];
    let mut signals = Signals::new([SIGWINCH, SIGHUP, SIGTERM])?;
    let session = Session::start(lab, node, &argv, Some(terminal_size()?))?;

    let cooked = termios::tcgetattr(io::stdin())?;
    let mut raw = cooked.clone();
    raw.make_raw();
    set_mode(&raw);
    let (sender, restored) = (session.sender(), cooked.clone());
    thread::spawn(move || -> io::Result<()> {
        for signal in &mut signals {
            if signal != SIGWINCH {
                set_mode(&restored);
                std::process::exit(128 + signal);
            }
            sender.send_json(Kind::Resize, &terminal_size()?)?;
        }
        Ok(())
    });

    session.feed(ForegroundStdin);
    let status = session.wait(&mut io::stdout(), &mut io::stderr());
    set_mode(&cooked);
    status
}

fn set_mode(mode: &Termios) {
    // This fails only once the terminal has gone.
    let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, mode);
}

fn terminal_size() -> io::Result<Terminal> {
    let size = termios::tcgetwinsize(io::stdin())?;
    Ok(Terminal {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// Stdin, left alone while we are a background job: reading a terminal would then stop us,
/// whether or not the command wants input.
struct ForegroundStdin;

impl Read for ForegroundStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = io::stdin();
        loop {
            let readable = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None).is_ok();
            if readable && !termios::tcgetpgrp(&stdin).is_ok_and(|group| group != getpgrp()) {
                return Ok(rustix::io::retry_on_intr(|| {
                    rustix::io::read(&stdin, &mut *buffer)
                })?);
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}
