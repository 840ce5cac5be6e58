// SPDX-License-Identifier: MIT OR Apache-2.0

//! Code that the verbs API must keep from compiling.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Result, ensure};
use ironband_harness::{BUILD_LIMIT, checkout, run};

use super::LoneTest;

pub const TESTS: &[LoneTest] = &[("build/misuse", |_| misuse())];

const FILE: &str = "drivers/infiniband/core/misuse.rs";

/// The line and the code of each error in the compiler's output.
fn errors(output: &str) -> BTreeSet<(usize, &str)> {
    let pairs = output.lines().zip(output.lines().skip(1));
    pairs
        .filter_map(|(heading, place)| {
            let (code, _) = heading.strip_prefix("error[")?.split_once(']')?;
            let line = place.split_once(FILE)?.1.split(':').nth(1)?;
            Some((line.parse().ok()?, code))
        })
        .collect()
}

fn misuse() -> Result<()> {
    let source = fs::read_to_string(checkout()?.join(FILE))?;
    let expected: BTreeSet<_> = (1..)
        .zip(source.lines())
        .filter_map(|(number, line)| Some((number, line.split_once("; // ")?.1)))
        .collect();
    let mut compile = Command::new(checkout()?.join("scripts/prepare"));
    let output = run(compile.arg("misuse"), BUILD_LIMIT)?.failure()?;
    ensure!(
        !expected.is_empty() && errors(&output) == expected,
        "expected {expected:?}, and got:\n{output}"
    );
    Ok(())
}
