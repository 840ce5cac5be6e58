// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's path queries, while a local service listens for them.

use anyhow::{Context, Result};
use ironband_harness::{PATIENCE, Process, wait_for};

use super::{NOBODY, wait_for_listeners};
use crate::{
    check,
    system::{Bed, guest},
};

const GROUP: u32 = 3;

/// Runs `steps` with a function that connects the subject to its peer, and so needs a path.
fn with_server(
    Bed { subject, peer, .. }: Bed,
    steps: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let address = peer.ipv4();
    let _server = peer.daemon(&format!("rping -s -P -a {address}"))?;
    wait_for("a listener", || {
        check::contains(&peer.sh("exec rdma resource show cm_id")?, "LISTEN")
    })?;
    let client = format!("exec rping -c -a {address} -C 1");
    steps(&|| subject.sh(&client).map(drop))?;
    wait_for_listeners(subject, GROUP, 0)
}

pub fn serves_its_cache(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    with_server(bed, |connect| {
        subject.sh("mkdir /tmp/acm; ib_acme -A -O -D /tmp/acm")?;
        let files = "-A /tmp/acm/ibacm_addr.cfg -O /tmp/acm/ibacm_opts.cfg";
        let daemon = subject.daemon(&format!("ibacm -P {files}"))?;
        let gid = peer.read(&guest::port_file(peer, 1, "gids/0"))?;
        wait_for("ibacm's path", || {
            let path = subject.sh(&format!("exec timeout 20 ib_acme -f g -d {gid}"))?;
            check::contains(&path, "dlid: ")
        })?;
        wait_for_listeners(subject, GROUP, 1)?;
        // Without the daemon's socket and port file, librdmacm leaves the route to the kernel.
        subject.sh("rm -rf /tmp/acm /run/ibacm*")?;

        // The peer's answer to ARP needs a path too, and the peer has no ibacm.
        guest::ping(subject, &peer.ipv4(), "")?;

        peer.sh("kill -STOP $(pidof opensm)")?;
        let outcome = connect().context("without a subnet manager");
        peer.sh("kill -CONT $(pidof opensm)")?;
        drop(daemon);
        outcome
    })
}

/// A service that is no help in each of `ways` must be asked, and the connection made all the same.
fn falls_back(bed @ Bed { lab, subject, .. }: Bed, ways: &[&str]) -> Result<()> {
    guest::share_program(lab, "local-service")?;
    with_server(bed, |connect| {
        for way in ways {
            let script = format!("echo $$; exec /share/local-service {way}");
            let mut service = Process::start(&mut subject.command(&script))?;
            let pid = service.read_line(PATIENCE)?;
            check::contains(&service.read_line(PATIENCE)?, "ready")?;
            connect().with_context(|| format!("with a {way} service"))?;
            let port = format!("{}/1", subject.card.family.device);
            check::equal("the port", service.read_line(PATIENCE)?.trim(), port)?;
            subject.sh(&format!("kill {pid}"))?;
            service.finish(PATIENCE)?;
        }
        Ok(())
    })
}

pub fn may_have_no_answer(bed: Bed) -> Result<()> {
    falls_back(bed, &["failing", "silent"])
}

pub fn is_not_trusted(bed: Bed) -> Result<()> {
    falls_back(bed, &["short", "stale"])?;
    let squatter = format!("exec {NOBODY} timeout 20 /share/local-service silent");
    guest::refuses(bed.subject, &squatter, "bind: Operation not permitted")
}
