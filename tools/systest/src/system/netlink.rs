// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdma`, and the programs that name a device and its node.

use anyhow::Result;

use super::{Bed, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("rdma-tool", show),
    ("rdma-rename", rename),
    ("rdma-ndd", describe),
];

fn show(Bed { subject, .. }: Bed) -> Result<()> {
    let (name, path) = (subject.card.family.device, subject.device_path());
    let [firmware, guid] =
        ["fw_ver", "node_guid"].map(|file| subject.read(&format!("{path}/{file}")));
    let device = format!(
        ": {name}: node_type ca protocol ib fw {} node_guid {} ",
        firmware?, guid?
    );
    for command in [
        "rdma dev",
        &format!("rdma dev show {name}"),
        "unshare --net rdma dev",
    ] {
        check::contains(&subject.sh(command)?, &device)?;
    }

    let links = subject.sh("exec rdma link")?;
    check::equal(
        "the links",
        links.lines().count(),
        usize::from(subject.card.ports),
    )?;
    let lid = guest::lid(subject, 1)?;
    check::contains(
        &links,
        &format!("link {name}/1 subnet_prefix fe80:0000:0000:0000 lid {lid} "),
    )?;
    check::contains(&links, " state ACTIVE physical_state LINK_UP netdev ib0")?;

    let qps = subject.sh(&format!("exec rdma resource show qp link {name}/1"))?;
    check::contains(&qps, "/1 lqpn 0 type SMI state RTS ")?;
    check::contains(&qps, "/1 lqpn 1 type GSI state RTS ")?;
    check::lacks(&qps, "/2 ")?;
    check::contains(&subject.sh("exec rdma system")?, "netns shared")
}

fn rename(Bed { subject, .. }: Bed) -> Result<()> {
    let old = subject.card.family.device;
    let unprivileged = format!("exec setpriv --reuid 65534 rdma dev set {old} name mine");
    check::contains(&subject.attempt(&unprivileged)?.failure()?, "not permitted")?;

    // As udev's rule runs it.
    subject.sh(&format!("exec /usr/lib/udev/rdma_rename {old} NAME_PCI"))?;
    let new = "ibp0s1";
    check::equal(
        "the class",
        subject.sh("exec ls /sys/class/infiniband")?,
        new,
    )?;
    for node in ["infiniband_mad/umad0", "infiniband_verbs/uverbs0"] {
        check::equal(
            node,
            subject.read(&format!("/sys/class/{node}/ibdev"))?,
            new,
        )?;
    }
    let uevent = subject.read(&format!("/sys/class/infiniband/{new}/uevent"))?;
    check::contains(&uevent, &format!("NAME={new}"))?;
    check::has_fields(&subject.sh("exec ibv_devinfo")?, &[("hca_id", new)])?;
    check::contains(&subject.sh("exec ibstat")?, &format!("CA '{new}'"))?;
    subject.sh(&format!("exec rdma dev set {new} name 'für alle'"))?;
    check::equal(
        "it",
        subject.sh("exec ls /sys/class/infiniband")?,
        "für alle",
    )?;
    subject
        .sh(&format!("exec rdma dev set 'für alle' name {old}"))
        .map(drop)
}

fn describe(Bed { subject, .. }: Bed) -> Result<()> {
    let path = format!("{}/node_desc", subject.device_path());
    let before = subject.read(&path)?;
    let daemon = subject.daemon("env RDMA_NDD_ND_FORMAT='%d of %h' rdma-ndd --foreground")?;
    let expected = format!(
        "{} of {}",
        subject.card.family.device,
        subject.sh("hostname")?
    );
    guest::wait_for_file(subject, &path, &expected)?;
    drop(daemon);
    subject
        .sh(&format!("printf %s '{before}' >{path}"))
        .map(drop)
}
