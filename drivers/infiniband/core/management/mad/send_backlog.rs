// SPDX-License-Identifier: GPL-2.0

//! Datagrams that wait for room in a send queue, or for the port's own agents.

use super::{
    quota::{Quota, QuotaOwner},
    spare_node::SpareNode,
    Destination, SendId, SpecialQp,
};
use ib_wire::{
    mad::{Class, Header, Mad, MAD_LEN},
    smp::{NextHop, Smp},
};
use kernel::{prelude::*, rbtree::RBTree};

/// Where a MAD leaves the backlog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Egress {
    Wire(SpecialQp),
    /// For a directed route that ends where it starts.
    Local,
}

impl Egress {
    /// Chooses the egress for `mad`, and takes the first step of a directed route.
    pub(super) fn route(mad: &mut Mad, qp_type: SpecialQp, to: &Destination) -> Result<Self> {
        if Header::of(mad).class != Class::SM_DIRECTED {
            return Ok(Self::Wire(qp_type));
        }
        match Smp::of_mut(mad).handle_dr_send(to.address.port) {
            Ok(NextHop::Wire) => Ok(Self::Wire(qp_type)),
            Ok(NextHop::Local) => Ok(Self::Local),
            Err(_) => Err(EINVAL),
        }
    }
}

/// What travels with a datagram until it has left.
#[derive(Clone, Copy)]
pub(super) struct SendContext {
    pub(super) to: Destination,
    /// The send that waits for it to leave.
    pub(super) owner: Option<SendId>,
    /// The MAD's place in its queue.
    serial: u64,
}

impl SendContext {
    /// What no send owns is an answer, which its peer has caused.
    fn quota_owner(&self) -> QuotaOwner {
        self.owner.map_or(QuotaOwner::Peer(self.to.lid()), |id| {
            QuotaOwner::Agent(id.agent)
        })
    }
}

/// The MAD has a box, so that it is written once and never moved. Only a pop takes that away.
type Packet = (Option<KBox<Mad>>, SendContext);

struct Queue {
    packets: RBTree<u64, Packet>,
    spare: SpareNode<u64, Packet>,
    quota: Quota,
}

pub(super) struct Backlog {
    smi: Queue,
    gsi: Queue,
    local: Queue,
    spare_mad: Option<KBox<Mad>>,
    pushed: u64,
}

impl Backlog {
    /// At each egress, one agent or the answers to one peer may have `share` datagrams waiting.
    pub(super) fn new(share: usize) -> Self {
        let queue = || Queue {
            packets: RBTree::new(),
            spare: SpareNode::NONE,
            quota: Quota::new(share),
        };
        Self {
            smi: queue(),
            gsi: queue(),
            local: queue(),
            spare_mad: None,
            pushed: 0,
        }
    }

    fn queue(&mut self, egress: Egress) -> &mut Queue {
        match egress {
            Egress::Wire(SpecialQp::Smi) => &mut self.smi,
            Egress::Wire(SpecialQp::Gsi) => &mut self.gsi,
            Egress::Local => &mut self.local,
        }
    }

    /// Queues a datagram. Fails with `EINVAL` for a bad directed route, and `ENOMEM` past a share.
    pub(super) fn push(
        &mut self,
        qp_type: SpecialQp,
        bytes: &[u8],
        to: &Destination,
        owner: Option<SendId>,
    ) -> Result {
        let mut mad = self.copy_of(bytes)?;
        let egress = Egress::route(&mut mad, qp_type, to)?;
        self.pushed += 1;
        let serial = self.pushed;
        self.insert(
            egress,
            mad,
            SendContext {
                to: *to,
                owner,
                serial,
            },
        )
    }

    /// Queues a datagram of the core's own. If it cannot, it is lost as if on the wire.
    pub(super) fn reply(&mut self, mad: Mad, to: &Destination) {
        let _ = self.push(SpecialQp::of(Header::of(&mad).class), &mad, to, None);
    }

    /// Returns a datagram that could not leave to the place that it had.
    pub(super) fn requeue(&mut self, egress: Egress, mad: &Mad, context: SendContext) -> Result {
        let mad = self.copy_of(mad)?;
        self.insert(egress, mad, context)
    }

    /// The first datagram's worth of `bytes`, padded with zeros.
    fn copy_of(&mut self, bytes: &[u8]) -> Result<KBox<Mad>> {
        let allocate = || KBox::new([0; MAD_LEN], GFP_KERNEL);
        let mut mad = self.spare_mad.take().map_or_else(allocate, Ok)?;
        let (given, padding) = mad.split_at_mut(bytes.len().min(MAD_LEN));
        given.copy_from_slice(&bytes[..given.len()]);
        padding.fill(0);
        Ok(mad)
    }

    fn insert(&mut self, egress: Egress, mad: KBox<Mad>, context: SendContext) -> Result {
        let queue = self.queue(egress);
        let node = queue.spare.take()?;
        queue.quota.charge(context.quota_owner(), 1)?;
        queue
            .packets
            .insert(node.into_node(context.serial, (Some(mad), context)));
        Ok(())
    }

    /// Removes the oldest datagram, and returns what `take` makes of it.
    pub(super) fn pop<T>(
        &mut self,
        egress: Egress,
        take: impl FnOnce(&Mad, SendContext) -> T,
    ) -> Option<T> {
        let queue = self.queue(egress);
        let mut oldest = queue.packets.cursor_front_mut()?;
        let (_, (mad, context)) = oldest.current_mut();
        let (mad, context) = (mad.take()?, *context);
        queue.spare.keep(Some(oldest.remove_current().1));
        queue.quota.uncharge(context.quota_owner(), 1);
        let taken = take(&mad, context);
        self.spare_mad = Some(mad);
        Some(taken)
    }

    pub(super) fn is_empty(&mut self, egress: Egress) -> bool {
        self.queue(egress).packets.is_empty()
    }
}
