// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loading and unloading.

use anyhow::{Context, Result, ensure};
use ironband_harness::{LOAD, Lab, Node, NodeSpec, Stack, wait_for};

use super::{Bed, LoneTest, Test, guest, recovery, settings};
use crate::check;

pub const TESTS: &[Test] = &[("no-c-modules", no_c_modules)];

pub const LOAD_ORDER: &[Test] = &[("load-order", load_order)];

pub const LONE_TESTS: &[LoneTest] = &[("modules/intx-and-power-off", intx_and_power_off)];

/// With OpenSM on the peer.
pub const UNBIND: &[Test] = &[("unbind", unbind)];

/// For the debug kernel, with OpenSM on the peer.
pub const RELOAD: &[Test] = &[("many-reloads", |bed| {
    reload_under_traffic(bed, settings::number("ROUNDS", 10)?)
})];

/// The same in a third of the time.
pub const SHORT_RELOAD: &[Test] = &[("two-reloads", |bed| reload_under_traffic(bed, 2))];

#[derive(Clone, Copy)]
enum Module {
    Driver,
    /// Those of the character devices.
    User,
    Ipoib,
}

/// An order of the modules that need nothing of each other.
type Order = [Module; 3];

const ORDERS: [Order; 6] = {
    use Module::*;
    [
        [Driver, User, Ipoib],
        [Ipoib, User, Driver],
        [User, Driver, Ipoib],
        [Ipoib, Driver, User],
        [Driver, Ipoib, User],
        [User, Ipoib, Driver],
    ]
};

fn names(node: Node, order: Order) -> String {
    let family = node.card.family;
    let name = |module| {
        let (rust, c) = match module {
            Module::Driver => (family.rust_module, family.c_module),
            Module::User => (
                "ib_umad_rs rdma_cm_rs ib_uverbs_rs",
                "ib_umad rdma_ucm ib_uverbs",
            ),
            Module::Ipoib => ("ib_ipoib_rs", "ib_ipoib"),
        };
        if node.stack == Stack::C { c } else { rust }
    };
    order.map(name).join(" ")
}

