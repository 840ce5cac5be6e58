// SPDX-License-Identifier: MIT OR Apache-2.0

//! Devices among namespaces, what `rdma` tells of them, and the kernel as a client of ibacm.

mod ibacm;
mod namespaces;
mod reports;

use anyhow::Result;
use ironband_harness::{Node, wait_for};

use super::{LoneTest, Test};
use crate::check;

pub const TESTS: &[Test] = &[
    ("paths-from-ibacm", ibacm::serves_its_cache),
    ("paths-without-ibacm", ibacm::may_have_no_answer),
    ("paths-checked", ibacm::is_not_trusted),
    ("rdma-system", reports::system),
    ("rdma-statistic", reports::statistics),
    ("rdma-one-qp", reports::one_qp),
    ("rdma-monitor", reports::monitor),
    ("exclusive-namespace", namespaces::move_and_return),
];

pub const FULL_TESTS: &[LoneTest] = &[("exclusive-from-the-start", namespaces::from_the_start)];

const NOBODY: &str = "setpriv --reuid 65534";

/// Waits until exactly `count` sockets of RDMA netlink have joined `group`.
fn wait_for_listeners(node: Node, group: u32, count: usize) -> Result<()> {
    let mask = format!("{:08x}", 1 << (group - 1));
    wait_for("the listeners", || {
        let joined = node.sh("awk '$2 == 20 { print $4 }' /proc/net/netlink")?;
        check::equal("their number", joined.matches(&mask).count(), count)
    })
}
