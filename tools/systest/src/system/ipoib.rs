// SPDX-License-Identifier: MIT OR Apache-2.0

//! IPoIB under limits, wrong MTUs and unfriendly users.

use super::{LoneTest, Test};

pub const TESTS: &[Test] = &[];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
