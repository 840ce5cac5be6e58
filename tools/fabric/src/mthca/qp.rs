// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue pair's context.

use std::ops::Range;

use super::{
    address::check_static_rate,
    descriptor::{Sender, WqeMemory},
    layout::Layout,
    mem_free::{ReceiveRing, SendRing, Shape},
    profile::MTU_2048,
    records::{Claim, Purpose},
    regions::footprint,
    tavor::{ReceiveChains, SendChains},
};
use crate::{
    engine::{
        Host,
        connected::PathFormat,
        hca::Hca,
        qp::{Context, DOORBELL_PAGE, QpFormat, Queues, Service, srq_number},
        qp_state::{QpState, Transition},
        queues::{Counter, ReceiveQueue, SendQueue},
        regions::Domain,
        wqe::AddressVector,
    },
    fields::{Fields, bit},
    rules::{Checked, require},
};

// Offsets in the context.
const RQ_SHAPE: usize = 9;
const SQ_SHAPE: usize = 10;
const PD: usize = 100;
const WQE_HIGH: usize = 104;
const WQE_KEY: usize = 108;
const SEND_FLAGS: usize = 112;
const SQ_BASE: usize = 128;
const SQ_RECORD: usize = 132;
const RECEIVE_FLAGS: usize = 144;
const RDB: usize = 152;
const RQ_BASE: usize = 160;
const RQ_RECORD: usize = 164;

/// In either word of flags: every request completes.
const SIGNALS_ALL: u32 = 3;
/// In the mask of optional parameters.
const NEW_PORT: u32 = 11;

impl PathFormat for Layout {
    const PATH: Range<usize> = 32..64;
    const RNR_RETRIES: (usize, u32) = (36, 15);
    const LOCAL_RIGHTS: Option<usize> = Some(SEND_FLAGS + 2);
    const MAX_MTU: u8 = MTU_2048;

    fn path(&self, context: &Context) -> Checked<AddressVector> {
        let path = &context[Self::PATH];
        check_static_rate(path, self.static_rates).map(|()| AddressVector::parse(path))
    }
}

impl QpFormat for Layout {
    const PKEY_INDEX: usize = 35;
    const PORT: usize = 32;
    const PKEYS: usize = crate::link::PKEYS;
    const HAS_XRC: bool = false;

    fn queues(
        &self,
        host: &mut Host,
        hca: &Hca,
        qpn: u32,
        service: Service,
        context: &Context,
    ) -> Checked<Queues> {
        require!(
            bit(context.be32(RECEIVE_FLAGS), SIGNALS_ALL),
            CommandParameter,
            "receives would not complete"
        );
        let domain = Domain {
            pd: hca.tables.check_pd(context.low24(PD))?,
            may_use_reserved_key: false,
            may_register: false,
        };
        let page = hca
            .tables
            .check_doorbell_page(context.low24(DOORBELL_PAGE))?;
        let region = hca.regions.find(domain.pd, context.be32(WQE_KEY), false)?;
        let mut footprint = footprint(region);
        let memory = WqeMemory {
            region: region.clone(),
            high: context.be32(WQE_HIGH),
        };
        let sender = Sender {
            memory: memory.clone(),
            service,
            signals_all: bit(context.be32(SEND_FLAGS), SIGNALS_ALL),
            static_rates: self.static_rates,
        };
        let own_receives = srq_number(context).is_none();
        let mut receive: Option<Box<dyn ReceiveQueue>> = None;
        let send: Box<dyn SendQueue>;
        if let Some(area) = self.records {
            let mut claim = Claim {
                area,
                page,
                number: qpn,
                footprint: &mut footprint,
            };
            let sq = Shape::parse(context[SQ_SHAPE], context.be32(SQ_BASE), 1024)?;
            let record = claim.record(host, hca, Purpose::Send, context.be32(SQ_RECORD))?;
            send = Box::new(SendRing::new(sender, sq, Counter::new(host, record)?));
            if own_receives {
                let rq = Shape::parse(context[RQ_SHAPE], context.be32(RQ_BASE), 512)?;
                require!(!rq.overlaps(sq), QueueGeometry, "the two queues overlap");
                let record = claim.record(host, hca, Purpose::Receive, context.be32(RQ_RECORD))?;
                let counter = Counter::new(host, record)?;
                receive = Some(Box::new(ReceiveRing::new(host, memory, rq, counter)?));
            }
            // The low half of an address in the table for RDMA reads, if the QP has room there.
            if let Some(low) = Some(context.be32(RDB) & !0x1f).filter(|&low| low != 0) {
                let entry = (self.rdb_base >> 32 << 32) | u64::from(low);
                host.icm
                    .translate(entry)
                    .map_err(|fault| fault.during("RDB"))?;
                footprint.icm.push(entry..entry + 1);
            }
        } else {
            send = Box::new(SendChains::new(sender, domain));
            if own_receives {
                receive = Some(Box::new(ReceiveChains::new(memory, None)));
            }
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
        if transition.from != Some(QpState::Reset) && !bit(optional, NEW_PORT) {
            return Ok(None);
        }
        let port = context[Self::PORT] & 3;
        require!(
            (1..=self.ports).contains(&port),
            CommandParameter,
            "there is no port {port}"
        );
        Ok(Some(port))
    }
}
