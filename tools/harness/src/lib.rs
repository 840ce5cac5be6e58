// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drives guests through the `scripts/lab` command line, as a user's script would.

mod lab;
mod node;
mod process;
mod wait;

use std::{env, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result};
pub use lab::{Lab, NodeSpec, Stack};
pub use node::{Daemon, LOAD, Node, Stats};
pub use process::{Output, Process, run};
pub use wait::{PATIENCE, catch_interrupts, interrupted, wait_for};

/// Long enough for any build on a slow host.
pub const BUILD_LIMIT: Duration = Duration::from_secs(3 * 3600);

/// The top of the source tree.
pub fn checkout() -> Result<PathBuf> {
    path_from("IRONBAND_CHECKOUT")
}

/// The checkout's part of the cache.
pub fn out() -> Result<PathBuf> {
    path_from("IRONBAND_OUT")
}

fn path_from(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).context("run this program through make or scripts/in-root")?;
    Ok(path.into())
}

/// Builds the modules for `kernel`, and the kernel itself, if they are missing or stale.
pub fn prepare_modules(kernel: &str) -> Result<()> {
    let mut command = Command::new(checkout()?.join("scripts/prepare"));
    Process::start_aloud(command.args(["modules", kernel]))?
        .finish(BUILD_LIMIT)?
        .success()?;
    Ok(())
}
