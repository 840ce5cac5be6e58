// SPDX-License-Identifier: MIT OR Apache-2.0

//! Mutated packets, system calls and firmware replies. OpenSM must be on the peer.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use ironband_fabric::capture::{self, Capture};
use ironband_harness::{Lab, Node, NodeSpec, Stack, wait_for};

use super::{
    Bed, LoneTest, connected, guest, modules,
    mutation::{self, Sample},
    rdma_cm, recovery, settings,
};
use crate::check;

pub const FULL_TESTS: &[LoneTest] = &[
    ("hostile/packets-cx3", |_| packets("stock", "cx3")),
    ("hostile/packets-arbel", |_| packets("stock", "arbel")),
    ("hostile/packets-tavor", |_| packets("stock", "tavor")),
    ("hostile/calls-cx3", |_| calls("stock", "cx3")),
    ("hostile/calls-arbel", |_| calls("stock", "arbel")),
    ("hostile/calls-tavor", |_| calls("stock", "tavor")),
    ("hostile/replies-cx3", |_| replies("cx3")),
    ("hostile/replies-arbel", |_| replies("arbel")),
    ("hostile/replies-tavor", |_| replies("tavor")),
    ("hostile/debug-packets-cx3", |_| packets("debug", "cx3")),
    ("hostile/debug-packets-arbel", |_| packets("debug", "arbel")),
    ("hostile/debug-packets-tavor", |_| packets("debug", "tavor")),
    ("hostile/debug-calls-cx3", |_| calls("debug", "cx3")),
    ("hostile/debug-calls-arbel", |_| calls("debug", "arbel")),
    ("hostile/debug-calls-tavor", |_| calls("debug", "tavor")),
];

const MUTATIONS: u64 = 50_000;
const PROBES: u64 = 40;
/// How many packets go in one `lab inject`.
const BATCH: u64 = 10_000;
/// The LIDs of the first group, which is IPoIB's broadcast, and of directed routes.
const FOR_EVERYONE: [u16; 2] = [0xc000, 0xffff];
/// What caches and logs may keep, in KiB.
const SLACK: u64 = 4096;

/// The programs whose calls are mutated, and what the peer runs meanwhile. Only root may use umad.
const PROGRAMS: &[(&str, &str)] = &[
    ("$nobody /share/queues in-use", ""),
    (
        "$nobody rping -c -a 192.0.2.1 -C 1",
        "rping -s -a 192.0.2.1",
    ),
    ("smpquery -D nodeinfo 0", ""),
    ("$nobody /share/queues object-events", ""),
    ("$nobody rdma resource show qp", ""),
    (
        "$nobody rping -s -a 192.0.2.2",
        "rping -c -a 192.0.2.2 -C 1",
    ),
    ("$nobody /share/queues multicast", ""),
    ("saquery NodeRecord", ""),
    ("$nobody /share/queues channel", ""),
    ("$nobody mckey -m 239.1.2.3 -b 192.0.2.2", ""),
    ("$nobody /share/queues shared-domain", ""),
    ("$nobody rdma link", ""),
    ("$nobody /share/regions reregistration", ""),
    ("$nobody udaddy -s 192.0.2.1", "udaddy"),
];

/// The rules about what is in a queue's own memory. A program that names other memory for its queue
/// breaks them by itself, and no driver can stop it.
const OF_PROGRAMS: &[&str] = &[
    "srq-list",
    "record-reset",
    "send-queue-init",
    "send-headroom",
    "doorbell-record",
    "entry-owner",
    "receive-fill",
];

fn boot(lab: &mut Lab, card: &str, options: &[&str]) -> Result<()> {
    lab.up(
        options,
        &["a", "b"].map(|name| NodeSpec::new(name, Stack::Rust, card)),
    )
}

fn bed(lab: &Lab) -> Bed<'_> {
    Bed {
        lab,
        peer: lab.nodes()[0],
        subject: lab.nodes()[1],
    }
}

/// The kernel's memory that cannot be reclaimed, in KiB.
fn memory(node: Node) -> Result<u64> {
    let script = "echo 2 >/proc/sys/vm/drop_caches
        awk '/^(SUnreclaim|VmallocUsed)/ { n += $2 } END { print n }' /proc/meminfo";
    Ok(node.sh(script)?.parse()?)
}

