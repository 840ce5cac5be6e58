// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue pair's context and its two work queues.

use super::{
    layout::{Layout, check_doorbell_page},
    profile::{LOG_MAX_LSO, LOG_MAX_WQES},
    regions::Domain,
    ring::Buffer,
    wqe::ReceiveRequest,
};
use crate::{
    engine::{
        Host,
        hcr::{Outcome, Status},
        qp_state::{QpState, Transition},
    },
    fields::{Fields, bit},
    link::PKEYS,
    rules::{Checked, Fault, fault, require},
};

pub const CONTEXT_SIZE: usize = 248;

// Offsets in the context.
const SERVICE: usize = 1;
const PD: usize = 4;
const MTU_AND_MESSAGE_SIZE: usize = 8;
const RQ_SHAPE: usize = 9;
const SQ_SHAPE: usize = 10;
const RESERVED_KEY: usize = 11;
const DOORBELL_PAGE: usize = 12;
const PKEY_INDEX: usize = 27;
const SCHEDULE: usize = 56;
const SEND_PSN: usize = 120;
const SEND_CQ: usize = 124;
const PAGE_OFFSET: usize = 144;
const RECEIVE_CQ: usize = 156;
const RECORD: usize = 160;
const QKEY: usize = 168;
const SRQ: usize = 172;
const COUNTERS: usize = 180;
const TRANSLATION: usize = 200;

// Bits of the mask of optional parameters.
const NEW_PKEY_INDEX: u32 = 4;
const NEW_QKEY: u32 = 5;

const SERVICE_UD: u8 = 3;
const SERVICE_MLX: u8 = 7;

/// How far the card may read ahead of the WQE that it is on, and in what pieces.
const PREFETCH: u32 = 2048;
const CHUNK: u32 = 64;
const STAMP: u32 = 0xffff_ffff;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Datagram,
    /// QP0 or QP1, for which the driver builds the headers.
    Special(u32),
}

/// Where a work queue lies in the QP's buffer.
#[derive(Clone, Copy, Default)]
struct Shape {
    offset: u64,
    size: u32,
    stride: u32,
}

impl Shape {
    fn parse(field: u8, strides: std::ops::RangeInclusive<u32>) -> Checked<Self> {
        let (log_size, stride) = ((field >> 3) & 0xf, 16 << (field & 7));
        require!(
            log_size <= LOG_MAX_WQES && strides.contains(&stride),
            QueueGeometry,
            "2^{log_size} WQEs of {stride} bytes"
        );
        Ok(Self {
            offset: 0,
            size: 1 << log_size,
            stride,
        })
    }

    fn bytes(self) -> u64 {
        u64::from(self.size * self.stride)
    }

    fn slot(self, index: u32) -> u64 {
        self.offset + u64::from((index & (self.size - 1)) * self.stride)
    }
}

pub struct Qp {
    pub qpn: u32,
    pub state: QpState,
    /// Whether the card moved it to an error state, which the driver may not know yet.
    pub faulted: bool,
    pub service: Service,
    pub port: u8,
    pub domain: Domain,
    pub doorbell_page: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: Option<u32>,
    pub pkey_index: usize,
    pub qkey: u32,
    pub psn: u32,
    pub max_message: usize,
    pub buffer: Buffer,
    /// The counts of WQEs taken from each queue.
    pub sent: u32,
    received: u16,
    /// Whether it has let a packet wait in vain, and has posted nothing since.
    pub starved: bool,
    sq: Shape,
    rq: Shape,
    prefetches: bool,
    stamps_checked: u32,
    record: u64,
    context: [u8; CONTEXT_SIZE],
}

/// Checks the doorbell record of a new receive queue.
pub fn check_record(host: &Host, record: u64) -> Checked<u64> {
    let count = host.memory.acquire(record)?;
    require!(
        count == 0,
        RecordReset,
        "the record of a new receive queue holds {count:#x}"
    );
    Ok(record)
}

fn pkey_index(context: &[u8]) -> Checked<usize> {
    let index = usize::from(context[PKEY_INDEX]);
    require!(index < PKEYS, CommandParameter, "P_Key index {index}");
    Ok(index)
}

