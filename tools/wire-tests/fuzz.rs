// SPDX-License-Identifier: MIT OR Apache-2.0

//! libFuzzer's way into the wire crate. `scripts/fuzz` builds it with coverage counters.

#![no_main]

#[path = "tests/wire/survival.rs"]
mod survival;

libfuzzer_sys::fuzz_target!(|input: &[u8]| survival::survive(input));
