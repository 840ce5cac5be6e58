// SPDX-License-Identifier: GPL-2.0

//! A port's open sends: their limits, their timers, and how what arrives finds them.

use super::{
    params,
    quota::{Quota, QuotaOwner},
    send::{Action, Transaction},
    send_backlog::Backlog,
    send_pacing::{RoundRobin, Tenant},
    spare_node::SpareNode,
    Destination, Outcome, Outgoing, MAX_MESSAGE_LEN,
};
use crate::verbs::LinkAddress;
use ib_wire::{mad::Header, Lid};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    time::{Delta, Instant, Monotonic},
};

/// The most open sends of one tenant of an agent.
const MAX_SENDS: usize = 131_072;

/// The most bytes in one agent's open sends.
const MAX_BYTES: usize = 2 * MAX_MESSAGE_LEN;

/// Names a send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SendId {
    // The fields are ordered so that the sends of one transaction are neighbours.
    pub(super) agent: u32,
    tid: u64,
    /// The requester that a response goes to, since different ones choose the same ids.
    requester: Lid,
    serial: u64,
}

impl SendId {
    /// The lowest id of a send that is a response to `requester`, or else a request.
    fn lowest(agent: u32, header: &Header, requester: Option<&Destination>) -> Self {
        Self {
            agent,
            tid: header.tid.get(),
            requester: requester.map_or(Lid(0), Destination::lid),
            serial: 0,
        }
    }
}

impl Destination {
    pub(super) fn lid(&self) -> Lid {
        let LinkAddress::InfiniBand { dlid, .. } = self.address.link;
        dlid
    }

