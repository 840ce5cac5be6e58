// SPDX-License-Identifier: GPL-2.0

//! The entries of the multicast table.

use crate::{context::flag, profile::MULTICAST_ENTRIES};
use ib_mellanox::{
    command::{Commands, Immediate, Request},
    commands, layout,
    layout::Layout,
    multicast::{Entry, Groups, Member, Store},
};
use ib_wire::{Gid, Qpn};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

pub(crate) const ENTRY_SIZE: u16 = RawEntry::LEN as u16;

const MAX_MEMBERS: usize = 248;
const BLOCK_LOOPBACK: u32 = 1 << 30;

layout! {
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

struct Table(Arc<Commands>);

impl Store for Table {
    const MAX_MEMBERS: usize = MAX_MEMBERS;

    fn hash(&mut self, gid: Gid) -> Result<u32> {
        Ok((self.0.execute(&Hash { gid })?.0 as u16).into())
    }

    fn write(&mut self, index: u32, entry: Entry<'_>) -> Result {
        let mut command = Write {
            index,
            entry: RawEntry {
                next: entry.next << 6,
                count: entry.members.len() as u32,
                gid: entry.gid.0,
                members: [0; MAX_MEMBERS],
            },
        };
        for (raw, member) in command.entry.members.iter_mut().zip(entry.members) {
            *raw = member.qpn.get() | flag(member.blocks_loopback, BLOCK_LOOPBACK);
        }
        self.0.execute(&command)
    }
}

/// A card's multicast groups. Process context.
pub(crate) struct Multicast(Pin<KBox<Mutex<Groups<Table>>>>);

impl Multicast {
    pub(crate) fn new(commands: &Arc<Commands>) -> Result<Self> {
        let groups = Groups::new(Table(commands.clone()), MULTICAST_ENTRIES)?;
        KBox::pin_init(new_mutex!(groups, "mlx4::multicast"), GFP_KERNEL).map(Self)
    }

    pub(crate) fn attach(&self, gid: Gid, member: Member) -> Result {
        self.0.lock().attach(gid, member)
    }

    pub(crate) fn detach(&self, gid: Gid, qpn: Qpn) -> Result {
        self.0.lock().detach(gid, qpn)
    }
}
