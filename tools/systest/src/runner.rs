// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which tests run, and how their results are shown.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use ironband_harness::interrupted;

/// Of a longer explanation, this many lines are shown from each end.
const DETAIL_LINES: usize = 40;

pub struct Runner {
    filters: Vec<String>,
    passed: usize,
    failed: Vec<String>,
    start: Instant,
}

impl Runner {
    pub fn new(filters: Vec<String>) -> Self {
        Self {
            filters,
            passed: 0,
            failed: Vec::new(),
            start: Instant::now(),
        }
    }

    pub fn selects(&self, name: &str) -> bool {
        self.any_filter(|filter| name.contains(filter))
    }

    /// For the tests whose names are known only after a build or a boot.
    pub fn selects_stage(&self, stage: &str) -> bool {
        self.any_filter(|filter| filter.is_empty() || filter.starts_with(stage))
    }

    fn any_filter(&self, matches: impl Fn(&str) -> bool) -> bool {
        !interrupted() && (self.filters.is_empty() || self.filters.iter().any(|f| matches(f)))
    }

    /// Runs and records a test. Returns whether it passed.
    pub fn run(&mut self, name: &str, test: impl FnOnce() -> Result<()>) -> bool {
        let start = Instant::now();
        let outcome = test();
        self.record(name, start.elapsed(), outcome)
    }

    /// Runs a step that tests need. It is no test itself, but its failure counts as one's.
    pub fn step<T>(&mut self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        let start = Instant::now();
        step()
            .map_err(|error| self.record(name, start.elapsed(), Err(error)))
            .ok()
    }

    pub fn record(&mut self, name: &str, time: Duration, outcome: Result<()>) -> bool {
        let seconds = time.as_secs_f64();
        match outcome {
            _ if interrupted() => false,
            Ok(()) => {
                println!("ok   {seconds:6.1}s  {name}");
                self.passed += 1;
                true
            }
            Err(error) => {
                println!("FAIL {seconds:6.1}s  {name}");
                error.chain().for_each(|cause| explain(&cause.to_string()));
                self.failed.push(name.into());
                false
            }
        }
    }

    pub fn finish(self) -> ExitCode {
        let seconds = self.start.elapsed().as_secs();
        println!("\nTook {}:{:02}.", seconds / 60, seconds % 60);
        self.failed
            .iter()
            .for_each(|name| println!("Failed: {name}"));
        if interrupted() {
            println!("Interrupted: the remaining tests did not run.");
        } else if self.passed == 0 && self.failed.is_empty() {
            println!("No test matches {}.", self.filters.join(" or "));
        }
        println!("{} passed, {} failed", self.passed, self.failed.len());
        ExitCode::from(u8::from(
            interrupted() || self.passed == 0 || !self.failed.is_empty(),
        ))
    }
}

/// Prints `text` below a failed test.
pub fn explain(text: &str) {
    let total = text.lines().count();
    for (index, line) in text.lines().enumerate() {
        if index < DETAIL_LINES || index + DETAIL_LINES >= total {
            println!("    | {line}");
        } else if index == DETAIL_LINES {
            println!("    | [{} lines left out]", total - 2 * DETAIL_LINES);
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_run_succeeds_only_if_tests_ran_and_none_failed() {
        let verdict = |outcomes: &[bool]| {
            let mut runner = Runner::new(Vec::new());
            for &passes in outcomes {
                runner.run("case", || if passes { Ok(()) } else { Err(anyhow!("no")) });
            }
            runner.finish()
        };
        assert_eq!(verdict(&[true, true]), ExitCode::SUCCESS);
        assert_eq!(verdict(&[true, false]), ExitCode::FAILURE);
        assert_eq!(verdict(&[]), ExitCode::FAILURE);
    }

    #[test]
    fn a_stage_needs_a_filter_that_starts_with_its_name() {
        let runner = Runner::new(vec!["ping".into(), "kunit/mlx4".into()]);
        assert!(runner.selects_stage("kunit") && !runner.selects_stage("host"));
        assert!(runner.selects("c-c/ping6") && !runner.selects("kunit/ib_core_rs/ah"));
    }
}
