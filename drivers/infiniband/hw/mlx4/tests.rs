// SPDX-License-Identifier: GPL-2.0

//! KUnit suites that play the card.

mod completions;
mod ports;
mod requests;
mod sizes;
