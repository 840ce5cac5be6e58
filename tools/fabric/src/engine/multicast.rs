// SPDX-License-Identifier: MIT OR Apache-2.0

//! The multicast group table: a hash table whose overflow chains the driver maintains.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    fields::Fields,
    link::Gid,
    rules::{Checked, fault, require},
};

/// So few that the handful of groups of one IPoIB interface already need the chains.
const BUCKETS_USED: u32 = 4;
const HEADER: usize = 32;

/// An entry in the driver's format.
struct Entry(Vec<u8>);

impl Entry {
    fn next(&self) -> u32 {
        self.0.be32(0) >> 6
    }

    fn gid(&self) -> Gid {
        self.0.array(16)
    }

    fn count(&self) -> usize {
        self.0.low24(4) as usize
    }
}

pub struct Groups {
    pub entry_size: usize,
    buckets: u32,
    capacity: u32,
    salt: u32,
    entries: BTreeMap<u32, Entry>,
}

impl Groups {
    pub fn new(entry_size: usize, buckets: u32, capacity: u32, salt: u32) -> Self {
        Self {
            entry_size,
            buckets,
            capacity,
            salt,
            entries: BTreeMap::new(),
        }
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
        let entry = Entry(bytes[..self.entry_size].to_vec());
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

    /// The member words of a group: a QPN below flags that depend on the card.
    pub fn members(&self, gid: &Gid) -> impl Iterator<Item = u32> {
        let next = |entry: &&Entry| {
            self.entries
                .get(&entry.next())
                .filter(|_| entry.next() != 0)
        };
        let mut chain = std::iter::successors(self.entries.get(&self.hash(gid)), next);
        let group = chain.find(|entry| entry.gid() == *gid);
        group.into_iter().flat_map(|entry| {
            entry.0[HEADER..]
                .chunks(4)
                .take(entry.count())
                .map(|word| word.be32(0))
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
        if head.count() == 0 {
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
                Some(linked) if next >= self.buckets && linked.count() > 0 => entry = linked,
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
