// SPDX-License-Identifier: GPL-2.0

//! The parts of `NETLINK_RDMA` that are about devices, and about a local service such as ibacm.

/// The protocol's number.
pub const UNIT: u32 = 20;

/// What is added to a [`command`] to make a message's type.
pub const DEVICE_COMMANDS: u16 = 5 << 10;

/// The multicast groups.
pub mod group {
    numbers! { u32:
        LOCAL_SERVICE = 3,
        NOTIFY = 4,
    }
}

/// What the kernel and a local service say to each other.
pub mod local_service {
    // The types of message.
    numbers! { u16:
        RESOLVE = 4 << 10,
        SET_TIMEOUT = RESOLVE + 1,
        IP_RESOLVE = RESOLVE + 2,
    }

    /// The flag of a reply that has no answer.
    pub const FAILED: u16 = 0x100;

    /// Added to an attribute's type if the service must not ignore it.
    pub const MANDATORY: u16 = 1 << 13;

    // The attributes.
    numbers! { u16:
        PATH_RECORD = 1,
        TIMEOUT = 2,
        SERVICE_ID = 3,
        DGID = 4,
        SGID = 5,
        TCLASS = 6,
        PKEY = 7,
        QOS_CLASS = 8,
    }

    // What a path is asked for.
    numbers! { u8:
        USE_ALL = 0,
        USE_UNIDIRECTIONAL = 1,
    }

    // What a path is given for.
    numbers! { u32:
        PATH_GMP = 1 << 0,
        PATH_PRIMARY = 1 << 1,
        PATH_OUTBOUND = 1 << 3,
    }
}

/// What [`command::MONITOR`] tells of.
pub mod event {
    numbers! { u8:
        REGISTER = 0,
        UNREGISTER = 1,
        NETDEV_ATTACH = 2,
        RENAME = 4,
    }
}

/// How QPs are bound to counters of their own.
pub mod counter_mode {
    numbers! { u32:
        NONE = 0,
        AUTO = 1,
    }
}

/// The commands.
pub mod command {
    numbers! { u16:
        GET = 1,
        SET = 2,
        NEWLINK = 3,
        DELLINK = 4,
        PORT_GET = 5,
        SYS_GET = 6,
        SYS_SET = 7,
        RES_GET = 9,
        RES_QP_GET = 10,
        RES_CM_ID_GET = 11,
        RES_CQ_GET = 12,
        RES_MR_GET = 13,
        RES_PD_GET = 14,
        GET_CHARDEV = 15,
        STAT_SET = 16,
        STAT_GET = 17,
        STAT_DEL = 18,
        RES_QP_GET_RAW = 19,
        RES_CQ_GET_RAW = 20,
        RES_MR_GET_RAW = 21,
        RES_CTX_GET = 22,
        RES_SRQ_GET = 23,
        STAT_GET_STATUS = 24,
        RES_SRQ_GET_RAW = 25,
        NEWDEV = 26,
        DELDEV = 27,
        MONITOR = 28,
        FRMR_POOLS_GET = 29,
        FRMR_POOLS_SET = 30,
    }
}

/// The attributes. Each table of resources has its entries under the next number.
pub mod attr {
    numbers! { u16:
        DEV_INDEX = 1,
        DEV_NAME = 2,
        PORT_INDEX = 3,
        CAP_FLAGS = 4,
        FW_VERSION = 5,
        NODE_GUID = 6,
        SYS_IMAGE_GUID = 7,
        SUBNET_PREFIX = 8,
        LID = 9,
        SM_LID = 10,
        LMC = 11,
        PORT_STATE = 12,
        PORT_PHYS_STATE = 13,
        DEV_NODE_TYPE = 14,
        RES_SUMMARY = 15,
        RES_SUMMARY_ENTRY = 16,
        RES_SUMMARY_ENTRY_NAME = 17,
        RES_SUMMARY_ENTRY_CURR = 18,
        RES_QP = 19,
        RES_LQPN = 21,
        RES_RQPN = 22,
        RES_RQ_PSN = 23,
        RES_SQ_PSN = 24,
        RES_PATH_MIG_STATE = 25,
        RES_TYPE = 26,
        RES_STATE = 27,
        RES_PID = 28,
        RES_KERN_NAME = 29,
        RES_CM_ID = 30,
        RES_PS = 32,
        RES_SRC_ADDR = 33,
        RES_DST_ADDR = 34,
        RES_CQ = 35,
        RES_CQE = 37,
        RES_USECNT = 38,
        RES_MR = 40,
        RES_RKEY = 42,
        RES_LKEY = 43,
        RES_MRLEN = 45,
        RES_PD = 46,
        NDEV_INDEX = 50,
        NDEV_NAME = 51,
        RES_PDN = 60,
        RES_CQN = 61,
        RES_MRN = 62,
        RES_CM_IDN = 63,
        RES_CTXN = 64,
        NETNS_MODE = 66,
        DEV_PROTOCOL = 67,
        NET_NS_FD = 68,
        CHARDEV_TYPE = 69,
        CHARDEV_NAME = 70,
        CHARDEV_ABI = 71,
        CHARDEV = 72,
        UVERBS_DRIVER_ID = 73,
        STAT_MODE = 74,
        STAT_RES = 75,
        STAT_AUTO_MODE_MASK = 76,
        STAT_COUNTER_ID = 79,
        STAT_HWCOUNTERS = 80,
        STAT_HWCOUNTER_ENTRY = 81,
        STAT_HWCOUNTER_ENTRY_NAME = 82,
        STAT_HWCOUNTER_ENTRY_VALUE = 83,
        DEV_DIM = 84,
        RES_CTX = 86,
        RES_SRQ = 88,
        RES_SRQN = 90,
        MIN_RANGE = 91,
        MAX_RANGE = 92,
        COPY_ON_FORK = 93,
        STAT_HWCOUNTER_INDEX = 94,
        PRIVILEGED_QKEY_MODE = 96,
        NAME_ASSIGN_TYPE = 101,
        EVENT_TYPE = 102,
        MONITOR_MODE = 103,
        RES_SUMMARY_ENTRY_MAX = 118,
    }
}
