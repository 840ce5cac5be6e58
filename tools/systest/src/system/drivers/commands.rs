// SPDX-License-Identifier: MIT OR Apache-2.0

//! Firmware commands that are under way at once.

use anyhow::Result;
use ironband_harness::{PATIENCE, Process, Stack, wait_for};

use crate::{
    check,
    system::{Bed, guest},
};

/// The card holds the commands of many processes, and the node answers an SMP meanwhile.
pub fn burst(Bed { lab, subject, peer }: Bed) -> Result<()> {
    let limit = subject.stats()?.max_commands;
    let (processes, held) = match subject.stack {
        // The C drivers keep no slot for SMPs, so the burst must leave them one.
        Stack::C => (limit - 1, limit - 1),
        _ => (limit + 4, limit - 1),
    };
    let query = format!("exec smpquery -t 5000 nodeinfo {}", guest::lid(subject, 1)?);
    guest::share_program(lab, "burst")?;
    let mut burst =
        Process::start(&mut subject.command(&format!("exec /share/burst {processes}")))?;
    check::equal("the program", burst.read_line(PATIENCE)?.trim(), "ready")?;

    subject.fault("hold-creations")?;
    burst.write("go\n")?;
    let are_held = || {
        let outstanding = subject.stats()?.outstanding_commands;
        check::equal("the outstanding commands", outstanding, held)
    };
    let answer = wait_for("the burst", are_held).and_then(|()| {
        let answer = peer.sh(&query)?;
        wait_for("the burst to be all that is left", are_held)?;
        Ok(answer)
    });
    subject.fault("clear")?;
    check::contains(&answer?, "Channel Adapter")?;
    burst.finish(PATIENCE)?.success().map(drop)
}
