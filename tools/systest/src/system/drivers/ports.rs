// SPDX-License-Identifier: MIT OR Apache-2.0

//! The types of a ConnectX's ports.

use anyhow::Result;
use ironband_harness::{Node, Stack};

use super::{reload, resume_traffic};
use crate::{
    check,
    system::{Bed, guest},
};

fn card_file(node: Node, name: &str) -> Result<String> {
    node.sh(&format!("ls {}/*:*/{name}", node.driver_path()))
}

fn expect(node: Node, name: &str, contents: &str) -> Result<()> {
    check::equal(name, node.read(&card_file(node, name)?)?, contents)
}

fn write(node: Node, name: &str, line: &str) -> Result<String> {
    Ok(guest::write(&card_file(node, name)?, &format!("{line}\\n")))
}

/// What sites' scripts read, and write at each boot.
pub fn files(Bed { subject, .. }: Bed) -> Result<()> {
    let index = || subject.read_number("/sys/class/net/ib0/ifindex");
    let before = index()?;
    subject.sh("test -d /sys/module/mlx4_ib")?;
    let parameter = subject.read("/sys/module/mlx4_core/parameters/log_num_mgm_entry_size")?;
    check::equal("a parameter", parameter, "10")?;
    subject.sh(&write(subject, "mlx4_port1", "ib")?)?;
    expect(subject, "mlx4_port1", "ib")?;
    expect(subject, "mlx4_port1_mtu", "4096")?;
    for (name, line) in [("mlx4_port1", "fddi"), ("mlx4_port1_mtu", "1500")] {
        guest::refuses(subject, &write(subject, name, line)?, "Invalid argument")?;
    }
    if subject.stack == Stack::Rust {
        let choose = write(subject, "mlx4_port1", "eth")?;
        guest::refuses(subject, &choose, "not supported")?;
        check::contains(&subject.sh("exec dmesg")?, "has no Ethernet ports")?;
        expect(subject, "mlx4_port1", "ib")?;
    }
    check::equal("the interface", index()?, before)
}

/// The tools that go through all ports get past an Ethernet port 1.
pub fn answers_queries(node: Node) -> Result<()> {
    let info = node.sh("exec ibv_devinfo -v")?;
    let layers = check::fields(&info, "link_layer");
    check::equal("the link layers", layers, ["Ethernet", "InfiniBand"])?;
    check::contains(&node.sh("exec rdma link")?, "/2 ")?;
    check::contains(&node.sh("exec ibstat")?, "Port 2:")
}

/// The subject must have booted with its cable out.
pub fn late_cable(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    subject.set_link(1, true)?;
    resume_traffic(bed)?;
    expect(subject, "mlx4_port1", "auto (ib)")
}

/// Its cable stays an Ethernet one, so it gets no link.
fn second_port_is_infiniband(node: Node) -> Result<()> {
    expect(node, "mlx4_port2", "ib")?;
    guest::wait_for_file(node, "/sys/class/net/ib1/dev_port", "1")
}

pub fn written_type(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    expect(subject, "mlx4_port2", "eth")?;
    subject.sh(&write(subject, "mlx4_port2", "ib")?)?;
    second_port_is_infiniband(subject)?;
    resume_traffic(bed)
}

pub fn choice_has_lasted(Bed { subject, .. }: Bed) -> Result<()> {
    expect(subject, "mlx4_port2", "ib")
}

pub fn type_by_parameter(Bed { subject, .. }: Bed) -> Result<()> {
    reload(subject, "port_type_array=1,1")?;
    second_port_is_infiniband(subject)
}

/// The card stays bound, so that a script can still choose InfiniBand.
pub fn all_ethernet(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    reload(subject, "port_type_array=2,2")?;
    expect(subject, "mlx4_port1", "eth")?;
    subject.sh("test ! -e /sys/class/net/ib0")?;
    subject.sh(&write(subject, "mlx4_port1", "ib")?)?;
    resume_traffic(bed)
}

pub fn written_mtu(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    subject.sh(&write(subject, "mlx4_port1_mtu", "2048")?)?;
    resume_traffic(bed)?;
    expect(subject, "mlx4_port1_mtu", "2048")?;
    let info = subject.sh("exec ibv_devinfo")?;
    let mtus = check::fields(&info, "max_mtu");
    check::equal("the largest MTUs", mtus, ["2048 (4)", "4096 (5)"])
}