/// Runs `assault`, after which all must be as it was, and no rule broken but the `excused`.
fn survives(
    bed @ Bed { lab, subject, peer }: Bed,
    kernel: &str,
    excused: &[&str],
    assault: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = memory(subject)?;
    assault().with_context(|| subject.log_tail().unwrap_or_default())?;
    guest::wait_for_traffic(bed)?;
    rdma_cm::rping(subject, peer, &subject.ipv4())?;
    if kernel == "debug" {
        modules::no_leak(subject)?;
    } else {
        wait_for("the memory to come back", || {
            let now = memory(subject)?;
            ensure!(
                now <= before + SLACK,
                "{now} KiB are in use, and {before} were"
            );
            Ok(())
        })?;
    }
    let verdict = lab.down()?;
    if verdict.code != Some(0) {
        let verdict = verdict.failure()?;
        let mut broken = guest::broken_rules(&verdict)?.into_iter();
        ensure!(
            broken.all(|(node, rule)| node == subject.name && excused.contains(&rule)),
            "{verdict}"
        );
    }
    Ok(())
}

/// Has every protocol spoken to the subject.
fn converse(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let lid = guest::lid(subject, 1)?;
    guest::wait_for_traffic(bed)?;
    peer.sh(&format!("perfquery {lid} 1; smpquery portinfo {lid} 1"))?;
    subject.sh("saquery NodeRecord; saquery PortInfoRecord; saquery -g")?;
    connected::set_modes(bed, "connected")?;
    for (server, client) in bed.both_ways() {
        guest::wait_for_answer(client, &server.ipv4(), connected::LONGEST_PING)?;
        rdma_cm::rping(server, client, &server.ipv4())?;
        rdma_cm::udaddy(server, client)?;
    }
    Ok(())
}

/// The datagrams of a capture that `lid` may have had, by QP and by management class or EtherType.
fn samples(file: &Path, lid: u64) -> Result<Vec<Vec<Sample>>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    capture::read(file, |packet| {
        let is_for_it = |dlid: u16| u64::from(dlid) == lid || FOR_EVERYONE.contains(&dlid);
        if let Some((headers, payload)) = packet
            .datagram()
            .filter(|(headers, _)| is_for_it(headers.dlid))
        {
            let kind = (headers.qkey, payload[..2].to_vec());
            kinds
                .entry(kind)
                .or_default()
                .push((headers, payload.into()));
        }
        Ok(())
    })?;
    // Those to the QPs of programs that have ended would stop at the card.
    kinds.retain(|(qkey, _), _| [0, 0x8001_0000, 0x0b1b].contains(qkey));
    ensure!(kinds.len() >= 8, "there are only {:x?}", kinds.keys());
    Ok(kinds.into_values().collect())
}

fn packets(kernel: &str, card: &str) -> Result<()> {
    let (count, mut random) = (
        settings::number("MUTATIONS", MUTATIONS)?,
        settings::chance()?,
    );
    let mut lab = Lab::new("test")?;
    let [good, bad] = ["good.pcap", "bad.pcap"].map(|name| lab.share().join(name));
    boot(
        &mut lab,
        card,
        &["--kernel", kernel, "--pcap", &good.to_string_lossy()],
    )?;
    let bed @ Bed { subject, peer, .. } = bed(&lab);
    // The flood crowds out the SMPs of a sweep, whereupon OpenSM retrains the link.
    recovery::replace_sm(bed, peer, "--sweep 0")?;
    converse(bed)?;
    let kinds = samples(&good, guest::lid(subject, 1)?)?;
    guest::share_program(&lab, "listeners")?;

    survives(bed, kernel, &[], || {
        let _listeners = subject.daemon("/share/listeners")?;
        wait_for("the listeners", || {
            check::contains(&subject.sh("exec rdma resource show cm_id")?, "ps UDP")
        })?;
        let start = subject.stats()?;
        let (mut made, mut resized, mut taken) = (0, 0, 0);
        // A guest on a busy host runs out of receive buffers, and so needs more packets.
        while made < count || taken <= count / 2 + resized {
            ensure!(made < 10 * count, "the driver has taken only {taken}");
            let mut capture = Capture::create(&bad)?;
            let end = made + BATCH.min(count);
            while made < end {
                let kind = &kinds[random.usize(..kinds.len())];
                for (packet, is_resized) in mutation::mutate_run(kind, &mut random) {
                    capture.record(&packet);
                    made += 1;
                    resized += u64::from(is_resized);
                }
            }
            capture.finish()?;
            lab.call(&["inject", subject.name, &bad.to_string_lossy()])?
                .success()?;
            taken = subject.stats()?.rx_packets - start.rx_packets;
        }
        let missed = subject.stats()?.starved_drops - start.starved_drops;
        println!("{made} packets were injected, {resized} resized, and the driver took {taken}");
        ensure!(
            taken + missed > made / 2 + resized,
            "most may have stopped at the card, or at the first check"
        );
        for loss in ["malformed", "unclaimed", "unexpected"] {
            let file = guest::port_file(subject, 1, &format!("mad_drops/{loss}"));
            ensure!(subject.read_number(&file)? > 0, "none counts as {loss}");
        }
        Ok(())
    })
}

