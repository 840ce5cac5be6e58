// SPDX-License-Identifier: MIT OR Apache-2.0

//! The unmodified programs of infiniband-diags, on the subject and aimed at it.

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, wait_for};

use super::{
    Bed, Test,
    guest::{self, guid, guid_text, lid},
};
use crate::check;

pub const TESTS: &[Test] = &[
    ("ibstat", ibstat),
    ("ibnetdiscover", ibnetdiscover),
    ("iblinkinfo", iblinkinfo),
    ("smpquery", smpquery),
    ("node-description", node_description),
    ("saquery", saquery),
    ("perfquery", perfquery),
    ("ibportstate", ibportstate),
    ("ibqueryerrors", ibqueryerrors),
    ("ibping", ibping),
];

fn every_port(bed: Bed<'_>) -> impl Iterator<Item = (Node<'_>, u8)> {
    bed.in_order()
        .into_iter()
        .flat_map(|node| (1..=node.card.ports).map(move |port| (node, port)))
}

fn ibstat(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (card, device) = (subject.card, subject.card.family.device);
    check::has_fields(
        &subject.sh(&format!("exec ibstat {device}"))?,
        &[
            ("CA type", card.chip),
            ("Number of ports", &card.ports.to_string()),
            ("Node GUID", &guid_text(subject, 0)),
        ],
    )?;
    for port in 1..=card.ports {
        check::has_fields(
            &subject.sh(&format!("exec ibstat {device} {port}"))?,
            &[
                ("State", "Active"),
                ("Physical state", "LinkUp"),
                ("Base lid", &lid(subject, port)?.to_string()),
                ("SM lid", &lid(bed.in_order()[0], 1)?.to_string()),
                ("Port GUID", &guid_text(subject, port)),
                ("Link layer", "InfiniBand"),
            ],
        )?;
    }
    Ok(())
}

fn ibnetdiscover(bed: Bed) -> Result<()> {
    let ports = bed.subject.sh("exec ibnetdiscover --ports")?;
    let found: Vec<Vec<_>> = ports
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    for (node, port) in every_port(bed) {
        let row = [
            "CA",
            &lid(node, port)?.to_string(),
            &port.to_string(),
            &guid_text(node, port),
        ];
        let cabled = found
            .iter()
            .any(|words| words.starts_with(&row) && words.contains(&"SW"));
        ensure!(cabled, "{row:?} has no cable to a switch in:\n{ports}");
    }
    Ok(())
}

fn iblinkinfo(bed: Bed) -> Result<()> {
    let links = bed.subject.sh("exec iblinkinfo --line")?;
    for (node, port) in every_port(bed) {
        let guid = guid_text(node, port);
        let ends = links
            .lines()
            .filter(|line| line.contains(&guid) && line.contains("Active/"));
        ensure!(
            ends.count() == 2,
            "{guid} should be at both ends of an active link:\n{links}"
        );
    }
    Ok(())
}

fn smpquery(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let (own, other) = (lid(subject, 1)?.to_string(), lid(peer, 1)?.to_string());
    let peer_path = format!("-D 0,1,{}", switch_port(peer, 1)?);
    for (asker, target, answerer) in [
        (subject, "-D 0", subject),
        (subject, &own, subject),
        (subject, &peer_path, peer),
        (subject, &other, peer),
        (peer, &own, subject),
    ] {
        check::has_fields(
            &asker.sh(&format!("exec smpquery nodeinfo {target}"))?,
            &[
                ("NodeType", "Channel Adapter"),
                ("PortGuid", &guid_text(answerer, 1)),
            ],
        )?;
    }
    check::has_fields(
        &subject.sh("exec smpquery -D nodeinfo 0,1")?,
        &[("NodeType", "Switch")],
    )?;
    let port = peer.sh(&format!("exec smpquery portinfo {own} 1"))?;
    check::has_fields(&port, &[("Lid", &own), ("LinkState", "Active")])?;
    let is_sm = port.lines().any(|line| line.trim() == "IsSM");
    check::equal("IsSM", is_sm, subject.number == bed.in_order()[0].number)?;
    // No port has this LID, so the request must time out.
    subject
        .attempt("exec smpquery -t 50 nodeinfo 999")?
        .failure()
        .map(drop)
}

fn node_description(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let path = format!("{}/node_desc", subject.device_path());
    let query = format!("exec smpquery nodedesc {}", lid(subject, 1)?);
    for text in ["100%s of {a} node", &subject.read(&path)?] {
        subject.sh(&format!("printf %s '{text}' >{path}"))?;
        check::equal("node_desc", subject.read(&path)?, text)?;
        check::has_fields(&peer.sh(&query)?, &[("Node Description", text)])?;
    }
    Ok(())
}

