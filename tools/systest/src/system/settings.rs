// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the environment may tell the tests that work by chance.

use std::env;

use anyhow::{Context, Result};
use fastrand::Rng;

pub fn number(name: &str, default: u64) -> Result<u64> {
    let parse = |text: String| {
        text.parse()
            .with_context(|| format!("{name} must be a number"))
    };
    env::var(name).map_or(Ok(default), parse)
}

pub fn chance() -> Result<Rng> {
    number("SEED", 0).map(Rng::with_seed)
}
