// SPDX-License-Identifier: GPL-2.0

//! The receive path for connections, all of which take their buffers from one SRQ.

use super::{
    idle::IdleTracker,
    moderation::{Meter, Moderator},
    poll::{self, RxBuffer},
};
use crate::{
    header::{ADDRESS_LEN, WIRE_LEN},
    offload::checksum_of,
    shared::Shared,
    transport::StartPolling,
    C_NAME,
};
use ib_core::verbs::{Notify, OwnedCq, OwnedSrq, SrqAttr, WcOpcode, WcStatus};
use ib_wire::ip::Offload;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    dma::Tagged,
    net::{
        napi::{self, Napi, Slot},
        ChainPool, RecvChain,
    },
    workqueue::OrderedQueue,
};

/// How many buffers are away from the card at most. An empty SRQ costs a peer its connection.
const BATCH: usize = 4;

/// The `qp_context` of a connection whose packets may be unfinished.
pub(crate) const OFFLOADING: usize = 1;

pub(crate) type Chain = RxBuffer<RecvChain>;

/// Where messages come in. Fields drop in order.
pub(crate) struct SrqReceiver {
    _poller: Napi<Receiver>,
    pub(crate) srq: OwnedSrq<Chain>,
    pub(crate) cq: OwnedCq<Chain>,
    pub(crate) idle: Arc<IdleTracker>,
    pub(crate) moderator: Moderator,
}

impl SrqReceiver {
    /// Fills an SRQ, and starts polling. Sleeps.
    pub(crate) fn new(shared: &Arc<Shared>, work_queue: &Arc<OrderedQueue>) -> Result<Self> {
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
        let (moderator, meter) = Moderator::new(shared, &cq, work_queue)?;
        let mut ring = Ring {
            meter,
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
            moderator,
        })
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
    meter: Meter,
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
        let counters = &self.shared.received_on_connections;
        let wc = &arrival.tag;
        let len = wc.byte_len as usize;
        match wc.status {
            WcStatus::Success if len >= WIRE_LEN && wc.opcode == WcOpcode::Recv => {}
            WcStatus::Flushed => return counters.dropped.add(1),
            _ => return counters.errors.add(1),
        }
        self.idle.end(wc.qpn);
        match deliver(pool, napi, arrival) {
            Ok(()) => {
                counters.packets.add(1);
                counters.bytes.add(len - WIRE_LEN);
            }
            Err(error) if error == EINVAL => counters.errors.add(1),
            Err(_) => counters.dropped.add(1),
        }
    }
}

/// Passes up a message that has an IPoIB header. Fails with `EINVAL` if it is malformed.
#[inline]
fn deliver(pool: &mut ChainPool, napi: &napi::Context, arrival: &mut Chain) -> Result {
    let Tagged { buffer, tag: wc } = arrival;
    let len = wc.byte_len as usize;
    let (&[high, low, ..], head) = buffer
        .head()
        .split_first_chunk::<WIRE_LEN>()
        .ok_or(EINVAL)?;
    let protocol = u16::from_be_bytes([high, low]);
    let offload = match wc.imm_data.filter(|_| wc.qp_context == OFFLOADING) {
        Some(imm) => {
            Some(Offload::from_imm_data(imm, protocol, head, len - WIRE_LEN).ok_or(EINVAL)?)
        }
        None => None,
    };
    let packet = pool.take_packet(napi, buffer, len, ADDRESS_LEN as u8, protocol)?;
    match offload {
        Some(Offload { headers, mss }) => {
            packet.pass_up_unfinished(checksum_of(headers, 0), mss)?
        }
        None => packet.pass_up(),
    }
    Ok(())
}

impl napi::Poll for Receiver {
    const RECEIVES: bool = true;
    type State = Ring;

    fn poll(&self, ring: &mut Ring, napi: &napi::Context, budget: usize) -> usize {
        let Ring {
            meter,
            pool,
            unposted,
        } = ring;
        let done = poll::in_batches(&self.cq, unposted, budget, BATCH, |unposted, first| {
            for arrival in &mut unposted[first..] {
                self.take(pool, napi, arrival);
            }
            if !unposted.is_empty() && self.srq.post_recv(unposted).is_err() {
                self.shared.raise(&self.shared.alarms.stuck);
            }
        });
        meter.note_poll(done, &self.shared.received_on_connections);
        done
    }

    fn arm(&self) -> bool {
        self.cq.arm(Notify::Next)
    }
}
