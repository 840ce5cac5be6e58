// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which are the C driver's.

kernel_ext::module_params! {
    module: "ib_ipoib_rs",
    send_queue_size: Int = 128, 0o444, "Sends that an interface can have under way (128 to 8192)";
    recv_queue_size: Int = 256, 0o444, "Receive buffers that an interface keeps posted (2 to 8192)";
    max_nonsrq_conn_qp: Int = 128, 0o444, "Applies only to a card without SRQs, and none is driven";
    debug_level: Int = 0, 0o644, "Log the search for paths and connections, if above 0";
    mcast_debug_level: Int = 0, 0o644, "Log the joining and leaving of groups, if above 0";
}

const MAX_DEPTH: i32 = 8192;
const MIN_SEND_DEPTH: i32 = 128;
const MIN_RECV_DEPTH: i32 = 2;

/// The depth of a queue that was asked to have `wanted`.
pub(crate) fn depth(wanted: i32, least: i32) -> u32 {
    wanted
        .clamp(least, MAX_DEPTH)
        .unsigned_abs()
        .next_power_of_two()
}

pub(crate) fn send_depth() -> u32 {
    depth(send_queue_size.value(), MIN_SEND_DEPTH)
}

pub(crate) fn recv_depth() -> u32 {
    depth(recv_queue_size.value(), MIN_RECV_DEPTH)
}

/// Makes sysfs show the values that are in force.
pub(crate) fn normalise() {
    send_queue_size.set(send_depth() as i32);
    recv_queue_size.set(recv_depth() as i32);
    max_nonsrq_conn_qp.set(max_nonsrq_conn_qp.value().clamp(0, 4096));
}
