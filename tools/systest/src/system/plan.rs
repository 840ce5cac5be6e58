// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which tests run on which stacks and cards.

use std::cmp::Reverse;

use ironband_harness::{
    CARDS, Card, MLX4, NodeSpec,
    Stack::{self, C, Rust},
};

use super::{
    Group, LoneTest, Test, administration, c_api, capture, card, cm, connected, devices,
    diagnostics, doorbell_page, drivers, failures, hostile, interface, ipoib, kernel_patch,
    kernel_verbs, lab_commands, load_guards, many_nodes, misuse, models, module_files, modules,
    netlink, no_memory, nvme, offloads, own_kernel, packet_loss, partitions, probe, programs,
    pyverbs, rdma_cm, recovery, site, stress, subnet_settings, sysfs, traffic, user_abi, verbs,
};

/// A prefix for the names of a lab's tests, and its options.
type Setup = (&'static str, &'static [&'static str]);

const STOCK: Setup = ("", &[]);
const SMP: Setup = ("smp/", &["--cpus", "2"]);
const DEBUG: Setup = ("debug/", &["--kernel", "debug"]);
const DEBUG_SMP: Setup = ("debug/", &["--kernel", "debug", "--cpus", "2"]);
/// For a C peer, which the debug kernel would only slow down.
const DEBUG_SMP_SUBJECT: Setup = (
    "debug/",
    &["--kernel", "debug", "--cpus", "2", "--stock", "a"],
);
const BOUNCED: Setup = ("swiotlb/", &["--append", "swiotlb=force"]);
const IOMMU: Setup = ("iommu/", &["--iommu"]);
const NO_MSI: Setup = ("intx/", &["--append", "pci=nomsi"]);

/// A card of each kind of chip.
const CHIPS: [&str; 3] = ["cx3", "arbel", "tavor"];

/// The tests of what Ironband does otherwise than the C stack, on purpose.
pub const IRONBAND_ONLY: &[&str] = &[
    "ethernet-port",
    "no-c-modules",
    "c-api-example",
    "c-api-loopback",
    "kernel-verbs",
    "kernel-verbs-peer",
    "user-commands",
    "user-other-address",
    "user-unbind",
    "user-stuck",
    "probe-report",
    "probe-stack",
    "probe-each-command",
    "probe-allocations",
    "stress",
    "doorbell-mprotect",
    "mad-queue-sizes",
    "card-dies-under-program",
    "card-hangs",
    "card-talks-nonsense",
    "card-stalls",
    "card-stalls-while-closing",
    "card-unplugged",
    "connected-idle",
    "path-mtu-of-refusing-peer",
    "children-during-rmmod",
    "receive-buffers",
    "adaptive-moderation",
    "byte-queue-limit",
    "byte-queue-limit-when-stuck",
    "connected-offloads-mutated",
];

const FEATURES: &[&[Test]] = &[
    traffic::TESTS,
    card::TESTS,
    interface::TESTS,
    offloads::TESTS,
    diagnostics::TESTS,
    administration::TESTS,
    recovery::TESTS,
    subnet_settings::TESTS,
    modules::TESTS,
];

/// The quick tests of what differs most between cards.
const OF_THE_CARD: &[&[Test]] = &[
    sysfs::TESTS,
    traffic::SHORT,
    card::TESTS,
    offloads::TESTS,
    kernel_verbs::TESTS,
];

/// What IPoIB carries.
const TRAFFIC: &[&[Test]] = &[traffic::TESTS, connected::SHORT, partitions::TRAFFIC];

/// What programs on two nodes do with the verbs.
const USER_VERBS: &[&[Test]] = &[verbs::TESTS, rdma_cm::TESTS, packet_loss::TESTS];

/// What sites do with IPoIB, which does not depend on the card.
const SITES: &[&[Test]] = &[site::TESTS, recovery::SLOW, connected::SLOW];

/// What programs on the subject do.
const PROGRAMS: &[&[Test]] = &[programs::TESTS, doorbell_page::TESTS, netlink::TESTS];

/// Whether the cards of a subject and its peer have what a test needs.
fn can_run(test: &str, subject: &Card, peer: &Card) -> bool {
    match test {
        "second-port" | "site-bond" | "opensm-absent" | "ibportstate" | "ibqueryerrors" => {
            subject.ports.min(peer.ports) == 2
        }
        "mtu-of-group" => subject.family.max_mtu.min(peer.family.max_mtu) == 4096,
        "moderation" | "user-moderation" => subject.family.has_moderation,
        // InfiniHost has none of these.
        "xsrq-pingpong" => subject.family.has_xrc && peer.family.has_xrc,
        "user-shared-domain" => subject.family.has_xrc,
        "user-reregistration" => *subject.family == MLX4,
        // ConnectX-2 has none either.
        "user-windows" => subject.name == "cx3",
        "blueflame" => subject.family.has_blueflame,
        _ => true,
    }
}

pub fn groups(full: bool) -> Vec<Group> {
    let mut groups = if full {
        [every_combination(), under_stress(), on_each_chip()].concat()
    } else {
        every_feature()
    };
    groups.extend([
        group(
            SMP,
            [(C, "cx3"), (Rust, "cx3")],
            &[cm::TESTS, user_abi::TESTS, devices::TESTS],
        ),
        group(
            STOCK,
            [(Rust, "cx3"), (C, "cx3")],
            &[
                models::TESTS,
                ipoib::TESTS,
                ipoib::UNFINISHED,
                drivers::TESTS,
            ],
        ),
        group(
            NO_MSI,
            [(Rust, "cx2,port1=eth"), (Rust, "cx3,port2=eth")],
            &[traffic::PINGS, card::WITHOUT_MSI, card::WITH_ETHERNET],
        ),
        group(
            NO_MSI,
            [(Rust, "tavor"), (Rust, "sinai")],
            &[traffic::PINGS, card::WITHOUT_MSI],
        ),
    ]);
    // Each lab's cards differ in what firmware may choose, and do so alike in every run.
    for (seed, group) in groups.iter_mut().enumerate() {
        group.seed = seed;
    }
    // The longest start first, so that no core is idle at the end while one of them runs on.
    groups.sort_by_key(|group| {
        let is_debug = group.options.contains(&"debug");
        Reverse((is_debug, group.nodes.len(), group.tests.len()))
    });
    groups
}

pub fn lone_tests(full: bool, witness: bool) -> Vec<LoneTest> {
    let mut tests = [
        capture::TESTS,
        modules::LONE_TESTS,
        lab_commands::LONE_TESTS,
        drivers::LONE_TESTS,
    ]
    .concat();
    if full {
        tests.extend(many_nodes::FULL_TESTS);
        tests.extend(pyverbs::FULL_TESTS);
        tests.extend(nvme::FULL_TESTS);
        tests.extend(devices::FULL_TESTS);
        tests.extend(drivers::FULL_TESTS);
        tests.extend(ipoib::FULL_TESTS);
        tests.extend(models::FULL_TESTS);
        tests.extend(user_abi::FULL_TESTS);
    }
    if !witness {
        tests.extend(misuse::TESTS);
        tests.extend(module_files::TESTS);
        tests.extend(own_kernel::TESTS);
        tests.extend(kernel_patch::TESTS);
    }
    if full && !witness {
        tests.extend(own_kernel::FULL_TESTS);
        tests.extend(kernel_patch::FULL_TESTS);
        tests.extend(load_guards::FULL_TESTS);
        tests.extend(hostile::FULL_TESTS);
    }
    tests
}

/// Each feature and each card, with OpenSM on the subject and on its peer.
fn every_feature() -> Vec<Group> {
    let and = |more| [OF_THE_CARD, more].concat();
    vec![
        group(
            STOCK,
            [(Rust, "cx2"), (C, "cx2")],
            &[&[sysfs::TESTS], FEATURES].concat(),
        ),
        group(
            STOCK,
            [(C, "cx3"), (Rust, "cx3")],
            &and(&[
                lab_commands::TESTS,
                recovery::TESTS,
                connected::SHORT,
                partitions::SHORT,
                rdma_cm::SHORT,
            ]),
        ),
        group(
            STOCK,
            [(Rust, "tavor"), (C, "tavor")],
            &and(&[diagnostics::TESTS, verbs::SHORT, connected::SHORT]),
        ),
        group(
            STOCK,
            [(C, "arbel"), (Rust, "arbel")],
            &and(&[interface::TESTS, programs::TESTS]),
        ),
        group(
            STOCK,
            [(Rust, "sinai"), (Rust, "tavor-hidden")],
            &[
                traffic::SHORT,
                c_api::TESTS,
                probe::STACK,
                failures::SHORT,
                modules::UNBIND,
                modules::LOAD_ORDER,
            ],
        ),
        group(
            DEBUG_SMP,
            [(Rust, "tavor"), (Rust, "cx3")],
            &[
                c_api::LOOPBACK,
                connected::SHORT,
                modules::SHORT_RELOAD,
                stress::TESTS,
            ],
        ),
        group(
            STOCK,
            [(Rust, "arbel"), (Rust, "cx3")],
            &[
                &[
                    ipoib::UNFINISHED,
                    verbs::SHORT,
                    packet_loss::TESTS,
                    programs::UPHEAVALS,
                    probe::TESTS,
                    failures::SHORT,
                ],
                PROGRAMS,
            ]
            .concat(),
        ),
    ]
}

/// Each card with each pair of stacks. Features are a matter of the subject's card, so only
/// traffic and the verbs also run to an unlike one, the next in the list.
fn every_combination() -> Vec<Group> {
    let mut groups = Vec::new();
    for (card, next) in CARDS.iter().zip(CARDS.iter().cycle().skip(1)) {
        let sites = if groups.is_empty() { SITES } else { &[] };
        let more = [connected::TESTS, partitions::TESTS, modules::LOAD_ORDER];
        let features = [FEATURES, PROGRAMS, sites, &more].concat();
        for (first, second) in [(C, C), (Rust, Rust), (Rust, C), (C, Rust)] {
            let alike = [(first, card.name), (second, card.name)];
            let mut unlike = [TRAFFIC, USER_VERBS].concat();
            match (first, second) {
                (C, C) => unlike.extend(groups.is_empty().then_some(lab_commands::TESTS)),
                (Rust, Rust) => {
                    groups.push(group(STOCK, alike, &features));
                    unlike.extend([
                        ipoib::UNFINISHED,
                        c_api::TESTS,
                        programs::UPHEAVALS,
                        programs::STUCK,
                        failures::TESTS,
                        probe::TESTS,
                    ]);
                }
                _ => groups.push(group(
                    STOCK,
                    alike,
                    &[&[sysfs::TESTS, kernel_verbs::TESTS], &*features].concat(),
                )),
            }
            groups.push(group(
                STOCK,
                [(first, card.name), (second, next.name)],
                &unlike,
            ));
        }
    }
    groups
}

fn under_stress() -> Vec<Group> {
    let tests: &[&[Test]] = &[
        traffic::PINGS,
        recovery::TESTS,
        administration::UNBIND,
        kernel_verbs::LOOPBACK,
        verbs::SHORT,
        connected::SHORT,
        partitions::SHORT,
        partitions::RACE,
        rdma_cm::TESTS,
        programs::TESTS,
        programs::UPHEAVALS,
        netlink::TESTS,
        failures::TESTS,
        modules::UNBIND,
        modules::RELOAD,
    ];
    let with_c_api = &[&[c_api::TESTS], tests].concat();
    vec![
        group(DEBUG, [(Rust, "cx2"), (Rust, "cx3")], with_c_api),
        group(DEBUG, [(Rust, "sinai"), (Rust, "tavor")], with_c_api),
        group(DEBUG, [(Rust, "tavor-hidden"), (Rust, "arbel")], with_c_api),
        group(DEBUG_SMP_SUBJECT, [(C, "cx3"), (Rust, "cx2")], tests),
        group(
            DEBUG,
            [(Rust, "arbel"), (Rust, "cx3")],
            &[ipoib::UNFINISHED],
        ),
        group(
            DEBUG_SMP_SUBJECT,
            [(C, "cx3"), (Rust, "cx3")],
            &[cm::TESTS, devices::TESTS],
        ),
    ]
}

/// What takes long, and differs only between the three kinds of chip.
fn on_each_chip() -> Vec<Group> {
    let labs = |card| {
        let nodes = [(Rust, card); 2];
        [
            group(
                BOUNCED,
                nodes,
                &[card::BOUNCING, traffic::SHORT, connected::SHORT],
            ),
            group(
                IOMMU,
                nodes,
                &[
                    card::TRANSLATED,
                    traffic::SHORT,
                    connected::SHORT,
                    modules::UNBIND,
                ],
            ),
            group(
                NO_MSI,
                nodes,
                &[card::WITHOUT_MSI, traffic::SHORT, connected::SHORT],
            ),
            group(DEBUG_SMP, nodes, &[stress::TESTS]),
        ]
    };
    CHIPS
        .into_iter()
        .flat_map(labs)
        .chain([endurance()])
        .collect()
}

/// Each of these keeps one guest busy for long and leaves its peer alone, so the chips share a lab.
fn endurance() -> Group {
    let cards = [CHIPS[0]].into_iter().chain(CHIPS);
    Group {
        name: "debug/endurance".into(),
        // OpenSM sweeps whenever a card comes or goes, and would keep a debug kernel busy.
        options: &["--kernel", "debug", "--stock", "a"],
        seed: 0,
        nodes: cards
            .zip(["a", "b", "c", "d"])
            .map(|(card, name)| NodeSpec::new(name, Rust, card))
            .collect(),
        peer: 0,
        tests: [
            probe::UNWINDING,
            no_memory::TESTS,
            failures::REPEATED,
            recovery::REPEATED,
            modules::RELOAD,
        ]
        .concat(),
    }
}

/// The subject is the second node, unless only the first runs Ironband.
fn group((prefix, options): Setup, nodes: [(Stack, &str); 2], tests: &[&[Test]]) -> Group {
    let [first, second] = nodes;
    let subject = usize::from((first.0, second.0) != (Rust, C));
    let mut tests = tests.concat();
    // An unknown card is left for the lab to refuse.
    if let [Some(own), Some(peer)] = [subject, 1 - subject].map(|i| Card::spelled(nodes[i].1)) {
        tests.retain(|(name, _)| can_run(name, own, peer));
    }
    Group {
        name: format!("{prefix}{}:{}+{}:{}", first.0, first.1, second.0, second.1),
        options,
        seed: 0,
        nodes: vec![
            NodeSpec::new("a", first.0, first.1),
            NodeSpec::new("b", second.0, second.1),
        ],
        peer: 1 - subject,
        tests,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_plan_runs_ironband_on_every_card() {
        let nodes: Vec<_> = groups(false)
            .into_iter()
            .flat_map(|group| group.nodes)
            .collect();
        for card in &CARDS {
            let is_driven = |node: &NodeSpec| node.stack == Rust && node.card == card.name;
            assert!(nodes.iter().any(is_driven), "{}", card.name);
        }
    }
}
