// SPDX-License-Identifier: GPL-2.0

//! What the mlx4 provider adds to the commands of [`user_verbs`](crate::user_verbs).

/// The number by which libibverbs finds the provider.
pub const DRIVER_ID: u32 = 2;

/// The version for a card with entries of 32 bytes in its CQs, whose context is the plain one.
pub const PLAIN_ABI_VERSION: u32 = 3;

/// The version for the others.
pub const ABI_VERSION: u32 = 4;

/// A bit of `dev_caps`: `cqe_size` counts.
pub const LARGE_CQE: u32 = 1;

structs! {
    /// The reply to `GET_CONTEXT` in the plain version.
    struct PlainContext[8] {
        qp_tab_size: u32,
        bf_reg_size: u16,
        bf_regs_per_page: u16,
    }

    /// The reply in the other.
    struct Context[16] {
        dev_caps: u32,
        plain: PlainContext,
        cqe_size: u32,
    }

    /// The request for a CQ or an SRQ.
    struct CreateQueue[16] {
        buf_addr: u64,
        db_addr: u64,
    }

    /// The request to resize a CQ.
    struct ResizeCq[8] {
        buf_addr: u64,
    }

    /// The request for a QP.
    struct CreateQp[24] {
        queue: CreateQueue,
        log_sq_bb_count: u8,
        log_sq_stride: u8,
        sq_no_prefetch: u8,
        reserved: u8,
        inl_recv_sz: u32,
    }
}
