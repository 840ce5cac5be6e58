// SPDX-License-Identifier: MIT OR Apache-2.0

//! What one round has cost.

use std::{ops::Add, time::Instant};

use anyhow::{Context, Result};
use ironband_harness::Stats;

/// One round's costs per unit, and its units per second.
#[derive(Default)]
pub struct Sample {
    pub subject: Option<Costs>,
    /// If the workload counts both ends.
    pub peer: Option<Costs>,
    /// The packets that found no receive buffer, at either end of a workload that has traffic.
    pub starved: Option<f64>,
    /// The kernel's instructions for the subject's sends on a `dummy` interface.
    pub floor: Option<f64>,
    pub rate: f64,
    pub round_trip: Option<RoundTrip>,
    /// The kernel's memory while the objects exist.
    pub kib: Option<f64>,
}

impl Sample {
    pub fn total(&self) -> Option<Costs> {
        Some(self.subject? + self.peer.unwrap_or_default())
    }
}

/// What a node has spent.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub kernel_instructions: f64,
    pub module_instructions: f64,
    pub doorbells: f64,
    pub interrupts: f64,
}

impl Costs {
    pub fn between(before: &Stats, after: &Stats, units: f64) -> Result<Self> {
        let growth = |count: fn(&Stats) -> Option<u64>| {
            let counts = count(before).zip(count(after));
            let (before, after) = counts.context("the lab does not count instructions")?;
            anyhow::Ok((after - before) as f64 / units)
        };
        Ok(Self {
            kernel_instructions: growth(|stats| stats.kernel_instructions)?,
            module_instructions: growth(|stats| stats.module_instructions)?,
            doorbells: growth(|stats| Some(stats.doorbells))?,
            interrupts: growth(|stats| Some(stats.interrupts))?,
        })
    }
}

impl Add for Costs {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            kernel_instructions: self.kernel_instructions + other.kernel_instructions,
            module_instructions: self.module_instructions + other.module_instructions,
            doorbells: self.doorbells + other.doorbells,
            interrupts: self.interrupts + other.interrupts,
        }
    }
}

/// In microseconds.
#[derive(Clone, Copy)]
pub struct RoundTrip {
    pub median: f64,
    pub percentile_99: f64,
}

/// How long a round has taken.
#[derive(Default)]
pub struct Timing {
    pub seconds: f64,
    pub round_trip: Option<RoundTrip>,
}

impl Timing {
    pub fn since(start: Instant) -> Self {
        Self {
            seconds: start.elapsed().as_secs_f64(),
            round_trip: None,
        }
    }
}
