// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work queues, as the engine sees them. How requests get into one is up to the card.

use std::time::Instant;

use super::{
    Host,
    buffer::Footprint,
    regions::Regions,
    wqe::{AddressVector, ReceiveRequest, SendRequest},
};
use crate::rules::{Checked, fault, require};

pub struct SendWqe {
    /// What its completion calls it.
    pub id: u32,
    /// Whether a doorbell announced it, on a card whose error completions count doorbells.
    pub opens_chain: bool,
    /// One that is only flushed may be malformed.
    pub request: Checked<SendRequest>,
}

pub trait SendQueue: Send {
    /// Checks what has to be in place by the time that the QP leaves INIT.
    fn check_prepared(&self, _host: &Host) -> Checked {
        Ok(())
    }

    /// Takes note of what a doorbell announces.
    fn ring(&mut self, _host: &Host, _regions: &Regions, _doorbell: u64) -> Checked {
        Ok(())
    }

    /// When the next request is to be executed, if it has to wait.
    fn due(&self) -> Option<Instant> {
        None
    }

    fn fetch(&mut self, host: &mut Host) -> Checked<Option<SendWqe>>;

    /// The address vector of the request just fetched, from its datagram segment.
    fn address(&self, host: &mut Host, regions: &Regions, segment: &[u8])
    -> Checked<AddressVector>;

    /// Drops the requests that the error completion of the one just fetched also stands for.
    /// Returns how many doorbells they took, or `None` if each request gets its own completion.
    fn abandon_chain(&mut self) -> Option<u16> {
        None
    }
}

/// The send queue of a QP that only answers, whose memory the card never reads.
pub struct NoSends;

impl SendQueue for NoSends {
    fn ring(&mut self, _: &Host, _: &Regions, _: u64) -> Checked {
        Err(fault!(DoorbellTarget, "it has no send queue"))
    }

    fn fetch(&mut self, _: &mut Host) -> Checked<Option<SendWqe>> {
        Ok(None)
    }

    fn address(&self, _: &mut Host, _: &Regions, _: &[u8]) -> Checked<AddressVector> {
        Err(fault!(WqeFormat, "it sends no datagrams"))
    }
}

pub trait ReceiveQueue: Send {
    /// Takes note of what a doorbell announces.
    fn ring(&mut self, _host: &Host, _doorbell: u64) -> Checked {
        Err(fault!(RegisterMap, "this card has no receive doorbell"))
    }

    fn posted(&self, host: &Host) -> Checked<u16>;

    /// Takes the next request, of which there must be one.
    fn take(&mut self, host: &Host) -> Checked<ReceiveRequest>;

    /// As [`SendQueue::abandon_chain`], with 0 for `None`.
    fn abandon_chain(&mut self) -> u16 {
        0
    }
}

/// The count of requests that a driver keeps in host memory, and how many the card has taken.
pub struct Counter {
    record: u64,
    pub taken: u16,
}

impl Counter {
    pub fn new(host: &Host, record: u64) -> Checked<Self> {
        let count = host.memory.acquire(record)?;
        require!(
            count == 0,
            RecordReset,
            "the record of a new queue holds {count:#x}"
        );
        Ok(Self { record, taken: 0 })
    }

    pub fn waiting(&self, host: &Host) -> Checked<u16> {
        Ok((host.memory.acquire(self.record)? as u16).wrapping_sub(self.taken))
    }

    /// The requests in a QP's own receive queue of `size` slots.
    pub fn waiting_in_ring(&self, host: &Host, size: u32) -> Checked<u16> {
        let posted = self.waiting(host)?;
        require!(
            u32::from(posted) <= size,
            ReceiveCounter,
            "{posted} requests in a queue of {size}"
        );
        Ok(posted)
    }

    /// The requests in an SRQ of `size` entries.
    pub fn waiting_in_list(&self, host: &Host, size: u32) -> Checked<u16> {
        let posted = self.waiting(host)?;
        require!(
            u32::from(posted) < size,
            SrqList,
            "{posted} requests leave no spare entry in an SRQ of {size}"
        );
        Ok(posted)
    }

    /// Returns the count before.
    pub fn advance(&mut self, by: u16) -> u16 {
        let before = self.taken;
        self.taken = before.wrapping_add(by);
        before
    }
}

/// What an SRQ needs to take requests from XRC QPs, which have neither it nor its CQ.
#[derive(Clone, Copy)]
pub struct XrcBinding {
    pub domain: u16,
    pub cqn: u32,
}

/// A shared receive queue.
pub struct Srq {
    pub queue: Box<dyn ReceiveQueue>,
    pub footprint: Footprint,
    pub pd: u32,
    pub xrc: Option<XrcBinding>,
    pub doorbell_page: Option<u32>,
    /// An event is raised, once, when fewer requests than this are left.
    pub limit: u16,
    pub consumed: u16,
    pub context: [u8; 64],
}

impl Srq {
    /// Whether the queue has just run below its limit.
    pub fn crossed_limit(&mut self, host: &Host) -> bool {
        let crossed = self.limit != 0
            && self
                .queue
                .posted(host)
                .is_ok_and(|posted| posted < self.limit);
        if crossed {
            self.limit = 0;
        }
        crossed
    }
}
