// SPDX-License-Identifier: MIT OR Apache-2.0

//! The process that owns a lab's fabric and QEMUs.
//!
//! Its stdin is a pipe from `up`: unless a byte comes before that closes, the lab is stopped, so
//! even a killed `up` leaves nothing. Its stdout is the lab's lock.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::OwnedFd,
        unix::net::{UnixListener, UnixStream},
    },
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{
    boot::qemu,
    config::{Config, Node},
    lab::{self, CRASHES, Lab, STOP_SOCKET},
    relay, session,
};

const FABRIC_EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// A child that is killed when this drops, or when the supervisor dies.
struct Owned {
    title: String,
    child: Child,
}

impl Owned {
    /// Call from the main thread: the signal comes when the spawning thread ends.
    fn command(lab: &Lab, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program);
        command.current_dir(lab.dir());
        command
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs the lab until it is told to stop.
pub fn run(lab: &Lab) -> Result<()> {
    let result = supervise(lab);
    if let Err(error) = &result {
        record_crash(lab, &format!("{error:#}"))?;
    }
    lab.remove_all_but_logs()?;
    result
}

fn supervise(lab: &Lab) -> Result<()> {
    rustix::process::setsid()?;
    let config = lab.last_config()?;
    let stopping = watch_for_stop(lab)?;
    let mut fabric = start_fabric(lab, &config)?;
    for cable in &config.cable_out {
        lab.fabric()?.link(&cable.node, cable.port, false)?;
    }
    let start = |node| start_guest(lab, &config, node);
    let mut guests = config.nodes.iter().map(start).collect::<Result<Vec<_>>>()?;

    while !stopping.load(Relaxed) {
        thread::sleep(Duration::from_millis(50));
        if let Some(status) = fabric.child.try_wait()? {
            anyhow::bail!("{} ended with {status}", fabric.title);
        }
        for index in (0..guests.len()).rev() {
            // QEMU succeeds when its guest powers off or panics; the kernel's log tells which.
            if let Some(status) = guests[index].child.try_wait()? {
                let guest = guests.remove(index);
                if !status.success() {
                    record_crash(lab, &format!("{} ended with {status}", guest.title))?;
                }
            }
        }
    }

    drop(guests);
    // The fabric has a capture to finish.
    if let Ok(mut client) = lab.fabric() {
        thread::spawn(move || client.quit());
    }
    let deadline = Instant::now() + FABRIC_EXIT_TIMEOUT;
    while fabric.child.try_wait()?.is_none() {
        ensure!(Instant::now() < deadline, "the fabric would not quit");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn record_crash(lab: &Lab, what: &str) -> io::Result<()> {
    let mut options = File::options();
    let mut crashes = options.create(true).append(true).open(lab.file(CRASHES))?;
    crashes.write_all(format!("{what}\n").as_bytes())
}

/// Returns a flag that is set once the lab should stop.
fn watch_for_stop(lab: &Lab) -> Result<Arc<AtomicBool>> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stopping.clone())?;
    }

    let (flag, listener) = (
        stopping.clone(),
        UnixListener::bind(lab.socket(STOP_SOCKET))?,
    );
    thread::spawn(move || {
        let _ = listener.accept();
        flag.store(true, Relaxed);
    });

    let flag = stopping.clone();
    thread::spawn(move || {
        if io::stdin().read_exact(&mut [0]).is_err() {
            flag.store(true, Relaxed);
        }
    });
    Ok(stopping)
}

fn start_fabric(lab: &Lab, config: &Config) -> Result<Owned> {
    let mut command = Owned::command(lab, lab::tool("ironband-fabric")?);
    command.args(["serve", "--dir", "."]);
    if let Some(pcap) = &config.pcap {
        command.arg("--pcap").arg(pcap);
    }
    if let Some(seed) = config.seed {
        command.arg("--seed").arg(seed.to_string());
    }
    if config.drop_unposted {
        command.arg("--drop-unposted");
    }
    command
        .arg("--command-time")
        .arg(config.command_time.to_string());
    command.arg("--hosts").arg(config.hosts.to_string());
    for node in &config.nodes {
        command.arg(format!("{}={}", node.name, node.card));
    }
    let mut fabric = Owned {
        title: "the fabric".into(),
        child: command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?,
    };

    let mut line = String::new();
    let stdout = fabric.child.stdout.as_mut().context("no pipe")?;
    BufReader::new(stdout).read_line(&mut line)?;
    ensure!(line == "ready\n", "the fabric did not start");
    Ok(fabric)
}

fn start_guest(lab: &Lab, config: &Config, node: &Node) -> Result<Owned> {
    let (ours, theirs) = UnixStream::pair()?;
    let listener = UnixListener::bind(lab.socket(&session::socket_name(&node.name)))?;
    let child = Owned::command(lab, "qemu-system-x86_64")
        .args(qemu::arguments(config, node)?)
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    thread::spawn(move || relay::serve(ours, listener));
    Ok(Owned {
        title: format!("the QEMU of {}", node.name),
        child,
    })
}
