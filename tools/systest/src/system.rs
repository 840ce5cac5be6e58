// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system tests: what users do, done in guests.

mod administration;
mod c_api;
mod capture;
mod card;
mod cm;
mod connected;
mod devices;
mod diagnostics;
mod doorbell_page;
mod drivers;
mod failures;
mod guest;
mod hostile;
mod install;
mod interface;
mod ipoib;
mod kernel_patch;
mod kernel_verbs;
mod lab_commands;
mod load_guards;
mod many_nodes;
mod misuse;
mod models;
mod module_files;
pub mod modules;
mod mutation;
mod netlink;
mod no_memory;
mod nvme;
mod offloads;
mod own_kernel;
mod packet_loss;
mod partitions;
mod plan;
mod probe;
mod programs;
mod pyverbs;
mod rdma_cm;
mod recovery;
pub mod settings;
mod site;
mod stress;
mod subnet_settings;
mod sysfs;
mod traffic;
mod user_abi;
mod verbs;

use std::{
    iter,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use ironband_harness::{Lab, Node, NodeSpec, Output, Stack, interrupted};

use crate::runner::{Job, Runner, explain};

/// What a test in a shared lab works with. A test that passes leaves it as it found it.
#[derive(Clone, Copy)]
pub struct Bed<'lab> {
    pub lab: &'lab Lab,
    /// The node under test.
    pub subject: Node<'lab>,
    pub peer: Node<'lab>,
}

impl<'lab> Bed<'lab> {
    /// The first node, where OpenSM runs, and the second. For labs of two.
    fn in_order(&self) -> [Node<'lab>; 2] {
        let nodes = self.lab.nodes();
        [nodes[0], nodes[1]]
    }

    /// Both pairs of a sender and a receiver.
    fn both_ways(&self) -> [(Node<'lab>, Node<'lab>); 2] {
        [(self.subject, self.peer), (self.peer, self.subject)]
    }
}

/// What a test that shares a lab does.
type Body = fn(Bed) -> Result<()>;

