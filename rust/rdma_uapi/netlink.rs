// SPDX-License-Identifier: GPL-2.0

//! The part of `NETLINK_RDMA` that is about devices.

/// The protocol's number.
pub const UNIT: u32 = 20;

/// What is added to a [`command`] to make a message's type.
pub const DEVICE_COMMANDS: u16 = 5 << 10;

/// The commands.
pub mod command {
    numbers! { u16:
        GET = 1,
        SET = 2,
        PORT_GET = 5,
        SYS_GET = 6,
        RES_GET = 9,
        RES_QP_GET = 10,
        RES_CM_ID_GET = 11,
        RES_CQ_GET = 12,
        RES_MR_GET = 13,
        RES_PD_GET = 14,
        GET_CHARDEV = 15,
        RES_CTX_GET = 22,
        RES_SRQ_GET = 23,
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
        DEV_DIM = 84,
        RES_CTX = 86,
        RES_SRQ = 88,
        RES_SRQN = 90,
        MIN_RANGE = 91,
        MAX_RANGE = 92,
        COPY_ON_FORK = 93,
        PRIVILEGED_QKEY_MODE = 96,
        NAME_ASSIGN_TYPE = 101,
        MONITOR_MODE = 103,
    }
}
