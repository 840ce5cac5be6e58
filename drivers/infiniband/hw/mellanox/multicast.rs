// SPDX-License-Identifier: GPL-2.0

//! The hash table in which a card looks up the QPs of a multicast group.
//!
//! The first half of the table holds the heads of the chains, and the second half their other
//! links. The chains are kept here too, so no link that a card returns is ever followed. Each
//! change takes effect with one write, and a failed one leaves both copies as they were.

use crate::ids::{Id, Ids};
use ib_wire::{Gid, Qpn};
use kernel::{prelude::*, rbtree::RBTree};

mod table;

pub use table::{max_members, Multicast};

/// A QP that receives a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// The QP.
    pub qpn: Qpn,
    /// Whether the QP is spared its own packets.
    pub blocks_loopback: bool,
}

/// An entry of the table. An unused head is all zero.
#[derive(Clone, Copy, Default)]
pub struct Entry<'a> {
    /// The group.
    pub gid: Gid,
    /// The QPs that receive the group.
    pub members: &'a [Member],
    /// The index of the chain's next entry, or 0.
    pub next: u32,
}

/// A card's copy of the table.
pub trait Store {
    /// How many members an entry holds.
    fn max_members(&self) -> usize;

    /// Asks for the index of the head of `gid`'s chain.
    fn hash(&mut self, gid: Gid) -> Result<u32>;

    /// Replaces an entry.
    fn write(&mut self, index: u32, entry: Entry<'_>) -> Result;
}

/// The multicast groups of a card. Process context.
pub struct Groups<S> {
    store: S,
    heads: u32,
    links: Ids,
    chains: RBTree<u32, KVec<Group>>,
}

impl<S> Unpin for Groups<S> {}

struct Group {
    gid: Gid,
    members: KVec<Member>,
    /// Its place in the second half, unless it is the head.
    link: Option<Id>,
}

/// One chain, and the card that it is written to.
struct Chain<'a, S> {
    store: &'a mut S,
    head: u32,
    groups: &'a mut KVec<Group>,
}

impl<S: Store> Groups<S> {
    /// Manages an empty table of `entries`.
    pub fn new(store: S, entries: u32) -> Result<Self> {
        Ok(Self {
            store,
            heads: entries / 2,
            links: Ids::new(entries / 2..entries)?,
            chains: RBTree::new(),
        })
    }

    /// Adds a QP to a group that it is not in. Fails with `ENOMEM` if there is no room.
    pub fn attach(&mut self, gid: Gid, member: Member) -> Result {
        self.with_chain(gid, |chain, links| match chain.find(gid) {
            Some(at) => chain.add_member(at, member),
            None => chain.add_group(gid, member, links),
        })
    }

    /// Takes a QP out of a group, or fails with `EINVAL` if it is not in it.
    pub fn detach(&mut self, gid: Gid, qpn: Qpn) -> Result {
        self.with_chain(gid, |chain, _| {
            let at = chain.find(gid).ok_or(EINVAL)?;
            let members = &mut chain.groups[at].members;
            let leaving = members.iter().position(|member| member.qpn == qpn);
            let leaving = leaving.ok_or(EINVAL)?;
            let last = members.len() - 1;
            members.swap(leaving, last);
            match last {
                0 => chain.remove_group(at),
                _ => chain.remove_last_member(at),
            }
        })
    }

    fn with_chain(
        &mut self,
        gid: Gid,
        change: impl FnOnce(&mut Chain<'_, S>, &Ids) -> Result,
    ) -> Result {
        let head = self.store.hash(gid)?;
        if head >= self.heads {
            return Err(EIO);
        }
        if self.chains.get(&head).is_none() {
            self.chains
                .try_create_and_insert(head, KVec::new(), GFP_KERNEL)?;
        }
        let mut chain = Chain {
            store: &mut self.store,
            head,
            groups: self.chains.get_mut(&head).ok_or(EINVAL)?,
        };
        let outcome = change(&mut chain, &self.links);
        if chain.groups.is_empty() {
            self.chains.remove(&head);
        }
        outcome
    }
}

/// The entry of `groups[at]`, with `groups[next]` behind it.
fn entry(groups: &[Group], at: usize, next: usize) -> Entry<'_> {
    let next = groups.get(next).and_then(|group| group.link.as_ref());
    groups.get(at).map_or(Entry::default(), |group| Entry {
        gid: group.gid,
        members: &group.members,
        next: next.map_or(0, Id::get),
    })
}

impl<S: Store> Chain<'_, S> {
    fn find(&self, gid: Gid) -> Option<usize> {
        self.groups.iter().position(|group| group.gid == gid)
    }

    fn index(&self, at: usize) -> u32 {
        self.groups[at].link.as_ref().map_or(self.head, Id::get)
    }

    fn write(&mut self, at: usize, next: usize) -> Result {
        let index = self.index(at);
        self.store.write(index, entry(self.groups, at, next))
    }

    fn add_member(&mut self, at: usize, member: Member) -> Result {
        let members = &mut self.groups[at].members;
        if members.len() >= self.store.max_members() {
            return Err(ENOMEM);
        }
        members.push(member, GFP_KERNEL)?;
        self.write(at, at + 1).inspect_err(|_| {
            self.groups[at].members.pop();
        })
    }

    fn remove_last_member(&mut self, at: usize) -> Result {
        let index = self.index(at);
        let mut shorter = entry(self.groups, at, at + 1);
        shorter.members = &shorter.members[..shorter.members.len() - 1];
        self.store.write(index, shorter)?;
        self.groups[at].members.pop();
        Ok(())
    }

    fn add_group(&mut self, gid: Gid, member: Member, links: &Ids) -> Result {
        let at = self.groups.len();
        let group = Group {
            gid,
            members: KVec::from_elem(member, 1, GFP_KERNEL)?,
            link: (at > 0).then(|| links.take()).transpose()?,
        };
        self.groups.push(group, GFP_KERNEL)?;
        let mut outcome = self.write(at, at + 1);
        if at > 0 {
            outcome = outcome.and_then(|()| self.write(at - 1, at));
        }
        outcome.inspect_err(|_| drop(self.groups.pop()))
    }

    fn remove_group(&mut self, at: usize) -> Result {
        match at {
            // The second group, if any, becomes the head.
            0 => self.store.write(self.head, entry(self.groups, 1, 2)),
            _ => self.write(at - 1, at + 1),
        }?;
        let _ = self.groups.remove(at);
        if let Some(head) = self.groups.first_mut() {
            head.link = None;
        }
        Ok(())
    }
}
