// SPDX-License-Identifier: MIT OR Apache-2.0

//! rdma-core's own tests, from Debian's package, on a C node and on one under test.

use std::{collections::BTreeMap, thread};

use anyhow::{Context, Result, ensure};
use ironband_harness::{Lab, Node, NodeSpec, Stack};

use super::{LoneTest, guest};
use crate::check;

pub const FULL_TESTS: &[LoneTest] = &[
    ("verbs/pyverbs-cx3", |stack| compare(stack, "cx3")),
    ("verbs/pyverbs-cx2", |stack| compare(stack, "cx2")),
    ("verbs/pyverbs-arbel", |stack| compare(stack, "arbel")),
    ("verbs/pyverbs-tavor", |stack| compare(stack, "tavor")),
];

const PACKAGED: &str = "/usr/share/doc/rdma-core/tests";

/// The files in which some case must pass.
const CORE_TOPICS: &str = "addr atomic cq cq_events mr pd qp rdmacm srq";

/// The rest of those that are not for another vendor.
const OTHER_TOPICS: &str = "cqex device flow fork odp parent_domain relaxed_ordering \
    rss_traffic shared_pd tag_matching";

/// On either stack, Python may crash as it cleans up after a case of this one, so each runs alone.
const CRASHING_TOPIC: &str = "qpex";

/// The cases that may fail on the C stack, for a cause of its own: asked to make a CQ too small
/// for its entries, the C drivers say `ENOMEM` or nothing, where the case wants `EINVAL`.
const FAILING_ON_C: &[&str] = &["cq.CQTest.test_resize_cq"];

/// The cases that post a bad local key, once and on purpose.
const WITH_BAD_KEY: &[&str] = &[
    "atomic.AtomicTest.test_atomic_invalid_lkey",
    "mr.MRTest.test_mr_rereg_addr",
    "mr.MRTest.test_mr_rereg_pd",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Passed,
    Skipped,
    Failed,
}

/// Each case of a verbose report, as `file.Class.case`. Its outcome may come some lines later.
fn outcomes(report: &str) -> BTreeMap<String, Outcome> {
    let (mut all, mut case) = (BTreeMap::new(), None);
    for line in report.lines() {
        if let Some((_, rest)) = line
            .strip_prefix("test_")
            .and_then(|_| line.split_once(" (tests.test_"))
        {
            case = rest.split(')').next();
        }
        let outcome = match line.rsplit(" ... ").next() {
            Some("ok") => Outcome::Passed,
            Some("FAIL" | "ERROR") => Outcome::Failed,
            Some(word) if word.starts_with("skipped ") => Outcome::Skipped,
            _ => continue,
        };
        all.extend(case.take().map(|name| (name.to_owned(), outcome)));
    }
    all
}

/// Returns the outcomes, and all that was printed.
fn run_all(node: Node) -> Result<(BTreeMap<String, Outcome>, String)> {
    let topics = format!("{CORE_TOPICS} {OTHER_TOPICS}");
    // The runner imports every file that it finds beside it.
    node.sh(&format!(
        "cp -r {PACKAGED} /tmp; cd /tmp/tests; rm test_*; gunzip *.gz
        for topic in {topics} {CRASHING_TOPIC}; do
            zcat -f {PACKAGED}/test_$topic.py* >test_$topic.py
        done"
    ))?;
    // Some cases draw attributes that decide whether they are skipped. Both nodes must draw alike.
    node.sh(
        "sed -i '/def setUp(self):/a\\        random.seed(self.id())' /tmp/tests/base.py
        grep -q '^import random' /tmp/tests/base.py",
    )?;
    let alone = node.sh(&format!(
        r"sed -n 's/^ *def \(test_\w*\).*/test_{CRASHING_TOPIC}.QpExTestCase.\1/p' \
            /tmp/tests/test_{CRASHING_TOPIC}.py"
    ))?;
    let together = format!("$(printf 'test_%s ' {topics})");
    let (mut all, mut reports) = (BTreeMap::new(), String::new());
    for names in [together.as_str()].into_iter().chain(alone.lines()) {
        let report = node.sh(&format!(
            "cd /tmp/tests; python3 -W ignore run_tests.py -v --dev {} {names} 2>&1 || true",
            node.card.family.device
        ))?;
        let cases = outcomes(&report);
        check::contains(&report, &format!("\nRan {} test", cases.len()))?;
        all.extend(cases);
        reports += &report;
    }
    Ok((all, reports))
}

