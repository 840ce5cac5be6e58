// SPDX-License-Identifier: GPL-2.0

//! The entries of the multicast table.

use super::{Entry, Groups, Member, Store};
use crate::{
    command::{Commands, Immediate, Request},
    commands, flag, layout, Family,
};
use ib_wire::{Gid, Qpn};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// The number of entries that a card is set up for.
pub const ENTRIES: u32 = 1 << 13;

const MEMBERS_OFFSET: usize = 0x20;
const MAX_MEMBERS: usize = 248;

const IS_MEMBER: u32 = 1 << 31;
const BLOCK_LOOPBACK: u32 = 1 << 30;

layout! {
    /// The larger of the families' entries. ConnectX counts the members, and InfiniHost marks each.
    struct RawEntry[0x400] {
        /// The index, from bit 6.
        0x00 => next: u32,
        0x04 => count: u32,
        0x10 => gid: [u8; 16],
        0x20 => members: [u32; MAX_MEMBERS],
    }
}

commands! {
    struct Write { index: u32, entry: RawEntry } = (0x026, "WRITE_MGM") -> (),
        |this| Request::mailbox(&this.entry).on(this.index);
    struct Hash { gid: Gid } = (0x027, "MGID_HASH") -> Immediate,
        |this| Request::mailbox(&this.gid.0);
}

/// The most QPs in one group.
pub fn max_members(family: Family) -> usize {
    (usize::from(family.multicast_entry_size()) - MEMBERS_OFFSET) / size_of::<u32>()
}

struct Table(Arc<Commands>);

impl Store for Table {
    fn max_members(&self) -> usize {
        max_members(self.0.family())
    }

    fn hash(&mut self, gid: Gid) -> Result<u32> {
        Ok((self.0.execute(&Hash { gid })?.0 as u16).into())
    }

    fn write(&mut self, index: u32, entry: Entry<'_>) -> Result {
        let (count, mark) = match self.0.family() {
            Family::InfiniHost => (0, IS_MEMBER),
            Family::ConnectX => (entry.members.len() as u32, 0),
        };
        let mut command = Write {
            index,
            entry: RawEntry {
                next: entry.next << 6,
                count,
                gid: entry.gid.0,
                members: [0; MAX_MEMBERS],
            },
        };
        for (raw, member) in command.entry.members.iter_mut().zip(entry.members) {
            *raw = mark | member.qpn.get() | flag(member.blocks_loopback, BLOCK_LOOPBACK);
        }
        self.0.execute(&command)
    }
}

/// A card's multicast groups. Clones name the same ones. Process context.
#[derive(Clone)]
pub struct Multicast(Arc<Mutex<Groups<Table>>>);

impl Multicast {
    /// Manages the table of a card that has just been initialised.
    pub fn new(commands: &Arc<Commands>) -> Result<Self> {
        let groups = Groups::new(Table(commands.clone()), ENTRIES)?;
        Arc::pin_init(new_mutex!(groups, "ib_mellanox::multicast"), GFP_KERNEL).map(Self)
    }

    pub(crate) fn attach(&self, gid: Gid, member: Member) -> Result {
        self.0.lock().attach(gid, member)
    }

    pub(crate) fn detach(&self, gid: Gid, qpn: Qpn) -> Result {
        self.0.lock().detach(gid, qpn)
    }
}
