// SPDX-License-Identifier: MIT OR Apache-2.0

//! The modules' KUnit suites, which run when the debug kernel loads them.

mod ktap;

use anyhow::{Result, anyhow, ensure};
use ironband_harness::{Lab, Node, NodeSpec, Stack};

use crate::{runner::Runner, system::modules};

pub fn run(runner: &Runner) {
    if runner.selects_stage("kunit") {
        runner.unnamed_batch("kunit", run_suites);
    }
}

fn run_suites(runner: &Runner) {
    let Some(lab) = runner.step("kunit/up", boot) else {
        return;
    };
    let node = lab.nodes()[0];
    let order = runner
        .step("kunit/modules", || load_order(node))
        .unwrap_or_default();
    let mut lines_seen = 0;
    for module in &order {
        let prefix = format!("kunit/{module}");
        for case in runner
            .step(&prefix, || load(node, module, &mut lines_seen))
            .unwrap_or_default()
        {
            let name = format!("{prefix}/{}", case.name);
            if runner.selects(&name) {
                let outcome = if case.passed {
                    Ok(())
                } else {
                    Err(anyhow!(case.log))
                };
                runner.record(&name, case.time, outcome);
            }
        }
    }
    if runner.selects("kunit/no-leak") {
        runner.run("kunit/no-leak", || {
            let reversed: Vec<_> = order.iter().rev().map(String::as_str).collect();
            node.sh(&format!("rmmod {}", reversed.join(" ")))?;
            modules::no_leak(node)
        });
    }
    let verdict = || lab.down()?.success().map(drop);
    // If the filter has selected nothing, a clean verdict must not make a pass of that.
    if runner.selects("kunit/down") {
        runner.run("kunit/down", verdict);
    } else {
        runner.step("kunit/down", verdict);
    }
}

fn boot() -> Result<Lab> {
    let mut lab = Lab::new("test")?;
    let options = ["--kernel", "debug", "--append", "kunit.enable=1", "--no-sm"];
    lab.up(&options, &[NodeSpec::new("a", Stack::None, "cx3")])?;
    Ok(lab)
}

/// Every module of the stack, each after those that it needs.
fn load_order(node: Node) -> Result<Vec<String>> {
    let list = node.sh(r#"cd /ironband
        for file in *_rs.ko; do
            for needed in "${file%.ko}" $(modinfo -F depends "./$file" | tr , ' '); do
                if [ -e "$needed.ko" ]; then echo "$needed ${file%.ko}"; fi
            done
        done | tsort"#)?;
    let order: Vec<String> = list.lines().map(String::from).collect();
    ensure!(!order.is_empty(), "there are no modules");
    Ok(order)
}

/// Loads `module`, and returns the cases in what the kernel's log has gained.
fn load(node: Node, module: &str, lines_seen: &mut usize) -> Result<Vec<ktap::Case>> {
    let first = *lines_seen + 1;
    let log = node.sh(&format!(
        "insmod /ironband/{module}.ko; dmesg | tail -n +{first}"
    ))?;
    *lines_seen += log.lines().count();
    let cases = ktap::parse(&log)?;
    ensure!(!cases.is_empty(), "no suite ran:\n{log}");
    Ok(cases)
}
