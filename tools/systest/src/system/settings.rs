// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the environment may tell the tests that work by chance.

use std::env;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

const NAMES: [&str; 5] = ["MINUTES", "MUTATIONS", "ROUNDS", "SEED", "STRIDE"];

/// The settings that the environment has, as words of the form `NAME=VALUE`.
pub fn given() -> String {
    let word = |name| Some(format!("{name}={}", env::var(name).ok()?));
    let words: Vec<_> = NAMES.into_iter().filter_map(word).collect();
    words.join(" ")
}

pub fn number(name: &str, default: u64) -> Result<u64> {
    ensure!(NAMES.contains(&name), "{name} is no known setting");
    let parse = |text: String| {
        text.parse()
            .with_context(|| format!("{name} must be a number"))
    };
    env::var(name).map_or(Ok(default), parse)
}

pub fn chance() -> Result<Rng> {
    number("SEED", 0).map(Rng::with_seed)
}
