// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the host tests, KUnit and the system tests.

mod check;
mod host;
mod kunit;
mod runner;
mod system;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ironband_harness::catch_interrupts;

use crate::runner::Runner;

/// Runs the host tests, KUnit and the system tests.
#[derive(Parser)]
struct Args {
    /// Runs every combination of stacks and cards
    #[arg(long)]
    full: bool,
    /// Runs the system tests on C nodes alone, to show that they expect what the C stack does
    #[arg(long)]
    witness: bool,
    /// Runs the tests of installing instead, for which `make test-install` prepares
    #[arg(long, conflicts_with_all = ["full", "witness"])]
    install: bool,
    /// Selects the tests whose names contain one of these; host tests and KUnit cases are selected
    /// only by a filter that starts with `host` or `kunit`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    catch_interrupts()?;
    let mut runner = Runner::new(args.filters);
    if args.install {
        system::run_installs(&mut runner);
        return Ok(runner.finish());
    }
    if !args.witness {
        host::run(&mut runner);
        kunit::run(&mut runner);
    }
    system::run(&mut runner, args.full, args.witness);
    Ok(runner.finish())
}
