// SPDX-License-Identifier: MIT OR Apache-2.0

//! `scripts/lab` itself. Every other test relies on what these check.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use ironband_harness::{
    Lab, NodeSpec, PATIENCE, Process, Stack, Symbols, checkout, prepare, wait_for,
};

use super::{Bed, LoneTest, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("lab-exec", exec),
    ("lab-exec-at-once", exec_at_once),
    ("lab-shell", shell),
    ("lab-status", status),
    ("lab-stats", stats),
    ("lab-fault", fault),
    ("lab-files", files),
    ("lab-mistakes", mistakes),
];

pub const LONE_TESTS: &[LoneTest] = &[
    ("lab/bad-nodes", |_| bad_nodes()),
    ("lab/interrupted-up", |_| interrupted_up()),
    ("lab/failed-up", |_| failed_up()),
    ("lab/bare-node", |_| bare_node()),
];

fn exec(Bed { lab, subject, .. }: Bed) -> Result<()> {
    let mut process = Process::start(&mut subject.command("tr a-z A-Z; echo oh >&2; exit 7"))?;
    process.write("quiet\n")?;
    let output = process.finish(PATIENCE)?;
    let found = (output.code, &*output.stdout, &*output.stderr);
    check::equal("the outcome", found, (Some(7), "QUIET\n", "oh\n"))?;
    let words = lab.call(&[
        "exec",
        subject.name,
        "printf",
        "<%s>",
        "a b",
        "$HOME",
        "",
        "--help",
    ])?;
    check::equal("the arguments", words.success()?, "<a b><$HOME><><--help>")?;
    check::equal("the user", subject.sh("id -u")?, "0")
}

fn exec_at_once(Bed { subject, .. }: Bed) -> Result<()> {
    subject.sh("mkfifo /tmp/meeting")?;
    let reader = Process::start(&mut subject.command("cat /tmp/meeting; rm /tmp/meeting"))?;
    subject.sh("echo met >/tmp/meeting")?;
    check::equal("the message", reader.finish(PATIENCE)?.success()?, "met\n")?;
    let daemon = subject.daemon("sleep 1000")?;
    wait_for("the daemon", || {
        check::equal(
            "its name",
            subject.read(&format!("/proc/{}/comm", daemon.pid))?,
            "sleep",
        )
    })
}

fn shell(Bed { lab, subject, .. }: Bed) -> Result<()> {
    // `script` gives it a terminal.
    let mut command = Command::new("script");
    command.args([
        "-qec",
        &format!("scripts/lab shell {}", subject.name),
        "/dev/null",
    ]);
    command
        .current_dir(checkout()?)
        .env("LAB", lab.name())
        .env("SHELL", "/bin/sh");
    let mut shell = Process::start(&mut command)?;
    shell.write("test -t 0 && echo answer-$((6 * 7)); exit\n")?;
    while !shell.read_line(PATIENCE)?.contains("answer-42") {}
    shell.finish(PATIENCE)?.success().map(drop)
}

fn status(bed: Bed) -> Result<()> {
    let table = bed.lab.call(&["status"])?.success()?;
    for node in bed.in_order() {
        let row = table
            .lines()
            .find(|row| row.contains(&node.ipv4()))
            .context(table.clone())?;
        let cells: Vec<_> = row.split_whitespace().collect();
        for cell in [
            node.name,
            node.card.name,
            &guest::lid(node, 1)?.to_string(),
            "Active",
        ] {
            ensure!(
                cells.contains(&cell),
                "the row of {node} lacks {cell}:\n{table}"
            );
        }
    }
    Ok(())
}

fn stats(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let before = subject.stats()?;
    guest::load(subject, peer, "udp", 1000)?;
    let after = subject.stats()?;
    ensure!(
        (1000..1500).contains(&(after.tx_packets - before.tx_packets))
            && (8..500).contains(&(after.rx_packets - before.rx_packets))
            && after.doorbells > before.doorbells
            && after.interrupts > before.interrupts
            && after.commands > 0
            && after.violations == 0
            && after.kernel_instructions.is_none(),
        "1000 datagrams turned {before:?} into {after:?}"
    );
    Ok(())
}

fn fault(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let ping = format!("exec ping -c1 -W0.1 {}", subject.ipv4());
    guest::ping(peer, &subject.ipv4(), "")?;
    let lost = || anyhow::Ok([subject.stats()?.lost_packets, peer.stats()?.lost_packets]);
    let before = lost()?;
    subject.fault("drop=100")?;
    peer.attempt(&ping)?.failure()?;
    wait_for("a lost packet", || {
        let now = lost()?;
        ensure!(now[0] > before[0] && now[1] == before[1], "{now:?}");
        Ok(())
    })?;
    subject.fault("clear")?;
    let cleared = lost()?;
    guest::wait_for_traffic(bed)?;
    check::equal("the counts of lost packets", lost()?, cleared)
}

fn files(Bed { lab, subject, peer }: Bed) -> Result<()> {
    fs::write(lab.share().join("question"), "six")?;
    subject.sh("tr a-z A-Z </share/question >/share/answer")?;
    check::equal(
        "the answer",
        fs::read_to_string(lab.share().join("answer"))?,
        "SIX",
    )?;
    for directory in ["/etc", "/run", "/tmp", "/var"] {
        let path = format!("{directory}/written-by-a-guest");
        subject.sh(&format!("echo private >{path}"))?;
        peer.sh(&format!("test ! -e {path}"))?;
        ensure!(!Path::new(&path).exists(), "{path} has reached the host");
    }
    check::equal(
        "the interfaces",
        subject.sh("ls /sys/class/net")?,
        "ib0\nib1\nlo",
    )
}

