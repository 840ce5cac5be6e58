// SPDX-License-Identifier: GPL-2.0

//! An identifier: its life from binding to listening, and its events.

use crate::{
    dispatch::Inbox,
    place::gid_in,
    ports::{self, Binding, Key},
    Address, Arrival, Hub, Place, Space,
};
use ib_cm::{Endpoint, Private};
use ib_core::{
    device::cm::{CmIdInfo, RestrackEntry},
    mad::Tenant,
    sa::{current_tenant, PathQuery, PathRecord, ServiceQuery, ServiceRecord},
    verbs::{AhAttr, QpKind},
};
use ib_wire::{AckTimeout, Gid, Qkey, Qpn};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    prelude::*,
    sync::{aref::ARef, Arc},
    task::Task,
};
use kernel_ext::{
    net::ip::{Link, Namespace},
    workqueue::Trigger,
};

mod connect;
mod multicast;
mod resolve;

pub use connect::Params;

/// How datagrams reach a service or a group.
#[derive(Clone, Copy)]
pub struct Datagrams {
    /// The way there.
    pub address: AhAttr,
    /// The QP.
    pub qpn: Qpn,
    /// Its key.
    pub qkey: Qkey,
}

/// What an identifier's owner is told.
pub enum Event {
    /// How [`Id::resolve_address`] has ended.
    Address(Result),
    /// How [`Id::resolve_service`] has.
    Service(Result),
    /// How [`Id::resolve_route`] has.
    Route(Result),
    /// A peer asks a listener. [`Id::for_request`] makes what answers it.
    Request(KBox<Arrival>),
    /// News of the connection, or of a look-up that has failed.
    Connection(ib_cm::Event),
    /// A look-up has succeeded.
    Found(Datagrams, Private<136>),
    /// A group has been joined, or is lost.
    Group {
        /// What the owner calls it.
        tag: (u32, u64),
        /// How it is reached.
        outcome: Result<Datagrams>,
    },
    /// The identifier's bond has failed over to another port.
    Moved,
    /// Its device has gone, and it can only be dropped.
    Removed,
}

/// An option of an identifier.
#[derive(Clone, Copy)]
pub enum Setting {
    /// The class of service for the path to an IPv4 address.
    TypeOfService(u8),
    /// Whether its address may be shared.
    Reusable(bool),
    /// Whether a wildcard stands for the addresses of its own family alone.
    FamilyOnly(bool),
    /// What its QP is to have in place of the path's.
    AckTimeout(AckTimeout),
}

enum Stage {
    Idle,
    Bound,
    Listening,
    Resolving(resolve::Search),
    Resolved,
    SeekingService(ServiceQuery),
    ServiceFound,
    /// There is no query for a path that has been given.
    Routing(Option<PathQuery>),
    Routed,
    Connecting(Endpoint),
    Disconnected(Endpoint),
    Removed,
}

/// Whom an identifier is for.
#[derive(Clone)]
struct Owner {
    namespace: Arc<Namespace>,
    process: ARef<Task>,
    /// The user, whose shares of the port's groups and turns it draws on.
    tenant: Tenant,
}

/// An address that listens, connects or joins groups.
///
/// A step that is out of turn fails with `EINVAL`. Dropping it refuses, disconnects and leaves.
pub struct Id {
    hub: Arc<Hub>,
    number: u32,
    owner: Owner,
    notify: Trigger,
    space: Space,
    /// The kind of its QP, unless it is to listen for any.
    kind: Option<QpKind>,
    stage: Stage,

    own: Option<Address>,
    peer: Option<Address>,
    /// Whether the peer has asked for it.
    is_passive: bool,
    port: Option<Key>,
    place: Option<Place>,
    /// The GID that the place's bond had when it was last looked at.
    link_gid: Option<Gid>,
    peer_gid: Gid,
    path: Option<PathRecord>,
    qpn: Option<Qpn>,
    qkey: Option<Qkey>,
    groups: multicast::Groups,
    services: KVVec<ServiceRecord>,
    listings: KVec<RestrackEntry>,

    type_of_service: u8,
    is_reusable: bool,
    is_family_only: Option<bool>,
    ack_timeout: Option<AckTimeout>,
}

impl Id {
    /// Creates one in the caller's network namespace, which schedules `notify` for its events.
    pub fn new(
        hub: &Arc<Hub>,
        space: Space,
        kind: Option<QpKind>,
        notify: Trigger,
    ) -> Result<KBox<Self>> {
        let owner = Owner {
            namespace: Namespace::current()?,
            process: current!().group_leader().into(),
            tenant: current_tenant(),
        };
        Self::create(hub, owner, space, kind, notify)
    }

