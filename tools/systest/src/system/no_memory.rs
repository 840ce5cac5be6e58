// SPDX-License-Identifier: MIT OR Apache-2.0

//! Allocations that fail, from a probe until `ib0` carries a ping. OpenSM must be on the peer.
//!
//! A probe makes thousands, nearly all of them in loops or deep within one call to Linux. So one
//! probe is traced, to find every call in the modules that leads to one. Each of those is failed.

mod allocator;
mod targets;
mod trace;

use anyhow::{Context, Result, ensure};
use ironband_harness::Symbols;

use self::{
    allocator::{ALLOCATORS, Allocator, Miser},
    targets::Target,
};
use super::{Bed, Test, guest, modules, settings};
use crate::check;

/// For the debug kernel, once in a boot.
pub const TESTS: &[Test] = &[("probe-allocations", allocations)];

/// Of the allocations whose calls have all been failed before, one in so many is failed too.
const STRIDE: u64 = 256;
const TAINTS: &str = "/proc/sys/kernel/tainted";

/// The subject's card, which is probed again and again.
struct Card<'lab> {
    bed: Bed<'lab>,
    slot: String,
    driver: String,
    /// The kernel's at the start. A report of a bug adds to them.
    taints: String,
}

impl Card<'_> {
    fn unbind(&self) -> Result<()> {
        let Self { slot, driver, .. } = self;
        let taints = self.bed.subject.sh(&format!(
            "cd {driver}; test ! -e {slot} || echo {slot} >unbind; exec cat {TAINTS}"
        ))?;
        check::equal("the kernel's taints", &taints, &self.taints)
    }

    /// Returns whether there is an interface. If so it must work, at the latest on a second try.
    fn start(&self) -> Result<bool> {
        let (Self { slot, driver, .. }, Bed { subject, peer, .. }) = (self, self.bed);
        let probe = format!("echo {slot} >{driver}/bind; test -e /sys/class/net/ib0");
        if subject.attempt(&probe)?.code != Some(0) {
            return Ok(false);
        }
        subject.sh("lab-addresses || exec lab-addresses")?;
        guest::wait_for_answer(subject, &peer.ipv4(), "")?;
        Ok(true)
    }

    /// Returns whether the allocation was asked for.
    fn start_without(&self, target: Target, miser: &mut Miser) -> Result<bool> {
        miser.arm(target)?;
        let works = self.start()?;
        let has_struck = miser.disarm()?;
        ensure!(works || has_struck, "the probe has failed by itself");
        self.unbind()?;
        Ok(has_struck)
    }
}

fn allocations(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let card = Card {
        bed,
        slot: subject.slot()?,
        driver: subject.driver_path(),
        taints: subject.read(TAINTS)?,
    };
    let symbols = Symbols::of(subject)?;
    card.unbind()?;
    let mut traced = 0;
    for allocator in ALLOCATORS {
        traced += fail_each_call(&card, allocator, &symbols)?;
    }
    ensure!(traced > 500, "so few cannot fill a receive queue");
    ensure!(card.start()?, "the last probe has failed");
    guest::wait_for_traffic(bed)?;
    modules::no_leak(subject)
}

/// Returns how many allocations a probe makes.
fn fail_each_call(card: &Card, allocator: &Allocator, symbols: &Symbols) -> Result<usize> {
    let Bed { lab, subject, .. } = card.bed;
    let stacks = trace::record(lab, subject, allocator.events, || {
        ensure!(card.start()?, "the traced probe has failed");
        Ok(())
    })?;
    card.unbind()?;
    let calls = stacks.iter().map(|stack| allocator.calls(stack, symbols));
    let calls: Vec<_> = calls.filter(|calls| !calls.is_empty()).collect();
    let stride = settings::number("STRIDE", STRIDE)?.max(1);
    let mut random = settings::chance()?;
    let targets = targets::choose(&calls, || random.u64(..stride) == 0);
    ensure!(targets.len() >= 10, "so few cannot start a card");

    let (mut miser, mut missed) = (Miser::new(subject, allocator, symbols)?, Vec::new());
    for &target in &targets {
        let name = format!("number {} by {}", target.nth, symbols.describe(target.call));
        let outcome = card.start_without(target, &mut miser);
        if !outcome.with_context(|| format!("without allocation {name}"))? {
            missed.push(name);
        }
    }
    println!(
        "{subject}: {} of {} allocations were failed in turn by {}, and {} did not recur",
        targets.len() - missed.len(),
        calls.len(),
        allocator.name,
        missed.len()
    );
    // A few depend on what else happens at that moment, such as a packet that has to wait.
    ensure!(missed.len() <= targets.len() / 10, "{missed:#?}");
    Ok(calls.len())
}
