// SPDX-License-Identifier: GPL-2.0

//! KUnit suites that play the card.

mod completions;
mod requests;
mod sizes;
