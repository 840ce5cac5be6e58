// SPDX-License-Identifier: GPL-2.0

//! Contexts, queries and events.

use super::Extension;

/// What a device can do.
pub mod device_cap {
    numbers! { u32:
        BAD_PKEY_CNTR = 1 << 1,
        BAD_QKEY_CNTR = 1 << 2,
        RAW_MULTI = 1 << 3,
        AUTO_PATH_MIG = 1 << 4,
        CHANGE_PHY_PORT = 1 << 5,
        UD_AV_PORT_ENFORCE = 1 << 6,
        PORT_ACTIVE_EVENT = 1 << 10,
        SYS_IMAGE_GUID = 1 << 11,
        RC_RNR_NAK_GEN = 1 << 12,
        MEM_WINDOW = 1 << 17,
        UD_IP_CSUM = 1 << 18,
        XRC = 1 << 20,
        MEM_MGT_EXTENSIONS = 1 << 21,
        MEM_WINDOW_TYPE_2B = 1 << 24,
    }
}

/// The kinds of [`AsyncEvent`].
pub mod event {
    numbers! { u8:
        CQ_ERROR = 0,
        QP_FATAL = 1,
        QP_REQUEST_ERROR = 2,
        QP_ACCESS_ERROR = 3,
        ESTABLISHED = 4,
        SQ_DRAINED = 5,
        PATH_MIGRATED = 6,
        PATH_MIGRATION_ERROR = 7,
        DEVICE_FATAL = 8,
        PORT_ACTIVE = 9,
        PORT_ERROR = 10,
        LID_CHANGE = 11,
        PKEY_CHANGE = 12,
        SM_CHANGE = 13,
        SRQ_ERROR = 14,
        SRQ_LIMIT_REACHED = 15,
        LAST_WQE_REACHED = 16,
        CLIENT_REREGISTER = 17,
        GID_CHANGE = 18,
    }
}

/// The one bit of `port_cap_flags` that means something else than in PortInfo.
pub const IP_BASED_GIDS: u32 = 1 << 26;

/// A port's `link_layer`.
pub const LINK_LAYER_INFINIBAND: u8 = 1;

/// The other one.
pub const LINK_LAYER_ETHERNET: u8 = 2;

structs! {
    /// The response to `GET_CONTEXT`.
    struct NewContext[8] {
        async_fd: u32,
        num_comp_vectors: u32,
    }

    /// What is read from `async_fd`. A completion channel gives the first field alone.
    struct AsyncEvent[16] {
        element: u64,
        event_type: u32,
        reserved: u32,
    }

    /// The extended `QUERY_DEVICE`.
    struct QueryDevice[8] {
        comp_mask: u32,
        reserved: u32,
    }

    /// The response to the plain one. Its GUIDs are big-endian.
    struct DeviceInfo[176] {
        fw_ver: u64,
        node_guid: u64,
        sys_image_guid: u64,
        max_mr_size: u64,
        page_size_cap: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp: u32,
        max_qp_wr: u32,
        device_cap_flags: u32,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        max_ee_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32,
        atomic_cap: u32,
        max_ee: u32,
        max_rdd: u32,
        max_mw: u32,
        max_raw_ipv6_qp: u32,
        max_raw_ethy_qp: u32,
        max_mcast_grp: u32,
        max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32,
        max_ah: u32,
        max_fmr: u32,
        max_map_per_fmr: u32,
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
        reserved: u32,
    }

    /// The response to the extended one.
    struct ExtendedDeviceInfo[304] {
        base: DeviceInfo,
        extension: Extension,
        odp_caps: [u32; 6],
        timestamp_mask: u64,
        hca_core_clock: u64,
        device_cap_flags_ex: u64,
        rss_caps: [u32; 4],
        max_wq_type_rq: u32,
        raw_packet_caps: u32,
        tm_caps: [u32; 6],
        max_cq_moderation_count: u16,
        max_cq_moderation_period: u16,
        moderation_reserved: u32,
        max_dm_size: u64,
        xrc_odp_caps: u32,
        reserved: u32,
    }

    /// `QUERY_PORT`.
    struct QueryPort[8] {
        port_num: u8,
        reserved: [u8; 7],
    }

    /// Its response.
    struct PortInfo[40] {
        port_cap_flags: u32,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        gid_tbl_len: u32,
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        state: u8,
        max_mtu: u8,
        active_mtu: u8,
        lmc: u8,
        max_vl_num: u8,
        sm_sl: u8,
        subnet_timeout: u8,
        init_type_reply: u8,
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
        reserved: u8,
    }
}
