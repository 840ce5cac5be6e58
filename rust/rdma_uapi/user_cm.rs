// SPDX-License-Identifier: GPL-2.0

//! The commands that are written to `/dev/infiniband/rdma_cm`.

/// The version of this interface.
pub const ABI_VERSION: u32 = 4;

/// Room for an IPv4 or IPv6 `sockaddr`.
pub type IpAddress = [u8; 28];

/// Room for any `sockaddr`, in rows because no longer array has a default.
pub type AnyAddress = [[u8; 32]; 4];

/// Room for what one end's program tells the other's.
pub type PrivateData = [[u8; 32]; 8];

/// The commands.
pub mod command {
    numbers! { u32:
        CREATE_ID = 0,
        DESTROY_ID = 1,
        BIND_IP = 2,
        RESOLVE_IP = 3,
        RESOLVE_ROUTE = 4,
        QUERY_ROUTE = 5,
        CONNECT = 6,
        LISTEN = 7,
        ACCEPT = 8,
        REJECT = 9,
        DISCONNECT = 10,
        INIT_QP_ATTR = 11,
        GET_EVENT = 12,
        GET_OPTION = 13,
        SET_OPTION = 14,
        NOTIFY = 15,
        JOIN_IP_MCAST = 16,
        LEAVE_MCAST = 17,
        MIGRATE_ID = 18,
        QUERY = 19,
        BIND = 20,
        RESOLVE_ADDR = 21,
        JOIN_MCAST = 22,
        RESOLVE_IB_SERVICE = 23,
        WRITE_CM_EVENT = 24,
    }
}

/// The events.
pub mod event {
    numbers! { u32:
        ADDR_RESOLVED = 0,
        ADDR_ERROR = 1,
        ROUTE_RESOLVED = 2,
        ROUTE_ERROR = 3,
        CONNECT_REQUEST = 4,
        CONNECT_RESPONSE = 5,
        UNREACHABLE = 7,
        REJECTED = 8,
        ESTABLISHED = 9,
        DISCONNECTED = 10,
        DEVICE_REMOVAL = 11,
        MULTICAST_JOIN = 12,
        MULTICAST_ERROR = 13,
        ADDR_CHANGE = 14,
        TIMEWAIT_EXIT = 15,
        ADDRINFO_RESOLVED = 16,
        ADDRINFO_ERROR = 17,
        USER = 18,
        INTERNAL = 19,
    }
}

/// The levels and names of options.
pub mod option {
    numbers! { (u32, u32):
        TOS = (0, 0),
        REUSEADDR = (0, 1),
        AFONLY = (0, 2),
        ACK_TIMEOUT = (0, 3),
        IB_PATH = (1, 1),
    }
}

/// What `QUERY` can ask for.
pub mod query {
    numbers! { u32:
        ADDR = 0,
        PATH = 1,
        GID = 2,
        IB_SERVICE = 3,
    }
}

/// What `RESOLVE_IB_SERVICE` can go by.
pub mod service_flag {
    numbers! { u32:
        ID = 1,
        NAME = 2,
    }
}

/// The flags of a [`PathData`] that is the primary path, both ways, for management and for data.
pub const MAIN_PATH: u32 = 0x2b;

