// SPDX-License-Identifier: GPL-2.0

//! Regions, windows, address handles and XRC domains.

/// The rights of a region or of a QP's peer. A device may ignore those of `OPTIONAL`.
pub mod access {
    numbers! { u32:
        LOCAL_WRITE = 1 << 0,
        REMOTE_WRITE = 1 << 1,
        REMOTE_READ = 1 << 2,
        REMOTE_ATOMIC = 1 << 3,
        WINDOW_BIND = 1 << 4,
        ZERO_BASED = 1 << 5,
        ON_DEMAND = 1 << 6,
        HUGETLB = 1 << 7,
        FLUSH = 3 << 8,
        OPTIONAL = 0x3ff << 20,
    }
}

/// What [`ReregMr`] changes.
pub mod rereg {
    numbers! { u32:
        TRANSLATION = 1 << 0,
        PD = 1 << 1,
        ACCESS = 1 << 2,
    }
}

structs! {
    /// `REG_MR`.
    struct RegMr[32] {
        start: u64,
        length: u64,
        hca_va: u64,
        pd_handle: u32,
        access_flags: u32,
    }

    /// Its response.
    struct NewMr[12] {
        mr_handle: u32,
        keys: Keys,
    }

    /// `REREG_MR`.
    struct ReregMr[40] {
        mr_handle: u32,
        flags: u32,
        new: RegMr,
    }

    /// Its response.
    struct Keys[8] {
        lkey: u32,
        rkey: u32,
    }

    /// `ALLOC_MW`.
    struct AllocMw[8] {
        pd_handle: u32,
        mw_type: u8,
        reserved: [u8; 3],
    }

    /// Its response.
    struct NewMw[8] {
        mw_handle: u32,
        rkey: u32,
    }

    /// `CREATE_AH`.
    struct CreateAh[48] {
        user_handle: u64,
        pd_handle: u32,
        reserved: u32,
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        grh_reserved: u8,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
        attr_reserved: u8,
    }

    /// `OPEN_XRCD`.
    struct OpenXrcd[8] {
        fd: i32,
        oflags: u32,
    }
}
