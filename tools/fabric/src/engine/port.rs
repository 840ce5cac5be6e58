// SPDX-License-Identifier: MIT OR Apache-2.0

//! What all transports do at a card's port: where a packet goes, and who may receive it.

use crate::{
    control::PortState,
    link::{
        Base, CREDITS, Counter, GUIDS, Gid, MANAGEMENT_VL, MULTICAST_QPN, PERMISSIVE_LID, Packet,
        Port, is_multicast,
    },
};

const FULL_MEMBER: u16 = 0x8000;

/// Whom an arriving packet is for.
pub enum Addressee {
    /// QP0 or QP1 of the port.
    Special(u32),
    Qp(u32),
    Group(Gid),
}

/// Whether the port can take another data message. Packets that loop back share the inbound
/// buffer, of which the cable fills only a part.
pub fn can_send(port: &Port) -> bool {
    port.outbound.has_room() && port.inbound.data.len() < 2 * CREDITS
}

/// Sends a packet out of the port, back into it, or, if it is multicast, both.
pub fn send(port: &mut Port, packet: Packet, force_loopback: bool) {
    if force_loopback || port.has_lid(packet.dlid()) {
        return port.inbound.push(packet);
    }
    if !packet.is_management() && port.state() != PortState::Active {
        return port.counters.count(Counter::TransmitDiscards);
    }
    if is_multicast(packet.dlid()) {
        port.inbound.push(packet.clone());
    }
    port.transmit(packet);
}

/// Checks a packet's addresses against the port's.
pub fn addressee(port: &Port, headers: &Base, travelled: bool) -> Option<Addressee> {
    let qpn = headers.destination_qp;
    if (headers.vl == MANAGEMENT_VL) != (qpn == 0) {
        return None;
    }
    if is_multicast(headers.dlid) {
        return headers
            .grh
            .filter(|_| qpn == MULTICAST_QPN)
            .map(|grh| Addressee::Group(grh.destination));
    }
    let lid_matches =
        !travelled || port.has_lid(headers.dlid) || qpn == 0 && headers.dlid == PERMISSIVE_LID;
    let gid_matches = headers
        .grh
        .is_none_or(|grh| (0..GUIDS).any(|index| port.gid(index) == Some(grh.destination)));
    (lid_matches && gid_matches).then_some(if qpn < 2 {
        Addressee::Special(qpn)
    } else {
        Addressee::Qp(qpn)
    })
}

/// Checks a packet's P_Key against a queue pair's, and counts a mismatch. Returns the index of the
/// one that matched; `pkey_index` is `None` for QP1, which takes any in the port's table.
pub fn check_pkey(port: &mut Port, headers: &Base, pkey_index: Option<usize>) -> Option<usize> {
    let matches = |&index: &usize| {
        let own = port.pkeys[index];
        own & !FULL_MEMBER != 0
            && (own ^ headers.pkey) & !FULL_MEMBER == 0
            && (own | headers.pkey) & FULL_MEMBER != 0
    };
    let found = match pkey_index {
        Some(index) => Some(index).filter(matches),
        None => (0..port.pkeys.len()).find(matches),
    };
    if found.is_none() {
        port.info.count_p_key_violation();
    }
    found
}
