// SPDX-License-Identifier: MIT OR Apache-2.0

//! What programs may count on from the device nodes.

use super::{
    LoneTest, Test,
    programs::{IOCTLS, cases},
};

pub const TESTS: &[Test] = &[
    ("verbs-of-daemons", |bed| {
        cases(bed, "daemon", "setuid setgroups fork chroot")
    }),
    ("verbs-ioctl", |bed| {
        cases(bed, "ioctls", &format!("{IOCTLS} 32-bit"))
    }),
];

pub const LONE_TESTS: &[LoneTest] = &[];

pub const FULL_TESTS: &[LoneTest] = &[];
