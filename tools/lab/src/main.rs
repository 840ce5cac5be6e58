// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program behind `scripts/lab`.

use std::{ffi::OsString, fs, io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use ironband_fabric::control::Fault;
use ironband_lab::{commands, config::Config, lab::Lab, supervisor};
use rustix::process::{Signal, getppid, set_parent_process_death_signal};

/// The status of `exec` and `shell` when the lab, and not the command, has failed.
const LAB_FAILED: u8 = 125;
const KILLED_BY_SIGPIPE: u8 = 141;

/// QEMU guests on a virtual InfiniBand fabric. LAB=NAME selects one of several labs.
#[derive(Parser)]
#[command(name = "scripts/lab", bin_name = "scripts/lab")]
enum Command {
    /// Boot nodes, and wait until every ib0 has carrier and its addresses
    Up(Config),
    /// Run a command as root on a node
    Exec {
        name: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Open a terminal on a node
    Shell { name: String },
    /// Show the nodes, their ports and their addresses
    Status,
    /// Plug or pull a cable
    Link {
        name: String,
        port: u8,
        #[arg(value_parser = ["up", "down"])]
        state: String,
    },
    /// Make a node's cables or card misbehave, or end that
    Fault {
        name: String,
        #[arg(help = Fault::KINDS)]
        kind: Fault,
    },
    /// Deliver the packets of a capture to a node's first port
    Inject { name: String, file: PathBuf },
    /// Print a node's totals as JSON
    Stats { name: String },
    /// Print the instructions that a node's kernel has run, by address
    Profile { name: String },
    /// Print a node's kernel log; works after `down` too
    Log { name: String },
    /// Stop everything; fail if a rule was broken or a kernel reported a bug
    Down,
    #[command(
        hide = true,
        override_usage = "scripts/lab up [OPTIONS] <NAME=STACK:CARD>..."
    )]
    Needs(Config),
    #[command(hide = true)]
    Supervise,
}

/// bwrap passes no signal on, so whoever kills `scripts/lab` kills only our parent.
fn end_with_bwrap() -> io::Result<()> {
    let Some(parent) = getppid() else {
        return Ok(());
    };
    let name = fs::read(format!("/proc/{}/comm", parent.as_raw_nonzero()));
    if name.is_ok_and(|name| name == b"bwrap\n") {
        set_parent_process_death_signal(Some(Signal::TERM))?;
    }
    Ok(())
}

fn run(command: Command) -> Result<u8> {
    end_with_bwrap()?;
    let lab = Lab::selected()?;
    match command {
        Command::Exec { name, command } => return commands::exec(&lab, &name, &command),
        Command::Shell { name } => return commands::shell(&lab, &name),
        Command::Up(config) => commands::up(lab, config),
        Command::Status => commands::status(&lab),
        Command::Link { name, port, state } => commands::link(&lab, &name, port, state == "up"),
        Command::Fault { name, kind } => commands::fault(&lab, &name, kind),
        Command::Inject { name, file } => commands::inject(&lab, &name, &file),
        Command::Stats { name } => commands::stats(&lab, &name),
        Command::Profile { name } => commands::profile(&lab, &name),
        Command::Log { name } => commands::log(&lab, &name),
        Command::Down => commands::down(&lab),
        Command::Needs(config) => commands::needs(&lab, config),
        Command::Supervise => supervisor::run(&lab),
    }
    .map(|()| 0)
}

fn main() -> ExitCode {
    let command = Command::parse();
    let failed = match command {
        Command::Exec { .. } | Command::Shell { .. } => LAB_FAILED,
        _ => 1,
    };
    let status = run(command).unwrap_or_else(|error| {
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return KILLED_BY_SIGPIPE;
        }
        eprintln!("lab: {error:#}");
        failed
    });
    status.into()
}
