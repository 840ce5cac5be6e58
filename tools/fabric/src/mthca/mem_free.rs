// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work queues in mem-free mode: rings of linked WQEs, counted in doorbell records.

use std::collections::VecDeque;

use super::{
    address,
    descriptor::{Descriptor, Sender, WqeMemory},
    profile::LOG_MAX_WQES,
};
use crate::{
    engine::{
        Host,
        queues::{Counter, ReceiveQueue, SendQueue, SendWqe},
        regions::Regions,
        wqe::{AddressVector, ReceiveRequest, UNIT, scatter_list},
    },
    fields::Fields,
    rules::{Checked, fault, require},
};

/// Where a work queue's slots are.
#[derive(Clone, Copy)]
pub struct Shape {
    base: u32,
    size: u32,
    stride: u32,
}

impl Shape {
    pub fn parse(field: u8, base: u32, max_stride: u32) -> Checked<Self> {
        let (log_size, stride) = ((field >> 3) & 0xf, 16 << (field & 7));
        require!(
            log_size <= LOG_MAX_WQES && (64..=max_stride).contains(&stride) && base % stride == 0,
            QueueGeometry,
            "2^{log_size} WQEs of {stride} bytes at {base:#x}"
        );
        Ok(Self {
            base,
            size: 1 << log_size,
            stride,
        })
    }

    /// A queue of no WQEs cannot be told from one of one, and takes no room.
    pub fn overlaps(self, other: Self) -> bool {
        let starts_in = |a: Self, b: Self| a.base.wrapping_sub(b.base) < b.size * b.stride;
        self.size > 1 && other.size > 1 && (starts_in(self, other) || starts_in(other, self))
    }

    fn slot(self, count: u16) -> u32 {
        self.base
            .wrapping_add(u32::from(count) % self.size * self.stride)
    }

    fn units(self) -> u32 {
        self.stride / UNIT as u32
    }
}

pub struct SendRing {
    sender: Sender,
    shape: Shape,
    /// Counts what doorbells have announced.
    counter: Counter,
    pending: VecDeque<Descriptor>,
}

impl SendRing {
    pub fn new(sender: Sender, shape: Shape, counter: Counter) -> Self {
        Self {
            sender,
            shape,
            counter,
            pending: VecDeque::new(),
        }
    }
}

impl SendQueue for SendRing {
    fn ring(&mut self, host: &Host, _: &Regions, doorbell: u64) -> Checked {
        let (count, head) = ((doorbell >> 56) as u16, (doorbell >> 40) as u16);
        let Self { shape, counter, .. } = self;
        require!(count > 0, DoorbellFormat, "it announces no WQEs, or 256");
        require!(
            head == counter.taken,
            SendCounter,
            "the doorbell counts on from {head:#x}, not {:#x}",
            counter.taken
        );
        // The doorbell is posted, so the record may be further on by now.
        let recorded = counter.waiting(host)?;
        require!(
            count <= recorded && self.pending.len() + usize::from(recorded) <= shape.size as usize,
            SendCounter,
            "the doorbell adds {count} WQEs and the record {recorded}, to {} in a queue of {}",
            self.pending.len(),
            shape.size
        );
        counter.advance(count);
        for position in 0..count {
            let index = head.wrapping_add(position);
            let link = self
                .sender
                .memory
                .link(host, shape.slot(index.wrapping_sub(1)))?;
            let address = shape.slot(index);
            let wqe = match position {
                0 => Descriptor::announced(doorbell, address)?,
                _ => Descriptor {
                    address,
                    ..link.next
                },
            };
            link.check_leads_to(wqe)?;
            require!(
                (1..=shape.units()).contains(&wqe.units),
                ChainLink,
                "{wqe} does not fit its slot"
            );
            self.pending.push_back(wqe);
        }
        Ok(())
    }

    fn fetch(&mut self, host: &mut Host) -> Checked<Option<SendWqe>> {
        Ok(self
            .pending
            .pop_front()
            .map(|wqe| self.sender.fetch(host, wqe)))
    }

    fn address(&self, host: &mut Host, _: &Regions, segment: &[u8]) -> Checked<AddressVector> {
        address::parse(host, segment, self.sender.static_rates)
    }
}

pub struct ReceiveRing {
    memory: WqeMemory,
    shape: Shape,
    counter: Counter,
    /// Whether every scatter entry had a key at the start.
    filled: bool,
}

impl ReceiveRing {
    pub fn new(
        host: &mut Host,
        memory: WqeMemory,
        shape: Shape,
        counter: Counter,
    ) -> Checked<Self> {
        let mut filled = true;
        for index in (0..shape.size as u16).filter(|_| shape.size > 1) {
            let next = memory.link(host, shape.slot(index))?.next;
            require!(
                next.address == shape.slot(index + 1) && (1..=shape.units()).contains(&next.units),
                ChainLink,
                "receive slot {index} links to {next}"
            );
            // A QP that has been reset still has the keys of its earlier requests.
            let slot = memory.read(host, shape.slot(index), shape.units())?;
            filled &= slot[UNIT..].chunks(UNIT).all(|entry| entry.be32(4) != 0);
        }
        if !filled {
            host.ledger.report(fault!(
                ReceiveFill,
                "a new receive queue is not filled with the invalid key"
            ));
        }
        Ok(Self {
            memory,
            shape,
            counter,
            filled,
        })
    }
}

impl ReceiveQueue for ReceiveRing {
    fn posted(&self, host: &Host) -> Checked<u16> {
        self.counter.waiting_in_ring(host, self.shape.size)
    }

    fn take(&mut self, host: &Host) -> Checked<ReceiveRequest> {
        let id = self.shape.slot(self.counter.advance(1));
        let slot = self.memory.read(host, id, self.shape.units())?;
        let mut entries = &slot[UNIT..];
        // That has been reported. iPXE, which leaves its last entry blank, works on real cards.
        if !self.filled {
            let keyed = entries.chunks(UNIT).take_while(|entry| entry.be32(4) != 0);
            entries = &entries[..keyed.count() * UNIT];
        }
        Ok(ReceiveRequest {
            id,
            segments: scatter_list(entries),
        })
    }
}
