// SPDX-License-Identifier: GPL-2.0

//! Which listener a peer's request is for.

use crate::{
    hub::{Adapter, Hub},
    ports::{Binding, Key},
    Address, IbAddress, Place, Space,
};
use core::net::SocketAddr;
use ib_cm::{Denial, Incoming, Private, Reason, Wish};
use ib_core::verbs::QpKind;
use ib_wire::cm::IpHeader;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{net::ip::Namespace, workqueue::Trigger};

mod entrance;

use entrance::{gid_asked, Entrance};

/// The most requests that wait for a listener's worker, which has its turn after every batch.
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
    let asking = Asking::new(hub, adapter, &incoming);
    let mut ports = hub.ports.lock();
    let found = asking.and_then(|asking| {
        let mut holders = ports.holders_mut(asking.port).iter_mut();
        holders.find_map(|it| Some((asking.meet(it)?, it.inbox.as_mut()?)))
    });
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

/// A request, and where it has come in.
struct Asking<'a> {
    adapter: &'a Arc<Adapter>,
    incoming: &'a Incoming,
    /// What it asks for, in the one namespace that it is for.
    port: Key,
    /// Keeps that key from becoming another namespace's.
    _namespace: Namespace,
    /// Its addresses and the place of its interface, unless it is one for `AF_IB`.
    by_ip: Option<(IpHeader, Place)>,
}

impl<'a> Asking<'a> {
    /// `None` if it cannot be for anybody.
    fn new(hub: &Hub, adapter: &'a Arc<Adapter>, incoming: &'a Incoming) -> Option<Self> {
        let service_id = incoming.wish.service_id();
        let space = Space::from_code(service_id >> 16)?;
        let (namespace, by_ip) = match IpHeader::parse(incoming.wish.private()) {
            Some(header) => {
                let entrance = Entrance::find(hub, adapter, incoming, header.destination)?;
                if !entrance.admits(&header) {
                    return None;
                }
                (entrance.namespace, Some((header, entrance.place)))
            }
            None => (adapter.device.namespace().ok()?, None),
        };
        Some(Self {
            adapter,
            incoming,
            port: Key::new(&namespace, space, service_id as u16),
            _namespace: namespace,
            by_ip,
        })
    }

    /// The place and the two addresses of the request, if `binding` listens for it.
    fn meet(&self, binding: &Binding) -> Option<(Place, Address, Address)> {
        let inbox = binding.inbox.as_ref()?;
        let is_here = |place: &Place| {
            Arc::ptr_eq(&place.adapter, self.adapter)
                && (self.by_ip.is_some() || place.port == self.incoming.port)
        };
        if !inbox
            .kind
            .is_none_or(|kind| kind == self.incoming.endpoint.qp_kind())
            || !inbox.place.as_ref().is_none_or(is_here)
        {
            return None;
        }
        match binding.address {
            Address::Ip(_) => self.meet_by_ip(binding),
            Address::Ib(own) => self.meet_by_gid(own),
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
        let (gid, pkey) = (gid_asked(wish).or_else(first)?, wish.pkey());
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
        let (
            IpHeader {
                source,
                destination,
            },
            place,
        ) = self.by_ip.as_ref()?;
        let wanted = binding.address.host();
        let is_wanted = match binding.address.is_wildcard() {
            true => !binding.is_family_only || wanted.is_ipv4() == destination.is_ipv4(),
            false => wanted == *destination,
        };
        if !is_wanted || ![0, place.link].contains(&binding.address.scope().ok()?) {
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
        let own = SocketAddr::new(*destination, self.port.port);
        Some((place.clone(), scoped(own), scoped(*source)))
    }
}
