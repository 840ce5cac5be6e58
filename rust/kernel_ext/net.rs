// SPDX-License-Identifier: GPL-2.0

//! Network devices with one transmit queue, and what their data paths need.
//!
//! A driver makes a [`Device`], puts its sending state into the device's [`TxQueue`], and
//! holds a [`Registration`] of its [`Operations`]. It receives in a [`napi::Napi`].

mod blank;
pub mod debugfs;
mod device;
mod dim;
pub mod ethtool;
mod header;
mod inbound;
pub mod ip;
mod large_packet;
pub mod link;
pub mod napi;
mod pages;
mod queue;
mod recv_buffer;
mod recv_chain;
mod registration;
mod rtnl;
mod send_buffer;
mod skb;
mod stats;

pub use blank::Blank;
pub use device::{Config, Device, Features};
pub use dim::Dim;
pub use header::LinkLayer;
pub use inbound::{Inbound, PartialChecksum};
pub use large_packet::LargePacket;
pub use queue::{LockedQueue, Transmit, TxQueue};
pub use recv_buffer::{Frame, PacketType, RecvBuffer, RecvPool};
pub use recv_chain::{ChainPool, RecvChain};
pub use registration::{Addresses, Operations, Registration};
pub use rtnl::{Registered, Rtnl, RtnlGuard};
pub use send_buffer::SendBuffer;
pub use skb::{SkBuff, SkbQueue};
pub use stats::{Counter, Stats};
