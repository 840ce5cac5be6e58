// SPDX-License-Identifier: GPL-2.0

//! Hardware addresses, and the multicast groups that they stand for.

use ib_wire::{Gid, Pkey, Qpn};
use kernel::prelude::*;
use zerocopy::byteorder::big_endian::U32;
use zerocopy_derive::{Immutable, KnownLayout, Unaligned};

/// A transient group of link-local scope.
const MGID_PREFIX: [u8; 2] = [0xff, 0x12];
const IPV4_SIGNATURE: [u8; 2] = [0x40, 0x1b];

/// The flag of an interface that accepts reliable connections.
#[doc(alias = "IPOIB_FLAGS_RC")]
const CONNECTIONS: u32 = 1 << 31;

/// An interface, by its port and its datagram QP.
pub(crate) type Peer = (Gid, Qpn);

/// A link-layer address.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(C)]
pub(crate) struct HardwareAddress {
    flags_and_qpn: U32,
    gid: [u8; 16],
}

static_assert!(size_of::<HardwareAddress>() == 20);

impl HardwareAddress {
    pub(crate) fn new(qpn: Qpn, gid: Gid) -> Self {
        Self {
            flags_and_qpn: qpn.get().into(),
            gid: gid.0,
        }
    }

    /// The same address, which says whether it accepts connections.
    pub(crate) fn offering_connections(mut self, offers: bool) -> Self {
        self.flags_and_qpn = (self.qpn().get() | if offers { CONNECTIONS } else { 0 }).into();
        self
    }

    #[doc(alias = "IPOIB_CM_SUPPORTED")]
    #[inline]
    pub(crate) fn offers_connections(&self) -> bool {
        self.flags_and_qpn.get() & CONNECTIONS != 0
    }

    /// The address that `bytes` hold, unless they are blank.
    pub(crate) fn given(bytes: &[u8]) -> Option<Self> {
        Self::read_from_bytes(bytes)
            .ok()
            .filter(|&it| it != Self::default())
    }

    pub(crate) fn of_group(mgid: Gid) -> Self {
        Self::new(Qpn::MULTICAST, mgid)
    }

    /// The address of the same group in another partition.
    pub(crate) fn in_partition(self, pkey: Pkey) -> Self {
        Self::of_group(in_partition(self.gid(), pkey))
    }

    #[inline]
    pub(crate) fn qpn(&self) -> Qpn {
        Qpn::from_low_bits(self.flags_and_qpn.get())
    }

    #[inline]
    pub(crate) fn gid(&self) -> Gid {
        Gid(self.gid)
    }

    /// Where a packet for this address goes from an interface in partition `pkey`.
    #[inline]
    pub(crate) fn destination(&self, pkey: Pkey) -> (Gid, Qpn) {
        if self.gid().is_multicast() {
            (in_partition(self.gid(), pkey), Qpn::MULTICAST)
        } else {
            (self.gid(), self.qpn())
        }
    }

    /// The group that an entry of the multicast list names, if it is on the link of `broadcast`:
    /// one of the same scope, whose signature differs only in the protocol.
    pub(crate) fn ip_group(&self, broadcast: Gid) -> Option<Gid> {
        let is_ours = [0, 1, 3].iter().all(|&at| self.gid[at] == broadcast.0[at]);
        (is_ours && self.qpn() == Qpn::MULTICAST).then(|| self.gid())
    }
}

/// The same group in another partition. The stack takes the P_Key from the broadcast address when
/// it first maps a group, and does not notice a change.
#[inline]
pub(crate) fn in_partition(mut group: Gid, pkey: Pkey) -> Gid {
    [group.0[4], group.0[5]] = pkey.to_full_member().0.to_be_bytes();
    group
}

/// The group that makes a partition one IP link, unless the administrator names another.
pub(crate) fn broadcast_group(pkey: Pkey) -> Gid {
    let mut group = [0; 16];
    group[..2].copy_from_slice(&MGID_PREFIX);
    group[2..4].copy_from_slice(&IPV4_SIGNATURE);
    group[12..].fill(0xff);
    in_partition(Gid(group), pkey)
}
