// SPDX-License-Identifier: MIT OR Apache-2.0

//! What programs may count on from the device nodes.

use super::{LoneTest, Test};

pub const TESTS: &[Test] = &[];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
