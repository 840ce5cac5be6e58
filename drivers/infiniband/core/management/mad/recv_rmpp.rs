// SPDX-License-Identifier: GPL-2.0

//! The RMPP transfers that a port is receiving.

use super::{
    params,
    quota::{Quota, QuotaOwner},
    send_backlog::Backlog,
    Destination, DropReason, MAX_MESSAGE_LEN,
};
use ib_wire::{
    mad::{Class, Header, Mad, Method},
    rmpp::{Receiver, RmppStatus, Segment},
    Lid, Qpn,
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    time::Delta,
};

/// How long the next segment is waited for.
const SEGMENT_TIMEOUT: Delta = Delta::from_secs(40);

/// How long a complete transfer is remembered, in case its last acknowledgement was lost.
const LINGER: Delta = Delta::from_secs(10);

/// How often both are checked.
const SWEEP_PERIOD: Delta = Delta::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RmppKey {
    agent: u32,
    tid: u64,
    sender: (Lid, Qpn),
    class: (Class, u8),
    method: Method,
}

impl RmppKey {
    pub(super) fn new(agent: u32, header: &Header, sender: &Destination) -> Self {
        Self {
            agent,
            tid: header.tid.get(),
            sender: (sender.lid(), sender.qpn),
            class: (header.class, header.class_version),
            method: header.method,
        }
    }
}

struct Pool {
    transfers: Quota,
    /// Those of the transfers that are incomplete.
    bytes: Quota,
}

/// Requests and responses are counted apart, so that strangers cannot crowd out what was asked for.
struct Pools {
    requests: Pool,
    responses: Pool,
}

impl Pools {
    /// A request is charged to its sender, and a response to the agent that has asked for it.
    fn of(&mut self, key: &RmppKey) -> (&mut Pool, QuotaOwner) {
        if key.method.has_response_bit() {
            (&mut self.responses, QuotaOwner::Agent(key.agent))
        } else {
            (&mut self.requests, QuotaOwner::Peer(key.sender.0))
        }
    }

    fn release(&mut self, key: &RmppKey, transfer: &RmppRecv) {
        let (pool, owner) = self.of(key);
        pool.transfers.uncharge(owner, 1);
        pool.bytes.uncharge(owner, transfer.message.len());
    }
}

struct RmppRecv {
    receiver: Receiver,
    message: KVVec<u8>,
    from: Destination,
    deadline: Delta,
    /// The window that a requester has granted the response.
    response_window: u32,
}

/// What a segment did for its message.
pub(super) enum Reassembly {
    Dropped(DropReason),
    Partial,
    Complete(KVVec<u8>),
}

pub(super) struct RmppRecvTable {
    transfers: RBTree<RmppKey, RmppRecv>,
    pools: Pools,
    next_sweep: Option<Delta>,
}

impl RmppRecvTable {
    /// Both limits are those of one peer or agent.
    pub(super) fn new(max_transfers: usize, max_request_bytes: usize) -> Self {
        let pool = |max_bytes| Pool {
            transfers: Quota::new(max_transfers),
            bytes: Quota::new(max_bytes),
        };
        Self {
            transfers: RBTree::new(),
            pools: Pools {
                requests: pool(max_request_bytes),
                responses: pool(MAX_MESSAGE_LEN),
            },
            next_sweep: None,
        }
    }

