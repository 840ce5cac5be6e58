// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue pair's context, and its receive queue.

use std::ops::{Range, RangeInclusive};

use super::{
    commands::SPECIAL_BLOCK,
    profile::{LOG_MAX_WQES, PKEYS, Profile},
    ring::queue_buffer,
    send_queue::{SendRing, check_static_rate},
};
use crate::{
    engine::{
        Host,
        buffer::Buffer,
        connected::PathFormat,
        hca::Hca,
        qp::{Context, DOORBELL_PAGE, QpFormat, Queues, Service, srq_number, xrc_domain},
        qp_state::{QpState, Transition},
        queues::{Counter, NoSends, ReceiveQueue, SendQueue},
        regions::Domain,
        wqe::{AddressVector, ReceiveRequest, scatter_list},
    },
    fields::{Fields, bit},
    link::connected::Transport,
    rules::{Checked, require},
};

// Offsets in the context.
const PD: usize = 4;
const RQ_SHAPE: usize = 9;
const SQ_SHAPE: usize = 10;
const RESERVED_KEY: usize = 11;
const FAST_REGISTRATION: usize = 114;
const PAGE_OFFSET: usize = 144;
const RECORD: usize = 160;
const TRANSLATION: usize = 200;

/// In the mask of optional parameters: the port and the service level.
const NEW_SCHEDULE: u32 = 16;

/// Where a work queue lies in the QP's buffer.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    offset: u64,
    pub size: u32,
    pub stride: u32,
}

impl Shape {
    fn parse(field: u8, strides: RangeInclusive<u32>) -> Checked<Self> {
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

    pub fn slot(self, index: u32) -> u64 {
        self.offset + u64::from((index & (self.size - 1)) * self.stride)
    }
}

struct ReceiveRing {
    buffer: Buffer,
    shape: Shape,
    counter: Counter,
}

impl ReceiveQueue for ReceiveRing {
    fn posted(&self, host: &Host) -> Checked<u16> {
        self.counter.waiting_in_ring(host, self.shape.size)
    }

    fn take(&mut self, host: &Host) -> Checked<ReceiveRequest> {
        let id = self.counter.advance(1).into();
        let mut slot = vec![0; self.shape.stride as usize];
        self.buffer.read(host, self.shape.slot(id), &mut slot)?;
        Ok(ReceiveRequest {
            id,
            segments: scatter_list(&slot),
        })
    }
}

impl PathFormat for Profile {
    const PATH: Range<usize> = 24..68;
    const RNR_RETRIES: (usize, u32) = (114, 13);
    const LOCAL_RIGHTS: Option<usize> = None;
    const MAX_MTU: u8 = 5;

    fn path(&self, context: &Context) -> Checked<AddressVector> {
        let path = &context[Self::PATH];
        check_static_rate(path[10])?;
        Ok(AddressVector {
            sl: (context[Self::PORT] >> 2) & 0xf,
            ..AddressVector::parse(path)
        })
    }
}

impl QpFormat for Profile {
    const PKEY_INDEX: usize = 27;
    const PORT: usize = 56;
    const PKEYS: usize = PKEYS;
    const HAS_XRC: bool = true;
    const COUNTER_INDEX: Option<usize> = Some(28);

    fn migrates_paths(&self) -> bool {
        self.is_cx3()
    }

    fn queues(
        &self,
        host: &mut Host,
        hca: &Hca,
        qpn: u32,
        service: Service,
        context: &Context,
    ) -> Checked<Queues> {
        let unused = hca.special_bases[0].map_or(0..0, |base| base + 4..base + SPECIAL_BLOCK);
        require!(
            !unused.contains(&qpn),
            ReservedIndex,
            "QP {qpn:#x} is in the special block"
        );
        if let (Service::Special(0), Some((_, port))) = (service, hca.special_role(qpn)) {
            require!(
                self.can_do_infiniband(port),
                EthernetPort,
                "port {port} has no QP0"
            );
        }
        let own_receives =
            srq_number(context).is_none() && service != Service::Connected(Transport::Extended);
        // The C driver gives an XRC target a send queue with strides too short for any WQE.
        let sends = xrc_domain(service, context).is_none();
        let mut sq = Shape::parse(context[SQ_SHAPE], if sends { 64 } else { 16 }..=1024)?;
        let mut rq = if own_receives {
            Shape::parse(context[RQ_SHAPE], 16..=512)?
        } else {
            Shape::default()
        };
        if rq.stride > sq.stride {
            sq.offset = rq.bytes();
        } else {
            rq.offset = sq.bytes();
        }
        let first_byte = (context.be32(PAGE_OFFSET) & 0xfc0).into();
        let domain = Domain {
            pd: hca.tables.check_pd(context.low24(PD))?,
            may_use_reserved_key: bit(context[RESERVED_KEY], 4),
            may_register: bit(context[FAST_REGISTRATION], 3),
        };
        hca.tables
            .check_doorbell_page(context.low24(DOORBELL_PAGE))?;
        let length = sq.bytes() + rq.bytes();
        let buffer = queue_buffer(
            host,
            &hca.tables,
            context.array(TRANSLATION),
            first_byte,
            length,
        )?;
        let mut receive: Option<Box<dyn ReceiveQueue>> = None;
        if own_receives {
            let counter = Counter::new(host, context.be64(RECORD))?;
            receive = Some(Box::new(ReceiveRing {
                buffer: buffer.clone(),
                shape: rq,
                counter,
            }));
        }
        let (footprint, is_kernels) = (buffer.footprint(), domain.may_use_reserved_key);
        let send: Box<dyn SendQueue> = if sends {
            let prefetches = !bit(context[SQ_SHAPE], 7);
            Box::new(SendRing::new(qpn, buffer, sq, prefetches, is_kernels)?)
        } else {
            Box::new(NoSends)
        };
        // A program prepares its send queue just after this command; the kernel, before.
        if is_kernels {
            send.check_prepared(host)?;
        }
        Ok(Queues {
            domain,
            send,
            receive,
            footprint,
        })
    }

    fn port(
        &self,
        transition: Transition,
        optional: u32,
        context: &Context,
    ) -> Checked<Option<u8>> {
        let names_port = transition.to == QpState::ReadyToReceive
            || transition.to == QpState::SendDrained && bit(optional, NEW_SCHEDULE);
        Ok(names_port.then(|| ((context[Self::PORT] >> 6) & 1) + 1))
    }
}
