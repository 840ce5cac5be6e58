// SPDX-License-Identifier: MIT OR Apache-2.0

//! What programs may count on from the device nodes.

use anyhow::Result;
use ironband_harness::wait_for;

use super::{
    Bed, LoneTest, Test, guest, modules,
    programs::{IOCTLS, cases},
};
use crate::check;

mod mpi;

pub const TESTS: &[Test] = &[
    ("verbs-of-daemons", |bed| {
        cases(bed, "daemon", "setuid setgroups fork chroot")
    }),
    ("verbs-ioctl", |bed| {
        cases(bed, "ioctls", &format!("{IOCTLS} 32-bit"))
    }),
    ("verbs-empty-srq", |bed| cases(bed, "queues", "empty-srq")),
    ("verbs-controlled-qkey", controlled_qkey),
    ("nodes-in-namespaces", namespaces),
    ("mad-queue-sizes", queue_sizes),
];

pub const FULL_TESTS: &[LoneTest] = &[("verbs/mpi-over-ucx", mpi::job)];

fn controlled_qkey(Bed { lab, subject, .. }: Bed) -> Result<()> {
    const EPERM: &str = "1";
    guest::share_program(lab, "daemon")?;
    for (setting, error) in [("on", "0"), ("off", EPERM)] {
        let script = format!(
            "rdma system set privileged-qkey {setting}; exec /share/daemon controlled-qkey"
        );
        check::equal("the error", subject.sh(&script)?, error)?;
    }
    Ok(())
}

fn namespaces(Bed { subject, .. }: Bed) -> Result<()> {
    const OPEN_EACH: &str = "sh -c 'for node in uverbs0 umad0 issm0; do
        true 2>&1 </dev/infiniband/$node && echo opened; done' 2>&1 || true";
    // The mode changes only while there is no other namespace, and those take a while to go.
    let set_mode = |mode: &str| {
        wait_for("the mode to change", || {
            subject.sh(&format!("exec rdma system set netns {mode}"))
        })
    };
    let count = |prefix: &str, outcome: &str| -> Result<usize> {
        let report = subject.sh(&format!("{prefix} {OPEN_EACH}"))?;
        Ok(report.matches(outcome).count())
    };
    set_mode("exclusive")?;
    check::equal("the host's", count("", "opened")?, 3)?;
    check::equal("the refusals", count("unshare -n", "not permitted")?, 3)?;
    set_mode("shared")?;
    check::equal("a namespace's", count("unshare -n", "opened")?, 3)
}

fn queue_sizes(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    const OPTIONS: &str = "/etc/modprobe.d/queue-sizes.conf";
    let parameters = || {
        subject.sh("test -d /sys/module/ib_uverbs; test -d /sys/module/ib_umad
            cd /sys/module/ib_core/parameters; exec cat send_queue_size recv_queue_size")
    };
    check::equal("the defaults", parameters()?, "128\n512")?;
    subject.sh(&format!(
        "echo options ib_core_rs send_queue_size=1 recv_queue_size=3000 >{OPTIONS}"
    ))?;
    modules::reload(subject)?;
    check::equal("the sizes", parameters()?, "64\n3000")?;
    // Each queue of QP0 and QP1 has a CQ, which the card rounds up to one less than a power of two.
    let cqs = subject.sh("exec rdma resource show cq")?;
    for size in [" cqe 127 ", " cqe 4095 "] {
        check::equal(
            size,
            cqs.matches(size).count(),
            2 * usize::from(subject.card.ports),
        )?;
    }
    guest::wait_for_traffic(bed)?;
    subject.sh(&format!("rm {OPTIONS}"))?;
    modules::reload(subject)?;
    guest::wait_for_traffic(bed)
}
