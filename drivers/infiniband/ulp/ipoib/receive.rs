// SPDX-License-Identifier: GPL-2.0

//! The receive path for datagrams.

use crate::{
    header::{LinkHeader, ADDRESS_LEN, GRH_LEN, WIRE_LEN},
    shared::Shared,
};
use ib_core::verbs::{Notify, WcStatus, WorkCompletion};
use ib_wire::{Gid, Guid, Qpn};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::{
    dma::Tagged,
    net::{napi, Counter, Frame, PacketType, RecvBuffer, RecvPool},
};

mod aggregator;
pub(crate) mod connected;
pub(crate) mod idle;
pub(crate) mod moderation;
mod poll;

use aggregator::Aggregator;
use moderation::Meter;
pub(crate) use moderation::Moderator;
pub(crate) use poll::RxBuffer;

/// How many buffers are polled at once, and how many gather before they go back to the card.
const BATCH: usize = 16;

/// So many buffers can be away from the card. A ring has them on top of its size, since a datagram
/// that finds no buffer is lost.
pub(crate) const SPARE_BUFFERS: u32 = 2 * BATCH as u32 - 1;

/// Where the IP header lies in a buffer.
const NETWORK_OFFSET: usize = GRH_LEN + WIRE_LEN;

/// The start of a buffer, as the card fills it.
#[derive(FromBytes, zerocopy_derive::Immutable, zerocopy_derive::KnownLayout)]
#[repr(C)]
struct Headers {
    _route: [u8; 8],
    source: [u8; 16],
    destination: [u8; 16],
    protocol: [u8; 2],
    _reserved: [u8; 2],
}

static_assert!(size_of::<Headers>() == NETWORK_OFFSET);

/// What becomes of a datagram.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Deliver(Frame),
    /// The interface's own multicast, which the stack has looped back already.
    Echo,
    Malformed,
}

/// What tells datagrams apart.
pub(crate) struct Filter {
    pub(crate) qpn: Qpn,
    /// The GUID that the interface's multicast comes from.
    pub(crate) guid: Guid,
    pub(crate) broadcast: Gid,
}

impl Filter {
    /// Judges a datagram, and gives one that is to be delivered its link header.
    #[inline]
    pub(crate) fn admit(&self, wc: &WorkCompletion, buffer: &mut [u8]) -> Verdict {
        let Some(datagram) = buffer.get_mut(..wc.byte_len as usize) else {
            return Verdict::Malformed;
        };
        let Ok((headers, _)) = Headers::ref_from_prefix(datagram) else {
            return Verdict::Malformed;
        };
        let packet_type = if !wc.has_grh || !Gid(headers.destination).is_multicast() {
            PacketType::Host
        } else if wc.src_qp == self.qpn && Gid(headers.source).guid() == self.guid {
            return Verdict::Echo;
        } else if Gid(headers.destination) == self.broadcast {
            PacketType::Broadcast
        } else {
            PacketType::Multicast
        };
        let protocol = u16::from_be_bytes(headers.protocol);

        // GRO merges only packets whose link headers are equal.
        let start = NETWORK_OFFSET - size_of::<LinkHeader>();
        datagram[start..start + ADDRESS_LEN].fill(0);
        Verdict::Deliver(Frame {
            bytes: start..datagram.len(),
            protocol,
            packet_type,
            checksum_ok: wc.checksum_ok,
        })
    }
}

/// What makes packets of full buffers.
struct Delivery {
    filter: Filter,
    pool: RecvPool,
}

