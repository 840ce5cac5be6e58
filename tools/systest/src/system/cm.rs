// SPDX-License-Identifier: MIT OR Apache-2.0

//! The connection managers among namespaces, users and slow subnet managers.

use super::{LoneTest, Test};

pub const TESTS: &[Test] = &[];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
