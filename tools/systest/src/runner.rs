// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which tests run, and how their results are shown.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    process::ExitCode,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use ironband_harness::interrupted;

use crate::journal::Journal;

/// Of a longer explanation, this many lines are shown from each end.
const DETAIL_LINES: usize = 40;

/// Tests that run one after another, and share nothing with any other job.
pub type Job = Box<dyn FnOnce(&Runner) + Send>;

/// What becomes of the tests that are selected.
#[derive(Clone)]
pub enum Mode {
    Run,
    /// They run, unless the journal has them as passed.
    Resume(Arc<Journal>),
    /// Their names are printed.
    List,
}

pub struct Runner {
    filters: Vec<String>,
    mode: Mode,
    tally: Mutex<Tally>,
    start: Instant,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
    /// In an earlier run.
    passed_before: usize,
    listed: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runner {
    pub fn new(filters: Vec<String>, mode: Mode) -> Self {
        Self {
            filters,
            mode,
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

    /// Has `run` run `tests`, which stand or fall together, as those of a lab do: a later run
    /// skips them only if all have passed, and every step too. `label` tells the batch from any
    /// other with the same `tests`.
    pub fn batch(&self, label: &str, tests: &[String], run: impl FnOnce(&Self)) {
        let journal = match &self.mode {
            Mode::Run => return run(self),
            Mode::Resume(journal) => journal,
            Mode::List => {
                // A reader such as `head` may have gone.
                let _ = tests
                    .iter()
                    .try_for_each(|name| writeln!(io::stdout(), "{name}"));
                lock(&self.tally).listed += tests.len();
                return;
            }
        };
        let key = format!("{label:?} {tests:?}");
        if let Some(count) = journal.passed(&key) {
            lock(&self.tally).passed_before += count;
            return;
        }
        let apart = Self::new(self.filters.clone(), Mode::Run);
        run(&apart);
        let own = &mut *lock(&apart.tally);
        if own.failed.is_empty() && !interrupted() {
            self.step("journal", || journal.note(&key, own.passed));
        }
        let mut tally = lock(&self.tally);
        tally.passed += own.passed;
        tally.failed.append(&mut own.failed);
    }

    /// The same for a `stage` whose tests show their names only as they run. It is listed as
    /// `STAGE/...`.
    pub fn unnamed_batch(&self, stage: &str, run: impl FnOnce(&Self)) {
        self.batch(&self.filters.join("\n"), &[format!("{stage}/...")], run);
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
        let tally = lock(&self.tally);
        let (passed, failed) = (tally.passed, &tally.failed);
        let is_success = !interrupted() && failed.is_empty();
        if is_success && tally.listed > 0 {
            return ExitCode::SUCCESS;
        }
        let none_passed = passed + tally.passed_before == 0;
        let seconds = self.start.elapsed().as_secs();
        println!("\nTook {}:{:02}.", seconds / 60, seconds % 60);
        failed.iter().for_each(|name| println!("Failed: {name}"));
        if interrupted() {
            println!("Interrupted: the remaining tests did not run.");
        } else if none_passed && failed.is_empty() {
            println!("No test matches {}.", self.filters.join(" or "));
        }
        if let (Mode::Resume(journal), count @ 1..) = (&self.mode, tally.passed_before) {
            println!("Skipped {count} that had passed on this commit.");
            println!("To run them again, delete {}.", journal.path().display());
        }
        println!("{passed} passed, {} failed", failed.len());
        ExitCode::from(u8::from(!is_success || none_passed))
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
    use crate::journal::tests::Checkout;

    /// Gives `runner` a lab with these outcomes, and returns whether the lab ran.
    fn lab(runner: &Runner, label: &str, test: bool, down: bool) -> bool {
        let outcome = |passes: bool| passes.then_some(()).ok_or(anyhow!("no"));
        let mut has_run = false;
        runner.batch(label, &["ping".into()], |runner| {
            has_run = true;
            runner.run("ping", || outcome(test));
            runner.step("down", || outcome(down));
        });
        has_run
    }

    fn resuming(checkout: &Checkout) -> Runner {
        Runner::new(
            Vec::new(),
            Mode::Resume(checkout.journal("").unwrap().into()),
        )
    }

    #[test]
    fn only_a_lab_that_has_passed_to_its_end_is_skipped() {
        let checkout = Checkout::new();
        for is_first in [true, false, false] {
            let runner = resuming(&checkout);
            assert_eq!(lab(&runner, "good", true, true), is_first);
            assert!(lab(&runner, "failed test", false, true));
            assert!(lab(&runner, "failed at its end", true, false));
            assert_eq!(lock(&runner.tally).passed_before, usize::from(!is_first));
            assert_eq!(lock(&runner.tally).failed, ["ping", "down"]);
            assert_eq!(runner.finish(), ExitCode::FAILURE);
        }
    }

    #[test]
    fn a_run_with_nothing_left_to_do_succeeds() {
        let checkout = Checkout::new();
        assert!(lab(&resuming(&checkout), "good", true, true));
        let runner = resuming(&checkout);
        assert!(!lab(&runner, "good", true, true));
        assert_eq!(runner.finish(), ExitCode::SUCCESS);
        assert_eq!(resuming(&checkout).finish(), ExitCode::FAILURE);
    }

    #[test]
    fn a_part_of_a_batch_does_not_stand_for_the_whole() {
        let checkout = Checkout::new();
        lab(&resuming(&checkout), "good", true, true);
        let mut runs = 0;
        resuming(&checkout).batch("good", &["ping".into(), "mtu".into()], |_| runs += 1);
        for filter in ["kunit/mlx4", "kunit", "kunit"] {
            let mut runner = resuming(&checkout);
            runner.filters = vec![filter.into()];
            runner.unnamed_batch("kunit", |_| runs += 1);
        }
        assert_eq!(runs, 3);
    }

    #[test]
    fn a_plain_run_skips_nothing_and_a_listing_runs_nothing() {
        let runner = Runner::new(Vec::new(), Mode::Run);
        assert!(lab(&runner, "good", true, true) && lab(&runner, "good", true, true));

        let runner = Runner::new(Vec::new(), Mode::List);
        assert!(!lab(&runner, "bad", false, false));
        assert_eq!(lock(&runner.tally).listed, 1);
        assert_eq!(runner.finish(), ExitCode::SUCCESS);
        assert_eq!(
            Runner::new(Vec::new(), Mode::List).finish(),
            ExitCode::FAILURE
        );
    }

    #[test]
    fn a_run_succeeds_only_if_tests_ran_and_none_failed() {
        let verdict = |outcomes: &[bool]| {
            let runner = Runner::new(Vec::new(), Mode::Run);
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
        let runner = Runner::new(Vec::new(), Mode::Run);
        runner.run_jobs(jobs, NonZeroUsize::new(2).unwrap());
        assert_eq!(lock(&runner.tally).passed, 2);
    }

    #[test]
    fn a_stage_needs_a_filter_that_starts_with_its_name() {
        let runner = Runner::new(vec!["ping".into(), "kunit/mlx4".into()], Mode::Run);
        assert!(runner.selects_stage("kunit") && !runner.selects_stage("host"));
        assert!(runner.selects("c-c/ping6") && !runner.selects("kunit/ib_core_rs/ah"));
    }
}
