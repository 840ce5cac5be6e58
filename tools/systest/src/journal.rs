// SPDX-License-Identifier: MIT OR Apache-2.0

//! What has passed on a commit, so that a long run can be resumed.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use ironband_harness::{PATIENCE, run};

/// A file named after the commit, with a line for each batch of tests that has passed on it.
pub struct Journal {
    checkout: PathBuf,
    commit: String,
    path: PathBuf,
    /// All else that decides what the tests do.
    settings: String,
    /// How many tests each batch had, by its settings and key.
    batches: HashMap<String, usize>,
    /// Tests build from the checkout, so once it has changed they say nothing about the commit.
    has_changed: AtomicBool,
}

impl Journal {
    /// Opens the journal in `directory` for the commit of `checkout`. There is none for a checkout
    /// that is not exactly a commit.
    pub fn open(checkout: &Path, directory: &Path, settings: &str) -> Result<Self> {
        let commit = clean_commit(checkout)?;
        fs::create_dir_all(directory)?;
        let path = directory.join(&commit);
        let text = fs::read_to_string(&path).unwrap_or_default();
        let batch = |line: &str| {
            let (count, key) = line.split_once(' ')?;
            Some((key.into(), count.parse().ok()?))
        };
        Ok(Self {
            checkout: checkout.into(),
            commit,
            path,
            settings: format!("{settings:?}"),
            batches: text.lines().filter_map(batch).collect(),
            has_changed: AtomicBool::new(false),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The number of tests in the batch `key`, if it has passed in an earlier run.
    pub fn passed(&self, key: &str) -> Option<usize> {
        let count = self.batches.get(&format!("{} {key}", self.settings));
        count.copied().filter(|_| self.is_current())
    }

    /// Notes that the batch `key`, which is one line of text, has passed with `count` tests.
    pub fn note(&self, key: &str, count: usize) -> Result<()> {
        if !self.is_current() {
            return Ok(());
        }
        let line = format!("{count} {} {key}\n", self.settings);
        let file = File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn is_current(&self) -> bool {
        let is_same = clean_commit(&self.checkout).is_ok_and(|commit| commit == self.commit);
        let had_changed = self.has_changed.fetch_or(!is_same, Relaxed);
        is_same && !had_changed
    }
}

fn clean_commit(checkout: &Path) -> Result<String> {
    let changes = git(
        checkout,
        &["status", "--porcelain", "--untracked-files=normal"],
    )?;
    ensure!(changes.is_empty(), "there are uncommitted changes");
    git(checkout, &["rev-parse", "HEAD"])
}

fn git(checkout: &Path, args: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    // A repository further up knows nothing of this checkout, and the user may be using this one.
    git.args(["--git-dir=.git", "--no-optional-locks"]);
    let output = run(git.args(args).current_dir(checkout), PATIENCE)?;
    Ok(output.success()?.trim().into())
}

#[cfg(test)]
pub mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A repository with one commit.
    pub struct Checkout {
        tree: TempDir,
        journals: TempDir,
    }

    impl Checkout {
        pub fn new() -> Self {
            let checkout = Self {
                tree: TempDir::new().unwrap(),
                journals: TempDir::new().unwrap(),
            };
            checkout.sh("git init; echo 1 >file; git add file; git commit -m first");
            checkout
        }

        pub fn journal(&self, settings: &str) -> Result<Journal> {
            Journal::open(self.tree.path(), self.journals.path(), settings)
        }

        fn sh(&self, script: &str) {
            let mut sh = Command::new("sh");
            sh.args(["-ec", script]).current_dir(&self.tree).env_clear();
            for role in ["AUTHOR", "COMMITTER"] {
                sh.env(format!("GIT_{role}_NAME"), "test");
                sh.env(format!("GIT_{role}_EMAIL"), "");
            }
            run(&mut sh, PATIENCE).unwrap().success().unwrap();
        }

        fn passed(&self, key: &str) -> Option<usize> {
            self.journal("").unwrap().passed(key)
        }
    }

    #[test]
    fn a_pass_holds_for_its_commit_and_settings_alone() {
        let checkout = Checkout::new();
        checkout.journal("").unwrap().note("lab", 3).unwrap();
        assert_eq!(checkout.passed("lab"), Some(3));
        assert_eq!(checkout.passed("other lab"), None);
        assert_eq!(checkout.journal("SEED=1").unwrap().passed("lab"), None);
        checkout.sh("echo 2 >file; git commit -am second");
        assert_eq!(checkout.passed("lab"), None);
    }

    #[test]
    fn only_a_commit_has_a_journal() {
        for change in ["echo 2 >file", "touch new", "git rm file", "rm -r .git"] {
            let checkout = Checkout::new();
            checkout.sh(change);
            assert!(checkout.journal("").is_err(), "{change}");
        }
    }

    #[test]
    fn a_change_during_a_run_ends_its_journal() {
        for (change, undo) in [
            ("echo 2 >file", "git reset --hard"),
            ("echo 2 >file; git commit -am second", "git reset --hard @^"),
        ] {
            let checkout = Checkout::new();
            checkout.journal("").unwrap().note("before", 1).unwrap();
            let journal = checkout.journal("").unwrap();
            checkout.sh(change);
            assert_eq!(journal.passed("before"), None);
            journal.note("during", 1).unwrap();
            checkout.sh(undo);
            journal.note("after", 1).unwrap();
            let passed = ["before", "during", "after"].map(|key| checkout.passed(key));
            assert_eq!(passed, [Some(1), None, None]);
        }
    }
}
