// SPDX-License-Identifier: GPL-2.0

//! The names and keys in InfiniBand's headers.

use core::{fmt, net::Ipv6Addr};

/// Defines a number that is narrower than the integer that holds it.
macro_rules! bounded {
    ($(#[$doc:meta])* $name:ident($int:ty) in $bits:literal bits) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name($int);

        impl $name {
            /// Checks that `value` fits.
            #[inline]
            pub const fn new(value: $int) -> Option<Self> {
                if value >> $bits == 0 {
                    Some(Self(value))
                } else {
                    None
                }
            }

            /// Takes the low bits of `word`, whose other bits belong to other fields.
            #[inline]
            pub const fn from_low_bits(word: $int) -> Self {
                Self(word & ((1 << $bits) - 1))
            }

            /// The number.
            #[inline]
            pub const fn get(self) -> $int {
                self.0
            }
        }
    };
}

bounded! {
    /// A queue pair's number.
    Qpn(u32) in 24 bits
}
bounded! {
    /// A packet sequence number.
    Psn(u32) in 24 bits
}
bounded! {
    /// A retry count or an RNR retry count. For the latter, 7 means for ever.
    #[doc(alias("retry_cnt", "rnr_retry"))]
    Retries(u8) in 3 bits
}
bounded! {
    /// How long a reliable QP waits for an ACK: 4.096 µs times two to this power, and 0 for ever.
    #[doc(alias = "local_ack_timeout")]
    AckTimeout(u8) in 5 bits
}
bounded! {
    /// The RNR NAK timer: how long a peer is to wait for a receive. 1 is 10 µs, and 31 is 492 ms.
    #[doc(alias("min_rnr_timer", "ib_rnr_timeout"))]
    RnrTimer(u8) in 5 bits
}
bounded! {
    /// A service level, which each link maps to a virtual lane.
    ServiceLevel(u8) in 4 bits
}
bounded! {
    /// The flow label of a global route header.
    FlowLabel(u32) in 20 bits
}
bounded! {
    /// The low bits that choose among a port's LIDs.
    PathBits(u8) in 7 bits
}

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for all other management.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

/// A port of a channel adapter, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortNum(u8);

impl PortNum {
    /// The port that every adapter has.
    pub const FIRST: Self = Self(1);

    /// Checks that `number` is between 1 and 254.
    #[inline]
    pub const fn new(number: u8) -> Option<Self> {
        match number {
            1..=254 => Some(Self(number)),
            _ => None,
        }
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u8 {
        self.0
    }

    /// The number counted from 0.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize - 1
    }
}

/// A local identifier: an address within one subnet. 0 means that none is assigned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(pub u16);

impl Lid {
    /// Reaches whatever is at the other end of the link.
    pub const PERMISSIVE: Self = Self(0xffff);

    /// Whether the LID can be a port's.
    #[inline]
    pub const fn is_unicast(self) -> bool {
        matches!(self.0, 1..=0xbfff)
    }

    /// Whether the LID can be a multicast group's.
    #[inline]
    pub const fn is_multicast(self) -> bool {
        matches!(self.0, 0xc000..=0xfffe)
    }
}

/// A partition key: a partition, and in the top bit whether membership is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pkey(pub u16);

impl Pkey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
    const FULL_MEMBER: u16 = 0x8000;

    /// The partition, which is 0 in an unused table entry.
    #[inline]
    pub const fn partition(self) -> u16 {
        self.0 & !Self::FULL_MEMBER
    }

    /// Full membership of the same partition.
    #[inline]
    pub const fn to_full_member(self) -> Self {
        Self(self.0 | Self::FULL_MEMBER)
    }
}

/// A queue key, which a datagram must carry to be accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qkey(pub u32);

impl Qkey {
    /// The key of every QP1.
    pub const GSI: Self = Self(0x8001_0000);

    /// The key that a send carries when it asks for `self` on a QP whose own key is `own`.
    #[inline]
    pub const fn or_own(self, own: Self) -> Self {
        if self.0 >> 31 == 0 {
            self
        } else {
            own
        }
    }
}

/// The globally unique identifier of a node or port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

/// A global identifier, in wire order: a subnet prefix and a GUID, or a multicast group.
#[doc(alias = "ib_gid")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Joins a subnet prefix and a GUID.
    #[inline]
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self((((prefix as u128) << 64) | guid.0 as u128).to_be_bytes())
    }

    /// The subnet prefix, which is the upper half.
    #[doc(alias = "subnet_prefix")]
    #[inline]
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half, which is 0 in an unused table entry.
    #[doc(alias = "interface_id")]
    #[inline]
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether the GID is an MGID.
    #[inline]
    pub const fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }

    /// Whether a QP can be attached to it: a group, or an IPv4 group mapped into IPv6.
    pub fn is_attachable(self) -> bool {
        Ipv6Addr::from(self.0).to_canonical().is_multicast()
    }
}

/// Shows `fe80:0000:0000:0001`, as sysfs does.
impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (self.0 >> shift) as u16);
        write!(f, "{a:04x}:{b:04x}:{c:04x}:{d:04x}")
    }
}

/// Shows all eight groups, as sysfs does.
impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", Guid(self.prefix()), self.guid())
    }
}
