// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subject's sysfs files and device nodes, against those of a C node with the same card.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use ironband_harness::{MLX4, Node, Stack};

use super::{Bed, Test, guest};

pub const TESTS: &[Test] = &[("sysfs", compare)];

/// Where Ironband differs from the C stack, and why. A pattern covers all that is below it.
const MLX4_DIFFERENCES: &[(&str, &str)] = &[
    ("infiniband/*/device/mlx4_core.eth.0", ONE_MODULE),
    ("infiniband/*/device/mlx4_core.ib.0", ONE_MODULE),
];
const MAD_DROPS: (&str, &str) = ("infiniband/*/ports/*/mad_drops", "C does not count them");
const BYTE_QUEUE_LIMITS: (&str, &str) = ("net/*/queues/*/byte_queue_limits", "C uses none");
/// Only Tavor's address vectors need one.
const NO_POOL: (&str, &str) = ("infiniband/*/device/pools", "the driver uses no DMA pool");
const ONE_MODULE: &str = "one module drives the card, so there are no auxiliary devices";

/// The bit of `cap_mask` that only one node has.
const IS_SM: u32 = 1 << 1;

/// Files in which any two nodes differ. Only the form of their values is compared.
const OWN_VALUES: &[&str] = &[
    "infiniband/*/ports/*/cm_rx_duplicates",
    "infiniband/*/ports/*/cm_rx_msgs",
    "infiniband/*/ports/*/cm_tx_msgs",
    "infiniband/*/ports/*/cm_tx_retries",
    "infiniband/*/ports/*/counters",
    "infiniband/*/ports/*/lid",
    "net/*/carrier_changes",
    "net/*/carrier_down_count",
    "net/*/carrier_up_count",
    "net/*/ifindex",
    "net/*/iflink",
    "net/*/statistics",
    "net/*/uevent",
];

/// Lists every entry's type, mode and target, then every line that can be read.
const DUMP: &str = r"cd /sys/class
    trees='infiniband/*/ infiniband_mad/abi_version infiniband_mad/*/ net/ib*/
        misc/rdma_cm/ infiniband_verbs/abi_version infiniband_verbs/*/'
    find $trees /dev/infiniband -name power -prune -o -printf '%p\t%y %m %l\n'
    grep -rsa --exclude-dir=power '' $trees | sed 's/:/\t/'
    find infiniband/*/device/ -maxdepth 1 -printf '%p\t%y %m\n'
    find infiniband/*/device/driver -printf '%p\t%l\n'";

fn matches(pattern: &str, path: &str) -> bool {
    let mut names = path.split('/');
    pattern
        .split('/')
        .all(|part| names.next().is_some_and(|name| part == "*" || part == name))
}

/// Describes each path in words that do not depend on which node it is.
fn snapshot(node: Node) -> Result<BTreeMap<String, String>> {
    let dump = node.sh(DUMP)?;
    let mut tree = BTreeMap::<String, String>::new();
    for (path, value) in dump.lines().filter_map(|line| line.split_once('\t')) {
        let path = path.trim_end_matches('/');
        let is_content = tree.contains_key(path);
        let value = if is_content {
            anonymous(node, path, value)?
        } else {
            value.into()
        };
        *tree.entry(path.into()).or_default() += &format!("[{}]", value.trim());
    }
    ensure!(
        tree.keys()
            .any(|path| matches("infiniband/*/ports/1/pkeys/0", path)),
        "{dump}"
    );
    Ok(tree)
}

fn anonymous(node: Node, path: &str, value: &str) -> Result<String> {
    if OWN_VALUES.iter().any(|pattern| matches(pattern, path)) {
        return Ok(value.replace(|c: char| c.is_ascii_digit(), ""));
    }
    if path.ends_with("/cap_mask") {
        let mask = u32::from_str_radix(value.trim_start_matches("0x"), 16)?;
        return Ok(format!(
            "{:#x} in {} characters",
            mask & !IS_SM,
            value.len()
        ));
    }
    // A hardware address starts with flags and a QP number, which the driver chooses.
    let value = if matches("net/*/address", path) {
        value.get(12..).unwrap_or(value)
    } else {
        value
    };
    let own = (guest::guid(node, 0) >> 8) as u8;
    Ok(value
        .replace(&format!("c903:0000:{own:02x}"), "c903:0000:NN")
        .replace(&format!("c9:03:00:00:{own:02x}"), "c9:03:00:00:NN"))
}

fn known_differences(subject: Node) -> Vec<(&'static str, &'static str)> {
    if subject.stack != Stack::Rust {
        return Vec::new();
    }
    let mut known = vec![MAD_DROPS, BYTE_QUEUE_LIMITS];
    if *subject.card.family == MLX4 {
        known.extend(MLX4_DIFFERENCES);
    }
    if !subject.card.name.starts_with("tavor") {
        known.push(NO_POOL);
    }
    known
}

fn compare(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let known = known_differences(subject);
    let (ours, theirs) = (snapshot(subject)?, snapshot(peer)?);
    let paths: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let differing: Vec<_> = paths
        .into_iter()
        .filter(|&p| ours.get(p) != theirs.get(p))
        .collect();

    let mut faults = Vec::new();
    for &path in &differing {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let follows_parent = ours.contains_key(parent) != theirs.contains_key(parent);
        if !follows_parent && !known.iter().any(|(pattern, _)| matches(pattern, path)) {
            let [ours, theirs] =
                [&ours, &theirs].map(|tree| tree.get(path).map_or("absent", |v| v));
            faults.push(format!("{path}: {ours} on {subject}, {theirs} on {peer}"));
        }
    }
    for (pattern, reason) in known {
        if !differing.iter().any(|path| matches(pattern, path)) {
            faults.push(format!(
                "{pattern} does not differ, but is listed: {reason}"
            ));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
