// SPDX-License-Identifier: MIT OR Apache-2.0

//! An SRQ that is a linked list, with its count in a doorbell record.

use super::{
    Host,
    buffer::Buffer,
    queues::{Counter, ReceiveQueue},
    wqe::{END_OF_LIST, ReceiveRequest, UNIT, scatter_list},
};
use crate::{
    fields::Fields,
    rules::{Checked, require},
};

/// What links and completions call an entry.
#[derive(Clone, Copy)]
pub enum Naming {
    Index,
    /// Its address, given that of the first.
    Address(u32),
}

pub struct LinkedSrq {
    buffer: Buffer,
    size: u32,
    stride: u32,
    naming: Naming,
    counter: Counter,
    head: u32,
}

impl LinkedSrq {
    pub fn new(
        host: &Host,
        buffer: Buffer,
        size: u32,
        stride: u32,
        naming: Naming,
        record: u64,
    ) -> Checked<Self> {
        let srq = Self {
            buffer,
            size,
            stride,
            naming,
            counter: Counter::new(host, record)?,
            head: 0,
        };
        for index in 0..size {
            // The link to the next entry comes before the scatter list.
            let blank = srq.entry(host, index)?[UNIT..]
                .chunks(UNIT)
                .all(|segment| segment.be32(4) == END_OF_LIST);
            require!(
                blank,
                SrqList,
                "entry {index} of a new SRQ is not filled with the invalid key"
            );
        }
        Ok(srq)
    }

    fn entry(&self, host: &Host, index: u32) -> Checked<Vec<u8>> {
        let mut entry = vec![0; self.stride as usize];
        self.buffer
            .read(host, (index * self.stride).into(), &mut entry)?;
        Ok(entry)
    }
}

impl ReceiveQueue for LinkedSrq {
    fn posted(&self, host: &Host) -> Checked<u16> {
        self.counter.waiting_in_list(host, self.size)
    }

    /// The link is followed at once: after the completion, the entry is the driver's.
    fn take(&mut self, host: &Host) -> Checked<ReceiveRequest> {
        let index = self.head;
        let entry = self.entry(host, index)?;
        let (id, next) = match self.naming {
            Naming::Index => (index, entry.be16(2).into()),
            Naming::Address(first) => (
                first.wrapping_add(index * self.stride),
                entry.be32(0).wrapping_sub(first) / self.stride,
            ),
        };
        require!(
            next < self.size && next != index,
            SrqList,
            "entry {index} links to {next}"
        );
        self.head = next;
        self.counter.advance(1);
        Ok(ReceiveRequest {
            id,
            segments: scatter_list(&entry[UNIT..]),
        })
    }
}
