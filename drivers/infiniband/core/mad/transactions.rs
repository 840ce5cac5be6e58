// SPDX-License-Identifier: GPL-2.0

//! A port's open sends: their limits, their timers, and how what arrives finds them.

use super::{
    outbox::Outbox,
    params,
    shares::{Holder, Shares},
    transaction::{Step, Transaction},
    turns::{Party, Turns},
    Destination, Outcome, Outgoing, MAX_MESSAGE_LEN,
};
use crate::verbs::LinkAddress;
use ib_wire::{mad::Header, Lid};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    time::{Delta, Instant, Monotonic},
};

/// The most open sends of one party of an agent.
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Its agent has yet to be told.
    Finished,
    /// It is under way, with a timer that ends at this time since the epoch.
    Until(Delta),
    /// Its agent has too many requests out, and its party has one of them.
    Held { agent: u32, round: u64 },
}

struct Open {
    transaction: Transaction,
    party: Party,
    stage: Stage,
    outcome: Option<Outcome>,
}

struct Account {
    sends: Shares,
    bytes: usize,
    turns: Turns,
}

/// Once a send has been accepted, nothing that leads to its outcome depends on an allocation.
pub(super) struct Transactions {
    by_id: RBTree<SendId, Open>,
    /// Each send by its stage and then its serial number.
    agenda: RBTree<(Stage, u64), SendId>,
    accounts: RBTree<u32, Account>,
    started: u64,
    epoch: Instant<Monotonic>,
    pub(super) outbox: Outbox,
}

impl Transactions {
    pub(super) fn new() -> Self {
        Self {
            by_id: RBTree::new(),
            agenda: RBTree::new(),
            accounts: RBTree::new(),
            started: 0,
            epoch: Instant::now(),
            outbox: Outbox::new(MAX_SENDS),
        }
    }

    pub(super) fn now(&self) -> Delta {
        self.epoch.elapsed()
    }

    pub(super) fn start(
        &mut self,
        agent: u32,
        party: Party,
        mut transaction: Transaction,
    ) -> Result<SendId> {
        let (header, to) = (&transaction.header, &transaction.send.to);
        let requester = header.is_response().then_some(to);
        if !transaction.may_share_tid() && self.find(agent, header, requester, |_| true).is_some() {
            return Err(EINVAL);
        }
        self.started += 1;
        let id = SendId {
            serial: self.started,
            ..SendId::lowest(agent, header, requester)
        };

        let open_node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let agenda_node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        if self.accounts.get(&agent).is_none() {
            let account = Account {
                sends: Shares::new(MAX_SENDS),
                bytes: 0,
                turns: Turns::new(params::max_asking(transaction.interface)),
            };
            self.accounts
                .try_create_and_insert(agent, account, GFP_KERNEL)?;
        }
        let account = self.accounts.get_mut(&agent).ok_or(ENOMEM)?;
        let len = transaction.send.bytes.len();
        if account.bytes + len > MAX_BYTES {
            return Err(ENOMEM);
        }
        account.sends.take(Holder::Party(party), 1)?;

        let is_paced = transaction.is_paced();
        let turn = is_paced.then(|| account.turns.join(party, id));
        let stage = turn.unwrap_or(Ok(None)).and_then(|round| match round {
            Some(round) => Ok(Stage::Held { agent, round }),
            None => {
                let timeout = transaction.start(id, &mut self.outbox);
                if timeout.is_err() && is_paced {
                    account.turns.finish(party);
                }
                Ok(Stage::Until(self.epoch.elapsed() + timeout?))
            }
        });
        let stage = stage.inspect_err(|_| account.sends.give_back(Holder::Party(party), 1))?;
        account.bytes += len;
        let open = Open {
            transaction,
            party,
            stage,
            outcome: None,
        };
        self.by_id.insert(open_node.into_node(id, open));
        self.agenda
            .insert(agenda_node.into_node((stage, id.serial), id));
        Ok(id)
    }

    /// Finds an unfinished response to `requester`, or else request, in `header`'s transaction.
    fn find(
        &self,
        agent: u32,
        header: &Header,
        requester: Option<&Destination>,
        is_wanted: impl Fn(&Open) -> bool,
    ) -> Option<SendId> {
        let lowest = SendId::lowest(agent, header, requester);
        let mut from = lowest;
        loop {
            let cursor = self.by_id.cursor_lower_bound(&from)?;
            let (&id, open) = cursor.current();
            if (SendId { serial: 0, ..id }) != lowest {
                return None;
            }
            let sent = &open.transaction;
            if open.stage != Stage::Finished
                && sent.header.class == header.class
                && sent.header.is_response() == requester.is_some()
                && requester.is_none_or(|peer| peer.is_same_port_as(&sent.send.to))
                && is_wanted(open)
            {
                return Some(id);
            }
            from.serial = id.serial + 1;
        }
    }

