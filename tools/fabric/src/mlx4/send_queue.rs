// SPDX-License-Identifier: MIT OR Apache-2.0

//! A send queue: a ring of WQEs, each of which is handed over by its owner bit.

use super::{keys, profile::STATIC_RATES, qp::Shape};
use crate::{
    engine::{
        Host,
        buffer::Buffer,
        queues::{SendQueue, SendWqe},
        regions::Regions,
        wqe::{AddressVector, OPCODE_SEND_WITH_INVALIDATE, SendRequest, UNIT},
    },
    fields::{Fields, bit},
    rules::{Checked, Fault, fault, require},
};

/// How far the card may read ahead of the WQE that it is on, and in what pieces.
const PREFETCH: u32 = 2048;
const CHUNK: u32 = 64;
const STAMP: u32 = 0xffff_ffff;
/// The size field of a WQE, in units. It cannot hold the size of a 1,024-byte slot.
const SIZE_MASK: u8 = 0x3f;
/// The code of 2.5 Gb/s, from which those of the other rates count on.
const SLOWEST_RATE: u8 = 7;

pub struct SendRing {
    qpn: u32,
    buffer: Buffer,
    sq: Shape,
    prefetches: bool,
    is_kernels: bool,
    sent: u32,
    stamps_checked: u32,
}

fn parse(mut slot: Vec<u8>) -> Checked<SendRequest> {
    let size = usize::from(slot[7] & SIZE_MASK) * UNIT;
    require!(
        (UNIT..=slot.len()).contains(&size),
        WqeFormat,
        "a WQE of {size} bytes in a slot of {}",
        slot.len()
    );
    slot.truncate(size);
    let (opcode, fenced) = (slot[3] & 0x1f, bit(slot[7], 6));
    let invalidate = (opcode == OPCODE_SEND_WITH_INVALIDATE).then(|| slot.be32(12));
    let mut request = SendRequest::new(slot, opcode);
    request.invalidate = invalidate;
    request.key_change = keys::parse(&mut request)?;
    request.fenced = fenced;
    request.force_loopback = request.flag(0);
    request.signalled = request.flag(2) && request.flag(3);
    request.chunked = true;
    Ok(request)
}

pub fn check_static_rate(rate: u8) -> Checked {
    require!(
        rate == 0 || rate < 16 && bit(STATIC_RATES, rate.into()),
        AddressVector,
        "static rate code {rate}"
    );
    Ok(())
}

impl SendRing {
    pub fn new(
        qpn: u32,
        buffer: Buffer,
        sq: Shape,
        prefetches: bool,
        is_kernels: bool,
    ) -> Checked<Self> {
        let ring = Self {
            qpn,
            buffer,
            sq,
            prefetches,
            is_kernels,
            sent: 0,
            stamps_checked: 0,
        };
        require!(
            !prefetches || sq.size > ring.headroom(),
            SendHeadroom,
            "{} WQEs are no more than the headroom",
            sq.size
        );
        Ok(ring)
    }

    /// The slots that the driver must leave free: the prefetch window and one more.
    fn headroom(&self) -> u32 {
        PREFETCH / self.sq.stride + 1
    }

    /// Whether the driver has handed over the send WQE with this count.
    fn is_published(&self, host: &Host, index: u32) -> Checked<bool> {
        Ok(bit(self.buffer.acquire(host, self.sq.slot(index))?, 31) == (index & self.sq.size != 0))
    }

    /// How much of a slot has to be stamped. Linux and rdma-core stamp as far as its size field
    /// says, and so the longest slots only as far as their last WQE went.
    fn stamped_length(&self, host: &Host, index: u32) -> Checked<u32> {
        if self.sq.stride / UNIT as u32 <= SIZE_MASK.into() {
            return Ok(self.sq.stride);
        }
        let units = self.buffer.acquire(host, self.sq.slot(index) + 4)? & u32::from(SIZE_MASK);
        Ok(units * UNIT as u32)
    }

    fn is_stamped(&self, host: &Host, index: u32) -> Checked<bool> {
        for chunk in (CHUNK..self.stamped_length(host, index)?)
            .step_by(CHUNK as usize)
            .filter(|_| self.prefetches)
        {
            if self
                .buffer
                .acquire(host, self.sq.slot(index) + u64::from(chunk))?
                != STAMP
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Checks the window behind the last WQE of a drained queue. The driver may be writing the
    /// next slot as this runs, and those after it only once that one is published.
    fn check_stamps(&mut self, host: &Host) -> Checked {
        let window = self.headroom() - 1;
        let checked = self.stamps_checked.wrapping_sub(self.sent);
        let first = if checked <= window { checked.max(1) } else { 1 };
        self.stamps_checked = self.sent.wrapping_add(window);
        for index in (first..window).map(|ahead| self.sent.wrapping_add(ahead)) {
            let sound = self.is_stamped(host, index)? || self.is_published(host, self.sent)?;
            require!(
                sound,
                SendStamp,
                "slot {} is not stamped ahead of WQE {:#x}",
                index % self.sq.size,
                self.sent
            );
        }
        Ok(())
    }

    fn blame(&self, fault: Fault) -> Fault {
        fault.during(format_args!("QP {:#x}", self.qpn))
    }
}

impl SendQueue for SendRing {
    fn check_prepared(&self, host: &Host) -> Checked {
        for index in 0..self.sq.size {
            require!(
                !self.is_published(host, index)?,
                SendQueueInit,
                "slot {index} lacks its owner bit"
            );
            require!(
                self.is_stamped(host, index)?,
                SendQueueInit,
                "slot {index} is not stamped"
            );
        }
        Ok(())
    }

    /// Reads the next send WQE, if its owner bit says that there is one. Doorbells are not counted.
    fn fetch(&mut self, host: &mut Host) -> Checked<Option<SendWqe>> {
        if !self.is_published(host, self.sent)? {
            let outcome = self.check_stamps(host);
            host.ledger
                .check(outcome.map_err(|fault| self.blame(fault)));
            return Ok(None);
        }
        if self.prefetches
            && self.is_published(host, self.sent.wrapping_add(self.sq.size - self.headroom()))?
        {
            host.ledger.report(self.blame(fault!(
                SendHeadroom,
                "fewer than {} slots are free",
                self.headroom()
            )));
        }
        let mut slot = vec![0; self.sq.stride as usize];
        self.buffer.read(host, self.sq.slot(self.sent), &mut slot)?;
        let id = self.sent;
        self.sent = id.wrapping_add(1);
        Ok(Some(SendWqe {
            id,
            opens_chain: false,
            request: parse(slot),
        }))
    }

    fn address(&self, _: &mut Host, _: &Regions, segment: &[u8]) -> Checked<AddressVector> {
        // rdma-core's provider passes on any rate, where the kernel picks one that the card has.
        if self.is_kernels || segment[10] < SLOWEST_RATE {
            check_static_rate(segment[10])?;
        }
        Ok(AddressVector {
            force_loopback: bit(segment[0], 7),
            ..AddressVector::parse(segment)
        })
    }
}
