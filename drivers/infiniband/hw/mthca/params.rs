// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which are those of `ib_mthca`.

use core::ops::RangeInclusive;
use kernel::prelude::*;
use kernel_ext::module::param::Int;

const QPS: i32 = 1 << 16;
const READS_PER_QP: i32 = 4;
const CQS: i32 = 1 << 16;
const GROUPS: i32 = 1 << 13;
const MPTS: i32 = 1 << 17;
const MTT_SEGMENTS: i32 = 1 << 20;
const VECTORS: i32 = 1 << 15;
const LOG_MTTS_PER_SEGMENT: i32 = 3;

kernel_ext::module_params! {
    module: "ib_mthca_rs",
    catas_reset_disable: Int = 0, 0o644, "0: restart a card that has failed, else: leave it down";
    log_mtts_per_seg: Int = LOG_MTTS_PER_SEGMENT, 0o444,
        "A segment of the translation table lists 2^this pages (1 to 5)";
    msi_x: Int = 1, 0o444, "0: use INTx, else: use MSI-X if it works";
    num_cq: Int = CQS, 0o444, "Number of CQs";
    num_mcg: Int = GROUPS, 0o444, "Number of multicast groups";
    num_mpt: Int = MPTS, 0o444, "Number of regions";
    num_mtt: Int = MTT_SEGMENTS, 0o444, "Number of segments of the translation table";
    num_qp: Int = QPS, 0o444, "Number of QPs";
    num_udav: Int = VECTORS, 0o444, "Number of address vectors in the card's own memory";
    rdb_per_qp: Int = READS_PER_QP, 0o444, "Number of RDMA reads that a QP answers at a time";
    tune_pci: Int = 0, 0o444, "If not 0, read memory in the largest pieces that the bus allows";
}

/// Makes each count a power of two that the card's fields can hold, and logs what it changes.
pub(crate) fn correct() {
    const NUMBERS: RangeInclusive<u32> = 1..=1 << 24;
    for (name, count, default, range) in [
        ("num_cq", &num_cq, CQS, NUMBERS),
        ("num_mcg", &num_mcg, GROUPS, 2..=1 << 16),
        ("num_mpt", &num_mpt, MPTS, NUMBERS),
        ("num_mtt", &num_mtt, MTT_SEGMENTS, 1..=1 << 30),
        ("num_qp", &num_qp, QPS, NUMBERS),
        ("num_udav", &num_udav, VECTORS, NUMBERS),
        ("rdb_per_qp", &rdb_per_qp, READS_PER_QP, 1..=128),
    ] {
        let wanted = if count.value() > 0 {
            count.value()
        } else {
            default
        };
        let possible = wanted.unsigned_abs().clamp(*range.start(), *range.end());
        change(name, count, possible.next_power_of_two() as i32);
    }
    if !(1..=5).contains(&log_mtts_per_seg.value()) {
        change("log_mtts_per_seg", &log_mtts_per_seg, LOG_MTTS_PER_SEGMENT);
    }
}

fn change(name: &str, parameter: &Int, value: i32) {
    if parameter.value() != value {
        pr_warn!("{name} cannot be {}; using {value}\n", parameter.value());
        parameter.set(value);
    }
}
