// SPDX-License-Identifier: GPL-2.0

//! The receive path for datagrams.

use crate::{
    address::broadcast_group,
    header::{LinkHeader, ADDRESS_LEN, GRH_LEN, WIRE_LEN},
    shared::Shared,
};
use ib_core::verbs::{Completion, Notify, Status, WorkCompletion};
use ib_wire::{Gid, Guid, Pkey, Qpn};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{napi, Frame, PacketType, RecvBuffer, RecvPool};

pub(crate) mod connected;

/// The most completions in one poll, which is NAPI's usual budget.
const POLL_BATCH: usize = 64;

/// How many buffers gather before they go back to the card together.
fn refill_batch(depth: u32) -> usize {
    (depth as usize / 2).min(16)
}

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
    pub(crate) fn admit(&self, work: &WorkCompletion, buffer: &mut [u8]) -> Verdict {
        let Some(datagram) = buffer.get_mut(..work.len as usize) else {
            return Verdict::Malformed;
        };
        let Ok((headers, _)) = Headers::ref_from_prefix(datagram) else {
            return Verdict::Malformed;
        };
        let packet_type = if !work.has_grh || !Gid(headers.destination).is_multicast() {
            PacketType::Host
        } else if work.source_qpn == self.qpn && Gid(headers.source).guid() == self.guid {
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
            checksum_ok: work.checksum_ok,
        })
    }
}

/// The receive buffers of a QP that has been started.
pub(crate) struct Ring {
    filter: Filter,
    pool: RecvPool,
    batch: KVec<Completion<RecvBuffer>>,
    /// Has room for every buffer.
    unposted: KVec<RecvBuffer>,
    refill_batch: usize,
}

impl Ring {
    /// Fills the QP's receive queue. Sleeps.
    pub(crate) fn post(shared: &Shared, pkey: Pkey) -> Result<Self> {
        let (port, qp) = (shared.port()?, &shared.transport.qp);
        // A datagram that overran its buffer would stop the QP, so the group's MTU is not enough.
        let len = GRH_LEN + port.attr().max_mtu.bytes() as usize;
        let (parent, offset) = (shared.device().parent(), NETWORK_OFFSET as u8);
        let depth = shared.transport.recv_depth;
        let mut ring = Self {
            filter: Filter {
                qpn: qp.number(),
                guid: port.gid(0)?.guid(),
                broadcast: broadcast_group(pkey),
            },
            pool: RecvPool::new(parent, len.try_into()?, offset, depth)?,
            batch: KVec::with_capacity(POLL_BATCH, GFP_KERNEL)?,
            unposted: KVec::with_capacity(depth as usize, GFP_KERNEL)?,
            refill_batch: refill_batch(depth),
        };
        for _ in 0..depth {
            ring.unposted.push(ring.pool.allocate()?, GFP_KERNEL)?;
        }
        qp.post_recv(&mut ring.unposted)?;
        Ok(ring)
    }
}

/// Polls for receives while it has a [`Ring`].
pub(crate) struct Receiver(pub(crate) Arc<Shared>);

impl napi::Poll for Receiver {
    const RECEIVES: bool = true;

    type State = Option<Ring>;

    fn poll(&self, ring: &mut Option<Ring>, napi: &napi::Context, budget: usize) -> usize {
        let Some(ring) = ring else { return 0 };
        let shared = &*self.0;
        let (transport, counters) = (&shared.transport, &shared.received);

        let polled = transport.recv_cq.poll(&mut ring.batch, budget);
        for Completion { mut payload, work } in ring.batch.drain_all() {
            if work.status != Status::Success {
                if self.on_failure(&work) {
                    let _ = ring.unposted.push_within_capacity(payload);
                }
                continue;
            }
            match ring.filter.admit(&work, &mut payload) {
                Verdict::Deliver(frame) => match ring.pool.deliver(napi, &mut payload, &frame) {
                    Ok(()) => {
                        counters.packets.add(1);
                        counters.bytes.add(frame.bytes.end - NETWORK_OFFSET);
                        if frame.packet_type == PacketType::Multicast {
                            counters.multicast.add(1);
                        }
                    }
                    Err(_) => counters.dropped.add(1),
                },
                Verdict::Echo => {}
                Verdict::Malformed => counters.errors.add(1),
            }
            let _ = ring.unposted.push_within_capacity(payload);
        }

        if ring.unposted.len() >= ring.refill_batch
            && transport.qp.post_recv(&mut ring.unposted).is_err()
        {
            shared.raise(&shared.alarms.stuck);
        }
        polled
    }

    fn arm(&self) -> bool {
        self.0.transport.recv_cq.arm(Notify::Next)
    }
}

impl Receiver {
    /// Returns whether the buffer is to be posted again. A QP that flushes would only give it back.
    #[cold]
    fn on_failure(&self, work: &WorkCompletion) -> bool {
        let (shared, status, code) = (&self.0, work.status, work.vendor_error);
        if status == Status::Flushed {
            shared.raise(&shared.alarms.stuck);
            return false;
        }
        shared.received.errors.add(1);
        shared.warn(fmt!("a receive failed: {status:?}, vendor code {code:#x}"));
        true
    }
}
