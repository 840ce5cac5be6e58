// SPDX-License-Identifier: MIT OR Apache-2.0

//! The verbs from user space, where rdma-core's own programs do not go: limits, events, bad
//! commands, and what becomes of a program's objects.

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, PATIENCE, Process, wait_for};

use super::{Bed, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("user-regions", |bed| {
        cases(bed, "regions", "page-sizes rights locked-memory")
    }),
    ("user-queues", |bed| {
        cases(bed, "queues", "in-use multicast object-events channel")
    }),
    ("user-commands", |bed| {
        cases(bed, "commands", COMMANDS)?;
        cases(bed, "ioctls", IOCTLS)
    }),
    ("user-reregistration", |bed| {
        cases(bed, "regions", "reregistration")
    }),
    ("user-windows", |bed| {
        cases(bed, "windows", "type-1 type-2 in-use")
    }),
    ("user-moderation", |bed| cases(bed, "queues", "moderation")),
    ("user-shared-domain", |bed| {
        cases(bed, "queues", "shared-domain")
    }),
    ("user-other-address", |bed| {
        cases(bed, "regions", "other-address")
    }),
    ("user-cgroup", cgroup),
    ("user-killed", killed),
];

/// With OpenSM on the peer.
pub const UPHEAVALS: &[Test] = &[("user-unbind", unbind), ("user-port-events", port_events)];

/// The same, and for the stock kernel, which has `userfaultfd`.
pub const STUCK: &[Test] = &[("user-stuck", stuck)];

const COMMANDS: &str =
    "framing handles address-handles moderation create-flags queue-memory doorbells";

pub const IOCTLS: &str = "header attributes queries destroy";

/// Runs cases of a program of `tools/systest/guest` on the subject.
pub fn cases(Bed { lab, subject, .. }: Bed, program: &str, names: &str) -> Result<()> {
    guest::share_program(lab, program)?;
    for name in names.split(' ') {
        let outcome = subject.sh(&format!("exec /share/{program} {name}"));
        outcome.with_context(|| format!("in {name}"))?;
    }
    Ok(())
}

/// Starts a case of `holder`, and returns the line with which it says that it is ready.
pub fn hold(Bed { lab, subject, .. }: Bed, case: &str) -> Result<(Process, String)> {
    guest::share_program(lab, "holder")?;
    let mut holder = Process::start(&mut subject.command(&format!("exec /share/holder {case}")))?;
    let line = holder.read_line(PATIENCE)?;
    Ok((holder, line.trim().into()))
}

fn cgroup(Bed { lab, subject, .. }: Bed) -> Result<()> {
    let device = subject.card.family.device;
    guest::share_program(lab, "holder")?;
    subject.sh(
        "mkdir /tmp/groups; mount -t cgroup2 none /tmp/groups; cd /tmp/groups
        echo +rdma >cgroup.subtree_control; mkdir verbs",
    )?;
    let run_within = |limits: &str| {
        subject.attempt(&format!(
            "cd /tmp/groups/verbs; echo {device} {limits} >rdma.max; echo $$ >cgroup.procs
            exec /share/holder greedy"
        ))
    };
    let count = |limits| -> Result<u32> { Ok(run_within(limits)?.success()?.trim().parse()?) };
    check::equal(
        "the gain",
        count("hca_object=15")? - count("hca_object=10")?,
        5,
    )?;
    check::contains(&run_within("hca_handle=0")?.failure()?, "ibv_open_device")?;
    let left = format!("{device} hca_handle=0 hca_object=0");
    check::contains(&subject.read("/tmp/groups/verbs/rdma.current")?, &left)?;
    subject.sh("rmdir /tmp/groups/verbs; umount /tmp/groups; rmdir /tmp/groups")?;
    Ok(())
}

/// How many pages are pinned in the whole node.
fn pins(node: Node) -> Result<i64> {
    let script = "sysctl -q vm.stat_refresh=1 || true
        awk '/pin_acquired/ { n += $2 } /pin_released/ { n -= $2 } END { print n }' /proc/vmstat";
    Ok(node.sh(script)?.parse()?)
}

fn killed(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let holdings = || anyhow::Ok((subject.sh("exec rdma resource")?, pins(subject)?));
    let before = holdings()?;
    let (holder, line) = hold(bed, "everything")?;
    let (pid, qpn) = line.split_once(' ').context("it has no QP")?;
    let own = |kind: &str| subject.sh(&format!("exec rdma resource show {kind} pid {pid}"));

    let qp = own("qp")?;
    check::contains(&qp, &format!("/1 lqpn {qpn} rqpn {qpn} type RC state RTS "))?;
    check::contains(&qp, &format!(" pid {pid} comm holder"))?;
    check::equal(
        "the regions",
        own("mr")?.matches(" mrlen 12288 ").count(),
        500,
    )?;
    check::contains(&own("cq")?, " cqe 1023 users 2 ")?;
    check::contains(&own("srq")?, &format!(" type BASIC lqpn {qpn} "))?;
    for kind in ["qp", "cq", "srq", "ctx"] {
        check::equal(kind, own(kind)?.lines().count(), 1)?;
    }
    let now = holdings()?;
    check::contains(&now.0, " ctx 1 ")?;
    ensure!(now.1 >= before.1 + 1500, "{now:?} after {before:?}");
    let elsewhere = subject.sh("exec unshare --pid --fork rdma resource show mr")?;
    check::contains(&elsewhere, " mrlen 12288 ")?;
    check::lacks(&elsewhere, " pid ")?;

    subject.sh(&format!("kill -9 {pid}"))?;
    holder.finish(PATIENCE)?.failure()?;
    wait_for("its objects to go", || {
        check::equal("what is held", holdings()?, before.clone())
    })
}

/// Unbinds the card, runs `meanwhile`, and brings the card back.
fn rebind(bed @ Bed { subject, .. }: Bed, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let slot = subject.slot()?;
    guest::tell_driver(subject, "unbind", &slot)?;
    subject.sh("test ! -e /dev/infiniband/uverbs0")?;
    meanwhile()?;
    guest::tell_driver(subject, "bind", &slot)?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

fn unbind(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let before = pins(subject)?;
    let (mut holder, _) = hold(bed, "unbound")?;
    rebind(bed, || {
        check::equal("its news", holder.read_line(PATIENCE)?, "fatal\n")?;
        check::equal("the pinned pages", pins(subject)?, before)
    })?;
    holder.write("\n")?;
    holder.finish(PATIENCE)?.success().map(drop)
}

fn stuck(bed: Bed) -> Result<()> {
    let (mut holder, _) = hold(bed, "stuck")?;
    rebind(bed, || Ok(()))?;
    holder.write("\n")?;
    holder.finish(PATIENCE)?.success().map(drop)
}

fn port_events(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (mut holder, _) = hold(bed, "port-events")?;
    for (is_up, event) in [(false, "port error 1\n"), (true, "port active 1\n")] {
        subject.set_link(1, is_up)?;
        while holder.read_line(PATIENCE)? != event {}
    }
    holder.interrupt()?;
    holder.finish(PATIENCE)?;
    guest::wait_for_traffic(bed)
}
