// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work queues in Tavor mode. The card knows neither their size nor their stride: a doorbell gives
//! it a WQE, and it follows the links from there.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    address::{self, VECTOR_SIZE},
    descriptor::{Descriptor, Sender, WqeMemory},
    profile::LOG_MAX_WQES,
};
use crate::{
    engine::{
        Host,
        qp::Service,
        queues::{ReceiveQueue, SendQueue, SendWqe},
        regions::{Domain, Regions, Segment},
        wqe::{AddressVector, ReceiveRequest, UNIT, scatter_list},
    },
    fields::Fields,
    rules::{Checked, require},
};

/// How long a datagram waits after its doorbell, so that a driver has time to show that it does not
/// keep the address vector until the completion.
const FETCH_DELAY: Duration = Duration::from_micros(500);
const MAX_PENDING: usize = 1 << LOG_MAX_WQES;
/// What a link to a receive WQE has in place of an opcode.
const RECEIVE: u8 = 1;

/// Checks the link from the last WQE of the previous doorbell to the first of `chain`.
///
/// Doorbells are posted. If the driver has since gone round the queue, it has cleared that link.
fn check_junction(
    host: &Host,
    memory: &WqeMemory,
    previous: Option<u32>,
    chain: &[Descriptor],
) -> Checked {
    let (Some(previous), Some(&first), Some(last)) = (previous, chain.first(), chain.last()) else {
        return Ok(());
    };
    let link = memory.link(host, previous)?;
    let reused = chain[1..].iter().any(|wqe| wqe.address == previous);
    if link.next.units == 0 && (reused || memory.link(host, last.address)?.next.units != 0) {
        return Ok(());
    }
    link.check_leads_to(first)
}

struct PendingSend {
    descriptor: Descriptor,
    /// Whether a doorbell announced it, as opposed to a link.
    opens_chain: bool,
    due: Instant,
    /// Its address vector as it was at the doorbell.
    vector: Option<[u8; VECTOR_SIZE]>,
}

pub struct SendChains {
    sender: Sender,
    domain: Domain,
    pending: VecDeque<PendingSend>,
    last: Option<u32>,
    /// That of the WQE just fetched.
    vector: Option<[u8; VECTOR_SIZE]>,
}

impl SendChains {
    pub fn new(sender: Sender, domain: Domain) -> Self {
        Self {
            sender,
            domain,
            pending: VecDeque::new(),
            last: None,
            vector: None,
        }
    }

    /// Reads the vector that a datagram segment names by key and address.
    fn read_vector(
        &self,
        host: &Host,
        regions: &Regions,
        segment: &[u8],
    ) -> Checked<[u8; VECTOR_SIZE]> {
        let place = Segment {
            length: VECTOR_SIZE as u32,
            ..Segment::parse(segment)
        };
        require!(
            place.address % VECTOR_SIZE as u64 == 0,
            AddressVector,
            "a vector at {:#x} is not aligned",
            place.address
        );
        let mut vector = [0; VECTOR_SIZE];
        regions
            .grant(self.domain, place, false)?
            .read(host, 0, &mut vector)?;
        Ok(vector)
    }
}

impl SendQueue for SendChains {
    fn ring(&mut self, host: &Host, regions: &Regions, doorbell: u64) -> Checked {
        let memory = &self.sender.memory;
        let mut wqe = Descriptor::announced(doorbell, (doorbell >> 32) as u32 & !0x3f)?;
        let mut oldest = self.pending.front().map(|send| send.descriptor.address);
        let mut chain = Vec::new();
        loop {
            require!(
                oldest != Some(wqe.address) && self.pending.len() + chain.len() < MAX_PENDING,
                SendCounter,
                "the chain runs on to {wqe}, past what the queue can hold"
            );
            oldest.get_or_insert(wqe.address);
            chain.push(wqe);
            let link = memory.link(host, wqe.address)?;
            if link.next.units == 0 || link.waits {
                break;
            }
            wqe = link.next;
        }
        check_junction(host, memory, self.last.replace(wqe.address), &chain)?;

        let addressed = self.sender.service == Service::Datagram;
        for (position, descriptor) in chain.into_iter().enumerate() {
            // A vector that cannot be read is reported when its WQE is executed.
            let start = addressed
                .then(|| memory.read(host, descriptor.address, 2).ok())
                .flatten();
            let vector =
                start.and_then(|start| self.read_vector(host, regions, &start[UNIT..]).ok());
            let due = host.now
                + if addressed {
                    FETCH_DELAY
                } else {
                    Duration::ZERO
                };
            self.pending.push_back(PendingSend {
                descriptor,
                opens_chain: position == 0,
                due,
                vector,
            });
        }
        Ok(())
    }

