// SPDX-License-Identifier: MIT OR Apache-2.0

//! WQEs as a linked list: each one's place, size and opcode are in the one before it, or in a
//! doorbell.

use std::fmt;

use crate::{
    engine::{
        Host,
        qp::Service,
        queues::SendWqe,
        regions::Region,
        wqe::{SendRequest, UNIT},
    },
    fields::bit,
    rules::{Checked, require},
};

/// What a link or a doorbell says of a WQE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Descriptor {
    pub address: u32,
    /// In 16 bytes. A link with none is the end of the list.
    pub units: u32,
    pub opcode: u8,
    pub fenced: bool,
}

impl Descriptor {
    /// The first WQE of a send doorbell, which in mem-free mode does not give the address.
    pub fn announced(doorbell: u64, address: u32) -> Checked<Self> {
        let (request, units) = ((doorbell >> 32) as u32, doorbell as u32 & 0x3f);
        require!(units > 0, DoorbellFormat, "it announces a WQE of no size");
        Ok(Self {
            address,
            units,
            opcode: request as u8 & 0x1f,
            fenced: bit(request, 5),
        })
    }

    /// What the WQE's completion holds.
    pub fn id(self) -> u32 {
        self.address | self.units
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            address,
            units,
            opcode,
            fenced,
        } = self;
        let fence = if *fenced { ", fenced" } else { "" };
        write!(f, "{address:#x} (size {units}, opcode {opcode:#x}{fence})")
    }
}

#[derive(Clone, Copy)]
pub struct Link {
    pub next: Descriptor,
    /// Whether the next WQE waits for a doorbell. Mem-free mode wants it set in every send.
    pub waits: bool,
}

impl Link {
    /// Checks that it leads to the WQE that a doorbell announces.
    pub fn check_leads_to(self, announced: Descriptor) -> Checked {
        require!(
            self.next == announced,
            ChainLink,
            "the doorbell announces {announced}, the link {}",
            self.next
        );
        require!(
            self.waits,
            ChainLink,
            "the link to {announced} lacks the doorbell bit"
        );
        Ok(())
    }
}

/// The memory of a QP's or SRQ's WQEs.
#[derive(Clone)]
pub struct WqeMemory {
    pub region: Region,
    /// The half of their addresses that links and doorbells leave out.
    pub high: u32,
}

impl WqeMemory {
    pub fn offset(&self, address: u32, length: u64) -> Checked<u64> {
        self.region
            .offset((u64::from(self.high) << 32) | u64::from(address), length)
    }

    pub fn read(&self, host: &Host, address: u32, units: u32) -> Checked<Vec<u8>> {
        let mut wqe = vec![0; units as usize * UNIT];
        let offset = self.offset(address, wqe.len() as u64)?;
        self.region
            .buffer
            .read(host, offset, &mut wqe)
            .map(|()| wqe)
    }

    /// The size is read first, as it is written last.
    pub fn link(&self, host: &Host, address: u32) -> Checked<Link> {
        let offset = self.offset(address, 8)?;
        let size = self.region.buffer.acquire(host, offset + 4)?;
        let place = self.region.buffer.acquire(host, offset)?;
        Ok(Link {
            next: Descriptor {
                address: place & !0x3f,
                units: size & 0x3f,
                opcode: place as u8 & 0x1f,
                fenced: bit(size, 6),
            },
            waits: bit(size, 7),
        })
    }
}

/// What a send queue is in either mode.
pub struct Sender {
    pub memory: WqeMemory,
    pub service: Service,
    pub signals_all: bool,
    pub static_rates: u16,
}

impl Sender {
    pub fn fetch(&self, host: &Host, descriptor: Descriptor) -> SendWqe {
        SendWqe {
            id: descriptor.id(),
            opens_chain: false,
            request: self.request(host, descriptor),
        }
    }

    fn request(&self, host: &Host, descriptor: Descriptor) -> Checked<SendRequest> {
        let wqe = self
            .memory
            .read(host, descriptor.address, descriptor.units)?;
        let mut request = SendRequest::new(wqe, descriptor.opcode);
        if let Service::Special(_) = self.service {
            require!(
                !request.flag(0) && !request.flag(1),
                WqeFormat,
                "the flags ask for a packet without an ICRC"
            );
        } else {
            require!(request.flag(0), WqeFormat, "bit 0 of the flags is clear");
        }
        request.fenced = descriptor.fenced;
        request.signalled = self.signals_all || request.flag(3);
        Ok(request)
    }
}
