// SPDX-License-Identifier: GPL-2.0

//! Which listener a peer's request is for.

use crate::{
    hub::{Adapter, Hub},
    ports::Binding,
    Address, IbAddress, Place, Space,
};
use core::net::{IpAddr, SocketAddr};
use ib_cm::{Denial, Incoming, Private, Reason, Wish};
use ib_core::verbs::QpKind;
use ib_wire::{cm::IpHeader, Gid};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{net::ip::Namespace, workqueue::Trigger};

/// The most requests that wait for a listener's owner to take them.
const MAX_WAITING: usize = 1024;

/// What a listener takes, and what has come for it.
pub(crate) struct Inbox {
    /// The kind of QP, unless it takes any.
    pub(crate) kind: Option<QpKind>,
    /// Where it is, unless it is everywhere.
    pub(crate) place: Option<Place>,
    pub(crate) notify: Trigger,
    pub(crate) waiting: KVec<KBox<Arrival>>,
}

/// A request that has come for a listener. Dropping it refuses it.
pub struct Arrival {
    pub(crate) incoming: KBox<Incoming>,
    pub(crate) place: Place,
    pub(crate) own: Address,
    pub(crate) peer: Address,
}

impl Arrival {
    /// What it asks for.
    pub fn wish(&self) -> &Wish {
        &self.incoming.wish
    }

    /// What the peer's user says.
    pub fn private(&self) -> &[u8] {
        let start = if matches!(self.own, Address::Ip(_)) {
            IpHeader::LEN
        } else {
            0
        };
        &self.wish().private()[start..]
    }

    /// Leaves it unanswered, so that the peer asks again in a while.
    pub fn postpone(&self) {
        self.incoming.endpoint.postpone();
    }
}

pub(crate) fn dispatch(hub: &Hub, adapter: &Arc<Adapter>, incoming: KBox<Incoming>) {
    let service_id = incoming.wish.service_id();
    let mut ports = hub.ports.lock();
    let holders = match Space::from_code(service_id >> 16) {
        Some(space) => ports.holders_mut((space, service_id as u16)),
        None => &mut [],
    };
    let asking = Asking {
        hub,
        adapter,
        incoming: &incoming,
    };
    let found = holders
        .iter_mut()
        .find_map(|it| Some((asking.meet(it)?, it.inbox.as_mut()?)));
    let Some(((place, own, peer), inbox)) = found else {
        let endpoint = &incoming.endpoint;
        let _ = match incoming.wish {
            Wish::Connection(_) => endpoint.reject(Reason::NO_SERVICE, Private::NONE),
            Wish::Lookup(_) => endpoint.answer(Err(Denial::NO_SERVICE), Private::NONE),
        };
        return;
    };
    let has_room =
        inbox.waiting.len() < MAX_WAITING && inbox.waiting.reserve(1, GFP_KERNEL).is_ok();
    match KBox::new_uninit(GFP_KERNEL) {
        Ok(room) if has_room => {
            let arrival = KBox::write(
                room,
                Arrival {
                    incoming,
                    place,
                    own,
                    peer,
                },
            );
            let _ = inbox.waiting.push_within_capacity(arrival);
            inbox.notify.schedule();
        }
        _ => incoming.endpoint.postpone(),
    }
}

struct Asking<'a> {
    hub: &'a Hub,
    adapter: &'a Arc<Adapter>,
    incoming: &'a Incoming,
}

impl Asking<'_> {
    /// The place and the two addresses of the request, if `binding` listens for it.
    fn meet(&self, binding: &Binding) -> Option<(Place, Address, Address)> {
        let inbox = binding.inbox.as_ref()?;
        let is_here = |place: &Place| Arc::ptr_eq(&place.adapter, self.adapter);
        if !inbox
            .kind
            .is_none_or(|kind| kind == self.incoming.endpoint.qp_kind())
            || !inbox.place.as_ref().is_none_or(is_here)
        {
            return None;
        }
        match binding.address {
            Address::Ip(_) => self.meet_by_ip(binding),
            Address::Ib(_)
                if inbox
                    .place
                    .as_ref()
                    .is_some_and(|it| it.port != self.incoming.port) =>
            {
                None
            }
            Address::Ib(own) => self.meet_by_gid(own),
        }
    }

    /// The GID that the request is for, which a look-up does not say.
    fn own_gid(&self) -> Option<Gid> {
        match &self.incoming.wish {
            Wish::Connection(request) => Some(request.path.dgid),
            Wish::Lookup(_) => None,
        }
    }

    fn meet_by_gid(&self, listening: IbAddress) -> Option<(Place, Address, Address)> {
        let Incoming { port, wish, .. } = self.incoming;
        let first = || {
            self.adapter
                .device
                .port(*port)
                .and_then(|port| port.gid(0))
                .ok()
        };
        let (gid, pkey) = (self.own_gid().or_else(first)?, wish.pkey());
        let mut peer = IbAddress {
            pkey,
            ..IbAddress::default()
        };
        if let Wish::Connection(request) = wish {
            (peer.gid, peer.flow_info) = (request.path.sgid, request.path.flow_label.get());
        }
        let own = IbAddress {
            gid,
            pkey,
            flow_info: peer.flow_info,
            ..listening
        };
        Some((
            Place::new(self.adapter, *port, gid, pkey),
            Address::Ib(own),
            Address::Ib(peer),
        ))
    }

    fn meet_by_ip(&self, binding: &Binding) -> Option<(Place, Address, Address)> {
        let IpHeader {
            source,
            destination,
        } = IpHeader::parse(self.incoming.wish.private())?;
        let is_of_a_host = |address: IpAddr| {
            !(address.is_unspecified() || address.is_loopback() || address.is_multicast())
        };
        let wanted = binding.address.host();
        let is_wanted = match binding.address.is_wildcard() {
            true => !binding.is_family_only || wanted.is_ipv4() == destination.is_ipv4(),
            false => wanted == destination,
        };
        if !is_wanted || !is_of_a_host(source.ip()) || !is_of_a_host(destination) {
            return None;
        }
        let place = self.place_in(&binding.namespace, destination)?;
        if ![0, place.link].contains(&binding.address.scope().ok()?) {
            return None;
        }
        let scoped = |mut address| {
            match &mut address {
                SocketAddr::V6(it) if it.ip().is_unicast_link_local() => {
                    it.set_scope_id(place.link)
                }
                _ => {}
            }
            Address::Ip(address)
        };
        let own = SocketAddr::new(destination, self.incoming.wish.service_id() as u16);
        Some((place.clone(), scoped(own), scoped(source)))
    }

    /// The interface of `namespace` on which the request has come, if `destination` is an address
    /// there. ARP answers for any address on any interface, so it may be another interface's.
    fn place_in(&self, namespace: &Namespace, destination: IpAddr) -> Option<Place> {
        let is_ours = |place: &Place| {
            Arc::ptr_eq(&place.adapter, self.adapter)
                && place.port == self.incoming.port
                && place.pkey.partition() == self.incoming.wish.pkey().partition()
                && self.own_gid().is_none_or(|gid| gid == place.gid)
        };
        let place_of = |link| Place::of_link(self.hub, &link).ok().filter(is_ours);
        let owner = namespace.owner_of(destination, 0)?;
        place_of(owner).or_else(|| namespace.links().find_map(place_of))
    }
}
