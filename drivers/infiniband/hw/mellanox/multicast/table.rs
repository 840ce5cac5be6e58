// SPDX-License-Identifier: GPL-2.0

//! The entries of the multicast table.

use super::{Entry, Groups, Member, Store};
use crate::{
    command::{Command, Commands, Immediate, Request},
    commands, flag,
    icm::Extent,
    layout,
    layout::{Encode, Layout},
    Family,
};
use ib_wire::{Gid, Qpn};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

const IS_MEMBER: u32 = 1 << 31;
const BLOCK_LOOPBACK: u32 = 1 << 30;

layout! {
    /// What an entry has before its members. ConnectX counts those, and InfiniHost marks each.
    struct MgmHeader[0x20] {
        /// The index, from bit 6.
        0x00 => next: u32,
        0x04 => count: u32,
        0x10 => gid: [u8; 16],
    }
}

commands! {
    struct MgidHash { gid: Gid } = (0x027, "MGID_HASH") -> Immediate,
        |this| Request::mailbox(&this.gid.0);
}

/// It borrows its entry, which may be too large for the stack.
struct WriteMgm<'a> {
    index: u32,
    entry: Entry<'a>,
    family: Family,
}

impl Command for WriteMgm<'_> {
    const OPCODE: u16 = 0x026;
    const NAME: &'static str = "WRITE_MGM";
    type Reply = ();

    fn request(&self) -> Request<'_> {
        Request::mailbox(self).in_modifier(self.index)
    }
}

impl Encode for WriteMgm<'_> {
    fn encode(&self, bytes: &mut [u8]) {
        let Entry { gid, members, next } = self.entry;
        let (count, mark) = match self.family {
            Family::InfiniHost => (0, IS_MEMBER),
            Family::ConnectX => (members.len() as u32, 0),
        };
        let next = next << 6;
        let gid = gid.0;
        MgmHeader { next, count, gid }.encode(bytes);
        for (index, member) in members.iter().enumerate() {
            let raw = mark | member.qpn.get() | flag(member.blocks_loopback, BLOCK_LOOPBACK);
            raw.encode_at(bytes, MgmHeader::LEN + index * u32::LEN);
        }
    }

    fn encoded_len(&self) -> usize {
        MgmHeader::LEN + self.entry.members.len() * u32::LEN
    }
}

/// The most QPs in one group of `table`.
pub fn max_members(table: Extent) -> usize {
    (table.entry_size as usize - MgmHeader::LEN) / u32::LEN
}

struct Table {
    commands: Arc<Commands>,
    extent: Extent,
}

impl Store for Table {
    fn max_members(&self) -> usize {
        max_members(self.extent)
    }

    fn hash(&mut self, gid: Gid) -> Result<u32> {
        Ok((self.commands.execute(&MgidHash { gid })?.0 as u16).into())
    }

    fn write(&mut self, index: u32, entry: Entry<'_>) -> Result {
        let family = self.commands.family();
        self.commands.execute(&WriteMgm {
            index,
            entry,
            family,
        })
    }
}

/// A card's multicast groups. Clones name the same ones. Process context.
///
/// Its lock is held across the commands of a change, and holds up nothing but other changes. No C
/// driver has two under way, so nobody knows that firmware takes that.
#[doc(alias("mlx4_mcg_table", "mthca_mcg_table"))]
#[derive(Clone)]
pub struct Multicast(Arc<Mutex<Groups<Table>>>);

impl Multicast {
    /// Manages the table of a card that has just been initialised.
    pub fn new(commands: &Arc<Commands>, extent: Extent) -> Result<Self> {
        let commands = commands.clone();
        let groups = Groups::new(Table { commands, extent }, extent.entries)?;
        Arc::pin_init(new_mutex!(groups, "ib_mellanox::multicast"), GFP_KERNEL).map(Self)
    }

    pub(crate) fn attach(&self, gid: Gid, member: Member) -> Result {
        self.0.lock().attach(gid, member)
    }

    pub(crate) fn detach(&self, gid: Gid, qpn: Qpn) -> Result {
        self.0.lock().detach(gid, qpn)
    }
}
