// SPDX-License-Identifier: GPL-2.0

//! Subnet management packets, and a channel adapter's part in directed routing.
//!
//! A directed route lists the port by which a request leaves each node. The hop pointer counts up
//! along it to one past the hop count, and down to zero again as the response retraces it. Either
//! end of the journey may be routed by LID instead. An adapter is only ever an end of the list.

use crate::{
    mad::{Header, Mad, STATUS_RETURNING},
    Lid, PortNum, ServiceLevel,
};
use zerocopy::{
    byteorder::big_endian::{U16, U64},
    transmute_mut, transmute_ref,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The version of both subnet management classes.
pub const CLASS_VERSION: u8 = 1;

/// The most hops in a directed route.
pub const MAX_HOPS: u8 = 63;

/// The attributes that the host has a part in.
pub mod attribute {
    /// A block of a port's GUIDs.
    pub const GUID_INFO: u16 = 0x14;
    /// A port's state and addresses.
    pub const PORT_INFO: u16 = 0x15;
    /// A block of a port's P_Keys.
    pub const PKEY_TABLE: u16 = 0x16;
    /// A subnet manager's state, which no card knows.
    pub const SM_INFO: u16 = 0x20;
}

/// A subnet management packet. One that is routed by LID uses no field of the route.
#[doc(alias = "ib_smp")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Smp {
    /// The common header.
    pub header: Header,
    /// The key that the port demands of its manager.
    pub m_key: U64,
    /// The requester, or the permissive LID if the directed part starts there.
    pub dr_slid: U16,
    /// The responder, or the permissive LID if the directed part ends there.
    pub dr_dlid: U16,
    reserved: [u8; 28],
    /// The attribute.
    pub data: [u8; 64],
    /// From index 1, the port by which the request leaves on each hop.
    pub initial_path: [u8; 64],
    /// From index 1, the port by which it arrived on each hop.
    pub return_path: [u8; 64],
}

/// Where a directed-route SMP goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextHop {
    /// Out of the port.
    Wire,
    /// To the port's own agent or manager.
    Local,
}

/// A directed route that does not start or end at this port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadRoute;

impl Smp {
    /// Views `mad` as an SMP.
    #[inline]
    pub fn of(mad: &Mad) -> &Self {
        transmute_ref!(mad)
    }

    /// Views `mad` as an SMP, to be changed.
    #[inline]
    pub fn of_mut(mad: &mut Mad) -> &mut Self {
        transmute_mut!(mad)
    }

    /// The hop pointer and the hop count.
    #[inline]
    pub fn hops(&self) -> (u8, u8) {
        self.header.class_specific.to_bytes().into()
    }

    /// Sets the hop pointer and the hop count.
    #[inline]
    pub fn set_hops(&mut self, hop_ptr: u8, hop_cnt: u8) {
        self.header.class_specific = U16::from_bytes([hop_ptr, hop_cnt]);
    }

    /// Whether the SMP is a response that retraces a directed route.
    #[doc(alias = "ib_get_smp_direction")]
    #[inline]
    pub fn is_returning(&self) -> bool {
        self.header.status.get() & STATUS_RETURNING != 0
    }

    /// Whether the status reports success.
    #[inline]
    pub fn has_succeeded(&self) -> bool {
        self.header.status.get() & !STATUS_RETURNING == 0
    }

    /// Whether the part that this packet starts with, and the one that it ends with, are directed.
    fn directed_ends(&self) -> (bool, bool) {
        let [requester, responder] =
            [self.dr_slid, self.dr_dlid].map(|lid| Lid(lid.get()) == Lid::PERMISSIVE);
        if self.is_returning() {
            (responder, requester)
        } else {
            (requester, responder)
        }
    }

    /// The hop pointer at the end of this packet's journey.
    fn final_hop_ptr(&self) -> Result<u8, BadRoute> {
        match self.hops() {
            // C14-6
            (_, hop_cnt) if hop_cnt > MAX_HOPS => Err(BadRoute),
            _ if self.is_returning() => Ok(0),
            (_, hop_cnt) => Ok(hop_cnt + 1),
        }
    }

