// SPDX-License-Identifier: MIT OR Apache-2.0

//! The card models, as the real cards are.

use super::{LoneTest, Test};

pub const TESTS: &[Test] = &[];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
