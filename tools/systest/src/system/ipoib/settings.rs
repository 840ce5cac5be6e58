// SPDX-License-Identifier: MIT OR Apache-2.0

//! What scripts read and write beside the interface's own directory.

use anyhow::Result;
use ironband_harness::wait_for;

use crate::{
    check,
    system::{Bed, guest},
};

const DEBUGFS: &str = "/sys/kernel/debug/ipoib";
const PARAMETERS: &str = "/sys/module/ib_ipoib/parameters";

/// The lines of a group's entry that follow the time of its creation.
fn group_entry(list: &str, mgid: &str) -> String {
    let lines = list
        .lines()
        .skip_while(|line| *line != format!("GID: {mgid}"));
    lines.skip(2).take(3).collect::<Vec<_>>().join("\n")
}

pub fn debugfs(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    guest::wait_for_traffic(bed)?;
    let rate = subject.read(&guest::port_file(subject, 1, "rate"))?;
    let path = format!(
        "GID: fe80:0:0:0:2:c903:0:{:x}\n  complete:    yes\n  DLID:     {:#06x}\n  \
         SL:            0\n  rate: {:>8}.0 Gb/sec",
        guest::guid(peer, 1) as u16,
        guest::lid(peer, 1)?,
        rate.split(' ').next().unwrap_or_default(),
    );
    check::contains(&subject.read(&format!("{DEBUGFS}/ib0_path"))?, &path)?;

    for (mgid, send_only) in [
        ("ff12:401b:ffff:0:0:0:ffff:ffff", " no"),
        ("ff12:401b:ffff:0:0:0:f01:208", "yes"),
    ] {
        let entry =
            format!("  queuelen:         0\n  complete:       yes\n  send_only:      {send_only}");
        wait_for("the group's entry", || {
            subject.sh("echo | socat -u - UDP4-DATAGRAM:239.1.2.8:9,so-bindtodevice=ib0")?;
            let list = subject.read(&format!("{DEBUGFS}/ib0_mcg"))?;
            check::equal(mgid, group_entry(&list, mgid), entry.as_str())
        })?;
    }

    // The files follow their interface, and one that is open does not hold it up.
    let files = subject.sh(&format!(
        "cd {DEBUGFS}
        ip link add link ib0 name one type ipoib; echo one*
        ip link set one name two; echo one* two*
        exec 3<two_mcg; ip link del two; echo two*"
    ))?;
    check::equal(
        "the files",
        files,
        "one_mcg one_path\none* two_mcg two_path\ntwo*",
    )
}

pub fn parameters(Bed { subject, .. }: Bed) -> Result<()> {
    let shown = subject.sh(&format!(
        "cd {PARAMETERS}; for name in *; do echo $name $(cat $name; stat -c %a $name); done"
    ))?;
    let expected = "debug_level 0 644\nmax_nonsrq_conn_qp 128 444\nmcast_debug_level 0 644\n\
        recv_queue_size 256 444\nsend_queue_size 128 444";
    check::equal("the parameters", shown, expected)?;

    subject.sh(&format!(
        "echo 1 >{PARAMETERS}/mcast_debug_level
        echo | socat -u - UDP4-DATAGRAM:239.1.2.9:9,so-bindtodevice=ib0"
    ))?;
    wait_for("the join in the log", || {
        subject.sh("dmesg | grep 'ib0: joining.* ff12:401b:ffff:.*f01:0*209'")
    })?;
    subject
        .sh(&format!("echo 0 >{PARAMETERS}/mcast_debug_level"))
        .map(drop)
}

/// A link of wider scope has another broadcast group, which the administrator names.
pub fn broadcast_address(Bed { subject, .. }: Bed) -> Result<()> {
    let address = "00:ff:ff:ff:ff:15:40:1b:ff:ff:00:00:00:00:00:00:ff:ff:ff:ff";
    subject.sh(&format!(
        "ip link add link ib0 name wide type ipoib
        ip link set wide broadcast {address}; ip link set wide up"
    ))?;
    wait_for("the join", || {
        let list = subject.read(&format!("{DEBUGFS}/wide_mcg"))?;
        check::contains(&list, "GID: ff15:401b:ffff:0:0:0:ffff:ffff\n")
    })?;
    let shown = subject.sh("cat /sys/class/net/wide/broadcast; ip link del wide")?;
    check::equal("the address", shown, address)
}