impl Qp {
    /// `special` is the number and port that the QPN stands for, if it is in the special block.
    pub fn new(
        host: &Host,
        layout: &Layout,
        qpn: u32,
        special: Option<(u32, u8)>,
        context: [u8; CONTEXT_SIZE],
    ) -> Outcome<Self> {
        let (service, port) = match (context[SERVICE], special) {
            (SERVICE_UD, None) => (Service::Datagram, 1),
            (SERVICE_MLX, Some((number, port))) => (Service::Special(number), port),
            (SERVICE_MLX, None) | (_, Some(_)) => {
                return Err(fault!(
                    CommandParameter,
                    "the MLX transport is for the special QPs, and they for it"
                )
                .into());
            }
            (other, None) => {
                log::warn!(
                    "{}: service type {other} is not modelled",
                    host.ledger.node()
                );
                return Err(Status::BadParameter.into());
            }
        };
        let srq = bit(context[SRQ], 0).then(|| context.low24(SRQ));
        let mut sq = Shape::parse(context[SQ_SHAPE], 64..=1024)?;
        let mut rq = if srq.is_some() {
            Shape::default()
        } else {
            Shape::parse(context[RQ_SHAPE], 16..=512)?
        };
        if rq.stride > sq.stride {
            sq.offset = rq.bytes();
        } else {
            rq.offset = sq.bytes();
        }
        let first_byte = (context.be32(PAGE_OFFSET) & 0xfc0).into();
        let qp = Self {
            qpn,
            state: QpState::Init,
            faulted: false,
            service,
            port,
            domain: Domain {
                pd: layout.check_pd(context.low24(PD))?,
                may_use_reserved_key: bit(context[RESERVED_KEY], 4),
            },
            doorbell_page: check_doorbell_page(context.low24(DOORBELL_PAGE))?,
            send_cq: context.low24(SEND_CQ),
            receive_cq: context.low24(RECEIVE_CQ),
            srq,
            pkey_index: pkey_index(&context)?,
            qkey: context.be32(QKEY),
            psn: 0,
            max_message: 0,
            buffer: Buffer::for_queue(
                host,
                layout,
                context.array(TRANSLATION),
                first_byte,
                sq.bytes() + rq.bytes(),
            )?,
            sent: 0,
            received: 0,
            starved: false,
            sq,
            rq,
            prefetches: !bit(context[SQ_SHAPE], 7),
            stamps_checked: 0,
            record: if srq.is_some() {
                0
            } else {
                check_record(host, context.be64(RECORD))?
            },
            context,
        };
        require!(
            !qp.prefetches || sq.size > qp.headroom(),
            SendHeadroom,
            "{} WQEs are no more than the headroom",
            sq.size
        );
        // A program prepares its send queue just after this command; the kernel, before.
        if qp.domain.may_use_reserved_key {
            qp.check_fresh_send_queue(host)?;
        }
        Ok(qp)
    }

    /// Takes from `context` what a legal transition sets.
    pub fn modify(
        &mut self,
        host: &Host,
        transition: Transition,
        optional: u32,
        context: &[u8; CONTEXT_SIZE],
    ) -> Checked {
        match transition.from {
            None => return Ok(()),
            Some(QpState::Init) if transition.to == QpState::ReadyToReceive => {
                self.check_fresh_send_queue(host)?;
                let port = ((context[SCHEDULE] >> 6) & 1) + 1;
                let fixed = self.service != Service::Datagram;
                require!(
                    !fixed || port == self.port,
                    CommandParameter,
                    "a special QP of port {} is scheduled on {port}",
                    self.port
                );
                self.port = port;
                self.max_message = 1 << (context[MTU_AND_MESSAGE_SIZE] & 0x1f).min(LOG_MAX_LSO);
                self.context[SCHEDULE] = context[SCHEDULE];
                self.context[MTU_AND_MESSAGE_SIZE] = context[MTU_AND_MESSAGE_SIZE];
            }
            Some(QpState::ReadyToReceive) => self.psn = context.low24(SEND_PSN),
            Some(_) => {}
        }
        if bit(optional, NEW_PKEY_INDEX) {
            self.pkey_index = pkey_index(context)?;
        }
        if bit(optional, NEW_QKEY) {
            self.qkey = context.be32(QKEY);
        }
        Ok(())
    }

    pub fn query(&self) -> [u8; CONTEXT_SIZE] {
        let mut context = self.context;
        context[0] = (self.state as u8) << 4;
        context[PKEY_INDEX] = self.pkey_index as u8;
        context.put32(SEND_PSN, self.psn);
        context.put32(QKEY, self.qkey);
        context.put16(COUNTERS, self.received);
        context.put16(COUNTERS + 2, self.sent as u16);
        context
    }

    /// The slots that the driver must leave free: the prefetch window and one more.
    fn headroom(&self) -> u32 {
        PREFETCH / self.sq.stride + 1
    }

    /// Whether the driver has handed over the send WQE with this count.
    fn is_published(&self, host: &Host, index: u32) -> Checked<bool> {
        Ok(bit(self.buffer.acquire(host, self.sq.slot(index))?, 31) == (index & self.sq.size != 0))
    }

    fn is_stamped(&self, host: &Host, index: u32) -> Checked<bool> {
        for chunk in (CHUNK..self.sq.stride)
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

    fn check_fresh_send_queue(&self, host: &Host) -> Checked {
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

    /// Reads the next send WQE, if its owner bit says that there is one. Doorbells are not counted.
    pub fn fetch_send(&mut self, host: &mut Host) -> Checked<Option<Vec<u8>>> {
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
        Ok(Some(slot))
    }

    /// The requests in its own receive queue.
    pub fn posted(&self, host: &Host) -> Checked<u16> {
        let posted = (host.memory.acquire(self.record)? as u16).wrapping_sub(self.received);
        require!(
            u32::from(posted) <= self.rq.size,
            ReceiveCounter,
            "{posted} requests in a queue of {}",
            self.rq.size
        );
        Ok(posted)
    }

    /// Takes the next request from its own receive queue, in which there must be one.
    pub fn take_receive(&mut self, host: &Host) -> Checked<ReceiveRequest> {
        let index = self.received;
        let mut scatter_list = vec![0; self.rq.stride as usize];
        self.buffer
            .read(host, self.rq.slot(index.into()), &mut scatter_list)?;
        self.received = index.wrapping_add(1);
        Ok(ReceiveRequest {
            index,
            scatter_list,
        })
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        fault.during(format_args!("QP {:#x}", self.qpn))
    }
}
