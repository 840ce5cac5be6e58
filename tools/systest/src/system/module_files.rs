// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the modules' files hold.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use ironband_harness::{PATIENCE, out, prepare, run};

use super::LoneTest;

pub const TESTS: &[LoneTest] = &[("build/no-tests-for-users", |_| no_tests_for_users())];

/// The section that lists suites, and the mangled names of the Rust modules with test code.
const TEST_MARKS: [&str; 3] = [".kunit_test_suites", "5tests", "7testing"];

/// Each module's name and what it has of [`TEST_MARKS`].
fn test_marks(kernel: &'static str) -> Result<Vec<(String, Vec<&'static str>)>> {
    prepare("modules", kernel)?;
    let mut modules = Vec::new();
    for entry in fs::read_dir(out()?.join(kernel).join("modules"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "ko") {
            let names = run(Command::new("readelf").arg("-SsW").arg(&path), PATIENCE)?.success()?;
            let marks = TEST_MARKS
                .into_iter()
                .filter(|mark| names.contains(mark))
                .collect();
            modules.push((path.display().to_string(), marks));
        }
    }
    ensure!(
        !modules.is_empty(),
        "there are no modules for the {kernel} kernel"
    );
    Ok(modules)
}

fn no_tests_for_users() -> Result<()> {
    let debug = test_marks("debug")?;
    let findable = debug.iter().any(|(_, marks)| *marks == TEST_MARKS);
    ensure!(
        findable,
        "the marks are outdated, as the debug build lacks some: {debug:?}"
    );
    for (module, marks) in test_marks("stock")? {
        ensure!(marks.is_empty(), "{module} contains {marks:?}");
    }
    Ok(())
}