/// A test that shares a lab, and its name.
type Test = (&'static str, Body);

/// A test that boots what it needs itself. It is told which stack is under test.
type LoneTest = (&'static str, fn(Stack) -> Result<()>);

/// The index of a subject, and the name of a test on it.
type Case = (usize, String);

/// A lab, and the tests that share it.
#[derive(Clone)]
struct Group {
    name: String,
    options: &'static [&'static str],
    /// For what the card models vary.
    seed: usize,
    nodes: Vec<NodeSpec>,
    /// An index into `nodes`. Every other node is a subject, and they all take a test at once.
    peer: usize,
    tests: Vec<Test>,
}

pub fn jobs(full: bool, witness: bool) -> Vec<Job> {
    let stack = if witness { Stack::C } else { Stack::Rust };
    let mut jobs: Vec<Job> = Vec::new();
    for mut group in plan::groups(full) {
        if witness {
            group.hand_to_witness();
        }
        jobs.push(Box::new(move |runner| group.run(runner)));
    }
    let (builds, others): (Vec<_>, Vec<_>) = plan::lone_tests(full, witness)
        .into_iter()
        .partition(|(name, _)| name.starts_with("build/"));
    // The builds share their trees.
    let batches = iter::once(builds).chain(others.into_iter().map(|test| vec![test]));
    for tests in batches {
        jobs.push(Box::new(move |runner| run_alone(runner, &tests, stack)));
    }
    jobs
}

pub fn run_installs(runner: &Runner) {
    run_alone(runner, install::TESTS, Stack::Rust);
}

fn run_alone(runner: &Runner, tests: &[LoneTest], stack: Stack) {
    for (name, test) in tests {
        if runner.selects(name) {
            runner.batch("", &[name.to_string()], |runner| {
                runner.run(name, || test(stack));
            });
        }
    }
}

impl Group {
    fn hand_to_witness(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.stack = Stack::C);
        self.tests
            .retain(|(name, _)| !plan::IRONBAND_ONLY.contains(name));
    }

    fn name_of(&self, test: &str) -> String {
        format!("{}/{test}", self.name)
    }

    /// The subjects that are to take a test, and its name on each.
    fn cases(&self, test: &str, runner: &Runner) -> Vec<Case> {
        let subjects = (0..self.nodes.len()).filter(|&index| index != self.peer);
        let name = |subject: usize| match self.nodes.len() {
            2 => self.name_of(test),
            _ => self.name_of(&format!("{}/{test}", self.nodes[subject].card)),
        };
        subjects
            .map(|subject| (subject, name(subject)))
            .filter(|(_, name)| runner.selects(name))
            .collect()
    }

    fn run(&self, runner: &Runner) {
        let tests: Vec<_> = self
            .tests
            .iter()
            .map(|&(name, test)| (self.cases(name, runner), test))
            .filter(|(cases, _)| !cases.is_empty())
            .collect();
        let selected = |name| runner.selects(&self.name_of(name));
        if tests.is_empty() && !selected("up") && !selected("down") {
            return;
        }
        let cases = tests.iter().flat_map(|(cases, _)| cases);
        let names: Vec<_> = iter::once(self.name_of("up"))
            .chain(cases.map(|(_, name)| name.clone()))
            .chain([self.name_of("down")])
            .collect();
        // Two labs may have one name, but never one seed.
        runner.batch(&self.seed.to_string(), &names, |runner| {
            self.run_in_labs(tests, runner)
        });
    }

    /// A failed test may leave anything behind, so the tests after it get a new lab.
    fn run_in_labs(&self, tests: Vec<(Vec<Case>, Body)>, runner: &Runner) {
        let mut tests = tests.into_iter();
        loop {
            let mut lab = None;
            runner.run(&self.name_of("up"), || {
                self.boot().map(|booted| lab = Some(booted))
            });
            let Some(lab) = lab else {
                for (_, name) in tests.flat_map(|(cases, _)| cases) {
                    runner.record(&name, Duration::ZERO, Err(anyhow!("no lab")));
                }
                return;
            };
            if !tests.all(|(cases, test)| self.run_at_once(&lab, &cases, test, runner)) {
                describe(&lab);
            }
            runner.run(&self.name_of("down"), || lab.down()?.success().map(drop));
            if tests.len() == 0 || interrupted() {
                return;
            }
        }
    }

    /// Returns whether all have passed.
    fn run_at_once(&self, lab: &Lab, cases: &[Case], test: Body, runner: &Runner) -> bool {
        let (nodes, start) = (lab.nodes(), Instant::now());
        let (report, reports) = mpsc::channel();
        thread::scope(|scope| {
            for ((subject, name), report) in cases.iter().zip(iter::repeat_n(report, cases.len())) {
                let (subject, peer) = (nodes[*subject], nodes[self.peer]);
                scope.spawn(move || report.send((name, test(Bed { lab, subject, peer }))));
            }
            let record =
                |(name, outcome): (&String, _)| runner.record(name, start.elapsed(), outcome);
            reports
                .into_iter()
                .map(record)
                .filter(|&passed| passed)
                .count()
                == cases.len()
        })
    }

    fn boot(&self) -> Result<Lab> {
        let mut lab = Lab::new("test")?;
        let seed = self.seed.to_string();
        // Retpolines are slow to emulate. The tests that share no lab keep them.
        let common = ["--seed", &seed, "--append", "mitigations=off"];
        lab.up(&[self.options, &common].concat(), &self.nodes)?;
        lab.nodes().iter().try_for_each(Node::start_load_server)?;
        Ok(lab)
    }
}

/// Shows the state that a failed test has left.
fn describe(lab: &Lab) {
    let show = |text: Result<String>| {
        if !interrupted() {
            explain(&text.unwrap_or_else(|error| format!("{error:#}")));
        }
    };
    show(lab.call(&["status"]).and_then(Output::success));
    for node in lab.nodes() {
        show(node.stats().map(|stats| format!("--- {node}: {stats:?}")));
        show(node.log_tail());
        show(node.sh("! pidof -q opensm || tail -n 15 /var/log/opensm.log"));
    }
}
