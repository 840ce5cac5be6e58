// SPDX-License-Identifier: MIT OR Apache-2.0

//! The workspace's own tests. Each runs in a process of its own, which gives it a time and keeps
//! a crash from hiding the others.

use std::{
    env,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use ironband_harness::{BUILD_LIMIT, Process, checkout};
use serde::Deserialize;

use crate::{
    check,
    runner::{Job, Runner},
};

const TEST_LIMIT: Duration = Duration::from_secs(600);

/// Cargo's message about a test program that it has built.
#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
    manifest_path: PathBuf,
    profile: Profile,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

impl Artifact {
    fn run(&self, args: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.executable);
        command
            .args(args)
            .env(
                "PROPTEST_RNG_SEED",
                env::var_os("SEED").unwrap_or("0".into()),
            )
            .current_dir(self.manifest_path.with_file_name(""));
        ironband_harness::run(&mut command, TEST_LIMIT)?.success()
    }

    fn name(&self) -> String {
        let directory = self
            .manifest_path
            .parent()
            .and_then(|path| path.file_name());
        format!("host/{}", directory.unwrap_or_default().to_string_lossy())
    }

    fn run_tests(&self, runner: &Runner) {
        let list = runner
            .step(&self.name(), || self.run(&["--list"]))
            .unwrap_or_default();
        let (tests, names): (Vec<_>, Vec<_>) = list
            .lines()
            .filter_map(|line| line.strip_suffix(": test"))
            .map(|test| (test, format!("{}/{test}", self.name())))
            .filter(|(_, name)| runner.selects(name))
            .unzip();
        runner.batch(&self.executable.to_string_lossy(), &names, |runner| {
            for (test, name) in tests.iter().zip(&names) {
                // An ignored test exits with 0 too.
                runner.run(name, || {
                    check::contains(&self.run(&["--exact", test])?, " 1 passed;")
                });
            }
        });
    }
}

/// Builds the test programs, and returns a job for each. No lab may be up meanwhile, since cargo
/// may replace the programs that a lab runs.
pub fn jobs(runner: &Runner) -> Vec<Job> {
    if !runner.selects_stage("host") {
        return Vec::new();
    }
    let built = runner.step("host/build", || {
        cargo_test(&["--no-run", "--message-format=json-render-diagnostics"])
    });
    let Some(messages) = built else {
        return Vec::new();
    };
    let artifacts = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut programs: Vec<_> = artifacts.filter(|artifact| artifact.profile.test).collect();
    programs.sort_by_key(|program| (program.name(), program.executable.clone()));
    if runner.selects("host/doc") {
        runner.unnamed_batch("host/doc", run_examples);
    }
    let job = |program: Artifact| -> Job { Box::new(move |runner| program.run_tests(runner)) };
    programs.into_iter().map(job).collect()
}

/// Runs the examples in doc comments, which only cargo can do.
fn run_examples(runner: &Runner) {
    let start = Instant::now();
    let output = runner
        .step("host/doc", || cargo_test(&["--doc"]))
        .unwrap_or_default();
    let results: Vec<_> = output
        .lines()
        .filter_map(|line| line.strip_prefix("test ")?.split_once(" ... "))
        .collect();
    let time = start.elapsed() / results.len().max(1) as u32;
    for (example, result) in results {
        let outcome = if result == "ok" {
            Ok(())
        } else {
            Err(anyhow!("{result}"))
        };
        runner.record(&format!("host/doc/{example}"), time, outcome);
    }
}

fn cargo_test(args: &[&str]) -> Result<String> {
    let mut command = Command::new("cargo");
    command.current_dir(checkout()?.join("tools"));
    command
        .args(["test", "--release", "--locked", "--workspace"])
        .args(args);
    Process::start(&mut command)?.finish(BUILD_LIMIT)?.success()
}
