// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which are those of `mlx4_core`.

use core::ops::RangeInclusive;
use kernel::prelude::*;

const DEFAULT_LOG_GROUP_SIZE: i32 = 10;

kernel_ext::module_params! {
    module: "mlx4_rs",
    enable_64b_cqe_eqe: Bool = true, 0o444, "Use 64-byte CQ and EQ entries if the card has them";
    enable_qos: Bool = false, 0o444, "Turn on the firmware's enhanced quality of service";
    internal_err_reset: Int = 1, 0o644, "0: leave a card down that has failed, else: restart it";
    log_mtts_per_seg: Int = 0, 0o444, "The MTT has at least 2^(20 + this) entries (0 to 7)";
    log_num_mgm_entry_size: Int = DEFAULT_LOG_GROUP_SIZE, 0o444,
        "A multicast group holds 2^(this - 2) - 8 QPs (7 to 12)";
    msi_x: Int = 1, 0o444, "0: use INTx, 1: use MSI-X, more: use at most so many MSI-X vectors";
    port_type_array: IntArray<2> = [0, 0], 0o444,
        "Each port's type. 0: the firmware's choice, 1: InfiniBand, 2: Ethernet (not driven)";
}

/// Fails with `EINVAL` if a value is out of range.
pub(crate) fn check() -> Result {
    let within = |name: &str, value: i32, range: RangeInclusive<i32>| {
        if range.contains(&value) {
            return Ok(());
        }
        pr_err!("{name} cannot be {value}\n");
        Err(EINVAL)
    };
    within("msi_x", msi_x.value(), 0..=i32::MAX)?;
    within("log_mtts_per_seg", log_mtts_per_seg.value(), 0..=7)?;
    within("log_num_mgm_entry_size", log_group_size(), 7..=12)?;
    port_type_array
        .value()
        .into_iter()
        .try_for_each(|code| within("port_type_array", code, 0..=3))
}

/// The size of an entry of the multicast table, as a power of two.
pub(crate) fn log_group_size() -> i32 {
    match log_num_mgm_entry_size.value() {
        // These ask for flow steering. As on a card that lacks it, the table has its usual size.
        -7..=0 => DEFAULT_LOG_GROUP_SIZE,
        log => log,
    }
}