    fn is_same_port_as(&self, other: &Self) -> bool {
        let gid = |of: &Self| of.address.grh.map(|grh| grh.dgid);
        self.lid() == other.lid() && gid(self) == gid(other)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SendState {
    /// The agent has yet to be told.
    Finished,
    /// The send is under way, with a timer that ends at this time since the epoch.
    InFlight(Delta),
    /// The agent has too many requests out, and one of them is this tenant's.
    Held { agent: u32, round: u64 },
}

/// Orders sends by their state and then their serial number. Plain words compare fastest.
type Rank = (u64, u64, u64);

impl SendState {
    const FINISHED: u64 = 0;
    const IN_FLIGHT: u64 = 1;
    const HELD: u64 = 2;

    fn rank(self, serial: u64) -> Rank {
        match self {
            Self::Finished => (Self::FINISHED, 0, serial),
            Self::InFlight(end) => (Self::IN_FLIGHT, end.as_nanos().unsigned_abs(), serial),
            Self::Held { agent, round } => (Self::HELD + u64::from(agent), round, serial),
        }
    }
}

struct SendEntry {
    transaction: Transaction,
    tenant: Tenant,
    state: SendState,
    outcome: Option<Outcome>,
}

struct Account {
    sends: Quota,
    bytes: usize,
    round_robin: RoundRobin,
}

/// Once a send has been accepted, nothing that leads to its outcome depends on an allocation.
pub(super) struct SendTable {
    by_id: RBTree<SendId, SendEntry>,
    by_state: RBTree<Rank, SendId>,
    spare_entry: SpareNode<SendId, SendEntry>,
    spare_state: SpareNode<Rank, SendId>,
    accounts: RBTree<u32, Account>,
    started: u64,
    epoch: Instant<Monotonic>,
    pub(super) backlog: Backlog,
}

impl SendTable {
    pub(super) fn new() -> Self {
        Self {
            by_id: RBTree::new(),
            by_state: RBTree::new(),
            spare_entry: SpareNode::NONE,
            spare_state: SpareNode::NONE,
            accounts: RBTree::new(),
            started: 0,
            epoch: Instant::now(),
            backlog: Backlog::new(MAX_SENDS),
        }
    }

    pub(super) fn now(&self) -> Delta {
        self.epoch.elapsed()
    }

    pub(super) fn start(
        &mut self,
        agent: u32,
        tenant: Tenant,
        mut transaction: Transaction,
    ) -> Result<SendId> {
        let header = &transaction.header;
        let requester = header.is_response().then_some(&transaction.send.to);
        if !transaction.may_share_tid() && self.find(agent, header, requester, |_| true).is_some() {
            return Err(EINVAL);
        }
        self.started += 1;
        let id = SendId {
            serial: self.started,
            ..SendId::lowest(agent, header, requester)
        };

        let entry_node = self.spare_entry.take()?;
        let state_node = self.spare_state.take()?;
        if self.accounts.get(&agent).is_none() {
            let account = Account {
                sends: Quota::new(MAX_SENDS),
                bytes: 0,
                round_robin: RoundRobin::new(params::max_outstanding(transaction.qp_type)),
            };
            self.accounts
                .try_create_and_insert(agent, account, GFP_KERNEL)?;
        }
        let account = self.accounts.get_mut(&agent).ok_or(ENOMEM)?;
        let len = transaction.send.bytes.len();
        if account.bytes + len > MAX_BYTES {
            return Err(ENOMEM);
        }
        account.sends.charge(QuotaOwner::Tenant(tenant), 1)?;

        let is_paced = transaction.is_paced();
        let turn = is_paced.then(|| account.round_robin.join(tenant, id));
        let state = turn.unwrap_or(Ok(None)).and_then(|round| match round {
            Some(round) => Ok(SendState::Held { agent, round }),
            None => {
                let timeout = transaction.start(id, &mut self.backlog);
                if timeout.is_err() && is_paced {
                    account.round_robin.finish(tenant);
                }
                Ok(SendState::InFlight(self.epoch.elapsed() + timeout?))
            }
        });
        let state = state.inspect_err(|_| account.sends.uncharge(QuotaOwner::Tenant(tenant), 1))?;
        account.bytes += len;
        let entry = SendEntry {
            transaction,
            tenant,
            state,
            outcome: None,
        };
        self.by_id.insert(entry_node.into_node(id, entry));
        self.by_state
            .insert(state_node.into_node(state.rank(id.serial), id));
        Ok(id)
    }

    /// Finds an unfinished response to `requester`, or else request, in `header`'s transaction.
    fn find(
        &self,
        agent: u32,
        header: &Header,
        requester: Option<&Destination>,
        is_wanted: impl Fn(&SendEntry) -> bool,
    ) -> Option<SendId> {
        let lowest = SendId::lowest(agent, header, requester);
        let mut from = lowest;
        loop {
            let cursor = self.by_id.cursor_lower_bound(&from)?;
            let (&id, entry) = cursor.current();
            if (SendId { serial: 0, ..id }) != lowest {
                return None;
            }
            let sent = &entry.transaction;
            if entry.state != SendState::Finished
                && sent.header.class == header.class
                && sent.header.is_response() == requester.is_some()
                && requester.is_none_or(|peer| peer.is_same_port_as(&sent.send.to))
                && is_wanted(entry)
            {
                return Some(id);
            }
            from.serial = id.serial + 1;
        }
    }

    /// Finds the send under way that a datagram with `header` from `from` reacts to.
    #[doc(alias = "ib_find_send_mad")]
    pub(super) fn match_send(
        &self,
        agent: u32,
        header: &Header,
        from: &Destination,
        is_wanted: impl Fn(&Transaction) -> bool,
    ) -> Option<SendId> {
        let requester = (!header.is_response()).then_some(from);
        self.find(agent, header, requester, |entry| {
            matches!(entry.state, SendState::InFlight(_)) && is_wanted(&entry.transaction)
        })
    }

    /// Lets something happen to a send, if it is still under way.
    pub(super) fn advance(
        &mut self,
        id: SendId,
        event: impl FnOnce(&mut Transaction, &mut Backlog) -> Action,
    ) {
        let Some(entry) = self.by_id.get_mut(&id) else {
            return;
        };
        if !matches!(entry.state, SendState::InFlight(_)) {
            return;
        }
        match event(&mut entry.transaction, &mut self.backlog) {
            Action::KeepTimer => {}
            Action::Wait(timeout) => self.move_to(id, SendState::InFlight(self.now() + timeout)),
            Action::Finish(outcome) => {
                entry.outcome = Some(outcome);
                let (was_outstanding, tenant) = (entry.transaction.is_paced(), entry.tenant);
                self.move_to(id, SendState::Finished);
                if was_outstanding {
                    self.release_held(id.agent, tenant);
                }
            }
        }
    }

    /// As [`Transaction::is_urgent`].
    pub(super) fn is_urgent(&self, owner: Option<SendId>) -> bool {
        let entry = owner.and_then(|id| self.by_id.get(&id));
        entry.is_some_and(|entry| entry.transaction.is_urgent())
    }

    /// Notes that a datagram of `owner`'s has left, or has failed to.
    pub(super) fn on_send_done(&mut self, owner: Option<SendId>, status: Result) {
        if let Some(id) = owner {
            self.advance(id, |send, backlog| send.on_send_done(id, backlog, status));
        }
    }

    fn move_to(&mut self, id: SendId, state: SendState) {
        let Some(entry) = self.by_id.get_mut(&id) else {
            return;
        };
        if let Some(node) = self.by_state.remove_node(&entry.state.rank(id.serial)) {
            let node = node.into_reservation().into_node(state.rank(id.serial), id);
            self.by_state.insert(node);
        }
        entry.state = state;
    }

    /// Lets a held request of `agent` follow one of `tenant` that is no longer out.
    fn release_held(&mut self, agent: u32, tenant: Tenant) {
        let Some(Account { round_robin, .. }) = self.accounts.get_mut(&agent) else {
            return;
        };
        let next = round_robin.finish(tenant).or_else(|| {
            if !round_robin.may_release() {
                return None;
            }
            let first = SendState::Held { agent, round: 0 }.rank(0);
            Some(*self.by_state.cursor_lower_bound(&first)?.current().1)
        });
        let Some((id, entry)) = next.and_then(|id| Some((id, self.by_id.get(&id)?))) else {
            return;
        };
        if let SendState::Held { round, .. } = entry.state {
            round_robin.serve(entry.tenant, round);
            self.move_to(id, SendState::InFlight(self.now()));
            // A paced request has a timeout, so this cannot finish it and come back here.
            self.advance(id, |send, backlog| send.resume(id, backlog));
        }
    }

    /// Acts on the timers that have ended, and returns the time until the next.
    pub(super) fn expire(&mut self) -> Option<Delta> {
        let now = self.now();
        loop {
            let first = SendState::InFlight(Delta::ZERO).rank(0);
            let cursor = self.by_state.cursor_lower_bound(&first)?;
            let id = *cursor.current().1;
            match self.by_id.get(&id)?.state {
                SendState::InFlight(end) if end > now => return Some(end - now),
                SendState::InFlight(_) => {}
                _ => return None,
            }
            self.advance(id, |send, backlog| send.on_timeout(id, backlog));
        }
    }

    /// Returns what `take` has made of the send's entry.
    fn remove<T>(&mut self, id: SendId, take: impl FnOnce(&mut SendEntry) -> T) -> Option<T> {
        let mut found = self.by_id.find_mut(&id)?;
        let entry = found.get_mut();
        let node = self.by_state.remove_node(&entry.state.rank(id.serial));
        self.spare_state.keep(node);
        if let Some(account) = self.accounts.get_mut(&id.agent) {
            account.sends.uncharge(QuotaOwner::Tenant(entry.tenant), 1);
            account.bytes -= entry.transaction.send.bytes.len();
            if let SendState::Held { round, .. } = entry.state {
                account.round_robin.leave(entry.tenant, round);
            }
        }
        let taken = take(entry);
        self.spare_entry.keep(Some(found.remove_node()));
        Some(taken)
    }

    /// Takes out a send that has finished, with its agent. With `or_any`, the others fail.
    pub(super) fn take_finished(&mut self, or_any: bool) -> Option<(u32, Outgoing, Outcome)> {
        let cursor = self.by_state.cursor_front()?;
        let (&(state, ..), &id) = cursor.current();
        if state != SendState::FINISHED && !or_any {
            return None;
        }
        self.remove(id, |entry| {
            let send = &mut entry.transaction.send;
            let bytes = core::mem::take(&mut send.bytes);
            let outcome = entry.outcome.take().unwrap_or(Outcome::Failed(ENODEV));
            (id.agent, Outgoing { bytes, ..*send }, outcome)
        })
    }

    pub(super) fn cancel(&mut self, id: SendId) -> bool {
        let is_unfinished = |entry: &SendEntry| entry.state != SendState::Finished;
        if !self.by_id.get(&id).is_some_and(is_unfinished) {
            return false;
        }
        let outstanding_tenant = |entry: &mut SendEntry| {
            let is_in_flight = matches!(entry.state, SendState::InFlight(_));
            (is_in_flight && entry.transaction.is_paced()).then_some(entry.tenant)
        };
        if let Some(tenant) = self.remove(id, outstanding_tenant).flatten() {
            self.release_held(id.agent, tenant);
        }
        true
    }

    pub(super) fn forget_agent(&mut self, agent: u32) {
        let lowest = SendId {
            agent,
            ..SendId::default()
        };
        let first_of = |this: &Self| Some(*this.by_id.cursor_lower_bound(&lowest)?.current().0);
        while let Some(id) = first_of(self).filter(|id| id.agent == agent) {
            self.remove(id, |_| ());
        }
        self.accounts.remove(&agent);
    }
}
