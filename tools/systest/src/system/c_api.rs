// SPDX-License-Identifier: MIT OR Apache-2.0

//! The verbs for C modules, through the modules of `drivers/infiniband/samples`.

use anyhow::{Context, Result};
use ironband_harness::{Node, wait_for};

use super::{Bed, Test, guest};
use crate::check;

/// For two nodes that both run Ironband.
pub const TESTS: &[Test] = &[("c-api-example", example), ("c-api-loopback", loopback)];

pub const LOOPBACK: &[Test] = TESTS.split_at(1).1;

/// A run of the example on one node.
struct Hello<'lab> {
    node: Node<'lab>,
    /// The length of the kernel's log before it was loaded.
    earlier_lines: usize,
}

impl<'lab> Hello<'lab> {
    fn load(node: Node<'lab>, parameters: &str) -> Result<Self> {
        let count = node.sh(&format!(
            "dmesg | wc -l; insmod /ironband/ironband_hello.ko {parameters}"
        ))?;
        let earlier_lines = count.parse()?;
        Ok(Self {
            node,
            earlier_lines,
        })
    }

    fn log(&self) -> Result<String> {
        let first = self.earlier_lines + 1;
        self.node.sh(&format!("dmesg | tail -n +{first}"))
    }

    /// Where it listens, as the parameters of a sender.
    fn address(&self) -> Result<String> {
        let log = self.log()?;
        let found = log.lines().find_map(|line| line.split_once(" listens at "));
        let (_, address) = found.with_context(|| format!("it does not listen:\n{log}"))?;
        check::contains(address, &format!("lid={} ", guest::lid(self.node, 1)?))?;
        Ok(address.into())
    }

    fn finish_with(self, message: &str) -> Result<()> {
        let line = format!("ironband_hello: {message}");
        wait_for(&line, || check::contains(&self.log()?, &line))?;
        self.node.sh("exec rmmod ironband_hello").map(drop)
    }
}

fn example(bed: Bed) -> Result<()> {
    for (from, to) in bed.both_ways() {
        let receiver = Hello::load(to, "")?;
        let sender = Hello::load(from, &format!("{} tag=0x1020304", receiver.address()?))?;
        let source = sender.address()?;
        receiver.finish_with(&format!(
            "received \"Hello, world\" with tag 0x1020304 from {source}"
        ))?;
        sender.finish_with("sent")?;
    }
    Ok(())
}

/// The module fails to load unless its checks pass, and logs those that do not.
fn loopback(bed: Bed) -> Result<()> {
    for node in bed.in_order() {
        node.sh("insmod /ironband/ironband_loopback.ko; rmmod ironband_loopback")?;
    }
    Ok(())
}
