// SPDX-License-Identifier: MIT OR Apache-2.0

//! KUnit's results, as the kernel's log shows them.

use std::{mem, time::Duration};

use anyhow::{Result, ensure};

pub struct Case {
    /// `SUITE/CASE`.
    pub name: String,
    /// A skipped case has not passed.
    pub passed: bool,
    pub time: Duration,
    /// What the kernel logged while it ran.
    pub log: String,
}

/// Fails if a suite did not report as many cases as it announced.
pub fn parse(log: &str) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let mut suite = "";
    let mut announced = 0;
    let mut case_log = String::new();
    let mut case_start = Duration::ZERO;
    for line in log.lines() {
        let (now, text) = split_timestamp(line).unwrap_or((case_start, line));
        case_log += line;
        case_log.push('\n');
        // One level of indentation marks what is inside a suite.
        let Some(text) = text.strip_prefix("    ") else {
            continue;
        };
        if let Some(name) = text.strip_prefix("# Subtest: ") {
            suite = name.trim_start_matches("ironband_");
        } else if let Some(count) = text.strip_prefix("1..") {
            announced += count.parse::<usize>()?;
            case_start = now;
            case_log.clear();
        } else if let Some((name, passed)) = parse_result(text) {
            let time = now.saturating_sub(mem::replace(&mut case_start, now));
            let log = mem::take(&mut case_log);
            cases.push(Case {
                name: format!("{suite}/{name}"),
                passed,
                time,
                log,
            });
        }
    }
    ensure!(
        cases.len() == announced,
        "{} of {announced} cases reported:\n{log}",
        cases.len()
    );
    Ok(cases)
}

fn split_timestamp(line: &str) -> Option<(Duration, &str)> {
    let (seconds, text) = line.strip_prefix('[')?.split_once("] ")?;
    Some((
        Duration::try_from_secs_f64(seconds.trim().parse().ok()?).ok()?,
        text,
    ))
}

fn parse_result(text: &str) -> Option<(&str, bool)> {
    let failed = text.strip_prefix("not ");
    let name = failed
        .unwrap_or(text)
        .strip_prefix("ok ")?
        .split_whitespace()
        .nth(1)?;
    Some((name, failed.is_none() && !text.contains("# SKIP")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "\
[    5.000000] KTAP version 1
[    5.000000] 1..1
[    5.000000]     KTAP version 1
[    5.000000]     # Subtest: ironband_ah
[    5.000000]     1..3
[    5.500000]     ok 1 creates
[    5.600000]     # refuses: ASSERTION FAILED at ah.rs:7
[    5.750000]     not ok 2 refuses
[    5.800000]     ok 3 later # SKIP not today
[    5.800000] not ok 1 ironband_ah";

    #[test]
    fn cases_have_their_own_verdict_time_and_log() {
        let cases = parse(LOG).unwrap();
        let verdicts: Vec<_> = cases
            .iter()
            .map(|case| (&*case.name, case.passed))
            .collect();
        assert_eq!(
            verdicts,
            [
                ("ah/creates", true),
                ("ah/refuses", false),
                ("ah/later", false)
            ]
        );
        assert_eq!(cases[1].time, Duration::from_millis(250));
        assert!(cases[1].log.contains("ah.rs:7") && !cases[2].log.contains("ah.rs:7"));
    }

    #[test]
    fn a_suite_that_stops_early_is_an_error() {
        assert!(parse(&LOG[..LOG.find("not ok 2").unwrap()]).is_err());
    }
}
