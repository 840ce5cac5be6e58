// SPDX-License-Identifier: MIT OR Apache-2.0

//! The link layer: packets, the ports that exchange them, and the cables between ports.

mod cable;
pub mod connected;
mod counters;
mod datagram;
mod packet;
mod port;
mod port_info;

pub use cable::Cable;
pub use counters::{Counter, Counters};
pub use datagram::Datagram;
pub use packet::{
    Base, FIRST_MULTICAST_LID, GRH_SIZE, Gid, Grh, MANAGEMENT_VL, MULTICAST_QPN, PERMISSIVE_LID,
    Packet, is_multicast,
};
pub use port::{CREDITS, GUIDS, PKEYS, Port};
pub use port_info::{PortInfo, SDR_TO_FDR, capability};
