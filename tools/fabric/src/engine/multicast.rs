// SPDX-License-Identifier: MIT OR Apache-2.0

//! The multicast group table: a hash table whose overflow chains the driver maintains.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, tables::Table};
use crate::{
    fields::{Fields, MASK_24, bit},
    link::Gid,
    rules::{Checked, fault, require},
};

/// So few that the handful of groups of one IPoIB interface already need the chains.
const BUCKETS_USED: u32 = 4;
const HEADER: usize = 32;

/// How an entry says which of its member words count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Members {
    /// By a count in its header. An entry without members is free.
    Counted,
    /// By the top bit of each. An entry is free once its GID is zero.
    Flagged,
}

/// An entry in the driver's format.
struct Entry(Vec<u8>, Members);

impl Entry {
    fn next(&self) -> u32 {
        self.0.be32(0) >> 6
    }

    fn gid(&self) -> Gid {
        self.0.array(16)
    }

    fn count(&self) -> usize {
        match self.1 {
            Members::Counted => self.0.low24(4) as usize,
            Members::Flagged => self.0[HEADER..]
                .chunks(4)
                .take_while(|word| bit(word[0], 7))
                .count(),
        }
    }

    /// ConnectX keeps the groups of other protocols in the same table.
    fn is_for_infiniband(&self) -> bool {
        self.1 == Members::Flagged || self.0[4] >> 6 == 0
    }

    fn in_use(&self) -> bool {
        match self.1 {
            Members::Counted => self.count() > 0,
            Members::Flagged => self.gid() != [0; 16],
        }
    }
}

pub struct Groups {
    format: Members,
    entry_size: usize,
    buckets: u32,
    capacity: u32,
    salt: u32,
    entries: BTreeMap<u32, Entry>,
}

impl Groups {
    pub fn new(host: &mut Host, format: Members, table: Table, buckets: u64) -> Checked<Self> {
        let Table {
            entry_size,
            entries,
            ..
        } = table;
        require!(
            entry_size >= 64 && buckets.is_power_of_two() && buckets <= entries,
            InitHca,
            "{buckets} buckets in {entries} groups of {entry_size} bytes"
        );
        Ok(Self {
            format,
            entry_size: entry_size as usize,
            buckets: buckets as u32,
            capacity: entries as u32,
            salt: host.random.u32(..) | 1,
            entries: BTreeMap::new(),
        })
    }

    pub fn hash(&self, gid: &Gid) -> u32 {
        let choice = crc32fast::hash(gid) % BUCKETS_USED;
        self.salt.wrapping_mul(choice + 1) % self.buckets
    }

    pub fn read(&self, index: u32) -> Checked<Vec<u8>> {
        self.check_index(index)?;
        Ok(self
            .entries
            .get(&index)
            .map_or_else(|| vec![0; self.entry_size], |entry| entry.0.clone()))
    }

    /// Stores an entry. Packets arrive between commands, so each write must leave sound chains.
    pub fn write(&mut self, index: u32, bytes: &[u8]) -> Checked {
        self.check_index(index)?;
        let entry = Entry(bytes[..self.entry_size].to_vec(), self.format);
        require!(
            entry.count() <= (self.entry_size - HEADER) / 4,
            MulticastChain,
            "entry {index} has {} members",
            entry.count()
        );
        let old = self.entries.insert(index, entry);
        let outcome = self
            .entries
            .range(..self.buckets)
            .try_for_each(|(&bucket, head)| self.check_chain(bucket, head));
        if outcome.is_err() {
            self.entries.remove(&index);
            self.entries.extend(old.map(|old| (index, old)));
        }
        outcome
    }

    /// The member words of a group: a QPN, below flags if they are counted.
    pub fn members(&self, gid: &Gid) -> impl Iterator<Item = u32> {
        let next = |entry: &&Entry| {
            self.entries
                .get(&entry.next())
                .filter(|_| entry.next() != 0)
        };
        let mut chain = std::iter::successors(self.entries.get(&self.hash(gid)), next);
        let group = chain.find(|entry| entry.gid() == *gid && entry.is_for_infiniband());
        group.into_iter().flat_map(|entry| {
            let mask = if entry.1 == Members::Flagged {
                MASK_24
            } else {
                u32::MAX
            };
            entry.0[HEADER..]
                .chunks(4)
                .take(entry.count())
                .map(move |word| word.be32(0) & mask)
        })
    }

    fn check_index(&self, index: u32) -> Checked {
        require!(
            index < self.capacity,
            ReservedIndex,
            "multicast entry {index} is beyond the table"
        );
        Ok(())
    }

    fn check_chain(&self, bucket: u32, head: &Entry) -> Checked {
        if !head.in_use() {
            require!(
                head.next() == 0,
                MulticastChain,
                "empty bucket {bucket} has a chain"
            );
            return Ok(());
        }
        let mut seen = BTreeSet::new();
        let mut entry = head;
        loop {
            require!(
                self.hash(&entry.gid()) == bucket,
                MulticastChain,
                "bucket {bucket} holds a group with another hash"
            );
            require!(
                seen.insert(entry.gid()),
                MulticastChain,
                "bucket {bucket} holds a group twice"
            );
            let next = entry.next();
            match self.entries.get(&next) {
                _ if next == 0 => return Ok(()),
                Some(linked) if next >= self.buckets && linked.in_use() => entry = linked,
                _ => {
                    return Err(fault!(
                        MulticastChain,
                        "bucket {bucket} links to {next}, which is no overflow entry in use"
                    ));
                }
            }
        }
    }
}