fn saquery(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    // The table takes several segments, so this is RMPP from the SM's node to each of the two.
    for asker in [subject, peer] {
        let records = asker.sh("exec saquery NodeRecord")?;
        let guids = check::fields(&records, "port_guid");
        let ports_and_switch = every_port(bed).count() + 1;
        check::equal("the count of records", guids.len(), ports_and_switch)
            .context(records.clone())?;
        for (node, port) in every_port(bed) {
            ensure!(
                guids.contains(&&*guid_text(node, port)),
                "{node} is missing:\n{records}"
            );
        }
    }
    let (own, other) = (lid(subject, 1)?.to_string(), lid(peer, 1)?.to_string());
    check::has_fields(
        &subject.sh(&format!("exec saquery -p --src-to-dst {own}:{other}"))?,
        &[
            ("slid", &own),
            ("dlid", &other),
            (
                "dgid",
                &format!("fe80::2:c903:0:{:x}", guid(peer, 1) as u16),
            ),
        ],
    )
}

fn perfquery(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let own = lid(subject, 1)?;
    subject.sh("perfquery -R; perfquery -x -R")?;
    guest::load(subject, peer, "udp", 1000)?;
    let file = guest::port_file(subject, 1, "counters/port_xmit_packets");
    let in_sysfs = format!("echo PortXmitPkts: $(cat {file})");
    for (asker, query) in [
        (subject, "perfquery"),
        (subject, "perfquery -x"),
        (subject, &in_sysfs),
        (peer, &format!("perfquery {own} 1")),
    ] {
        let sent = check::number(&asker.sh(query)?, "PortXmitPkts")?;
        ensure!(
            (1000..2000).contains(&sent),
            "`{query}` counts {sent} of 1000 packets"
        );
    }
    let remote = subject.sh(&format!("exec perfquery -x {} 1", lid(peer, 1)?))?;
    ensure!(
        check::number(&remote, "PortRcvPkts")? >= 1000,
        "the peer counts too few:\n{remote}"
    );
    Ok(())
}

/// The switch's end of the cable in `port`.
fn switch_port(node: Node, port: u8) -> Result<u64> {
    let device = node.card.family.device;
    let info = node.sh(&format!(
        "exec smpquery -C {device} -P {port} -D nodeinfo 0,{port}"
    ))?;
    check::number(&info, "LocalPort")
}

fn ibportstate(Bed { subject, .. }: Bed) -> Result<()> {
    let command = format!("exec ibportstate -D 0,1 {}", switch_port(subject, 2)?);
    check::has_fields(
        &subject.sh(&format!("{command} query"))?,
        &[("LinkState", "Active")],
    )?;
    subject.sh(&format!("{command} disable"))?;
    guest::wait_for_port(subject, 2, "1: DOWN")?;
    check::has_fields(
        &subject.sh(&format!("{command} query"))?,
        &[("PhysLinkState", "Disabled")],
    )?;
    subject.sh(&format!("{command} enable"))?;
    guest::wait_for_port(subject, 2, "4: ACTIVE")
}

fn ibqueryerrors(Bed { subject, .. }: Bed) -> Result<()> {
    // Ports discard and fail to relay packets while routes change, which is no fault.
    const QUERY: &str =
        "exec ibqueryerrors -s PortXmitDiscards,PortRcvSwitchRelayErrors,VL15Dropped";
    subject.attempt("exec ibqueryerrors --clear-errors")?;
    check::contains(&subject.sh(QUERY)?, "3 nodes checked, 0 bad nodes found")?;
    subject.set_link(2, false)?;
    guest::wait_for_port(subject, 2, "1: DOWN")?;
    subject.set_link(2, true)?;
    guest::wait_for_port(subject, 2, "4: ACTIVE")?;
    let expected = format!(
        "GUID {:#x} port 2: [LinkDownedCounter == 1]",
        guid(subject, 2)
    );
    check::contains(&subject.attempt(QUERY)?.stdout, &expected)
}

fn ibping(bed: Bed) -> Result<()> {
    for (client, server) in bed.both_ways() {
        let _server = server.daemon("ibping --Server")?;
        let lid = lid(server, 1)?;
        let ping = |options: &str, count: u32| {
            let output = client.sh(&format!("exec ibping -f {options} -c {count} {lid}"))?;
            check::contains(
                &output,
                &format!("{count} packets transmitted, {count} received"),
            )
        };
        wait_for("the server", || ping("-t 100", 1))?;
        ping("-t 20000", 20)?;
    }
    Ok(())
}
