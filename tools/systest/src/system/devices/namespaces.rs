// SPDX-License-Identifier: MIT OR Apache-2.0

//! Giving a card to one network namespace.

use anyhow::Result;
use ironband_harness::{Lab, Node, NodeSpec, PATIENCE, Stack, wait_for};

use crate::{
    check,
    system::{Bed, guest, programs},
};

const IN_POD: &str = "ip netns exec pod";

/// What a program that is run with `prefix` finds: the devices in sysfs, in netlink and by verbs.
fn devices_seen(node: Node, prefix: &str) -> Result<String> {
    node.sh(&format!(
        "{prefix} sh -c 'ls /sys/class/infiniband; rdma dev; ibv_devinfo; true' 2>/dev/null |
        sed -nE 's/^(hca_id:\\s*|[0-9]+: )?([a-z][a-z0-9_]*)(: node_type.*)?$/\\2/p' | xargs"
    ))
}

/// Only the namespace that `inside` enters must have the device, and know it as `name`.
fn check_home(node: Node, name: &str, inside: &str, outside: &str) -> Result<()> {
    check::equal("at home", devices_seen(node, inside)?, [name; 3].join(" "))?;
    check::equal("elsewhere", devices_seen(node, outside)?, "")?;
    for file in ["uverbs0", "umad0", "issm0"] {
        let open = format!("exec {outside} dd if=/dev/infiniband/{file} count=0");
        guest::refuses(node, &open, "Operation not permitted")?;
    }
    Ok(())
}

/// A namespace that has been left may take a moment to end.
fn set_mode(node: Node, mode: &str) -> Result<()> {
    wait_for("the only namespace", || {
        node.sh(&format!("exec rdma system set netns {mode}"))
    })?;
    check::contains(&node.sh("exec rdma system")?, &format!("netns {mode} "))
}

fn end_pod(node: Node, name: &str) -> Result<()> {
    node.sh("exec ip netns del pod")?;
    wait_for("the card's return", || {
        check::equal("here", devices_seen(node, "")?, [name; 3].join(" "))
    })
}

pub fn move_and_return(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let name = subject.card.family.device;
    let move_it = format!("exec rdma dev set {name} netns pod");
    subject.sh("exec ip netns add pod")?;
    check::equal(
        "shared",
        devices_seen(subject, IN_POD)?,
        [name; 3].join(" "),
    )?;
    guest::refuses(subject, &move_it, "not supported")?;
    guest::refuses(subject, "exec rdma system set netns exclusive", "busy")?;
    subject.sh("exec ip netns del pod")?;

    set_mode(subject, "exclusive")?;
    guest::ping(subject, &peer.ipv4(), "")?;
    subject.sh("exec ip netns add pod")?;
    check_home(subject, name, "", IN_POD)?;

    // A program that stays behind must lose the card. C lets it ring for queues that are gone.
    let holder = (subject.stack == Stack::Rust).then(|| programs::hold(bed, "unbound"));
    let holder = holder.transpose()?;
    subject.sh(&move_it)?;
    if let Some((mut holder, _)) = holder {
        check::contains(&holder.read_line(PATIENCE)?, "fatal")?;
        holder.write("\n")?;
        holder.finish(PATIENCE)?.success()?;
    }
    check_home(subject, name, IN_POD, "")?;

    subject.sh(&format!("exec {IN_POD} lab-addresses"))?;
    let ping = format!("exec {IN_POD} ping -c1 -W1 {}", peer.ipv4());
    wait_for("an answer in the pod", || subject.sh(&ping))?;

    end_pod(subject, name)?;
    set_mode(subject, "shared")?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

/// With the module's parameter, and on Ironband a card that the C stack cannot move.
pub fn from_the_start(stack: Stack) -> Result<()> {
    let (card, core, others) = match stack {
        Stack::C => ("cx2", "ib_core", "mlx4_ib ib_umad ib_uverbs"),
        _ => ("arbel", "ib_core_rs", "ib_mthca_rs ib_umad_rs ib_uverbs_rs"),
    };
    let mut lab = Lab::new("test")?;
    lab.up(&["--no-sm"], &[NodeSpec::new("a", Stack::None, card)])?;
    let node = lab.nodes()[0];
    let name = node.card.family.device;
    node.sh(&format!(
        "ip netns add pod; modprobe {core} netns_mode=0; modprobe -a {others}"
    ))?;
    check_home(node, name, "", IN_POD)?;
    node.sh(&format!(
        "rdma dev set {name} netns pod; {IN_POD} rdma dev set {name} name inner"
    ))?;
    check_home(node, "inner", IN_POD, "")?;
    end_pod(node, "inner")?;
    lab.down()?.success().map(drop)
}
