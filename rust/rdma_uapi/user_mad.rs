// SPDX-License-Identifier: GPL-2.0

//! The interface of `/dev/infiniband/umadN`.

use crate::IOCTL_MAGIC;
use kernel::{
    ioctl::{_IO, _IOW, _IOWR},
    prelude::*,
};
use zerocopy::byteorder::big_endian::{U16, U32};
use zerocopy_derive::Immutable;

/// The version of this interface.
pub const ABI_VERSION: u32 = 5;

/// Registers an agent as a [`Register`] says.
pub const REGISTER_AGENT: u32 = _IOWR::<Register>(IOCTL_MAGIC, 1);
/// Unregisters the agent with the given ID.
pub const UNREGISTER_AGENT: u32 = _IOW::<u32>(IOCTL_MAGIC, 2);
/// Chooses the whole [`Header`]. It must come before the first agent.
pub const ENABLE_PKEY: u32 = _IO(IOCTL_MAGIC, 3);
/// Registers an agent as a [`Register2`] says. As the first, it implies [`ENABLE_PKEY`].
pub const REGISTER_AGENT2: u32 = _IOWR::<Register2>(IOCTL_MAGIC, 4);

/// What comes before each MAD that is read or written.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The agent.
    pub id: u32,
    /// 0, or the errno with which a send is given back.
    pub status: u32,
    /// How long each try of a send waits for a response; 0 if none is expected.
    pub timeout_ms: u32,
    /// How many more tries follow the first.
    pub retries: u32,
    /// The length of this header and the received message.
    pub length: u32,
    /// The peer's QP.
    pub qpn: U32,
    /// The peer's Q_Key, which follows from the kind of QP.
    pub qkey: U32,
    /// The peer's LID.
    pub lid: U16,
    /// The service level.
    pub sl: u8,
    /// Which of the local port's LIDs is used.
    pub path_bits: u8,
    /// Whether the next five fields count.
    pub grh_present: u8,
    /// Which of the local port's GIDs is used.
    pub gid_index: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The peer's GID.
    pub gid: [u8; 16],
    /// The flow label.
    pub flow_label: U32,
    /// Which of the local port's P_Keys is used.
    pub pkey_index: u16,
    /// Unused.
    pub reserved: [u8; 6],
}

impl Header {
    /// The length without [`ENABLE_PKEY`], where it ends before `pkey_index`.
    pub const OLD_LEN: usize = core::mem::offset_of!(Self, pkey_index);
}

static_assert!(size_of::<Header>() == 64 && Header::OLD_LEN == 56);

/// A bit for each method of a class.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct MethodMask(pub [u8; 16]);

// It is an array of the program's `long`s, whose size matters only on other machines.
static_assert!(cfg!(target_endian = "little"));

impl MethodMask {
    /// Bit n stands for method n.
    #[inline]
    pub fn get(self) -> u128 {
        u128::from_le_bytes(self.0)
    }
}

/// The argument of [`REGISTER_AGENT`].
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Register {
    /// Where the agent's ID is returned.
    pub id: u32,
    /// The methods whose requests the agent takes.
    pub methods: MethodMask,
    /// 0 or 1.
    pub qpn: u8,
    /// The class whose requests it takes; 0 for none.
    pub class: u8,
    /// That class's version.
    pub class_version: u8,
    /// The vendor, for a vendor's class.
    pub oui: [u8; 3],
    /// 1 to have the kernel run RMPP, else 0.
    pub rmpp_version: u8,
    /// Unused.
    pub padding: u8,
}

static_assert!(size_of::<Register>() == 28);

/// The argument of [`REGISTER_AGENT2`].
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Register2 {
    /// Where the agent's ID is returned.
    pub id: u32,
    /// 0 or 1.
    pub qpn: u32,
    /// The class whose requests the agent takes; 0 for none.
    pub class: u8,
    /// That class's version.
    pub class_version: u8,
    /// Unused.
    pub reserved: u16,
    /// If one is unknown, the known ones are returned here.
    pub flags: u32,
    /// The methods whose requests it takes.
    pub methods: MethodMask,
    /// The vendor, for a vendor's class.
    pub oui: u32,
    /// 1 for RMPP, else 0.
    pub rmpp_version: u8,
    /// Unused.
    pub padding: [u8; 3],
}

impl Register2 {
    /// The flag with which a program runs RMPP itself, and the only one.
    pub const USER_RMPP: u32 = 1;
}

static_assert!(size_of::<Register2>() == 40);