    fn create(
        hub: &Arc<Hub>,
        owner: Owner,
        space: Space,
        kind: Option<QpKind>,
        notify: Trigger,
    ) -> Result<KBox<Self>> {
        let this = Self {
            hub: hub.clone(),
            number: hub.enrol(notify.clone())?,
            owner,
            notify,
            space,
            kind,
            stage: Stage::Idle,
            own: None,
            peer: None,
            is_passive: false,
            port: None,
            place: None,
            link_gid: None,
            peer_gid: Gid::default(),
            path: None,
            qpn: None,
            qkey: None,
            groups: multicast::Groups::default(),
            services: KVVec::new(),
            listings: KVec::new(),
            type_of_service: 0,
            is_reusable: false,
            is_family_only: None,
            ack_timeout: None,
        };
        Ok(KBox::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    /// Creates the one that accepts or rejects a request to this listener.
    pub fn for_request(&self, arrival: KBox<Arrival>, notify: Trigger) -> Result<KBox<Self>> {
        let Arrival {
            incoming,
            place,
            own,
            peer,
        } = KBox::into_inner(arrival);
        let endpoint = KBox::into_inner(incoming).endpoint;
        let (owner, kind) = (self.owner.clone(), endpoint.qp_kind());
        let mut new = Self::create(&self.hub, owner, self.space, Some(kind), notify.clone())?;
        endpoint.watch(notify);
        if let Some(path @ PathRecord::InfiniBand(record)) = endpoint.path() {
            (new.path, new.peer_gid) = (Some(path), record.dgid);
        }
        (new.own, new.peer, new.place) = (Some(own), Some(peer), Some(place));
        (new.stage, new.is_passive) = (Stage::Connecting(endpoint), true);
        Ok(new)
    }

    /// A number that no other has.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Its port space.
    pub fn space(&self) -> Space {
        self.space
    }

    /// Whether its QP is one for datagrams.
    pub fn is_for_datagrams(&self) -> bool {
        self.kind == Some(QpKind::Datagram)
    }

    /// Its own address and its peer's, once it is bound. A peer that is unknown has only a family.
    pub fn addresses(&self) -> [Option<Address>; 2] {
        [self.own, self.peer.or(self.own.map(|own| own.blank()))]
    }

    /// The service that its path is for.
    pub fn service_id(&self) -> u64 {
        let server = if self.is_passive { self.own } else { self.peer };
        server.map_or(0, |server| server.service_id(self.space))
    }

    /// What [`Self::resolve_service`] has found.
    pub fn services(&self) -> &[ServiceRecord] {
        &self.services
    }

    /// Where it is, once its address says.
    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// The peer's GID, which is zero until its address has been resolved.
    pub fn peer_gid(&self) -> Gid {
        self.peer_gid
    }

    /// The way to the peer, once it is known.
    pub fn path(&self) -> Option<PathRecord> {
        self.path
    }

    /// Whether it has given [`Event::Removed`].
    pub fn is_removed(&self) -> bool {
        matches!(self.stage, Stage::Removed)
    }

    /// Sets an option. Those of its binding cannot always be changed once it has one.
    pub fn set(&mut self, setting: Setting) -> Result {
        match (setting, &self.stage) {
            (Setting::TypeOfService(class), _) => self.type_of_service = class,
            (Setting::AckTimeout(timeout), _) if self.kind.is_some_and(QpKind::is_reliable) => {
                self.ack_timeout = Some(timeout)
            }
            (Setting::Reusable(_), Stage::Listening) => return Err(EINVAL),
            (Setting::Reusable(is @ true), _) | (Setting::Reusable(is), Stage::Idle) => {
                self.is_reusable = is;
                self.with_binding(|binding| binding.is_reusable = is);
            }
            (Setting::FamilyOnly(is), Stage::Idle | Stage::Bound) => {
                self.is_family_only = Some(is);
                self.with_binding(|binding| binding.is_family_only = is);
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn with_binding<T>(&self, action: impl FnOnce(&mut Binding) -> T) -> Option<T> {
        self.hub
            .ports
            .lock()
            .get(self.port?, self.number)
            .map(action)
    }

    /// Takes `address`, with any free port if it names none.
    ///
    /// Fails with `EADDRNOTAVAIL` if no interface has it, and `ENODEV` if that is on no device.
    pub fn bind(&mut self, address: Address) -> Result {
        self.bind_towards(address, None)
    }

    fn bind_towards(&mut self, address: Address, peer: Option<Address>) -> Result {
        let (hub, namespace) = (&self.hub, &self.owner.namespace);
        let (Stage::Idle, scope) = (&self.stage, address.scope()?) else {
            return Err(EINVAL);
        };
        let place = match address {
            _ if address.is_wildcard() => None,
            Address::Ib(own) => Some(Place::of_gid(hub, namespace, own.gid, own.pkey)?),
            Address::Ip(own) => {
                let link = namespace.owner_of(own.ip(), scope).ok_or(EADDRNOTAVAIL)?;
                Some(Place::of_link(hub, namespace, &link)?)
            }
        };
        let is_family_only = self.is_family_only.unwrap_or_else(|| match address {
            Address::Ip(own) => own.is_ipv4() || namespace.binds_v6_only(),
            Address::Ib(_) => false,
        });
        let binding = Binding {
            id: self.number,
            address,
            peer,
            is_reusable: self.is_reusable,
            is_family_only,
            inbox: None,
        };
        let key = ports::bind(&hub.ports, namespace, address.space(self.space)?, binding)?;
        (self.own, self.port) = (Some(address.with_port(key.space, key.port)), Some(key));
        (self.place, self.stage) = (place, Stage::Bound);
        Ok(())
    }

    /// Takes requests from now on, at any IPv4 address unless it is bound.
    pub fn listen(&mut self) -> Result {
        if !matches!(self.stage, Stage::Bound) {
            self.bind(Address::ANY)?;
        }
        let inbox = Inbox {
            kind: self.kind,
            place: self.place.clone(),
            notify: self.notify.clone(),
            waiting: KVec::new(),
        };
        self.hub
            .ports
            .lock()
            .listen(self.port.ok_or(EINVAL)?, self.number, inbox)?;
        self.stage = Stage::Listening;
        Ok(())
    }

    fn release_port(&mut self) {
        if let Some(port) = self.port.take() {
            self.hub.ports.lock().release(port, self.number);
        }
    }

    /// Catches up with what has happened, as far as the next thing to tell.
    pub fn next_event(&mut self) -> Option<Event> {
        if self
            .place
            .take_if(|place| place.adapter.is_gone())
            .is_some()
        {
            self.stage = Stage::Removed;
            self.listings.clear();
            self.groups = multicast::Groups::default();
            self.release_port();
            return Some(Event::Removed);
        }
        let event = match self.stage {
            Stage::Listening => {
                let oldest = |binding: &mut Binding| binding.inbox.as_mut()?.waiting.remove(0).ok();
                self.with_binding(oldest).flatten().map(Event::Request)
            }
            Stage::Resolving(_) => self.follow_search().map(Event::Address),
            Stage::SeekingService(_) => self.follow_service_query().map(Event::Service),
            Stage::Routing(_) => self.follow_query().map(Event::Route),
            _ => self.follow_endpoint(),
        };
        event
            .or_else(|| self.follow_groups())
            .or_else(|| self.follow_link())
    }

    fn follow_link(&mut self) -> Option<Event> {
        let place = self.place.as_ref()?;
        let bond = self
            .owner
            .namespace
            .link(place.link)
            .filter(Link::is_bond)?;
        let gid = gid_in(bond.address()).ok()?;
        (self.link_gid.replace(gid) != Some(gid) && gid != place.gid).then_some(Event::Moved)
    }

    /// Shows administrators how it stands now, among the resources of each device that it is on.
    pub fn publish(&mut self) {
        let identifier = CmIdInfo {
            port: self.place.as_ref().map(|place| place.port),
            qp: self.qpn.zip(self.kind.map(QpKind::code)),
            space: self.space as u16,
            state: match self.stage {
                Stage::Idle => 0,
                Stage::Resolving(_) => 1,
                Stage::Resolved => 2,
                Stage::Routing(_) => 3,
                Stage::Routed => 4,
                Stage::Connecting(_) => 5,
                Stage::Disconnected(_) => 6,
                Stage::Bound => 7,
                Stage::Listening => 8,
                Stage::Removed => 9,
                Stage::SeekingService(_) => 11,
                Stage::ServiceFound => 12,
            },
            addresses: self
                .addresses()
                .map(|address| address.map(|it| it.to_bytes())),
        };
        let devices = match (&self.place, &self.stage) {
            (Some(place), _) => self
                .hub
                .devices(|device| Arc::ptr_eq(device, place.device())),
            (None, Stage::Listening) => self
                .hub
                .devices(|device| device.is_visible_in(&self.owner.namespace)),
            (None, _) => KVec::new(),
        };
        let is_on = |listing: &RestrackEntry, device| Arc::ptr_eq(listing.device(), device);
        self.listings
            .retain(|listing| devices.iter().any(|device| is_on(listing, device)));
        for device in &devices {
            if let Some(listing) = self.listings.iter().find(|listing| is_on(listing, device)) {
                listing.update(identifier);
            } else if let Ok(new) =
                RestrackEntry::new(device, self.number, self.owner.process.clone(), identifier)
            {
                let _ = self.listings.push(new, GFP_KERNEL);
            }
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        self.release_port();
        self.hub.dismiss(self.number);
    }
}
