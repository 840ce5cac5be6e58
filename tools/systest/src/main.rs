// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the host tests, KUnit and the system tests.

mod check;
mod host;
mod journal;
mod kunit;
mod runner;
mod system;

use std::{num::NonZeroUsize, process::ExitCode, thread};

use anyhow::Result;
use clap::Parser;
use ironband_harness::{catch_interrupts, checkout, out};

use crate::{
    journal::Journal,
    runner::{Mode, Runner},
    system::settings,
};

/// Each lab takes a few GiB of the host's memory.
const MOST_LABS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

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
    /// Skips what has passed on this commit in earlier runs with this option
    #[arg(long)]
    resume: bool,
    /// Prints the names of the tests, and runs none
    #[arg(long)]
    list: bool,
    /// How many labs may be up at once [default: one for each core, and 4 at most]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Selects the tests whose names contain one of these; host tests and KUnit cases are selected
    /// only by a filter that starts with `host` or `kunit`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

impl Args {
    fn mode(&self) -> Result<Mode> {
        if self.list {
            return Ok(Mode::List);
        }
        if self.resume {
            let settings = format!("witness={} {}", self.witness, settings::given());
            match Journal::open(&checkout()?, &out()?.join("passed"), &settings) {
                Ok(journal) => return Ok(Mode::Resume(journal.into())),
                Err(error) => println!("This run neither resumes nor can be resumed: {error:#}"),
            }
        }
        Ok(Mode::Run)
    }
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    catch_interrupts()?;
    let runner = Runner::new(args.filters.clone(), args.mode()?);
    if args.install {
        system::run_installs(&runner);
        return Ok(runner.finish());
    }
    let mut jobs = system::jobs(args.full, args.witness);
    if !args.witness {
        jobs.insert(0, Box::new(kunit::run));
        // Short jobs come last, where they fill the gaps that the labs leave.
        jobs.extend(host::jobs(&runner));
    }
    let at_once = match args.jobs {
        _ if args.list => NonZeroUsize::MIN,
        Some(jobs) => jobs,
        None => thread::available_parallelism()?.min(MOST_LABS),
    };
    runner.run_jobs(jobs, at_once);
    Ok(runner.finish())
}