    fn due(&self) -> Option<Instant> {
        self.pending.front().map(|send| send.due)
    }

    fn fetch(&mut self, host: &mut Host) -> Checked<Option<SendWqe>> {
        Ok(self.pending.pop_front().map(|send| {
            self.vector = send.vector;
            SendWqe {
                opens_chain: send.opens_chain,
                ..self.sender.fetch(host, send.descriptor)
            }
        }))
    }

    fn address(
        &self,
        host: &mut Host,
        regions: &Regions,
        segment: &[u8],
    ) -> Checked<AddressVector> {
        let vector = self.read_vector(host, regions, segment)?;
        require!(
            self.vector == Some(vector),
            AddressChanged,
            "the vector at {:#x} has changed since the doorbell",
            segment.be64(8)
        );
        address::parse(host, &vector, self.sender.static_rates)
    }

    fn abandon_chain(&mut self) -> Option<u16> {
        Some(
            self.pending
                .drain(..)
                .filter(|send| send.opens_chain)
                .count() as u16,
        )
    }
}

/// A QP's receive queue, or an SRQ.
pub struct ReceiveChains {
    memory: WqeMemory,
    /// The size of every WQE of an SRQ, whose links and doorbells give none.
    shared_units: Option<u32>,
    pending: VecDeque<Descriptor>,
    last: Option<u32>,
}

impl ReceiveChains {
    pub fn new(memory: WqeMemory, shared_units: Option<u32>) -> Self {
        Self {
            memory,
            shared_units,
            pending: VecDeque::new(),
            last: None,
        }
    }

    fn after(&self, host: &Host, wqe: Descriptor) -> Checked<Descriptor> {
        let link = self.memory.link(host, wqe.address)?;
        let sized = (link.next.units == 0) == self.shared_units.is_some();
        require!(
            sized && link.waits && link.next.opcode == RECEIVE,
            ChainLink,
            "the doorbell counts on past {wqe}, whose link is to {}, with the doorbell bit {}",
            link.next,
            if link.waits { "set" } else { "clear" }
        );
        Ok(link.next)
    }
}

impl ReceiveQueue for ReceiveChains {
    fn ring(&mut self, host: &Host, doorbell: u64) -> Checked {
        let request = (doorbell >> 32) as u32;
        // A count of 0 means 256.
        let count = usize::from((doorbell as u8).wrapping_sub(1)) + 1;
        let first = Descriptor {
            address: request & !0x3f,
            units: request & 0x3f,
            opcode: RECEIVE,
            fenced: false,
        };
        let mut chain = vec![first];
        while chain.len() < count {
            chain.push(self.after(host, chain[chain.len() - 1])?);
        }
        let oldest = self.pending.front().unwrap_or(&first).address;
        let later = &chain[self.pending.is_empty().into()..];
        require!(
            self.pending.len() + count <= MAX_PENDING
                && later.iter().all(|wqe| wqe.address != oldest),
            ReceiveCounter,
            "{count} more requests overrun the {} in the queue",
            self.pending.len()
        );
        // An SRQ's last WQE may have completed, and then its link is the driver's.
        if self.shared_units.is_none() {
            let previous = self.last.replace(chain[count - 1].address);
            check_junction(host, &self.memory, previous, &chain)?;
        }
        self.pending.extend(chain);
        Ok(())
    }

    fn posted(&self, _: &Host) -> Checked<u16> {
        Ok(self.pending.len() as u16)
    }

    fn take(&mut self, host: &Host) -> Checked<ReceiveRequest> {
        let wqe = self
            .pending
            .pop_front()
            .expect("the engine takes only what is posted");
        let bytes = self
            .memory
            .read(host, wqe.address, self.shared_units.unwrap_or(wqe.units))?;
        let segments = match self.shared_units {
            Some(_) => scatter_list(&bytes[UNIT..]),
            None => Ok(bytes[UNIT..].chunks(UNIT).map(Segment::parse).collect()),
        };
        Ok(ReceiveRequest {
            id: wqe.id(),
            segments,
        })
    }

    /// Every receive counts as a doorbell of its own.
    fn abandon_chain(&mut self) -> u16 {
        self.pending.drain(..).count() as u16
    }
}
