// SPDX-License-Identifier: GPL-2.0

//! What the mthca provider adds to the commands of [`user_verbs`](crate::user_verbs).

/// The number by which libibverbs finds the provider.
pub const DRIVER_ID: u32 = 5;

/// The version of this interface.
pub const ABI_VERSION: u32 = 1;

structs! {
    /// The reply to `GET_CONTEXT`.
    struct Context[8] {
        qp_tab_size: u32,
        uarc_size: u32,
    }

    /// The request for a CQ.
    struct CreateCq[32] {
        lkey: u32,
        pdn: u32,
        arm_db_page: u64,
        set_db_page: u64,
        arm_db_index: u32,
        set_db_index: u32,
    }

    /// The request to resize it.
    struct ResizeCq[8] {
        lkey: u32,
        reserved: u32,
    }

    /// The request for an SRQ.
    struct CreateSrq[16] {
        lkey: u32,
        db_index: u32,
        db_page: u64,
    }

    /// The request for a QP.
    struct CreateQp[32] {
        lkey: u32,
        reserved: u32,
        sq_db_page: u64,
        rq_db_page: u64,
        sq_db_index: u32,
        rq_db_index: u32,
    }
}
