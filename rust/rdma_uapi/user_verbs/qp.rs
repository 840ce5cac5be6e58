// SPDX-License-Identifier: GPL-2.0

//! QPs.

use super::Extension;

/// The kinds of QP.
pub mod qp_type {
    numbers! { u8:
        SMI = 0,
        GSI = 1,
        RC = 2,
        UC = 3,
        UD = 4,
        RAW_PACKET = 8,
        XRC_INITIATOR = 9,
        XRC_TARGET = 10,
    }
}

/// The flags of [`ExtendedCreateQp`]. `KNOWN` has those that any device has.
pub mod qp_flag {
    numbers! { u32:
        BLOCK_MULTICAST_LOOPBACK = 1 << 1,
        KNOWN = 0xf1e,
    }
}

/// The attributes of [`ModifyQp`]. Only the extended command has those above `PLAIN`.
pub mod qp_attr {
    numbers! { u32:
        STATE = 1 << 0,
        CUR_STATE = 1 << 1,
        EN_SQD_ASYNC_NOTIFY = 1 << 2,
        ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4,
        PORT = 1 << 5,
        QKEY = 1 << 6,
        AV = 1 << 7,
        PATH_MTU = 1 << 8,
        TIMEOUT = 1 << 9,
        RETRY_CNT = 1 << 10,
        RNR_RETRY = 1 << 11,
        RQ_PSN = 1 << 12,
        MAX_QP_RD_ATOMIC = 1 << 13,
        ALT_PATH = 1 << 14,
        MIN_RNR_TIMER = 1 << 15,
        SQ_PSN = 1 << 16,
        MAX_DEST_RD_ATOMIC = 1 << 17,
        PATH_MIG_STATE = 1 << 18,
        CAP = 1 << 19,
        DEST_QPN = 1 << 20,
        STANDARD_BITS = 0x1f_ffff,
    }
}

structs! {
    /// The sizes of a QP's queues.
    struct QpCap[20] {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    /// `CREATE_QP`. For an XRC target, `pd_handle` is that of its domain.
    struct CreateQp[48] {
        user_handle: u64,
        pd_handle: u32,
        send_cq_handle: u32,
        recv_cq_handle: u32,
        srq_handle: u32,
        cap: QpCap,
        sq_sig_all: u8,
        qp_type: u8,
        is_srq: u8,
        reserved: u8,
    }

    /// Its extended form.
    struct ExtendedCreateQp[64] {
        base: CreateQp,
        comp_mask: u32,
        create_flags: u32,
        rwq_ind_tbl_handle: u32,
        source_qpn: u32,
    }

    /// `OPEN_QP`.
    struct OpenQp[24] {
        user_handle: u64,
        xrcd_handle: u32,
        qpn: u32,
        qp_type: u8,
        reserved: [u8; 7],
    }

    /// The response to these.
    struct NewQp[32] {
        qp_handle: u32,
        qpn: u32,
        cap: QpCap,
        reserved: u32,
    }

    /// The response to the extended `CREATE_QP`.
    struct ExtendedNewQp[40] {
        base: NewQp,
        extension: Extension,
    }

    /// The way to a QP's peer.
    struct QpDest[32] {
        dgid: [u8; 16],
        flow_label: u32,
        dlid: u16,
        reserved: u16,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    /// The attributes that a change and a query lay out alike.
    struct QpAttr[40] {
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        qp_state: u8,
        cur_qp_state: u8,
        path_mtu: u8,
        path_mig_state: u8,
        draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        sq_sig_all: u8,
        reserved: u8,
    }

    /// `MODIFY_QP`. Its `draining` asks for an event, and its `sq_sig_all` is unused.
    struct ModifyQp[112] {
        dest: QpDest,
        alt_dest: QpDest,
        qp_handle: u32,
        attr_mask: u32,
        attr: QpAttr,
    }

    /// Its extended form.
    struct ExtendedModifyQp[120] {
        base: ModifyQp,
        rate_limit: u32,
        reserved: u32,
    }

    /// The response to `QUERY_QP`.
    struct QpInfo[128] {
        dest: QpDest,
        alt_dest: QpDest,
        cap: QpCap,
        attr: QpAttr,
        reserved: u32,
    }

    /// `ATTACH_MCAST` and `DETACH_MCAST`.
    struct Membership[24] {
        gid: [u8; 16],
        qp_handle: u32,
        mlid: u16,
        reserved: u16,
    }
}
