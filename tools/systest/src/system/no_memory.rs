// SPDX-License-Identifier: MIT OR Apache-2.0

//! Allocations that fail, from a probe until `ib0` has its carrier. OpenSM must be on the peer.

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, wait_for};

use super::{Bed, Test, guest, modules, settings};

/// For the debug kernel, once in a boot.
pub const TESTS: &[Test] = &[("probe-allocations", allocations)];

const FAILSLAB: &str = "/sys/kernel/debug/failslab";
/// The longest step from one failed allocation to the next. There are thousands.
const STRIDE: u64 = 256;

/// Fails one of the slab allocations that modules ask for, in whatever task or interrupt.
struct Miser<'lab> {
    node: Node<'lab>,
    /// The kernel's own count, which cannot be reset. It stops at each failure.
    counted: u64,
}

impl<'lab> Miser<'lab> {
    /// Spares `register_irq_proc`. It ignores a file that it could not make, and Linux warns when
    /// it comes to remove that file, whichever driver had the interrupt.
    fn new(node: Node<'lab>) -> Result<Self> {
        node.sh(&format!(
            "mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
            cd {FAILSLAB}
            echo 0xffffffffa0000000 >require-start; echo 0xffffffffff000000 >require-end
            set -- $(grep -m1 -A1 ' register_irq_proc$' /proc/kallsyms | cut -d' ' -f1)
            echo 0x$1 >reject-start; echo 0x$2 >reject-end
            echo 8 >stacktrace-depth; echo N >ignore-gfp-wait
            echo 0 >verbose; echo 0 >times; echo 100 >probability"
        ))?;
        Ok(Self { node, counted: 0 })
    }

    fn fail(&mut self, nth: u64) -> Result<()> {
        let interval = self.counted + nth;
        // At an interval of 1 the kernel does not count.
        self.counted = if interval == 1 { 0 } else { interval };
        let script = format!("cd {FAILSLAB}; echo {interval} >interval; echo 1 >times");
        self.node.sh(&script).map(drop)
    }

    fn has_struck(&self) -> Result<bool> {
        Ok(self.node.read(&format!("{FAILSLAB}/times"))? == "0")
    }
}

/// Each round has to get further than the one before, which shows that it can.
fn allocations(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (stride, mut random) = (
        settings::number("STRIDE", STRIDE)?.max(1),
        settings::chance()?,
    );
    let slot = guest::slot(subject)?;
    let driver = format!("/sys/bus/pci/drivers/{}", subject.card.family.pci_driver);
    let mut miser = Miser::new(subject)?;
    let (mut nth, mut failed) = (0, 0);
    loop {
        nth += random.u64(1..=stride);
        subject.sh(&format!(
            "cd {driver}; test ! -e {slot} || echo {slot} >unbind"
        ))?;
        miser.fail(nth)?;
        subject.attempt(&format!("echo {slot} >{driver}/bind; exec lab-addresses"))?;
        let has_struck = wait_for("a failure or the carrier", || {
            let has_struck = miser.has_struck()?;
            ensure!(has_struck || subject.read("/sys/class/net/ib0/carrier")? == "1");
            Ok(has_struck)
        });
        if !has_struck.with_context(|| format!("at allocation {nth}"))? {
            break;
        }
        failed += 1;
    }
    subject.sh(&format!("echo 0 >{FAILSLAB}/probability"))?;
    println!("{failed} of fewer than {nth} allocations were failed in turn");
    ensure!(nth > 500, "so few cannot fill a receive queue");
    guest::wait_for_traffic(bed)?;
    modules::no_leak(subject)
}
