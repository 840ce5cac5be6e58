// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a guest boots from.

mod clock;
pub mod disk;
pub mod initramfs;
pub mod ipxe;
pub mod modules;
pub mod qemu;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a host program that must succeed, and returns its stdout.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stderr(Stdio::piped()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
