// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the drivers give a machine: its ports, its limits, suspend and error recovery.

use super::{LoneTest, Test};

pub const TESTS: &[Test] = &[];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
