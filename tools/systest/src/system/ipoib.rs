// SPDX-License-Identifier: MIT OR Apache-2.0

//! IPoIB under limits, wrong MTUs and unfriendly users.

use super::{LoneTest, Test};

mod buffers;
mod crowding;
mod minutes;
mod path_mtu;
mod queues;
mod settings;
mod unfinished;

pub const TESTS: &[Test] = &[
    ("path-mtu", path_mtu::of_route),
    ("path-mtu-under-bond", path_mtu::under_bond),
    ("path-mtu-of-refusing-peer", path_mtu::of_refusing_peer),
    ("path-mtu-after-absence", path_mtu::after_absence),
    ("ipoib-debugfs", settings::debugfs),
    ("ipoib-parameters", settings::parameters),
    ("ipoib-broadcast-address", settings::broadcast_address),
    ("receive-buffers", buffers::stay_with_card),
    ("many-groups", crowding::many_groups),
    ("adaptive-moderation", queues::adaptive_moderation),
    ("byte-queue-limit", queues::byte_limit),
    ("byte-queue-limit-when-stuck", queues::stuck_connection),
];

/// Offloads in connected mode, for any pair of stacks.
pub const UNFINISHED: &[Test] = &[
    ("connected-offloads", unfinished::between_nodes),
    ("connected-offloads-routed", unfinished::through_router),
    ("connected-offloads-mutated", unfinished::mutated),
];

pub const FULL_TESTS: &[LoneTest] = &[("ipoib/minutes", minutes::run)];
