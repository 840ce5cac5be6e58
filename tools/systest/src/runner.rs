// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which tests run, and how their results are shown.

use std::{
    io,
    num::NonZeroUsize,
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use ironband_harness::interrupted;

/// Of a longer explanation, this many lines are shown from each end.
const DETAIL_LINES: usize = 40;

/// Tests that run one after another, and share nothing with any other job.
pub type Job = Box<dyn FnOnce(&Runner) + Send>;

pub struct Runner {
    filters: Vec<String>,
    tally: Mutex<Tally>,
    start: Instant,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runner {
    pub fn new(filters: Vec<String>) -> Self {
        Self {
            filters,
            tally: Mutex::default(),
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

    /// Starts `jobs` in their order, up to `at_once` at a time.
    pub fn run_jobs(&self, jobs: Vec<Job>, at_once: NonZeroUsize) {
        let jobs = Mutex::new(jobs.into_iter());
        let next = || lock(&jobs).next();
        thread::scope(|scope| {
            for _ in 0..at_once.get() {
                scope.spawn(|| {
                    while let Some(job) = next() {
                        job(self);
                    }
                });
            }
        });
    }

    /// Runs and records a test. Returns whether it passed.
    pub fn run(&self, name: &str, test: impl FnOnce() -> Result<()>) -> bool {
        let start = Instant::now();
        let outcome = test();
        self.record(name, start.elapsed(), outcome)
    }

    /// Runs a step that tests need. It is no test itself, but its failure counts as one's.
    pub fn step<T>(&self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        let start = Instant::now();
        step()
            .map_err(|error| self.record(name, start.elapsed(), Err(error)))
            .ok()
    }

    pub fn record(&self, name: &str, time: Duration, outcome: Result<()>) -> bool {
        let seconds = time.as_secs_f64();
        let (mut tally, _in_one_piece) = (lock(&self.tally), io::stdout().lock());
        match outcome {
            _ if interrupted() => false,
            Ok(()) => {
                println!("ok   {seconds:6.1}s  {name}");
                tally.passed += 1;
                true
            }
            Err(error) => {
                println!("FAIL {seconds:6.1}s  {name}");
                error.chain().for_each(|cause| explain(&cause.to_string()));
                tally.failed.push(name.into());
                false
            }
        }
    }

    pub fn finish(self) -> ExitCode {
        let Tally { passed, failed } = &*lock(&self.tally);
        let seconds = self.start.elapsed().as_secs();
        println!("\nTook {}:{:02}.", seconds / 60, seconds % 60);
        failed.iter().for_each(|name| println!("Failed: {name}"));
        if interrupted() {
            println!("Interrupted: the remaining tests did not run.");
        } else if *passed == 0 && failed.is_empty() {
            println!("No test matches {}.", self.filters.join(" or "));
        }
        println!("{passed} passed, {} failed", failed.len());
        ExitCode::from(u8::from(
            interrupted() || *passed == 0 || !failed.is_empty(),
        ))
    }
}

/// Prints `text` below a failed test.
pub fn explain(text: &str) {
    let _in_one_piece = io::stdout().lock();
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
    use std::sync::mpsc;

    use anyhow::anyhow;
    use ironband_harness::PATIENCE;

    use super::*;

    #[test]
    fn a_run_succeeds_only_if_tests_ran_and_none_failed() {
        let verdict = |outcomes: &[bool]| {
            let runner = Runner::new(Vec::new());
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
    fn jobs_run_side_by_side_and_all_count() {
        let (tell, hear) = mpsc::channel();
        let jobs: Vec<Job> = vec![
            Box::new(move |runner| {
                runner.run("waits", || Ok(hear.recv_timeout(PATIENCE)?));
            }),
            Box::new(move |runner| {
                runner.run("tells", || Ok(tell.send(())?));
            }),
        ];
        let runner = Runner::new(Vec::new());
        runner.run_jobs(jobs, NonZeroUsize::new(2).unwrap());
        assert_eq!(lock(&runner.tally).passed, 2);
    }

    #[test]
    fn a_stage_needs_a_filter_that_starts_with_its_name() {
        let runner = Runner::new(vec!["ping".into(), "kunit/mlx4".into()]);
        assert!(runner.selects_stage("kunit") && !runner.selects_stage("host"));
        assert!(runner.selects("c-c/ping6") && !runner.selects("kunit/ib_core_rs/ah"));
    }
}
