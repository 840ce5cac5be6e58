// SPDX-License-Identifier: MIT OR Apache-2.0

//! Suspend, PCI errors, lost interrupts and a device that stays locked. The card must be below a
//! root port.

use std::fs;

use anyhow::{Result, ensure};
use ironband_harness::{Node, PATIENCE, Process, Stack, wait_for};

use super::{load, resume_traffic, unload};
use crate::{
    check,
    system::{Bed, guest},
};

/// Bits of PCI Express's uncorrectable errors. Only the second is fatal by default.
const COMPLETION_TIMEOUT: u32 = 1 << 14;
const MALFORMED_PACKET: u32 = 1 << 18;

/// Runs `upset`, and waits until a new `ib0` carries traffic.
pub fn survive(bed @ Bed { subject, .. }: Bed, upset: impl FnOnce() -> Result<()>) -> Result<()> {
    let index = || subject.read_number("/sys/class/net/ib0/ifindex");
    let old = index()?;
    upset()?;
    wait_for("a new interface", || {
        ensure!(index()? != old, "the old one is still there");
        Ok(())
    })?;
    resume_traffic(bed)
}

/// The kernel suspends every device, and then resumes it. A program has the card open meanwhile.
pub fn suspend(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let _program = subject.daemon("ibv_rc_pingpong")?;
    guest::wait_for_listener(subject, 18515)?;
    survive(bed, || {
        let script = "echo 0 >/sys/module/suspend/parameters/pm_test_delay
            echo devices >/sys/power/pm_test; echo freeze >/sys/power/state";
        subject.sh(script).map(drop)
    })
}

pub fn fatal_error(bed: Bed) -> Result<()> {
    pci_error(bed, MALFORMED_PACKET, "(Fatal)")
}

pub fn mild_error(bed: Bed) -> Result<()> {
    pci_error(bed, COMPLETION_TIMEOUT, "(Non-Fatal)")
}

/// Has the root port above the card, which is 00:01.0, report `error`.
fn pci_error(bed @ Bed { lab, subject, .. }: Bed, error: u32, severity: &str) -> Result<()> {
    // The kernel's `struct aer_error_inj`: the bus, device and function, then the errors.
    let request = [[0, 1, 0, 0], error.to_le_bytes(), [0; 4]];
    fs::write(lab.share().join("pci-error"), request.as_flattened())?;
    survive(bed, || {
        // The model cannot see the error. It must know of a failure, since on either stack
        // doorbells go on ringing while the driver resets the card.
        subject.fault("hang-commands")?;
        let script = "dmesg --clear; modprobe aer_inject
            dd if=/share/pci-error of=/dev/aer_inject bs=32 conv=sync status=none";
        subject.sh(script)?;
        wait_for("the recovery", || {
            check::contains(&subject.sh("exec dmesg")?, "device recovery successful")
        })
    })?;
    check::contains(&subject.sh("exec dmesg")?, severity)
}

/// The driver tries INTx next.
pub fn mute_msix(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    unload(subject)?;
    subject.fault("mute-msix")?;
    load(subject, "")?;
    resume_traffic(bed)?;
    ensure!(subject.stats()?.intx_interrupts > 0, "INTx is not in use");
    subject.fault("clear")
}

/// Unbinding a card that does not answer keeps it locked, which must not hold up another driver.
pub fn locked_device(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    subject.fault("hang-commands")?;
    let unbind = format!(
        "echo {slot} >{}/unbind; touch /run/unbound",
        subject.driver_path()
    );
    let unbinding = Process::start(&mut subject.command(&unbind))?;
    wait_for("the unbinding", || {
        subject.sh(&format!("test ! -e /sys/bus/pci/devices/{slot}/driver"))
    })?;
    let other = infinihost_module(subject);
    subject.sh(&format!(
        "modprobe {other}; rmmod {other}; modprobe {other}; rmmod {other}; test ! -e /run/unbound"
    ))?;
    subject.fault("fatal")?;
    unbinding.finish(PATIENCE)?.success()?;
    guest::tell_driver(subject, "bind", &slot)?;
    resume_traffic(bed)
}

fn infinihost_module(node: Node) -> &'static str {
    match node.stack {
        Stack::C => "ib_mthca",
        _ => "ib_mthca_rs",
    }
}
