// SPDX-License-Identifier: MIT OR Apache-2.0

//! A program's mapping of the card's registers.

use anyhow::Result;

use super::{Bed, Test, guest};

pub const TESTS: &[Test] = &[("doorbell-mprotect", mprotect)];

fn mprotect(Bed { lab, subject, .. }: Bed) -> Result<()> {
    guest::share_program(lab, "doorbell-page")?;
    subject.sh("exec /share/doorbell-page").map(drop)
}