impl Delivery {
    /// Leaves each buffer fit to be posted again. Returns `false` if the QP has flushed any.
    #[inline]
    fn take_all(
        &mut self,
        shared: &Shared,
        aggregator: &mut Aggregator<'_>,
        arrivals: &mut [KBox<RxBuffer<RecvBuffer>>],
    ) -> bool {
        let mut is_working = true;
        let trusts_checksums = shared.trusts_checksums.load(Relaxed);
        for arrival in arrivals {
            let Tagged { buffer, tag: wc } = &mut **arrival;
            if wc.status != WcStatus::Success {
                is_working &= report_failure(shared, wc);
                continue;
            }
            let counters = &shared.received;
            let mut frame = match self.filter.admit(wc, buffer) {
                Verdict::Deliver(frame) => frame,
                Verdict::Echo => continue,
                Verdict::Malformed => {
                    count_rare(&counters.errors);
                    continue;
                }
            };
            frame.checksum_ok &= trusts_checksums;
            if aggregator.take(&mut self.pool, buffer, &frame).is_err() {
                count_rare(&counters.dropped);
                continue;
            }
            counters.packets.add(1);
            counters.bytes.add(frame.bytes.end - NETWORK_OFFSET);
            if frame.packet_type == PacketType::Multicast {
                counters.multicast.add(1);
            }
        }
        is_working
    }
}

#[cold]
#[inline(never)]
fn count_rare(counter: &Counter) {
    counter.add(1);
}

/// Returns `false` for a flush.
#[cold]
fn report_failure(shared: &Shared, wc: &WorkCompletion) -> bool {
    let WorkCompletion {
        status, vendor_err, ..
    } = *wc;
    if status == WcStatus::Flushed {
        shared.raise(&shared.alarms.stuck);
        return false;
    }
    shared.received.errors.add(1);
    shared.warn(fmt!(
        "a receive failed: {status:?}, vendor code {vendor_err:#x}"
    ));
    true
}

/// The receive buffers of a QP that has been started.
pub(crate) struct Ring {
    delivery: Delivery,
    /// Has room for every buffer.
    unposted: KVec<KBox<RxBuffer<RecvBuffer>>>,
    /// A QP that flushes would only give its buffers back.
    is_flushing: bool,
}

impl Ring {
    /// Fills the QP's receive queue. Sleeps.
    pub(crate) fn post(shared: &Shared, broadcast: Gid) -> Result<Self> {
        let port = shared.port()?;
        let qp = &shared.transport.qp;
        // A datagram that overran its buffer would stop the QP, so the group's MTU is not enough.
        let len = GRH_LEN + port.attr().max_mtu.bytes() as usize;
        let offset = NETWORK_OFFSET as u8;
        let depth = shared.transport.recv_depth + SPARE_BUFFERS;
        let delivery = Delivery {
            filter: Filter {
                qpn: qp.number(),
                guid: port.gid(0)?.guid(),
                broadcast,
            },
            pool: RecvPool::new(&shared.netdev, len.try_into()?, offset, depth)?,
        };
        let mut ring = Self {
            delivery,
            unposted: KVec::with_capacity(depth as usize, GFP_KERNEL)?,
            is_flushing: false,
        };
        for _ in 0..depth {
            ring.unposted.push(
                poll::new_buffer(ring.delivery.pool.allocate()?)?,
                GFP_KERNEL,
            )?;
        }
        qp.post_recv(&mut ring.unposted)?;
        Ok(ring)
    }
}

/// Polls for receives while it has a [`Ring`].
pub(crate) struct Receiver(pub(crate) Arc<Shared>);

pub(crate) struct ReceiverState {
    pub(crate) ring: Option<Ring>,
    pub(crate) meter: Meter,
}

impl napi::Poll for Receiver {
    const RECEIVES: bool = true;

    type State = ReceiverState;

    fn poll(&self, state: &mut ReceiverState, napi: &napi::Context, budget: usize) -> usize {
        let Some(ring) = &mut state.ring else {
            return 0;
        };
        let shared = &*self.0;
        let cq = &shared.transport.recv_cq;
        let mut aggregator = Aggregator::new(napi);
        let done = poll::in_batches(cq, &mut ring.unposted, budget, BATCH, |unposted, first| {
            ring.is_flushing |=
                !ring
                    .delivery
                    .take_all(shared, &mut aggregator, &mut unposted[first..]);
            if unposted.len() >= BATCH
                && !ring.is_flushing
                && shared.transport.qp.post_recv(unposted).is_err()
            {
                shared.raise(&shared.alarms.stuck);
            }
        });
        aggregator.flush();
        state.meter.note_poll(done, &shared.received);
        done
    }

    fn arm(&self) -> bool {
        self.0.transport.recv_cq.arm(Notify::Next)
    }
}
