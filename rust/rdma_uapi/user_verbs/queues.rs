// SPDX-License-Identifier: GPL-2.0

//! CQs and SRQs.

use super::Extension;

/// The only bit of [`ModifyCq`]'s mask.
pub const CQ_MODERATE: u32 = 1 << 0;

/// The kinds of SRQ, and the bits of [`ModifySrq`]'s mask.
pub mod srq {
    numbers! { u32:
        BASIC = 0,
        XRC = 1,
        MAX_WR = 1 << 0,
        LIMIT = 1 << 1,
    }
}

structs! {
    /// `CREATE_CQ`. In the plain command `comp_mask` is unused.
    struct CreateCq[24] {
        user_handle: u64,
        cqe: u32,
        comp_vector: u32,
        comp_channel: i32,
        comp_mask: u32,
    }

    /// Its extended form.
    struct ExtendedCreateCq[32] {
        base: CreateCq,
        flags: u32,
        reserved: u32,
    }

    /// `RESIZE_CQ`, and the response to `CREATE_CQ`.
    struct CqSize[8] {
        cq_handle: u32,
        cqe: u32,
    }

    /// The response to the extended `CREATE_CQ`.
    struct ExtendedNewCq[16] {
        base: CqSize,
        extension: Extension,
    }

    /// The response to `RESIZE_CQ`.
    struct Resized[8] {
        cqe: u32,
        reserved: u32,
    }

    /// `MODIFY_CQ`, which is always extended.
    struct ModifyCq[16] {
        cq_handle: u32,
        attr_mask: u32,
        cq_count: u16,
        cq_period: u16,
        reserved: u32,
    }

    /// The response to `DESTROY_CQ`.
    struct CqEventCounts[8] {
        comp_events_reported: u32,
        async_events_reported: u32,
    }

    /// `CREATE_SRQ`.
    struct CreateSrq[24] {
        user_handle: u64,
        pd_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    /// `CREATE_XSRQ`.
    struct CreateXsrq[40] {
        user_handle: u64,
        srq_type: u32,
        pd_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
        max_num_tags: u32,
        xrcd_handle: u32,
        cq_handle: u32,
    }

    /// The response to both.
    struct NewSrq[16] {
        srq_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srqn: u32,
    }

    /// `MODIFY_SRQ`.
    struct ModifySrq[16] {
        srq_handle: u32,
        attr_mask: u32,
        max_wr: u32,
        srq_limit: u32,
    }

    /// The response to `QUERY_SRQ`.
    struct SrqInfo[16] {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
        reserved: u32,
    }
}
