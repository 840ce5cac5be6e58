// SPDX-License-Identifier: MIT OR Apache-2.0

//! rdma-core's own tests, from Debian's package.

use anyhow::{Context, Result, ensure};
use ironband_harness::{Lab, Node, NodeSpec, Stack};

use super::{LoneTest, guest};
use crate::check;

pub const FULL_TESTS: &[LoneTest] = &[("verbs/pyverbs", |_| pyverbs())];

const PACKAGED: &str = "/usr/share/doc/rdma-core/tests";
/// The others are for other vendors, for rdma_cm, or for features that these cards or their models
/// lack.
const TOPICS: [&str; 10] = [
    "addr",
    "atomic",
    "cq",
    "cq_events",
    "cqex",
    "device",
    "mr",
    "pd",
    "qp",
    "srq",
];
/// How often the cases post a bad local key, as they do on purpose.
const BAD_KEYS: u64 = 3;

/// Runs the cases of one file, of which none may fail. Returns how many passed.
fn run_topic(node: Node, topic: &str) -> Result<u64> {
    // The runner loads every file that it finds beside it.
    let report = node.sh(&format!(
        "cd /tmp/tests; rm -f test_*; zcat -f {PACKAGED}/test_{topic}.py* >test_{topic}.py
         exec python3 run_tests.py --dev {} 2>&1",
        node.card.family.device
    ))?;
    let number_after = |label: &str| -> Option<u64> {
        let (_, rest) = report.rsplit_once(label)?;
        rest.split([' ', ')']).next()?.parse().ok()
    };
    let ran = number_after("\nRan ").with_context(|| report.clone())?;
    let skipped = number_after("\nOK (skipped=").unwrap_or(0);
    ensure!(ran > skipped, "no case of {topic} has passed:\n{report}");
    Ok(ran - skipped)
}

fn pyverbs() -> Result<()> {
    let mut lab = Lab::new("test")?;
    lab.up(&[], &[NodeSpec::new("a", Stack::C, "cx3")])?;
    let node = lab.nodes()[0];
    node.sh(&format!(
        "cp -r {PACKAGED} /tmp; cd /tmp/tests; rm test_*; gunzip *.gz"
    ))?;
    let passed = TOPICS.iter().map(|topic| run_topic(node, topic));
    let passed = passed.sum::<Result<u64>>()?;
    ensure!(passed >= 50, "only {passed} cases have passed");
    check::equal(
        "the count of broken rules",
        node.stats()?.violations,
        BAD_KEYS,
    )?;
    guest::down_with_broken_rules(&lab, [("a", "memory-key")])
}
