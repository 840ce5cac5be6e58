// SPDX-License-Identifier: GPL-2.0

//! The receive path for connections, all of which take their buffers from one SRQ.

use super::{
    idle::IdleTracker,
    poll::{self, RxBuffer},
};
use crate::{
    header::{ADDRESS_LEN, WIRE_LEN},
    shared::Shared,
    transport::{moderate, StartPolling},
    C_NAME,
};
use ib_core::{
    device::CqModeration,
    verbs::{Notify, OwnedCq, OwnedSrq, SrqAttr, WcOpcode, WcStatus},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Tagged;
use kernel_ext::net::{
    napi::{self, Napi, Slot},
    ChainPool, RecvChain,
};

/// How many buffers are away from the card at most. An empty SRQ costs a peer its connection.
const BATCH: usize = 4;

pub(crate) type Chain = RxBuffer<RecvChain>;

/// Where messages come in. Fields drop in order.
pub(crate) struct SrqReceiver {
    _poller: Napi<Receiver>,
    pub(crate) srq: OwnedSrq<Chain>,
    pub(crate) cq: OwnedCq<Chain>,
    pub(crate) idle: Arc<IdleTracker>,
    moderation: CqModeration,
}

impl SrqReceiver {
    /// Fills an SRQ, and starts polling. Sleeps.
    pub(crate) fn new(shared: &Arc<Shared>) -> Result<Self> {
        let device = shared.device();
        let transport = &shared.transport;
        let slot = Slot::new()?;
        let depth = transport.recv_depth;
        let pages = transport.pages_of_message();
        let on_received = Arc::new(StartPolling(slot.scheduler()), GFP_KERNEL)?;
        let cq = OwnedCq::new(device, depth, shared.port.index() as u32, on_received)?;
        cq.set_user(C_NAME);
        let srq = OwnedSrq::new(
            &transport.pd,
            SrqAttr {
                max_wr: depth,
                max_sge: pages,
            },
            None,
        )?;
        let mut ring = Ring {
            pool: ChainPool::new(&shared.netdev, depth * pages)?,
            unposted: KVec::with_capacity(depth as usize, GFP_KERNEL)?,
        };
        for _ in 0..depth {
            ring.unposted.push(
                poll::new_buffer(ring.pool.allocate(pages as usize)?)?,
                GFP_KERNEL,
            )?;
        }
        srq.post_recv(&mut ring.unposted)?;
        let idle = IdleTracker::new()?;
        let receiver = Receiver {
            shared: shared.clone(),
            srq: srq.clone(),
            cq: cq.clone(),
            idle: idle.clone(),
        };
        let mut poller = Napi::new(slot, shared.netdev.clone(), receiver, ring)?;
        poller.enable();
        Ok(Self {
            _poller: poller,
            srq,
            cq,
            idle,
            moderation: CqModeration::default(),
        })
    }

    pub(crate) fn moderate(&mut self, wanted: CqModeration) -> Result {
        if wanted != self.moderation {
            moderate(&self.cq, wanted)?;
            self.moderation = wanted;
        }
        Ok(())
    }

    /// Posts a buffer that a QP has left behind. Sleeps.
    pub(crate) fn take_back(&self, chain: KBox<Chain>) {
        let mut one = KVec::new();
        if one.push(chain, GFP_KERNEL).is_ok() {
            let _ = self.srq.post_recv(&mut one);
        }
    }
}

struct Ring {
    pool: ChainPool,
    /// Has room for every buffer.
    unposted: KVec<KBox<Chain>>,
}

struct Receiver {
    shared: Arc<Shared>,
    srq: OwnedSrq<Chain>,
    cq: OwnedCq<Chain>,
    idle: Arc<IdleTracker>,
}

impl Receiver {
    /// Leaves the buffer fit to be posted again.
    #[inline]
    fn take(&self, pool: &mut ChainPool, napi: &napi::Context, arrival: &mut Chain) {
        let Tagged { buffer, tag: wc } = arrival;
        let counters = &self.shared.received_on_connections;
        let len = wc.byte_len as usize;
        match (wc.status, buffer.head()) {
            (WcStatus::Success, &[high, low, ..])
                if len >= WIRE_LEN && wc.opcode == WcOpcode::Recv =>
            {
                self.idle.end(wc.qpn);
                let protocol = u16::from_be_bytes([high, low]);
                match pool.deliver(napi, buffer, len, ADDRESS_LEN as u8, protocol) {
                    Ok(()) => {
                        counters.packets.add(1);
                        counters.bytes.add(len - WIRE_LEN);
                    }
                    Err(_) => counters.dropped.add(1),
                }
            }
            (WcStatus::Flushed, _) => counters.dropped.add(1),
            _ => counters.errors.add(1),
        }
    }
}

impl napi::Poll for Receiver {
    const RECEIVES: bool = true;
    type State = Ring;

    fn poll(&self, ring: &mut Ring, napi: &napi::Context, budget: usize) -> usize {
        let Ring { pool, unposted } = ring;
        poll::in_batches(&self.cq, unposted, budget, BATCH, |unposted, first| {
            for arrival in &mut unposted[first..] {
                self.take(pool, napi, arrival);
            }
            if !unposted.is_empty() && self.srq.post_recv(unposted).is_err() {
                self.shared.raise(&self.shared.alarms.stuck);
            }
        })
    }

    fn arm(&self) -> bool {
        self.cq.arm(Notify::Next)
    }
}
