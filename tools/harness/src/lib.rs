// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drives guests through the `scripts/lab` command line, as a user's script would.

mod card;
mod lab;
mod node;
mod process;
mod symbols;
mod wait;

use std::{
    env,
    path::PathBuf,
    process::Command,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
pub use card::{CARDS, Card, Family, MLX4, MTHCA};
pub use lab::{Lab, NodeSpec, Stack};
pub use node::{Daemon, LOAD, Node, Stats};
pub use process::{Output, Process, run};
pub use symbols::{MODULES, Symbols};
pub use wait::{PATIENCE, catch_interrupts, interrupted, wait_for, wait_within};

/// The address of the first of a lab's light hosts.
pub const FIRST_HOST: &str = "198.18.0.1";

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

/// Builds `what`, the "kernel" alone or the "modules" too, if it is missing or stale. A run looks
/// only once.
pub fn prepare(what: &'static str, kernel: &'static str) -> Result<()> {
    static DONE: Mutex<Vec<[&str; 2]>> = Mutex::new(Vec::new());
    let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
    if !done.contains(&[what, kernel]) {
        let mut command = Command::new(checkout()?.join("scripts/prepare"));
        Process::start_aloud(command.args([what, kernel]))?
            .finish(BUILD_LIMIT)?
            .success()?;
        done.push([what, kernel]);
    }
    Ok(())
}
