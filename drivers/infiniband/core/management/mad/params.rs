// SPDX-License-Identifier: GPL-2.0

//! How deep QP0 and QP1 are, and the limits that follow from that.

use super::SpecialQp;

kernel_ext::module_params! {
    module: "ib_core_rs",
    send_queue_size: Int = 128, 0o444, "Work requests in the send queue of QP0 and of QP1";
    recv_queue_size: Int = 512, 0o444, "Work requests in the receive queue of QP0 and of QP1";
}

const MIN_DEPTH: i32 = 64;
const MAX_DEPTH: i32 = 8192;

/// Switches drop the SMPs that they have no room for, however deep the own queue is.
const MAX_OUTSTANDING_SMPS: usize = 128;

fn within_range(depth: i32) -> i32 {
    depth.clamp(MIN_DEPTH, MAX_DEPTH)
}

/// Brings both parameters into range, so that sysfs shows what counts.
pub(super) fn clamp_to_range() {
    send_queue_size.set(within_range(send_queue_size.value()));
    recv_queue_size.set(within_range(recv_queue_size.value()));
}

pub(super) fn send_depth() -> u32 {
    within_range(send_queue_size.value()).unsigned_abs()
}

pub(super) fn recv_depth() -> u32 {
    within_range(recv_queue_size.value()).unsigned_abs()
}

/// How many of an agent's paced requests are out before further ones are held. It is a quarter of
/// a receive queue, so that their responses fit even if they all come at once.
pub(super) fn max_outstanding(qp_type: SpecialQp) -> usize {
    let quarter = recv_depth() as usize / 4;
    match qp_type {
        SpecialQp::Smi => quarter.min(MAX_OUTSTANDING_SMPS),
        SpecialQp::Gsi => quarter,
    }
}

/// How many segments an RMPP sender is granted at a time.
pub(super) fn rmpp_window() -> u32 {
    recv_depth() / 8
}
