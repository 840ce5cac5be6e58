// SPDX-License-Identifier: GPL-2.0

//! The commands of `/dev/infiniband/uverbsN`.
//!
//! A plain command that has a response starts with the address for it. That word is left out of
//! the structures here, so that a plain command and its extended form can share one.

mod device;
pub mod ioctl;
mod memory;
mod qp;
mod queues;

pub use device::*;
pub use memory::*;
pub use qp::*;
pub use queues::*;

/// The version of this interface.
pub const ABI_VERSION: u32 = 6;

/// The commands.
pub mod command {
    numbers! { u32:
        GET_CONTEXT = 0,
        QUERY_DEVICE = 1,
        QUERY_PORT = 2,
        ALLOC_PD = 3,
        DEALLOC_PD = 4,
        CREATE_AH = 5,
        DESTROY_AH = 8,
        REG_MR = 9,
        REREG_MR = 11,
        DEREG_MR = 13,
        ALLOC_MW = 14,
        DEALLOC_MW = 16,
        CREATE_COMP_CHANNEL = 17,
        CREATE_CQ = 18,
        RESIZE_CQ = 19,
        DESTROY_CQ = 20,
        CREATE_QP = 24,
        QUERY_QP = 25,
        MODIFY_QP = 26,
        DESTROY_QP = 27,
        ATTACH_MCAST = 30,
        DETACH_MCAST = 31,
        CREATE_SRQ = 32,
        MODIFY_SRQ = 33,
        QUERY_SRQ = 34,
        DESTROY_SRQ = 35,
        OPEN_XRCD = 37,
        CLOSE_XRCD = 38,
        CREATE_XSRQ = 39,
        OPEN_QP = 40,
        MODIFY_CQ = 57,
        MASK = 0xff,
        EXTENDED = 1 << 31,
    }
}

structs! {
    /// What every command starts with. Words have 4 bytes, or 8 in an extended command.
    struct Header[8] {
        command: u32,
        in_words: u16,
        out_words: u16,
    }

    /// What follows that in an extended command.
    struct ExtendedHeader[16] {
        response: u64,
        provider_in_words: u16,
        provider_out_words: u16,
        reserved: u32,
    }

    /// A command or a response that is an object's handle, a file descriptor or a count.
    struct Word[4] {
        value: u32,
    }

    /// A command that only names an object, and has a response.
    struct Subject[8] {
        handle: u32,
        reserved: u32,
    }

    /// What an extended response has behind the plain one.
    struct Extension[8] {
        comp_mask: u32,
        response_length: u32,
    }
}