fn compare(stack: Stack, card: &str) -> Result<()> {
    let mut lab = Lab::new("test")?;
    lab.up(
        &[],
        &[
            NodeSpec::new("a", Stack::C, card),
            NodeSpec::new("b", stack, card),
        ],
    )?;
    let nodes = lab.nodes();
    let (witnessed, own) = thread::scope(|scope| {
        let witnessed = scope.spawn(|| run_all(nodes[0]));
        let own = run_all(nodes[1]);
        (
            witnessed.join().ok().context("the witness's run panicked"),
            own,
        )
    });
    let ((witnessed, their_report), (own, our_report)) = (witnessed??, own?);

    for (case, &theirs) in &witnessed {
        let is_excused = FAILING_ON_C.contains(&case.as_str());
        ensure!(
            theirs != Outcome::Failed || is_excused,
            "{case} fails on C:\n{their_report}"
        );
        let ours = own.get(case).copied();
        let is_due = theirs == Outcome::Passed && !(is_excused && stack == Stack::C);
        ensure!(
            !is_due || ours == Some(Outcome::Passed),
            "{case} is {ours:?}:\n{our_report}"
        );
    }
    for (case, &ours) in &own {
        let is_excused = stack == Stack::C && FAILING_ON_C.contains(&case.as_str());
        ensure!(
            ours != Outcome::Failed || is_excused,
            "{case} fails:\n{our_report}"
        );
    }
    let passed: Vec<_> = own
        .iter()
        .filter(|(_, outcome)| **outcome == Outcome::Passed)
        .collect();
    for topic in CORE_TOPICS.split(' ') {
        let is_of_topic = |(case, _): &(&String, _)| case.starts_with(&format!("{topic}."));
        ensure!(
            passed.iter().any(is_of_topic),
            "no case of {topic} has passed"
        );
    }
    ensure!(
        passed.len() >= 50,
        "only {} cases have passed",
        passed.len()
    );
    println!("{} of {} cases pass on {card}", passed.len(), own.len());
    for (node, outcomes) in nodes.into_iter().zip([&witnessed, &own]) {
        let has_passed = |case: &&&str| outcomes.get(**case) == Some(&Outcome::Passed);
        let bad_keys = WITH_BAD_KEY.iter().filter(has_passed).count() as u64;
        // A multicast case kills its receiver under traffic, and C frees a region before its QP.
        let expected = bad_keys..=bad_keys + u64::from(node.stack == Stack::C);
        let broken = node.stats()?.violations;
        ensure!(expected.contains(&broken), "{node} broke {broken} rules");
    }
    guest::down_with_broken_rules(&lab, [("a", "memory-key"), ("b", "memory-key")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_may_follow_a_description_or_noise() {
        let report = "test_a (tests.test_x.X.test_a) ... ok
test_b (tests.test_x.X.test_b)
Does things. ... skipped 'no'
test_c (tests.test_x.X.test_c) ... noise
ERROR
ERROR: test_c (tests.test_x.X.test_c)
ok";
        let expected = [
            ("a", Outcome::Passed),
            ("b", Outcome::Skipped),
            ("c", Outcome::Failed),
        ];
        let expected = expected.map(|(case, outcome)| (format!("x.X.test_{case}"), outcome));
        assert_eq!(outcomes(report), BTreeMap::from(expected));
    }
}
