// SPDX-License-Identifier: MIT OR Apache-2.0

//! Devices among namespaces, and the kernel as a client of ibacm.

use super::{LoneTest, Test};

pub const TESTS: &[Test] = &[];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
