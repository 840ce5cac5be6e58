// SPDX-License-Identifier: MIT OR Apache-2.0

//! NVMe over Fabrics between two C nodes: the witness of fast registration and invalidation.

use anyhow::{Result, ensure};
use ironband_harness::{Lab, Node, NodeSpec, Stack, wait_for};

use super::LoneTest;
use crate::check;

pub const FULL_TESTS: &[LoneTest] = &[
    ("storage/nvme-cx3", |_| exchange(false)),
    ("storage/nvme-cx3-force-mr", |_| exchange(true)),
];

const NQN: &str = "nqn.2014-08.org.example:ironband";
const PORT: u16 = 4420;
const DISK_MIB: usize = 16;
/// The target's own disk, and what the host calls it.
const BACKING: &str = "/dev/ram0";
const NAMESPACE: &str = "/dev/nvme0n1";

/// The bytes and the count of requests: writes that fit in their commands, transfers that end
/// within a page, and the longest that one region takes.
const TRANSFERS: [(usize, usize); 4] = [(512, 64), (4096, 64), (66_048, 16), (4 << 20, 4)];

fn export(target: Node) -> Result<()> {
    target.sh(&format!(
        "modprobe brd rd_nr=1 rd_size={}
        modprobe nvmet-rdma
        mount -t configfs configfs /sys/kernel/config
        cd /sys/kernel/config/nvmet
        mkdir subsystems/{NQN} subsystems/{NQN}/namespaces/1 ports/1
        echo 1 >subsystems/{NQN}/attr_allow_any_host
        echo {BACKING} >subsystems/{NQN}/namespaces/1/device_path
        echo 1 >subsystems/{NQN}/namespaces/1/enable
        echo rdma >ports/1/addr_trtype
        echo ipv4 >ports/1/addr_adrfam
        echo {} >ports/1/addr_traddr
        echo {PORT} >ports/1/addr_trsvcid
        ln -s $PWD/subsystems/{NQN} ports/1/subsystems",
        DISK_MIB << 10,
        target.ipv4()
    ))?;
    Ok(())
}

fn connect(host: Node, target: Node) -> Result<()> {
    host.sh(&format!(
        "modprobe nvme-rdma
        echo transport=rdma,traddr={},trsvcid={PORT},nqn={NQN} >/dev/nvme-fabrics",
        target.ipv4()
    ))?;
    wait_for("the namespace", || {
        host.sh(&format!(
            "dd if={NAMESPACE} of=/dev/null count=1 iflag=direct"
        ))
    })?;
    Ok(())
}

/// Writes new data, and compares it with what the target has and with what the host reads back.
fn transfer(host: Node, target: Node, (size, count): (usize, usize)) -> Result<()> {
    let dd = format!("dd bs={size} count={count} status=none");
    let written = host.sh(&format!(
        "{dd} if=/dev/urandom of=/tmp/data iflag=fullblock
        {dd} if=/tmp/data of={NAMESPACE} oflag=direct
        sha256sum </tmp/data"
    ))?;
    for (node, disk) in [(target, BACKING), (host, NAMESPACE)] {
        let found = node.sh(&format!("{dd} if={disk} iflag=direct | sha256sum"))?;
        check::equal(&format!("{disk} in blocks of {size}"), &found, &written)?;
    }
    Ok(())
}

/// With `force_mr`, the target registers its own buffers too, and invalidates them itself.
fn exchange(force_mr: bool) -> Result<()> {
    let mut lab = Lab::new("test")?;
    let parameter = format!("ib_core.force_mr={}", u8::from(force_mr));
    let nodes = ["a", "b"].map(|name| NodeSpec::new(name, Stack::C, "cx3"));
    lab.up(&["--append", &parameter], &nodes)?;
    let (target, host) = (lab.nodes()[0], lab.nodes()[1]);
    export(target)?;
    connect(host, target)?;
    for shape in TRANSFERS {
        transfer(host, target, shape)?;
    }
    host.sh("echo 1 >/sys/class/nvme/nvme0/delete_controller")?;

    let (of_host, of_target) = (host.stats()?, target.stats()?);
    let reads: usize = TRANSFERS.iter().map(|(_, count)| count).sum();
    ensure!(
        of_host.fast_registrations >= reads as u64,
        "the host has not registered each read: {of_host:?}"
    );
    check::equal(
        "the keys that the target has invalidated",
        of_host.remote_invalidations,
        of_host.fast_registrations,
    )?;
    check::equal(
        "whether the target has invalidated keys of its own",
        of_target.local_invalidations > 0,
        force_mr,
    )?;
    lab.down()?.success().map(drop)
}
