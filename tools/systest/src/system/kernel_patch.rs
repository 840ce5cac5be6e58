// SPDX-License-Identifier: MIT OR Apache-2.0

//! The patch that adds the stack to a kernel's source.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use ironband_harness::{
    BUILD_LIMIT, Lab, Node, NodeSpec, PATIENCE, Stack, checkout, out, prepare, run, wait_for,
};

use super::{
    LoneTest, guest,
    own_kernel::{assign, modules_in, scratch},
};
use crate::check;

pub const TESTS: &[LoneTest] = &[("build/patch-applies", |_| applies())];

pub const FULL_TESTS: &[LoneTest] = &[
    ("build/patch-insmod", |_| insmod_and_ping()),
    ("build/patch-kconfig", |_| never_built_in_beside_the_other()),
    ("build/patch-kunit", |_| built_in_under_kunit_py()),
];

fn applies() -> Result<()> {
    prepare("kernel", "stock")?;
    let patch = scratch("patch")?.join("ironband.patch");
    let mut write = Command::new(checkout()?.join("scripts/kernel-patch"));
    run(write.arg(&patch), PATIENCE)?.success()?;

    let mut apply = Command::new("patch");
    apply.args(["--dry-run", "--force", "--fuzz=0", "-p1", "--input"]);
    let pristine = out()?.join("stock/kernel/build/source");
    let files = run(apply.arg(&patch).current_dir(pristine), PATIENCE)?.success()?;
    [
        "drivers/Kconfig",
        "ironband/Kconfig",
        "ironband/.kunitconfig",
        "ironband/core/ib_core.rs",
        "ironband/rust/helpers/helpers.c",
        "file include/rdma/",
    ]
    .iter()
    .try_for_each(|file| check::contains(&files, file))
}

/// Builds the modules in a patched tree, and puts them in the guests' `/share/patched`.
pub fn share_modules(lab: &Lab) -> Result<()> {
    prepare("patched", "stock")?;
    let (built, shared) = (out()?.join("patched"), lab.share().join("patched"));
    fs::create_dir(&shared)?;
    for module in modules_in(&built)? {
        let file = format!("{module}.ko");
        fs::copy(built.join(&file), shared.join(&file))?;
    }
    Ok(())
}

pub fn insmod(node: Node, directory: &str, modules: &str) -> Result<()> {
    node.sh(&format!(
        "modprobe configfs; for module in {modules}; do insmod {directory}/$module.ko; done"
    ))
    .map(drop)
}

fn insmod_and_ping() -> Result<()> {
    let mut lab = Lab::new("test")?;
    share_modules(&lab)?;
    let nodes = [("a", "cx3"), ("b", "cx2")];
    lab.up(
        &["--no-sm"],
        &nodes.map(|(name, card)| NodeSpec::new(name, Stack::None, card)),
    )?;
    let nodes = lab.nodes();
    for &node in &nodes {
        let modules = "ib_core_rs ib_mellanox_rs mlx4_rs ib_mthca_rs ib_umad_rs ib_uverbs_rs \
            ib_cm_rs rdma_cm_rs ib_ipoib_rs";
        insmod(node, "/share/patched", modules)?;
        check::equal(
            "the taint",
            node.sh("cat /sys/module/ib_core_rs/taint")?,
            "E",
        )
        .context("the module should be unsigned, but not from out of the tree")?;
    }
    nodes[0].sh("exec lab-sm start")?;
    nodes.iter().try_for_each(|&node| guest::configure(node))?;
    let peer = nodes[1].ipv4();
    wait_for("traffic", || {
        nodes[0].sh(&format!("exec ping -c1 -W1 {peer}"))
    })?;
    guest::ping(nodes[1], &nodes[0].ipv6(), "-s 8000")?;
    lab.down()?.success().map(drop)
}

/// The configuration that comes of asking for the supplied `.kunitconfig` and then `wishes`.
fn configure(build: &Path, wishes: &str) -> Result<String> {
    let source = out()?.join("patched/tree/source");
    let base = fs::read_to_string(source.join("drivers/infiniband/ironband/.kunitconfig"))?;
    let config = build.join(".config");
    fs::write(&config, format!("{base}{}\n", wishes.replace(' ', "\n")))?;
    let mut kconfig = Command::new("make");
    kconfig.args([&assign("O", build), "ARCH=x86_64", "olddefconfig"]);
    run(kconfig.current_dir(source), BUILD_LIMIT)?.success()?;
    Ok(fs::read_to_string(config)?)
}

fn never_built_in_beside_the_other() -> Result<()> {
    prepare("patched-source", "stock")?;
    let build = scratch("kconfig")?;
    for (c_stack, allowed) in [
        ("", Some("y")),
        ("CONFIG_INFINIBAND=m", Some("m")),
        ("CONFIG_INFINIBAND=y", None),
        ("CONFIG_MLX4_EN=m", Some("m")),
        ("CONFIG_MLX4_EN=y", None),
    ] {
        let wishes = format!("CONFIG_MODULES=y CONFIG_NETDEVICES=y {c_stack}");
        let config = configure(&build, &wishes)?;
        check::contains(&config, c_stack)?;
        let value = |line| str::strip_prefix(line, "CONFIG_IB_CORE_RS=");
        check::equal("Ironband", config.lines().find_map(value), allowed)
            .with_context(|| format!("beside {c_stack:?}"))?;
    }
    Ok(())
}

/// The names of the suites that the sources declare, in Rust or in C, a line each.
fn declared_suites() -> Result<String> {
    let mut grep = Command::new("grep");
    grep.args(["-rhoP", r#"(kunit_tests\(|\.name = ")\Kironband_\w+"#]);
    grep.args(["drivers", "rust"]).current_dir(checkout()?);
    run(&mut grep, PATIENCE)?.success()
}

/// The manual's command, which builds the whole stack into a kernel.
fn built_in_under_kunit_py() -> Result<()> {
    prepare("patched-source", "stock")?;
    let tree = out()?.join("patched/tree");
    // kunit.py takes any /dev/kvm that opens, and a paravirtual one never gets the kernel booted.
    let without_kvm = r#"[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$@""#;
    let mut kunit = Command::new("unshare");
    kunit.args(["--map-root-user", "--mount", "sh", "-ec", without_kvm, "sh"]);
    kunit.current_dir(tree.join("source")).args([
        "tools/testing/kunit/kunit.py",
        "run",
        "--arch=x86_64",
        "--kunitconfig=drivers/infiniband/ironband",
        &assign("--build_dir", &tree.join("kunit")),
    ]);
    let report = run(&mut kunit, BUILD_LIMIT)?.success()?;
    declared_suites()?
        .lines()
        .try_for_each(|suite| check::contains(&report, &format!("[PASSED] {suite} ")))
}
