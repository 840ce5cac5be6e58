// SPDX-License-Identifier: MIT OR Apache-2.0

//! The programs of librdmacm, with each node as the server and as the client.

use anyhow::{Context, Result};
use ironband_harness::{Node, PATIENCE, Process, Stack, wait_for};

use super::{Bed, Test, guest, verbs};
use crate::check;

pub const TESTS: &[Test] = &[
    ("cm-rping", |bed| {
        each_way(bed, |server, client| {
            rping(server, client, &server.ipv4())
                .and_then(|()| rping(server, client, &server.ipv6()))
        })
    }),
    ("cm-udaddy", |bed| each_way(bed, udaddy)),
    ("cm-ucmatose", |bed| each_way(bed, ucmatose)),
    ("cm-mckey", |bed| each_way(bed, mckey)),
    ("cm-perftest", |bed| each_way(bed, perftest)),
    ("cm-refusals", |bed| each_way(bed, refusals)),
];
pub const SHORT: &[Test] = TESTS.split_at(2).0;

fn each_way(bed: Bed, test: fn(Node, Node) -> Result<()>) -> Result<()> {
    bed.both_ways()
        .into_iter()
        .try_for_each(|(server, client)| {
            test(server, client).with_context(|| format!("with {server} as the server"))
        })
}

fn identifiers(node: Node) -> Result<String> {
    node.sh("exec rdma resource show cm_id")
}

fn converse((server, serve): (Node, &str), (client, ask): (Node, &str)) -> Result<[String; 2]> {
    let listens = || {
        wait_for("a listener", || {
            check::contains(&identifiers(server)?, " LISTEN ")
        })
    };
    let outputs = verbs::meet((server, serve), listens, (client, ask))?;
    for node in [server, client] {
        wait_for("the identifiers to go", || {
            check::lacks(&identifiers(node)?, " pid ")
        })?;
    }
    Ok(outputs)
}

/// The server reads and writes the client's memory, and the client checks the data.
pub fn rping(server: Node, client: Node, address: &str) -> Result<()> {
    let command = |role| format!("rping {role} -a {address} -C 20 -S 5000 -V");
    let [_, asked] = converse((server, &command("-s")), (client, &(command("-c") + " -v")))?;
    check::contains(&asked, "rdma-ping-19:")
}

fn ucmatose(server: Node, client: Node) -> Result<()> {
    // With -m, each end moves its identifiers to another channel.
    let command = "ucmatose -c 8 -C 10 -S 1000 -m";
    let ask = format!("{command} -s {}", server.ipv4());
    for output in converse((server, command), (client, &ask))? {
        check::contains(&output, "data transfers complete")?;
        check::contains(&output, "return status 0")?;
    }
    Ok(())
}

pub fn udaddy(server: Node, client: Node) -> Result<()> {
    // The space of datagrams, and IPoIB's.
    for space in ["0x111", "0x2"] {
        let command = format!("udaddy -c 2 -C 10 -p {space}");
        let ask = format!("{command} -s {}", server.ipv4());
        for output in converse((server, &command), (client, &ask))? {
            check::contains(&output, "data transfers complete")?;
        }
    }
    Ok(())
}

fn gbps(node: Node) -> Result<u32> {
    let rate = node.card.rate;
    Ok(rate
        .split_once(' ')
        .map_or(rate, |(gbps, _)| gbps)
        .parse()?)
}

fn mckey(receiver: Node, sender: Node) -> Result<()> {
    let four = [receiver, sender].map(|node| node.ipv4());
    let six = [receiver, sender].map(|node| node.ipv6());
    for (group, [receiver_address, sender_address], sender_options, mgid) in [
        ("239.1.2.7", &four, "", "ff12:4001:ffff::f01:207"),
        ("ff05::1:7", &six, "-o", "ff12:6001:ffff::1:7"),
        (
            "::ffff:239.1.2.8",
            &six,
            "",
            "ff12:6001:ffff::ffff:ef01:208",
        ),
    ] {
        // The C stack finds no route to an IPv4 group by this name.
        if group.starts_with("::ffff:") && [receiver.stack, sender.stack].contains(&Stack::C) {
            continue;
        }
        let command = |address| format!("mckey -m {group} -b {address} -C 10");
        let has_joined = || {
            wait_for("the join", || {
                check::contains(&sender.sh("exec saquery -g")?, mgid)
            })
        };
        let send = format!("{} -s {sender_options}", command(sender_address));
        let receive = command(receiver_address);
        if gbps(sender)? < gbps(receiver)? {
            // A new group gets the rate of its first member, which shuts a slower port out.
            let _receiver = receiver.daemon(&receive)?;
            has_joined()?;
            check::contains(&sender.sh(&send)?, "MULTICAST_ERROR, error: -22")?;
        } else {
            for output in verbs::meet((receiver, &receive), has_joined, (sender, &send))? {
                check::contains(&output, "data transfers complete")?;
            }
        }
        wait_for("the leave", || {
            check::lacks(&sender.sh("exec saquery -g")?, mgid)
        })?;
    }
    Ok(())
}

fn perftest(server: Node, client: Node) -> Result<()> {
    let command = "ib_write_bw -R -t 16 -s 20000 -n 100 -F";
    let [_, report] = converse(
        (server, command),
        (client, &format!("{command} {}", server.ipv4())),
    )?;
    check::contains(
        &report.split_whitespace().collect::<Vec<_>>().join(" "),
        " 20000 100 ",
    )
}

fn refusals(server: Node, client: Node) -> Result<()> {
    let address = server.ipv4();
    guest::refuses(
        client,
        &format!("rping -c -a {address}"),
        "RDMA_CM_EVENT_REJECTED, error 8",
    )?;
    guest::refuses(client, "rping -c -a 192.0.2.99", "RDMA_CM_EVENT_ADDR_ERROR")?;
    guest::refuses(client, "rping -s -a 192.0.2.99", "rdma_bind_addr")?;

    let serve = format!("exec rping -s -a {address}");
    let serving = Process::start(&mut server.command(&serve))?;
    wait_for("a listener", || {
        check::contains(&identifiers(server)?, " LISTEN ")
    })?;
    guest::refuses(server, &serve, "Address already in use")?;

    // A client that is killed is disconnected for it.
    let endless = client.daemon(&format!("rping -c -a {address}"))?;
    wait_for("the connection", || {
        check::contains(&client.sh("exec rdma resource show qp")?, " comm rping")
    })?;
    wait_for("the connection", || {
        check::contains(&server.sh("rdma resource show qp | grep rping")?, " RTS ")
    })?;
    drop(endless);
    let served = serving.finish(PATIENCE)?.to_string();
    wait_for("the identifiers to go", || {
        check::lacks(&identifiers(server)?, " pid ")
    })
    .context(served)
}
