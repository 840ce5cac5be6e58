// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the kernel's own reports of bugs in a guest's console output.

use std::{fs, path::Path};

/// How the first line of a report begins. Lockdep's, KASAN's and the DMA API's are among these.
const REPORTS: [&str; 10] = [
    "BUG:",
    "WARNING:",
    "UBSAN:",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "rcu: INFO:",
    "watchdog: BUG:",
    "kernel BUG at",
    "DMA-API: debugging out of memory",
    "DMA-API: cacheline tracking",
];

/// The same, for reports after which the kernel cannot go on.
const FATAL: [&str; 3] = ["Oops", "Kernel panic", "rust_kernel: panicked"];

/// How many lines of a report are shown.
const REPORT_LINES: usize = 60;
/// How many of those come from before it.
const CONTEXT_LINES: usize = 8;

pub struct KernelLog(String);

impl KernelLog {
    /// Reads the log so far, less any control characters.
    pub fn read(path: &Path) -> Self {
        Self::new(&fs::read(path).unwrap_or_default())
    }

    fn new(console: &[u8]) -> Self {
        let unprintable = |c: char| c.is_control() && c != '\n' && c != '\t';
        Self(String::from_utf8_lossy(console).replace(unprintable, ""))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn tail(&self, count: usize) -> String {
        let lines: Vec<_> = self.0.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    pub fn has_crashed(&self) -> bool {
        self.0.lines().any(|line| begins_with(line, &FATAL))
    }

    /// The first report, which is the one to believe.
    pub fn first_report(&self) -> Option<String> {
        let first = self.0.lines().position(is_report)?;
        let lines = self.0.lines().skip(first.saturating_sub(CONTEXT_LINES));
        Some(lines.take(REPORT_LINES).collect::<Vec<_>>().join("\n"))
    }
}

/// What follows the time stamp. A program that writes to the console may have begun the line.
fn message(line: &str) -> &str {
    let after_stamp = |(start, _): (usize, _)| {
        let (stamp, message) = line[start + 1..].split_once("] ")?;
        (stamp.contains('.') && stamp.trim_start().parse::<f64>().is_ok()).then_some(message)
    };
    line.match_indices('[')
        .find_map(after_stamp)
        .unwrap_or(line)
}

fn begins_with(line: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| message(line).starts_with(start))
}

fn is_report(line: &str) -> bool {
    let says = |start, rest| message(line).starts_with(start) && line.contains(rest);
    begins_with(line, &REPORTS)
        || begins_with(line, &FATAL)
        || says("kmemleak: ", "new suspected memory leaks")
        || says("irq ", "nobody cared")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_with(message: &str) -> KernelLog {
        KernelLog::new(format!("[    0.000000] Linux\r\n[   12.345678] {message}\r\n").as_bytes())
    }

    #[test]
    fn reports_are_found() {
        for (message, fatal) in [
            (
                "WARNING: kernel/dma/debug.c:998 at check_unmap+0x1/0x2",
                false,
            ),
            (
                "WARNING: possible circular locking dependency detected",
                false,
            ),
            ("BUG: KASAN: slab-use-after-free in poll+0x1/0x2", false),
            ("BUG: sleeping function called from invalid context", false),
            (
                "INFO: task rmmod:7 blocked for more than 120 seconds.",
                false,
            ),
            ("kmemleak: 2 new suspected memory leaks", false),
            ("irq 21: nobody cared", false),
            ("Oops: general protection fault", true),
            ("rust_kernel: panicked at core.rs:1:1:", true),
            ("Kernel panic - not syncing: Fatal exception", true),
        ] {
            let log = log_with(message);
            assert!(
                log.first_report().is_some_and(|r| r.ends_with(message)),
                "{message}"
            );
            assert_eq!(log.has_crashed(), fatal, "{message}");
        }
    }

    #[test]
    fn notices_are_not_reports() {
        for message in [
            "DMA-API: debugging enabled by kernel config",
            "RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable",
            "kmemleak: Kernel memory leak detector initialized",
            "Kernel command line: oops=panic panic=-1",
        ] {
            assert_eq!(log_with(message).first_report(), None);
        }
    }

    #[test]
    fn a_program_on_the_console_hides_no_report() {
        let log = KernelLog::new(b"OpenSM[157] Ent[    9.000001] BUG: bad page\n");
        assert!(log.first_report().is_some());
    }

    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        assert_eq!(KernelLog::new(b"a\x1b[2J\x07\tb\r\n").text(), "a[2J\tb\n");
    }
}