fn mistakes(bed @ Bed { lab, .. }: Bed) -> Result<()> {
    for (args, complaint) in [
        (&["exec", "nobody", "true"][..], "nobody"),
        (&["exec", "a", "no-such-program"], "no-such-program"),
        (&["stats", "nobody"], "nobody"),
        (&["link", "a", "3", "down"], "port"),
        (&["fault", "nobody", "clear"], "nobody"),
        (&["fault", "a", "drop=101"], "percentage"),
        (&["fault", "a", "melt"], "no such fault"),
        (&["inject", "a", "/etc/passwd"], "not a pcap file"),
        (&["up", "a=c:cx3"], "already"),
    ] {
        check::contains(&lab.call(args)?.failure()?, complaint)?;
    }
    guest::ping(bed.subject, &bed.peer.ipv4(), "")
}

/// The command lines of the host's processes that were started for `lab`.
fn processes(lab: &Lab) -> Result<Vec<String>> {
    let mark = format!("LAB={}", lab.name());
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let path = entry?.path();
        let read = |file| {
            String::from_utf8_lossy(&fs::read(path.join(file)).unwrap_or_default()).into_owned()
        };
        let command = read("cmdline").replace('\0', " ");
        let is_lab = ["qemu-system", "ironband-fabric", "ironband-lab"]
            .iter()
            .any(|name| command.contains(name));
        if is_lab && read("environ").split('\0').any(|variable| variable == mark) {
            found.push(command);
        }
    }
    Ok(found)
}

fn nothing_runs(lab: &Lab) -> Result<()> {
    check::equal("what still runs", processes(lab)?, [""; 0])?;
    lab.call(&["exec", "a", "true"])?.failure().map(drop)
}

fn bad_nodes() -> Result<()> {
    let lab = Lab::new("test")?;
    for (args, complaint) in [
        (&["up", "a=c:cx9"][..], "cx9"),
        (&["up", "a=fortran:cx3"], "fortran"),
        (&["up", "twin=c:cx3", "twin=c:cx2"], "twin"),
        (&["up", "--kernel", "hurd", "a=c:cx3"], "hurd"),
    ] {
        check::contains(&lab.call(args)?.failure()?, complaint)?;
    }
    nothing_runs(&lab)
}

fn interrupted_up() -> Result<()> {
    prepare("kernel", "stock")?;
    let lab = Lab::new("test")?;
    let up = Process::start(&mut lab.command(&["up", "a=c:cx3"]))?;
    wait_for("QEMU", || {
        check::contains(&processes(&lab)?.join("\n"), "qemu-system")
    })?;
    up.interrupt()?;
    let output = up.finish(PATIENCE)?;
    ensure!(output.code != Some(0), "{output}");
    wait_for("the clean-up", || nothing_runs(&lab))
}

fn failed_up() -> Result<()> {
    prepare("kernel", "stock")?;
    let lab = Lab::new("test")?;
    let up = lab.call(&[
        "up",
        "--append",
        "module_blacklist=mlx4_core",
        "victim=c:cx3",
    ])?;
    let message = up.failure()?;
    let (_progress, report) = message.split_once("lab: ").context(message.clone())?;
    for part in ["victim", "loading the drivers", "mlx4_core is blacklisted"] {
        check::contains(report, part)?;
    }
    nothing_runs(&lab)
}

/// One boot for three things: the stack `none`, counting, and a verdict that is not clean.
fn bare_node() -> Result<()> {
    let mut lab = Lab::new("test")?;
    lab.up(
        &["--no-sm", "--count-instructions"],
        &[NodeSpec::new("a", Stack::None, "cx3")],
    )?;
    let node = lab.nodes()[0];
    check::lacks(&node.read("/proc/modules")?, "mlx4")?;

    let before = node.stats()?;
    // The root file system is 9p, which is a module.
    node.sh("ls -l /usr/share")?;
    let after = node.stats()?;
    ensure!(
        after.commands == 0
            && before.module_instructions.is_some()
            && after.module_instructions > before.module_instructions
            && after.kernel_instructions
                > before.kernel_instructions.max(after.module_instructions),
        "listing a directory turned {before:?} into {after:?}"
    );

    let symbols = Symbols::of(node)?;
    let spent_in = |function| -> Result<u64> {
        Ok(node
            .profile()?
            .range(symbols.extent(function)?)
            .map(|(_, count)| count)
            .sum())
    };
    let call = "__x64_sys_setdomainname";
    check::equal("the instructions of an unused call", spent_in(call)?, 0)?;
    node.sh("exec domainname lab")?;
    ensure!(spent_in(call)? > 0, "the profile lacks {call}");

    node.sh("echo '<0>BUG: a report that a test wrote' >/dev/kmsg")?;
    // Reading this register takes the card, and nobody gives it up in between.
    node.sh(r#"python3 -c 'import mmap
registers = memoryview(mmap.mmap(0, 1 << 20)).cast("I")
print([registers[0x8069c // 4] for _ in range(2)])' \
        0<>/sys/bus/pci/devices/$(lspci -Dd 15b3: | cut -d' ' -f1)/resource0"#)?;
    let verdict = lab.down()?;
    check::equal("the status of down", verdict.code, Some(1))?;
    check::contains(&verdict.to_string(), "a report that a test wrote")?;
    check::contains(&verdict.to_string(), "ownership-release")?;
    nothing_runs(&lab)
}