    /// Finds the send under way that a datagram with `header` from `from` reacts to.
    pub(super) fn cause_of(
        &self,
        agent: u32,
        header: &Header,
        from: &Destination,
        is_wanted: impl Fn(&Transaction) -> bool,
    ) -> Option<SendId> {
        let requester = (!header.is_response()).then_some(from);
        self.find(agent, header, requester, |open| {
            matches!(open.stage, Stage::Until(_)) && is_wanted(&open.transaction)
        })
    }

    /// Lets something happen to a send, if it is still under way.
    pub(super) fn advance(
        &mut self,
        id: SendId,
        event: impl FnOnce(&mut Transaction, &mut Outbox) -> Step,
    ) {
        let Some(open) = self.by_id.get_mut(&id) else {
            return;
        };
        if !matches!(open.stage, Stage::Until(_)) {
            return;
        }
        match event(&mut open.transaction, &mut self.outbox) {
            Step::Stay => {}
            Step::Wait(timeout) => self.move_to(id, Stage::Until(self.now() + timeout)),
            Step::Finish(outcome) => {
                open.outcome = Some(outcome);
                let (was_asking, party) = (open.transaction.is_paced(), open.party);
                self.move_to(id, Stage::Finished);
                if was_asking {
                    self.pass_turn(id.agent, party);
                }
            }
        }
    }

    /// Notes that a datagram of `owner`'s has left, or has failed to.
    pub(super) fn on_departure(&mut self, owner: Option<SendId>, how: Result) {
        if let Some(id) = owner {
            self.advance(id, |send, outbox| send.on_departure(id, outbox, how));
        }
    }

    fn move_to(&mut self, id: SendId, stage: Stage) {
        let Some(open) = self.by_id.get_mut(&id) else {
            return;
        };
        if let Some(node) = self.agenda.remove_node(&(open.stage, id.serial)) {
            let node = node.into_reservation().into_node((stage, id.serial), id);
            self.agenda.insert(node);
        }
        open.stage = stage;
    }

    fn first_from(&self, stage: Stage) -> Option<(Stage, SendId)> {
        let cursor = self.agenda.cursor_lower_bound(&(stage, 0))?;
        let (&(stage, _), &id) = cursor.current();
        Some((stage, id))
    }

    /// Lets a held request of `agent` follow one of `party` that is no longer out.
    fn pass_turn(&mut self, agent: u32, party: Party) {
        let first = self.first_from(Stage::Held { agent, round: 0 });
        let Some(Account { turns, .. }) = self.accounts.get_mut(&agent) else {
            return;
        };
        let next = turns.finish(party).or_else(|| {
            let (_, id) = first?;
            (id.agent == agent && turns.has_place()).then_some(id)
        });
        let Some((id, open)) = next.and_then(|id| Some((id, self.by_id.get(&id)?))) else {
            return;
        };
        if let Stage::Held { round, .. } = open.stage {
            turns.serve(open.party, round);
            self.move_to(id, Stage::Until(self.now()));
            // A paced request has a timeout, so this cannot finish it and come back here.
            self.advance(id, |send, outbox| send.resume(id, outbox));
        }
    }

    /// Acts on the timers that have ended, and returns the time until the next.
    pub(super) fn expire(&mut self) -> Option<Delta> {
        let now = self.now();
        while let (Stage::Until(end), id) = self.first_from(Stage::Until(Delta::ZERO))? {
            if end > now {
                return Some(end - now);
            }
            self.advance(id, |send, outbox| send.on_timeout(id, outbox));
        }
        None
    }

    fn remove(&mut self, id: SendId) -> Option<Open> {
        let open = self.by_id.remove(&id)?;
        self.agenda.remove(&(open.stage, id.serial));
        if let Some(account) = self.accounts.get_mut(&id.agent) {
            account.sends.give_back(Holder::Party(open.party), 1);
            account.bytes -= open.transaction.send.bytes.len();
            if let Stage::Held { round, .. } = open.stage {
                account.turns.leave(open.party, round);
            }
        }
        Some(open)
    }

    /// Takes out a send that has finished, with its agent. With `or_any`, the others fail.
    pub(super) fn take_finished(&mut self, or_any: bool) -> Option<(u32, Outgoing, Outcome)> {
        let (stage, id) = self.first_from(Stage::Finished)?;
        if stage != Stage::Finished && !or_any {
            return None;
        }
        let open = self.remove(id)?;
        let outcome = open.outcome.unwrap_or(Outcome::Failed(ENODEV));
        Some((id.agent, open.transaction.send, outcome))
    }

    pub(super) fn cancel(&mut self, id: SendId) -> bool {
        let is_unfinished = |open: &Open| open.stage != Stage::Finished;
        if !self.by_id.get(&id).is_some_and(is_unfinished) {
            return false;
        }
        let was_asking =
            |open: &Open| matches!(open.stage, Stage::Until(_)) && open.transaction.is_paced();
        if let Some(open) = self.remove(id).filter(was_asking) {
            self.pass_turn(id.agent, open.party);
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
            self.remove(id);
        }
        self.accounts.remove(&agent);
    }
}
