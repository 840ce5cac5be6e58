// SPDX-License-Identifier: MIT OR Apache-2.0

//! Buffers that the card reaches through the MTT table, and the rings of EQs and CQs in them.

use std::ops::Range;

use super::{
    layout::Layout,
    profile::{LOG_MAX_ENTRIES, MTT_ENTRY},
};
use crate::{
    engine::Host,
    fields::{Fields, distance24},
    rules::{Checked, require},
};

const OWNER: u8 = 0x80;

/// Every access reads the MTT entry anew, so that one that is freed early is noticed.
#[derive(Clone)]
pub struct Buffer {
    /// The ICM of its entries.
    pub mtts: Range<u64>,
    page_shift: u32,
    first_byte: u64,
}

impl Buffer {
    pub fn new(
        host: &Host,
        layout: &Layout,
        mtt_offset: u64,
        page_shift: u32,
        first_byte: u64,
        length: u64,
    ) -> Checked<Self> {
        let pages = first_byte.saturating_add(length).div_ceil(1 << page_shift);
        let buffer = Self {
            mtts: layout.mtts(mtt_offset, pages)?,
            page_shift,
            first_byte,
        };
        (0..pages).try_for_each(|page| buffer.page(host, page).map(drop))?;
        Ok(buffer)
    }

    /// From the eight bytes in which every kind of queue context gives its page size and MTTs.
    pub fn for_queue(
        host: &Host,
        layout: &Layout,
        field: [u8; 8],
        first_byte: u64,
        length: u64,
    ) -> Checked<Self> {
        let page_shift = u32::from(field[0] & 0x3f) + 12;
        require!(
            page_shift < 32,
            QueueGeometry,
            "pages of 2^{page_shift} bytes"
        );
        Self::new(
            host,
            layout,
            field.be64(0) & 0xff_ffff_ffff,
            page_shift,
            first_byte,
            length,
        )
    }

    fn page(&self, host: &Host, page: u64) -> Checked<u64> {
        let entry = host.icm.translate(self.mtts.start + page * MTT_ENTRY)?;
        let entry = u64::from_be_bytes(host.memory.array(entry)?);
        require!(
            entry & 1 != 0,
            MttPresent,
            "page {page} of a buffer is not present"
        );
        Ok(entry & !7)
    }

    /// The bus address of a byte, and how many more follow it in its page.
    pub fn locate(&self, host: &Host, offset: u64) -> Checked<(u64, u64)> {
        let offset = self.first_byte + offset;
        let within = offset & ((1 << self.page_shift) - 1);
        Ok((
            self.page(host, offset >> self.page_shift)?
                .wrapping_add(within),
            (1 << self.page_shift) - within,
        ))
    }

    /// Calls `access` with the bus address of each contiguous part of a span, and its place in it.
    pub fn for_each_part(
        &self,
        host: &Host,
        offset: u64,
        length: usize,
        mut access: impl FnMut(u64, Range<usize>) -> Checked,
    ) -> Checked {
        let mut done = 0;
        while done < length {
            let (address, room) = self.locate(host, offset + done as u64)?;
            let end = length.min(done + room as usize);
            access(address, done..end)?;
            done = end;
        }
        Ok(())
    }

    pub fn read(&self, host: &Host, offset: u64, data: &mut [u8]) -> Checked {
        self.for_each_part(host, offset, data.len(), |address, part| {
            host.memory.read(address, &mut data[part])
        })
    }

    pub fn acquire(&self, host: &Host, offset: u64) -> Checked<u32> {
        host.memory.acquire(self.locate(host, offset)?.0)
    }
}

/// The ring of an EQ or CQ. An entry is the driver's once its owner bit equals the parity of the
/// lap that the driver is on.
pub struct EntryRing {
    pub buffer: Buffer,
    pub size: u32,
    entry_size: u64,
    pub producer: u32,
}

impl EntryRing {
    /// From an EQ or CQ context, which agree in these fields. Drivers pass zeroed memory, in which
    /// every entry would look valid, so this marks them all as not yet written.
    pub fn new(
        host: &Host,
        layout: &Layout,
        context: &[u8; 64],
        entry_size: u64,
        producer: u32,
    ) -> Checked<Self> {
        let log_size = context[12] & 0x1f;
        require!(
            log_size <= LOG_MAX_ENTRIES,
            QueueGeometry,
            "a ring of 2^{log_size} entries"
        );
        let first_byte = (context.be16(10) & 0xfe0).into();
        let buffer = Buffer::for_queue(
            host,
            layout,
            context.array(24),
            first_byte,
            entry_size << log_size,
        )?;
        let ring = Self {
            buffer,
            size: 1 << log_size,
            entry_size,
            producer,
        };
        for index in (0..ring.size).map(|ahead| producer.wrapping_add(ahead)) {
            host.memory.release(
                ring.payload(host, index)? + 28,
                (ring.owner(index) ^ OWNER).into(),
            )?;
        }
        Ok(ring)
    }

    fn owner(&self, index: u32) -> u8 {
        if index & self.size == 0 { 0 } else { OWNER }
    }

    fn slot(&self, index: u32) -> u64 {
        u64::from(index & (self.size - 1)) * self.entry_size
    }

    /// A 64-byte entry has its contents in its second half.
    fn payload(&self, host: &Host, index: u32) -> Checked<u64> {
        Ok(self
            .buffer
            .locate(host, self.slot(index) + self.entry_size - 32)?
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