    /// Moves the hop pointer of a directed-route SMP that this host sends on `port`.
    #[doc(alias = "smi_handle_dr_smp_send")]
    pub fn handle_dr_send(&mut self, port: PortNum) -> Result<NextHop, BadRoute> {
        let end = self.final_hop_ptr()?;
        let (starts_directed, _) = self.directed_ends();
        let (hop_ptr, hop_cnt) = self.hops();
        // C14-9:4 and C14-13:4: the route has been travelled, so it is for the SMA or the SM.
        if hop_ptr == end {
            return Ok(NextHop::Local);
        }
        if !starts_directed {
            return Ok(NextHop::Wire);
        }

        let (start, first_hop, path) = if self.is_returning() {
            (hop_cnt + 1, hop_cnt, &self.return_path)
        } else {
            (0, 1, &self.initial_path)
        };
        if hop_cnt == 0 || hop_ptr != start {
            return self.finish().map(|()| NextHop::Local);
        }
        // C14-9:1 and C14-13:1: the first hop must leave by the port that sends.
        if path[usize::from(first_hop)] != port.get() {
            return Err(BadRoute);
        }
        self.set_hops(first_hop, hop_cnt);
        Ok(NextHop::Wire)
    }

    /// Accepts a directed-route SMP that came in by `port`, and notes the way back in a request.
    #[doc(alias = "smi_handle_dr_smp_recv")]
    pub fn handle_dr_recv(&mut self, port: PortNum) -> Result<(), BadRoute> {
        let (hop_ptr, hop_cnt) = self.hops();
        if hop_ptr == self.final_hop_ptr()? {
            return Ok(());
        }
        self.finish()?;
        if !self.is_returning() && hop_cnt > 0 {
            self.return_path[usize::from(hop_cnt)] = port.get();
        }
        Ok(())
    }

    /// Steps from the last hop to the end, unless the packet would have to travel on (C14-9:3,
    /// C14-13:3).
    fn finish(&mut self) -> Result<(), BadRoute> {
        let end = self.final_hop_ptr()?;
        let (_, ends_directed) = self.directed_ends();
        let (hop_ptr, hop_cnt) = self.hops();
        // Only a switch is an intermediate hop (C14-9:2, C14-13:2).
        if hop_ptr.abs_diff(end) != 1 || hop_ptr > hop_cnt + 1 || !ends_directed {
            return Err(BadRoute);
        }
        self.set_hops(end, hop_cnt);
        Ok(())
    }

    /// Views the attribute as PortInfo.
    #[inline]
    pub fn port_info(&self) -> &PortInfo {
        transmute_ref!(&self.data)
    }
}

/// The fields of PortInfo with which a subnet manager configures a port.
#[doc(alias = "ib_port_info")]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PortInfo {
    m_key: U64,
    gid_prefix: U64,
    lid: U16,
    sm_lid: U16,
    capabilities_and_link: [u8; 14],
    protection_and_lmc: u8,
    speeds: u8,
    mtu_and_sm_sl: u8,
    lanes_and_counters: [u8; 14],
    reregister_and_timeout: u8,
    rest: [u8; 12],
}

impl PortInfo {
    /// The upper half of the port's GIDs.
    #[inline]
    pub fn gid_prefix(&self) -> u64 {
        self.gid_prefix.get()
    }

    /// The base LID and the LMC, which is how many of its low bits are path bits.
    #[inline]
    pub fn lids(&self) -> (Lid, u8) {
        (Lid(self.lid.get()), self.protection_and_lmc & 0x07)
    }

    /// MasterSMLID and MasterSMSL: how the master subnet manager is reached.
    #[inline]
    pub fn master_sm(&self) -> (Lid, ServiceLevel) {
        let sl = ServiceLevel::from_low_bits(self.mtu_and_sm_sl);
        (Lid(self.sm_lid.get()), sl)
    }

    /// In a Set, whether the port's clients must register with the subnet administrator again.
    #[inline]
    pub fn client_reregister(&self) -> bool {
        self.reregister_and_timeout & 0x80 != 0
    }
}