structs! {
    /// What every command starts with: its size, and that of the room for its response.
    struct Header[8] {
        cmd: u32,
        in_len: u16,
        out_len: u16,
    }

    /// `CREATE_ID`.
    struct CreateId[24] {
        uid: u64,
        response: u64,
        ps: u16,
        qp_type: u8,
        reserved: [u8; 5],
    }

    /// `DESTROY_ID`, `LEAVE_MCAST`, `MIGRATE_ID`, `INIT_QP_ATTR` and the queries.
    struct IdQuery[16] {
        response: u64,
        id: u32,
        argument: u32,
    }

    /// `RESOLVE_ROUTE`, `LISTEN` and `NOTIFY`.
    struct IdCommand[8] {
        id: u32,
        argument: u32,
    }

    /// `BIND_IP`.
    struct BindIp[40] {
        response: u64,
        addr: IpAddress,
        id: u32,
    }

    /// `BIND`.
    struct Bind[136] {
        id: u32,
        addr_size: u16,
        reserved: u16,
        addr: AnyAddress,
    }

    /// `RESOLVE_IP`.
    struct ResolveIp[64] {
        src_addr: IpAddress,
        dst_addr: IpAddress,
        id: u32,
        timeout_ms: u32,
    }

    /// `RESOLVE_ADDR`.
    struct ResolveAddr[272] {
        id: u32,
        timeout_ms: u32,
        src_size: u16,
        dst_size: u16,
        reserved: u32,
        src_addr: AnyAddress,
        dst_addr: AnyAddress,
    }

    /// `RESOLVE_IB_SERVICE`.
    struct ResolveService[88] {
        id: u32,
        reserved: u32,
        service_id: u64,
        service_name: [[u8; 32]; 2],
        flags: u32,
        reserved1: u32,
    }

    /// What the response to a `QUERY` of services starts with. Their records follow.
    struct ServiceInfo[8] {
        num_service_recs: u32,
        reserved: u32,
    }

    /// `WRITE_CM_EVENT`, as far as it is passed on.
    struct WriteEvent[24] {
        id: u32,
        reserved: u32,
        event: u32,
        status: i32,
        arg: u64,
    }

    /// A path. The LIDs, the flow label and the P_Key are big-endian.
    struct PathRec[64] {
        dgid: [u8; 16],
        sgid: [u8; 16],
        dlid: u16,
        slid: u16,
        raw_traffic: u32,
        flow_label: u32,
        reversible: u32,
        mtu: u32,
        pkey: u16,
        hop_limit: u8,
        traffic_class: u8,
        numb_path: u8,
        sl: u8,
        mtu_selector: u8,
        rate_selector: u8,
        rate: u8,
        packet_life_time_selector: u8,
        packet_life_time: u8,
        preference: u8,
    }

    /// The response to `QUERY_ROUTE`. The GUID is big-endian.
    struct RouteInfo[208] {
        node_guid: u64,
        ib_route: [PathRec; 2],
        addrs: [IpAddress; 2],
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }

    /// The response to a `QUERY` of addresses or GIDs. The GUID and the P_Key are big-endian.
    struct AddrInfo[280] {
        node_guid: u64,
        port_num: u8,
        reserved: u8,
        pkey: u16,
        sizes: [u16; 2],
        addrs: [AnyAddress; 2],
        ibdev_index: u32,
        reserved1: u32,
    }

    /// A path as the subnet administrator writes it.
    struct PathData[72] {
        flags: u32,
        reserved: u32,
        path_rec: [[u8; 32]; 2],
    }

    /// The response to a `QUERY` of paths.
    struct PathInfo[80] {
        num_paths: u32,
        reserved: u32,
        path: PathData,
    }

    /// What one end brings to a connection.
    struct ConnParam[272] {
        qp_num: u32,
        qkey: u32,
        private_data: PrivateData,
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }

    /// An address vector.
    struct AhAttr[32] {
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
        reserved: u8,
    }

    /// How datagrams reach a service or a group.
    struct UdParam[304] {
        qp_num: u32,
        qkey: u32,
        ah_attr: AhAttr,
        private_data: PrivateData,
        private_data_len: u8,
        reserved: [u8; 7],
    }

    /// A vendor's options.
    struct Ece[8] {
        vendor_id: u32,
        attr_mod: u32,
    }

    /// `CONNECT`. An [`Ece`] may follow.
    struct Connect[280] {
        conn_param: ConnParam,
        id: u32,
        reserved: u32,
    }

    /// `ACCEPT`. So it may here.
    struct Accept[288] {
        uid: u64,
        connect: Connect,
    }

    /// `REJECT`.
    struct Reject[264] {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: PrivateData,
    }

    /// The response to `INIT_QP_ATTR`.
    struct QpAttr[144] {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        cap: [u32; 5],
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 5],
    }

    /// `JOIN_IP_MCAST`.
    struct JoinIp[48] {
        response: u64,
        uid: u64,
        addr: IpAddress,
        id: u32,
    }

    /// `JOIN_MCAST`.
    struct Join[152] {
        response: u64,
        uid: u64,
        id: u32,
        addr_size: u16,
        join_flags: u16,
        addr: AnyAddress,
    }

    /// The response to `GET_EVENT`. For a connection, `param` starts with a [`ConnParam`] instead.
    struct EventInfo[336] {
        uid: u64,
        id: u32,
        event: u32,
        status: i32,
        param: UdParam,
        reserved: u32,
        ece: Ece,
    }

    /// `SET_OPTION`.
    struct SetOption[24] {
        optval: u64,
        id: u32,
        level: u32,
        optname: u32,
        optlen: u32,
    }
}
