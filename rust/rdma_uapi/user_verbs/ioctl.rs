// SPDX-License-Identifier: GPL-2.0

//! The ioctl, which calls a method of an object with a list of attributes.

use super::PortInfo;
use crate::IOCTL_MAGIC;
use kernel::ioctl::_IOWR;

/// Its number. The argument is a [`Header`] and then the attributes, for 32-bit programs too.
pub const VERBS: u32 = _IOWR::<Header>(IOCTL_MAGIC, 1);

/// The kinds of object. The methods of `DEVICE` are about the device as a whole.
pub mod object {
    numbers! { u16:
        DEVICE = 0,
        PD = 1,
        CQ = 3,
        QP = 4,
        SRQ = 5,
        AH = 6,
        MR = 7,
        MW = 8,
        XRCD = 10,
    }
}

/// The methods, each of which has a meaning only for its object.
pub mod method {
    numbers! { u16:
        INVOKE_WRITE = 0,
        QUERY_PORT = 2,
        QUERY_GID_TABLE = 5,
        QUERY_GID_ENTRY = 6,
        PD_DESTROY = 0,
        CQ_DESTROY = 1,
        QP_DESTROY = 1,
        SRQ_DESTROY = 1,
        AH_DESTROY = 0,
        MR_DESTROY = 1,
        MW_DESTROY = 0,
        XRCD_DESTROY = 0,
    }
}

/// The attributes, each of which has a meaning only for its method.
pub mod attr {
    numbers! { u16:
        CORE_IN = 0,
        CORE_OUT = 1,
        WRITE_CMD = 2,
        UHW_IN = 0x1000,
        UHW_OUT = 0x1001,
        DESTROY_HANDLE = 0,
        DESTROY_RESP = 1,
        QUERY_PORT_PORT_NUM = 0,
        QUERY_PORT_RESP = 1,
        QUERY_GID_TABLE_ENTRY_SIZE = 0,
        QUERY_GID_TABLE_FLAGS = 1,
        QUERY_GID_TABLE_RESP_ENTRIES = 2,
        QUERY_GID_TABLE_RESP_NUM_ENTRIES = 3,
        QUERY_GID_ENTRY_PORT = 0,
        QUERY_GID_ENTRY_GID_INDEX = 1,
        QUERY_GID_ENTRY_FLAGS = 2,
        QUERY_GID_ENTRY_RESP_ENTRY = 3,
    }
}

/// A flag of an [`Attribute`]: the call must fail if the kernel does not know it.
pub const MANDATORY: u16 = 1 << 0;

/// Another: the kernel has written to the memory that it names.
pub const VALID_OUTPUT: u16 = 1 << 1;

/// The `gid_type` of an InfiniBand port's [`GidEntry`].
pub const GID_TYPE_IB: u32 = 0;

structs! {
    /// What a call starts with. Its `length` includes the attributes.
    struct Header[24] {
        length: u16,
        object_id: u16,
        method_id: u16,
        num_attrs: u16,
        reserved1: u64,
        driver_id: u32,
        reserved2: u32,
    }

    /// One argument. Its `data` is an address, or else an input of up to 8 bytes.
    struct Attribute[16] {
        attr_id: u16,
        len: u16,
        flags: u16,
        reserved: u16,
        data: u64,
    }

    /// The response to `QUERY_PORT`.
    struct ExtendedPortInfo[48] {
        legacy_resp: PortInfo,
        port_cap_flags2: u16,
        reserved: u16,
        active_speed_ex: u32,
    }

    /// An entry of a port's GID table.
    struct GidEntry[32] {
        gid: [u8; 16],
        gid_index: u32,
        port_num: u32,
        gid_type: u32,
        netdev_ifindex: u32,
    }
}
