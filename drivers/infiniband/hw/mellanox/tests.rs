// SPDX-License-Identifier: GPL-2.0

//! KUnit suites for the parts that need no card.

mod allocators;
mod memory;
mod multicast;
mod pages;
mod srq;
mod transitions;