    /// Takes in `segment`, which is part of `mad`, and answers it.
    pub(super) fn on_segment(
        &mut self,
        key: RmppKey,
        (mad, segment): (&Mad, &Segment<'_>),
        from: &Destination,
        now: Delta,
        backlog: &mut Backlog,
    ) -> Reassembly {
        let Ok(transfer) = self.open(key, segment, from, now) else {
            if segment.number != 1 {
                return Reassembly::Dropped(DropReason::Unexpected);
            }
            backlog.reply(RmppStatus::NoResources.in_reply_to(mad), from);
            return Reassembly::Dropped(DropReason::NoRoom);
        };
        let verdict = transfer.receiver.on_segment(segment);
        let mut result = Reassembly::Dropped(DropReason::Unexpected);
        if verdict.append {
            let Ok(appended) = self.append(key, segment, now) else {
                self.remove(key);
                backlog.reply(RmppStatus::NoResources.in_reply_to(mad), from);
                return Reassembly::Dropped(DropReason::NoRoom);
            };
            result = appended;
        }
        if let Some(ack) = verdict.ack {
            backlog.reply(ack.in_reply_to(mad), from);
        }
        result
    }

    /// Finds the transfer, or starts it with its first segment.
    fn open(
        &mut self,
        key: RmppKey,
        segment: &Segment<'_>,
        from: &Destination,
        now: Delta,
    ) -> Result<&mut RmppRecv> {
        if segment.number == 1 && self.transfers.get(&key).is_none() {
            let transfer = RmppRecv {
                receiver: Receiver::new(params::rmpp_window()),
                message: KVVec::new(),
                from: *from,
                deadline: now + SEGMENT_TIMEOUT,
                response_window: 1,
            };
            let node = RBTreeNode::new(key, transfer, GFP_KERNEL)?;
            let (pool, owner) = self.pools.of(&key);
            pool.transfers.charge(owner, 1)?;
            self.transfers.insert(node);
        }
        self.transfers.get_mut(&key).ok_or(ENOENT)
    }

    fn append(&mut self, key: RmppKey, segment: &Segment<'_>, now: Delta) -> Result<Reassembly> {
        let transfer = self.transfers.get_mut(&key).ok_or(ENOENT)?;
        let (pool, owner) = self.pools.of(&key);
        pool.bytes.charge(owner, segment.bytes.len())?;
        transfer
            .message
            .extend_from_slice(segment.bytes, GFP_KERNEL | __GFP_NOWARN)
            .inspect_err(|_| pool.bytes.uncharge(owner, segment.bytes.len()))?;
        if !segment.is_last {
            transfer.deadline = now + SEGMENT_TIMEOUT;
            return Ok(Reassembly::Partial);
        }
        transfer.deadline = now + LINGER;
        pool.bytes.uncharge(owner, transfer.message.len());
        Ok(Reassembly::Complete(core::mem::take(&mut transfer.message)))
    }

    pub(super) fn is_complete(&self, key: RmppKey) -> bool {
        let transfer = self.transfers.get(&key);
        transfer.is_some_and(|transfer| transfer.receiver.is_complete())
    }

    /// Notes the window that the sender of a complete request grants its response.
    pub(super) fn grant_response(&mut self, key: RmppKey, window: u32) {
        if let Some(transfer) = self.transfers.get_mut(&key) {
            transfer.response_window = window;
        }
    }

    /// The window with which the response to a request starts.
    pub(super) fn response_window(&self, request: RmppKey) -> u32 {
        let transfer = self.transfers.get(&request);
        transfer.map_or(1, |transfer| transfer.response_window)
    }

    pub(super) fn remove(&mut self, key: RmppKey) {
        if let Some(transfer) = self.transfers.remove(&key) {
            self.pools.release(&key, &transfer);
        }
    }

    fn remove_if(&mut self, mut is_over: impl FnMut(&RmppKey, &RmppRecv) -> bool) {
        let mut next = self.transfers.cursor_front_mut();
        while let Some(cursor) = next {
            let (key, transfer) = cursor.current();
            if !is_over(key, transfer) {
                next = cursor.move_next();
                continue;
            }
            self.pools.release(key, transfer);
            // After the last node this steps back to one that has been kept, and is kept again.
            next = cursor.remove_current().0;
        }
    }

    pub(super) fn forget_agent(&mut self, agent: u32) {
        self.remove_if(|key, _| key.agent == agent);
    }

    /// Ends the transfers whose time is up, and returns the time until it should be called again.
    pub(super) fn expire(&mut self, now: Delta, backlog: &mut Backlog) -> Option<Delta> {
        if self.next_sweep.is_none_or(|time| time <= now) {
            self.next_sweep = Some(now + SWEEP_PERIOD);
            self.remove_if(|_, transfer| {
                let is_over = transfer.deadline <= now;
                if is_over && !transfer.receiver.is_complete() {
                    let first = ib_wire::mad::padded(&transfer.message);
                    backlog.reply(RmppStatus::TookTooLong.in_reply_to(&first), &transfer.from);
                }
                is_over
            });
        }
        let next_sweep = self.next_sweep.filter(|_| !self.transfers.is_empty());
        next_sweep.map(|time| time - now)
    }
}
