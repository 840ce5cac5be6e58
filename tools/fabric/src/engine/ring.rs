// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ring of an EQ or CQ.

use super::{Host, buffer::Buffer};
use crate::{
    fields::{Fields, distance24},
    rules::{Checked, require},
};

const OWNER: u8 = 0x80;
pub const ENTRY: u64 = 32;

/// How the driver tells which entries are its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ownership {
    /// The owner bit equals the parity of the lap that the driver is on.
    Parity,
    /// The card clears the owner bit, and the driver sets it again.
    HandedBack,
}

pub struct EntryRing {
    buffer: Buffer,
    pub size: u32,
    /// How many entries may be unconsumed.
    pub capacity: u32,
    entry_size: u64,
    pub producer: u32,
    ownership: Ownership,
}

impl EntryRing {
    /// Drivers pass zeroed memory, in which every entry would look valid, so this marks them all as
    /// not yet written.
    pub fn by_parity(
        host: &Host,
        buffer: Buffer,
        size: u32,
        entry_size: u64,
        producer: u32,
    ) -> Checked<Self> {
        let ring = Self {
            buffer,
            size,
            capacity: size,
            entry_size,
            producer,
            ownership: Ownership::Parity,
        };
        for index in (0..ring.size).map(|ahead| producer.wrapping_add(ahead)) {
            host.memory.release(
                ring.payload(host, index)? + 28,
                (ring.owner(index) ^ OWNER).into(),
            )?;
        }
        Ok(ring)
    }

    /// The driver must have marked every entry as the card's.
    pub fn handed_back(host: &Host, buffer: Buffer, size: u32, capacity: u32) -> Checked<Self> {
        let ring = Self {
            buffer,
            size,
            capacity,
            entry_size: ENTRY,
            producer: 0,
            ownership: Ownership::HandedBack,
        };
        ring.check_handed_back(host, 0, size)?;
        Ok(ring)
    }

    /// Checks that `count` entries from `first` on are the card's.
    pub fn check_handed_back(&self, host: &Host, first: u32, count: u32) -> Checked {
        if self.ownership == Ownership::Parity {
            return Ok(());
        }
        for index in (0..count).map(|ahead| first.wrapping_add(ahead)) {
            let last_word = host.memory.acquire(self.payload(host, index)? + 28)?;
            require!(
                last_word & u32::from(OWNER) != 0,
                EntryOwner,
                "entry {} is not marked as the card's",
                index % self.size
            );
        }
        Ok(())
    }

    /// The owner bit of an entry that is the driver's.
    fn owner(&self, index: u32) -> u8 {
        if self.ownership == Ownership::Parity && index & self.size != 0 {
            OWNER
        } else {
            0
        }
    }

    fn slot(&self, index: u32) -> u64 {
        u64::from(index & (self.size - 1)) * self.entry_size
    }

    /// A 64-byte entry has its contents in its second half.
    fn payload(&self, host: &Host, index: u32) -> Checked<u64> {
        Ok(self
            .buffer
            .locate(host, self.slot(index) + self.entry_size - ENTRY)?
            .0)
    }

    /// The entries that the driver has yet to consume, by the index that it published.
    pub fn unconsumed(&self, consumer: u32) -> Checked<u32> {
        let count = distance24(self.producer, consumer);
        require!(
            count <= self.size,
            ConsumerIndex,
            "consumer index {consumer:#x} with the producer at {:#x}",
            self.producer
        );
        Ok(count)
    }

    /// Writes an entry, the word with the owner bit last.
    pub fn push(&mut self, host: &mut Host, mut entry: [u8; 32]) -> Checked {
        self.check_handed_back(host, self.producer, 1)?;
        if self.entry_size == 64 {
            let unused: [u8; 32] = host.junk();
            host.memory.write(
                self.buffer.locate(host, self.slot(self.producer))?.0,
                &unused,
            )?;
        }
        let address = self.payload(host, self.producer)?;
        entry[31] = entry[31] & !OWNER | self.owner(self.producer);
        host.memory.write(address, &entry[..28])?;
        host.memory.release(address + 28, entry.be32(28))?;
        self.producer = self.producer.wrapping_add(1);
        Ok(())
    }
}