fn calls(kernel: &str, card: &str) -> Result<()> {
    let (count, mut random) = (
        settings::number("MUTATIONS", MUTATIONS)?,
        settings::chance()?,
    );
    let mut lab = Lab::new("test")?;
    boot(&mut lab, card, &["--kernel", kernel, "--cpus", "2"])?;
    let bed @ Bed { subject, peer, .. } = bed(&lab);
    for program in ["queues", "regions", "mutator.so"] {
        guest::share_program(&lab, program)?;
    }
    let lid = guest::lid(subject, 1)?;

    survives(bed, kernel, OF_PROGRAMS, || {
        let (mut totals, mut silences) = ([0; 3], 0);
        for (program, partner) in PROGRAMS.iter().cycle() {
            let _partner = (!partner.is_empty())
                .then(|| peer.daemon(&format!("sh -c 'while :; do timeout 20 {partner}; done'")))
                .transpose()?;
            // A program that has wrecked its own memory may neither end nor report.
            let report = subject.sh(&format!(
                "nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'
                timeout -s KILL 60 env MUTATOR='{} {lid}' LD_PRELOAD=/share/mutator.so \
                    {program} 3>&1 >/dev/null 2>&1 || :",
                random.u32(..)
            ))?;
            silences = if report.is_empty() { silences + 1 } else { 0 };
            ensure!(silences < 5, "no program reports, up to {program}");
            let counts: Vec<u64> = report
                .split_whitespace()
                .take(3)
                .map(str::parse)
                .collect::<Result<_, _>>()
                .context(*program)?;
            totals
                .iter_mut()
                .zip(counts)
                .for_each(|(total, count)| *total += count);
            if totals[0] >= count {
                break;
            }
        }
        let [made, framed, accepted] = totals;
        println!("{made} calls were made, {framed} were well framed, and {accepted} succeeded");
        ensure!(framed > made / 2, "most may have failed the first check");
        ensure!(accepted > made / 20, "nearly all were refused");
        Ok(())
    })
}

/// A driver that is lied to may break the model's rules, so only the kernel is judged: an oops, a
/// warning or a report of KASAN's taints it.
fn replies(card: &str) -> Result<()> {
    let rounds = settings::number("ROUNDS", PROBES)?;
    let mut lab = Lab::new("test")?;
    let seed = settings::number("SEED", 0)?.to_string();
    boot(
        &mut lab,
        card,
        &["--kernel", "debug", "--stock", "a", "--seed", &seed],
    )?;
    let bed @ Bed { subject, .. } = bed(&lab);
    let slot = subject.slot()?;
    let driver = subject.driver_path();
    let taints = || subject.read_number("/proc/sys/kernel/tainted");
    let (before, mut refused) = (taints()?, 0);

    // The subnet manager is not under test, and would hear the lies too.
    let set_links = |is_up| (1..=subject.card.ports).try_for_each(|n| subject.set_link(n, is_up));
    set_links(false)?;
    guest::tell_driver(subject, "unbind", &slot)?;
    subject.fault("corrupt-replies")?;
    for round in 1..=rounds {
        let mut probe = || {
            if subject
                .attempt(&format!("echo {slot} >{driver}/bind"))?
                .code
                == Some(0)
            {
                subject.attempt("lab-addresses || :; ibstat || :; ibv_devinfo -v")?;
                guest::tell_driver(subject, "unbind", &slot)?;
            } else {
                refused += 1;
            }
            check::equal("the kernel's taints", taints()?, before)
        };
        let log = || subject.log_tail().unwrap_or_default();
        probe().with_context(|| format!("in round {round}:\n{}", log()))?;
    }
    println!("{refused} of {rounds} probes were refused");
    ensure!(refused > 0, "the driver has believed everything");
    subject.fault("clear")?;
    set_links(true)?;
    guest::tell_driver(subject, "bind", &slot)?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}