/// The loaded RDMA modules, each before those that it needs.
pub fn loaded(node: Node) -> Result<Vec<String>> {
    let modules = node.read("/proc/modules")?;
    let names = modules.lines().filter_map(|line| line.split(' ').next());
    let is_rdma = |name: &&str| {
        ["ib_", "iw_", "mlx", "rdma_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    Ok(names.filter(is_rdma).map(String::from).collect())
}

fn unload(node: Node, order: Order) -> Result<()> {
    node.sh(&format!("exec rmmod {}", names(node, order)))?;
    node.sh(&format!("exec rmmod {}", loaded(node)?.join(" ")))?;
    node.sh("! ls -d /sys/class/infiniband* /sys/class/net/ib* /dev/infiniband/* | grep .")
        .context("the modules left something behind")
        .map(drop)
}

fn load(node: Node, order: Order) -> Result<()> {
    // The test at each step makes sure that no module has pulled in one that comes later.
    let modules = names(node, order);
    node.sh(&format!(
        "for module in {modules}; do\n\
            test $module = ib_uverbs || test ! -e /sys/module/$module; modprobe $module; done"
    ))?;
    let last = node.card.ports - 1;
    wait_for("the device nodes", || {
        node.sh(&format!(
            "cd /dev/infiniband; ls umad0 umad{last} issm0 issm{last} uverbs0 rdma_cm"
        ))
    })?;
    Ok(())
}

pub fn reload(node: Node) -> Result<()> {
    unload(node, ORDERS[0])?;
    load(node, ORDERS[0])?;
    guest::configure(node)
}

fn no_c_modules(Bed { subject, .. }: Bed) -> Result<()> {
    subject.attempt("modprobe -a ib_core mlx4_core ib_mthca")?;
    let modules = loaded(subject)?;
    ensure!(
        modules.len() >= 4 && modules.iter().all(|name| name.ends_with("_rs")),
        "{modules:?}"
    );
    Ok(())
}

fn load_order(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    // OpenSM holds umad open, so it must not be on the subject.
    let [manager, _] = bed.in_order();
    let moves_sm = manager.number == subject.number;
    if moves_sm {
        recovery::replace_sm(bed, peer, "")?;
    }
    for order in ORDERS {
        let round = || {
            unload(subject, order)?;
            load(subject, order)?;
            guest::configure(subject)?;
            guest::wait_for_answer(subject, &peer.ipv4(), "")?;
            check::contains(&subject.sh("exec sminfo")?, "SMINFO_MASTER")
        };
        round().with_context(|| format!("in the order {}", names(subject, order)))?;
    }
    if moves_sm {
        recovery::replace_sm(bed, manager, "")?;
    }
    guest::wait_for_traffic(bed)
}

/// One boot for two things: the parameter `msi_x=0`, and closing the card at shutdown.
fn intx_and_power_off(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    let parameters = "mlx4_rs.msi_x=0 mlx4_core.msi_x=0 ib_mthca_rs.msi_x=0 ib_mthca.msi_x=0";
    lab.up(
        &["--append", parameters],
        &[
            NodeSpec::new("a", stack, "cx3"),
            NodeSpec::new("b", stack, "arbel"),
        ],
    )?;
    for node in lab.nodes() {
        let stats = node.stats()?;
        ensure!(
            stats.intx_interrupts > 0 && stats.msix_interrupts == 0,
            "{node}: {stats:?}"
        );
    }

    // The C driver of mthca does nothing at shutdown.
    let node = lab.nodes()[0];
    let running = node.stats()?;
    node.sh("setsid busybox poweroff -f -d 1 </dev/null >/dev/null 2>&1 &")?;
    wait_for("the shutdown", || {
        check::contains(&node.log_tail()?, "Power down")
    })?;
    let commands = node.stats()?.commands - running.commands;
    ensure!(commands > 20, "{commands} commands cannot close a card");
    lab.down()?.success().map(drop)
}

/// Removal waits for no program, not even one that sleeps in a read of umad.
fn unbind(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    let _reader = subject.daemon("ibping --Server")?;
    let ibping = format!("exec ibping -f -t 500 -c 1 {}", guest::lid(subject, 1)?);
    wait_for("the server", || {
        check::contains(&peer.sh(&ibping)?, " 1 received")
    })?;
    guest::tell_driver(subject, "unbind", &slot)?;
    subject.sh(&format!(
        "test ! -e {}; test ! -e /sys/class/net/ib0",
        subject.device_path()
    ))?;
    guest::tell_driver(subject, "bind", &slot)?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

fn reload_under_traffic(bed @ Bed { subject, peer, .. }: Bed, rounds: u64) -> Result<()> {
    let incoming = peer.daemon(&format!("ping -q -i 0.25 -s 8000 {}", subject.ipv4()))?;
    for (round, order) in (1..=rounds).zip(ORDERS.into_iter().cycle()) {
        let reload = || {
            let before = guest::net_counter(subject, "TcpOutSegs")?;
            let outgoing = subject.daemon(&format!("{LOAD} tcp {} 1000000", peer.ipv4()))?;
            wait_for("the stream to flow", || {
                let segments = guest::net_counter(subject, "TcpOutSegs")? - before;
                ensure!(segments >= 500, "it has sent {segments} segments");
                Ok(())
            })?;
            unload(subject, order)?;
            drop(outgoing);
            load(subject, order)?;
            guest::configure(subject)?;
            guest::wait_for_answer(subject, &peer.ipv4(), "")
        };
        reload().with_context(|| format!("in round {round}"))?;
    }
    guest::wait_for_traffic(bed)?;
    drop(incoming);
    unload(subject, ORDERS[0])?;
    no_leak(subject)?;
    load(subject, ORDERS[0])?;
    guest::configure(subject)
}

/// Asks kmemleak. It reports an object only if that is five seconds old and unchanged since the
/// scan before, hence the two scans and the pause.
pub fn no_leak(node: Node) -> Result<()> {
    let leaks = node.sh("cd /sys/kernel
        mountpoint -q debug || mount -t debugfs none debug
        sleep 5 & echo scan >debug/kmemleak
        wait; echo scan >debug/kmemleak
        cat debug/kmemleak")?;
    ensure!(leaks.is_empty(), "kmemleak reports:\n{leaks}");
    Ok(())
}
