// SPDX-License-Identifier: MIT OR Apache-2.0

//! Firmware commands that are under way at once.

use std::time::Duration;

use anyhow::Result;
use ironband_harness::{PATIENCE, Process, Stack, wait_for};

use super::upsets::survive;
use crate::{
    check,
    system::{Bed, guest},
};

/// Less than the 60 s after which a command would give up by itself.
const WAKING_TIME: Duration = Duration::from_secs(45);

/// Has the card hold commands in all of its slots but one, and returns the program that waits.
fn start_burst(Bed { lab, subject, .. }: Bed) -> Result<Process> {
    let limit = subject.stats()?.max_commands;
    let processes = match subject.stack {
        // The C drivers keep no slot for SMPs, so the burst must leave them one.
        Stack::C => limit - 1,
        _ => limit + 4,
    };
    guest::share_program(lab, "burst")?;
    let script = format!("exec /share/burst {processes}");
    let mut program = Process::start(&mut subject.command(&script))?;
    check::equal("the program", program.read_line(PATIENCE)?.trim(), "ready")?;

    subject.fault("hold-creations")?;
    program.write("go\n")?;
    wait_for("the burst", || {
        let outstanding = subject.stats()?.outstanding_commands;
        check::equal("the outstanding commands", outstanding, limit - 1)
    })?;
    Ok(program)
}

/// The node answers an SMP while the commands of many processes wait, and then they all succeed.
pub fn burst(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let query = format!("exec smpquery -t 5000 nodeinfo {}", guest::lid(subject, 1)?);
    let program = start_burst(bed);
    let answer = peer.sh(&query);
    subject.fault("clear")?;
    program?.finish(PATIENCE)?.success()?;
    check::contains(&answer?, "Channel Adapter")
}

/// The card's death ends every command, whether it has a slot or waits for one.
pub fn death_in_burst(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    survive(bed, || {
        let program = start_burst(bed)?;
        subject.fault("fatal")?;
        program.finish(WAKING_TIME)?.failure().map(drop)
    })
}
