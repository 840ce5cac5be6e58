// SPDX-License-Identifier: MIT OR Apache-2.0

//! The programs of rdma-core and perftest, with each node as the server and as the client.

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, PATIENCE, Process};

use super::{Bed, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("rc-pingpong", |bed| pingpong(bed, "rc", 20_000)),
    ("blueflame", blueflame),
    ("ibv_devinfo", devinfo),
    ("uc-pingpong", |bed| pingpong(bed, "uc", 20_000)),
    ("ud-pingpong", |bed| pingpong(bed, "ud", 2000)),
    ("srq-pingpong", |bed| pingpong(bed, "srq", 20_000)),
    ("xsrq-pingpong", xsrq_pingpong),
    ("perftest-send", |bed| perftest(bed, SENDS)),
    ("perftest-write", |bed| perftest(bed, WRITES)),
    ("perftest-read", |bed| perftest(bed, READS)),
    ("perftest-atomic", |bed| perftest(bed, ATOMICS)),
];

pub const SHORT: &[Test] = TESTS.split_at(2).0;

/// Where all these programs meet, over IPoIB.
const PORT: u16 = 18515;
/// Enough to go round every queue that the options below ask for.
const ITERATIONS: u64 = 100;

/// Runs of perftest: a command, and the size of its messages.
type Runs = &'static [(&'static str, u64)];

const SENDS: Runs = &[
    ("ib_send_bw -t 16 -e", 20_000),
    ("ib_send_bw -t 16 -c UC", 20_000),
    ("ib_send_bw -t 16 -c UD -l 4", 2000),
    ("ib_send_lat", 2),
];
const WRITES: Runs = &[
    ("ib_write_bw -t 16 -l 4 -q 2", 20_000),
    ("ib_write_bw -t 16 -c UC", 20_000),
    ("ib_write_lat", 2),
];
const READS: Runs = &[("ib_read_bw -t 16", 20_000), ("ib_read_lat -e", 20_000)];
const ATOMICS: Runs = &[
    ("ib_atomic_bw -t 16 -A FETCH_AND_ADD", 8),
    ("ib_atomic_lat -A CMP_AND_SWAP", 8),
];

/// Runs a program that has to succeed at both ends. Returns what the server and the client printed.
fn converse(server: Node, client: Node, command: &str) -> Result<[String; 2]> {
    let ask = format!("{command} {}", server.ipv4());
    meet(
        (server, command),
        || guest::wait_for_listener(server, PORT),
        (client, &ask),
    )
}

/// The same for any two commands. The client starts once `wait_for_server` has returned.
pub fn meet(
    (server, serve): (Node, &str),
    wait_for_server: impl FnOnce() -> Result<()>,
    (client, ask): (Node, &str),
) -> Result<[String; 2]> {
    let serving = Process::start(&mut server.command(&format!("exec {serve}")))?;
    let asked = wait_for_server().and_then(|()| {
        Process::start(&mut client.command(&format!("exec {ask}")))?.finish(PATIENCE)
    });
    if !asked.as_ref().is_ok_and(|output| output.code == Some(0)) {
        // So that it shows what it has printed. It may have ended already.
        let _ = serving.interrupt();
    }
    let served = serving.finish(PATIENCE)?;
    let asked = asked.and_then(|output| output.success());
    let asked = asked.with_context(|| format!("its server: {served}"))?;
    Ok([served.success()?, asked])
}

fn devinfo(bed: Bed) -> Result<()> {
    for node in bed.in_order() {
        let (text, ports) = (node.sh("exec ibv_devinfo -v")?, node.card.ports);
        let guid = format!("0002:c903:0000:{:04x}", guest::guid(node, 0) as u16);
        check::has_fields(
            &text,
            &[
                ("hca_id", node.card.family.device),
                ("node_guid", &guid),
                ("phys_port_cnt", &ports.to_string()),
                ("atomic_cap", "ATOMIC_HCA (1)"),
                ("port_lid", &guest::lid(node, 1)?.to_string()),
            ],
        )?;
        let active = vec!["PORT_ACTIVE (4)"; ports.into()];
        check::equal("the states", check::fields(&text, "state"), active)?;
        let has_xrc = text.lines().any(|line| line.trim() == "XRC");
        check::equal("XRC", has_xrc, node.card.family.has_xrc)?;
    }
    Ok(())
}

/// With `-c`, the server checks a byte of each page. It only prints what it finds.
fn pingpong(bed: Bed, kind: &str, size: u64) -> Result<()> {
    for (server, client) in bed.both_ways() {
        for waiting in ["", "-e"] {
            let command =
                format!("ibv_{kind}_pingpong -c -r 40 -s {size} -n {ITERATIONS} {waiting}");
            for output in converse(server, client, &command)? {
                check::contains(&output, &format!("\n{} bytes in ", 2 * size * ITERATIONS))?;
                check::lacks(&output, "invalid data")?;
            }
        }
    }
    Ok(())
}

fn xsrq_pingpong(bed: Bed) -> Result<()> {
    for (server, client) in bed.both_ways() {
        for waiting in ["", "-e"] {
            let command = format!("ibv_xsrq_pingpong -s 20000 -n {ITERATIONS} {waiting}");
            for output in converse(server, client, &command)? {
                check::contains(&output, "success")?;
            }
        }
    }
    Ok(())
}

/// perftest checks its completions, but no data.
fn measure(server: Node, client: Node, (command, size): (&str, u64)) -> Result<()> {
    // An atomic operation has only one size. `-F` lets an unsteady clock pass.
    let sized = if command.contains("atomic") {
        String::new()
    } else {
        format!("-s {size}")
    };
    let command = format!("{command} {sized} -n {ITERATIONS} -F");
    let [_, report] = converse(server, client, &command)?;
    let is_result = |line: &str| {
        let mut numbers = line.split_whitespace().map(|word| word.parse().ok());
        numbers.next() == Some(Some(size)) && numbers.next() >= Some(Some(ITERATIONS))
    };
    ensure!(
        report.lines().any(is_result),
        "`{command}` has no result:\n{report}"
    );
    Ok(())
}

fn perftest(bed: Bed, runs: Runs) -> Result<()> {
    for (server, client) in bed.both_ways() {
        runs.iter()
            .try_for_each(|&run| measure(server, client, run))?;
    }
    Ok(())
}

/// The provider copies a request to the card if it is short, inline and posted alone.
fn blueflame(Bed { subject, peer, .. }: Bed) -> Result<()> {
    for (command, expected) in [("ib_send_lat -I 128", ITERATIONS), ("ib_send_lat -I 0", 0)] {
        let before = subject.stats()?.blueflame_sends;
        measure(peer, subject, (command, 100))?;
        let copies = subject.stats()?.blueflame_sends - before;
        check::equal(&format!("the copies of `{command}`"), copies, expected)?;
    }
    Ok(())
}
