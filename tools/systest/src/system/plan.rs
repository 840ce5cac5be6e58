// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which tests run on which stacks and cards.

use ironband_harness::{
    NodeSpec,
    Stack::{self, C, Rust},
};

use super::{
    Group, LoneTest, Test, administration, capture, card, diagnostics, interface, lab_commands,
    module_files, modules, recovery, subnet_settings, sysfs, traffic,
};

const CARDS: [&str; 2] = ["cx3", "cx2"];
const DEBUG: &[&str] = &["--kernel", "debug"];
const DEBUG_SMP: &[&str] = &["--kernel", "debug", "--cpus", "2"];
const NO_MSI: &[&str] = &["--append", "pci=nomsi"];

/// The tests of what Ironband does otherwise than the C stack, on purpose.
pub const IRONBAND_ONLY: &[&str] = &["ethernet-port", "no-c-modules"];

const FEATURES: &[&[Test]] = &[
    traffic::TESTS,
    card::TESTS,
    interface::TESTS,
    administration::TESTS,
    diagnostics::TESTS,
    recovery::TESTS,
    subnet_settings::TESTS,
    modules::TESTS,
];

pub fn groups(full: bool) -> Vec<Group> {
    let mut groups = if full {
        every_combination()
    } else {
        every_feature()
    };
    let intx = &[traffic::PINGS, card::WITHOUT_MSI];
    groups.push(group(
        "intx/",
        NO_MSI,
        [(Rust, "cx2,port1=eth"), (Rust, "cx3,port2=eth")],
        intx,
    ));
    // Each lab's cards differ in what firmware may choose, and do so alike in every run.
    for (seed, group) in groups.iter_mut().enumerate() {
        group.seed = seed;
    }
    groups
}

pub fn lone_tests(witness: bool) -> Vec<LoneTest> {
    let mut tests = [
        capture::TESTS,
        modules::LONE_TESTS,
        lab_commands::LONE_TESTS,
    ]
    .concat();
    if !witness {
        tests.extend(module_files::TESTS);
    }
    tests
}

/// Each feature on each card, with OpenSM on the subject and on its peer.
fn every_feature() -> Vec<Group> {
    let against_c = &[&[sysfs::TESTS], FEATURES].concat();
    vec![
        group(
            "",
            &[],
            [(C, "cx3"), (C, "cx2")],
            &[traffic::PINGS, lab_commands::TESTS],
        ),
        group(
            "",
            &[],
            [(Rust, "cx3"), (Rust, "cx2")],
            &[traffic::TESTS, recovery::TESTS, modules::LOAD_ORDER],
        ),
        group("", &[], [(Rust, "cx2"), (C, "cx2")], against_c),
        group("", &[], [(C, "cx3"), (Rust, "cx3")], against_c),
        group(
            "debug/",
            DEBUG,
            [(Rust, "cx2"), (Rust, "cx3")],
            &[traffic::PINGS, modules::SHORT_RELOAD],
        ),
    ]
}

fn every_combination() -> Vec<Group> {
    let mut groups = Vec::new();
    for (first, second) in [(C, C), (Rust, Rust), (Rust, C), (C, Rust)] {
        for cards in CARDS
            .into_iter()
            .flat_map(|first| CARDS.map(|second| (first, second)))
        {
            // Features are a matter of the subject's card, so only traffic needs unlike peers.
            let tests = match (first, second) {
                (C, C) if cards == ("cx3", "cx2") => vec![traffic::TESTS, lab_commands::TESTS],
                (C, C) => vec![traffic::TESTS],
                _ if cards.0 != cards.1 => vec![traffic::TESTS],
                (Rust, Rust) => [FEATURES, &[modules::LOAD_ORDER]].concat(),
                _ => [&[sysfs::TESTS], FEATURES, &[modules::LOAD_ORDER]].concat(),
            };
            groups.push(group(
                "",
                &[],
                [(first, cards.0), (second, cards.1)],
                &tests,
            ));
        }
    }
    let stress = &[
        traffic::PINGS,
        recovery::TESTS,
        administration::UNBIND,
        modules::RELOAD,
    ];
    groups.push(group(
        "debug/",
        DEBUG,
        [(Rust, "cx2"), (Rust, "cx3")],
        stress,
    ));
    groups.push(group(
        "debug/",
        DEBUG_SMP,
        [(C, "cx3"), (Rust, "cx2")],
        stress,
    ));
    groups
}

/// The subject is the second node, unless only the first runs Ironband.
fn group(
    prefix: &str,
    options: &'static [&'static str],
    [first, second]: [(Stack, &str); 2],
    tests: &[&[Test]],
) -> Group {
    Group {
        name: format!("{prefix}{}:{}+{}:{}", first.0, first.1, second.0, second.1),
        options,
        seed: 0,
        nodes: [
            NodeSpec::new("a", first.0, first.1),
            NodeSpec::new("b", second.0, second.1),
        ],
        subject: usize::from((first.0, second.0) != (Rust, C)),
        tests: tests.concat(),
    }
}
