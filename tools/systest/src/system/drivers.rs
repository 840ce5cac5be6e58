// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the drivers give a machine: its ports, its limits, its firmware, suspend and error
//! recovery.

mod commands;
mod limits;
mod ports;
mod upsets;

use anyhow::{Context, Result};
use ironband_harness::{Lab, Node, NodeSpec, Stack};

use super::{Bed, LoneTest, Test, guest};

pub use ports::answers_queries;

pub const TESTS: &[Test] = &[
    ("many-cqs", limits::many_cqs),
    ("burst-of-events", limits::burst_of_events),
    ("burst-of-commands", commands::burst),
    ("port-files", ports::files),
];

pub const LONE_TESTS: &[LoneTest] = &[("changing-ports", changing_ports)];

pub const FULL_TESTS: &[LoneTest] = &[
    ("connectx-limits", connectx_limits),
    ("connectx-upsets", connectx_upsets),
    ("infinihost-limits", infinihost_limits),
];

fn changing_ports(stack: Stack) -> Result<()> {
    let steps: &[Test] = &[
        ("a late cable", ports::late_cable),
        ("a written type", ports::written_type),
        ("a suspend", upsets::suspend),
        ("a fatal PCI error", upsets::fatal_error),
        ("the choice's life", ports::choice_has_lasted),
        ("the parameter", ports::type_by_parameter),
    ];
    in_one_lab(
        stack,
        &["cx3,port1=auto,port2=eth"],
        &["--root-port", "--cable-out", "b:1"],
        steps,
    )
}

fn connectx_limits(stack: Stack) -> Result<()> {
    let steps: &[Test] = &[
        ("every CQ", limits::every_cq),
        ("the parameters", limits::connectx_parameters),
        ("a port's MTU", ports::written_mtu),
    ];
    in_one_lab(stack, &["cx3"], &["--cpus", "2"], steps)
}

fn connectx_upsets(stack: Stack) -> Result<()> {
    let steps: &[Test] = &[
        ("a mild PCI error", upsets::mild_error),
        ("a locked device", upsets::locked_device),
        ("a death in a burst", commands::death_in_burst),
        ("mute MSI-X", upsets::mute_msix),
        ("no InfiniBand port", ports::all_ethernet),
    ];
    in_one_lab(stack, &["cx3"], &["--root-port"], steps)
}

fn infinihost_limits(stack: Stack) -> Result<()> {
    let steps: &[Test] = &[
        ("many CQs", limits::many_cqs),
        ("a burst of commands", commands::burst),
        ("the parameters", limits::infinihost_parameters),
    ];
    in_one_lab(stack, &["tavor", "sinai"], &[], steps)
}

/// Takes each of `cards` through `steps`, which may build on each other. OpenSM is on the peer.
fn in_one_lab(stack: Stack, cards: &[&str], options: &[&str], steps: &[Test]) -> Result<()> {
    let mut specs = vec![NodeSpec::new("a", Stack::C, "cx3")];
    let subjects = cards.iter().zip(["b", "c"]);
    specs.extend(subjects.map(|(card, name)| NodeSpec::new(name, stack, card)));
    let mut lab = Lab::new("test")?;
    lab.up(options, &specs)?;
    let (lab, nodes) = (&lab, lab.nodes());
    for &subject in &nodes[1..] {
        let peer = nodes[0];
        for (name, step) in steps {
            step(Bed { lab, subject, peer })
                .with_context(|| format!("with {name} on {subject}"))?;
        }
    }
    lab.down()?.success().map(drop)
}

/// The name under which the card's driver takes its parameters.
fn c_name(node: Node) -> &'static str {
    node.card.family.pci_driver
}

/// Loads the card's driver anew, with `parameters`.
fn reload(node: Node, parameters: &str) -> Result<()> {
    unload(node)?;
    load(node, parameters)
}

/// The first and the last module of the card's driver.
fn modules(node: Node) -> (&'static str, &'static str) {
    let family = node.card.family;
    match node.stack {
        Stack::C => (c_name(node), family.c_module),
        _ => (family.rust_module, family.rust_module),
    }
}

fn unload(node: Node) -> Result<()> {
    let (first, top) = modules(node);
    let script = format!("rmmod {top}; test ! -e /sys/module/{first} || rmmod {first}");
    node.sh(&script).map(drop)
}

fn load(node: Node, parameters: &str) -> Result<()> {
    let (first, top) = modules(node);
    let script = format!("modprobe {first} {parameters}; modprobe {top}");
    node.sh(&script).map(drop)
}

/// Waits for the subject's new `ib0`, and until it carries traffic.
fn resume_traffic(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    guest::wait_for_file(subject, "/sys/class/net/ib0/dev_port", "0")?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}
