// SPDX-License-Identifier: GPL-2.0

//! An RDMA CM ID: its life from binding to listening, and its events.

use crate::{
    dev_addr::gid_in,
    dispatch::ListenQueue,
    ports::{self, Binding, Key},
    Address, Cma, ConnectRequest, DevAddr, PortSpace,
};
use ib_cm::{CmId, PrivateData};
use ib_core::{
    device::cm::RestrackEntry,
    mad::Tenant,
    sa::{current_tenant, PathQuery, PathRecord, ServiceQuery, ServiceRecord},
    verbs::{AhAttr, QpType},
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
mod restrack;

pub use connect::ConnParam;

/// How datagrams reach a service or a group.
#[doc(alias = "rdma_ud_param")]
#[derive(Clone, Copy)]
pub struct UdParam {
    /// The address vector.
    #[doc(alias = "ah_attr")]
    pub address: AhAttr,
    /// The remote QP.
    pub qpn: Qpn,
    /// The remote QP's Q_Key.
    pub qkey: Qkey,
}

/// What an ID's owner is told.
#[doc(alias = "rdma_cm_event")]
pub enum Event {
    /// How [`Id::resolve_addr`] has ended.
    #[doc(alias("RDMA_CM_EVENT_ADDR_RESOLVED", "RDMA_CM_EVENT_ADDR_ERROR"))]
    AddrResolved(Result),
    /// How [`Id::resolve_ib_service`] has ended.
    #[doc(alias = "RDMA_CM_EVENT_ADDRINFO_RESOLVED")]
    AddrInfoResolved(Result),
    /// How [`Id::resolve_route`] has ended.
    #[doc(alias("RDMA_CM_EVENT_ROUTE_RESOLVED", "RDMA_CM_EVENT_ROUTE_ERROR"))]
    RouteResolved(Result),
    /// A peer asks a listener. [`Id::for_request`] makes the ID that answers.
    #[doc(alias = "RDMA_CM_EVENT_CONNECT_REQUEST")]
    ConnectRequest(KBox<ConnectRequest>),
    /// An event of the IB CM: news of the connection, or of a SIDR_REQ that has failed.
    Ib(ib_cm::Event),
    /// A SIDR_REP has named the service's QP.
    UdEstablished(UdParam, PrivateData<136>),
    /// A group has been joined, or is lost.
    #[doc(alias("RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR"))]
    Multicast {
        /// What the owner calls the group.
        tag: (u32, u64),
        /// How the group is reached.
        outcome: Result<UdParam>,
    },
    /// The ID's bond has failed over to another port.
    #[doc(alias = "RDMA_CM_EVENT_ADDR_CHANGE")]
    AddrChange,
    /// The device has gone, and the ID can only be dropped.
    #[doc(alias = "RDMA_CM_EVENT_DEVICE_REMOVAL")]
    DeviceRemoval,
}

/// An option of an ID.
#[derive(Clone, Copy)]
pub enum IdOption {
    /// The class of service for the path to an IPv4 address.
    #[doc(alias = "rdma_set_service_type")]
    Tos(u8),
    /// Whether the ID's address may be shared.
    #[doc(alias = "rdma_set_reuseaddr")]
    ReuseAddr(bool),
    /// Whether a wildcard stands for the addresses of its own family alone.
    #[doc(alias = "rdma_set_afonly")]
    AfOnly(bool),
    /// The ACK timeout that the QP is to have in place of the path's.
    #[doc(alias = "rdma_set_ack_timeout")]
    AckTimeout(AckTimeout),
}

#[doc(alias = "rdma_cm_state")]
enum State {
    Idle,
    AddrBound,
    Listen,
    AddrQuery(resolve::AddrQuery),
    AddrResolved,
    AddrInfoQuery(ServiceQuery),
    AddrInfoResolved,
    /// There is no query for a path that has been given.
    RouteQuery(Option<PathQuery>),
    RouteResolved,
    Connect(CmId),
    Disconnect(CmId),
    DeviceRemoval,
}

/// Whom an ID is for.
#[derive(Clone)]
struct Owner {
    namespace: Arc<Namespace>,
    process: ARef<Task>,
    /// The user, whose shares of the port's groups and paced sends the ID draws on.
    tenant: Tenant,
}

/// An address that listens, connects or joins groups.
///
/// A step that the ID's state does not allow fails with `EINVAL`. Dropping an ID rejects,
/// disconnects and leaves.
#[doc(alias("rdma_cm_id", "rdma_id_private", "cm_id"))]
pub struct Id {
    cma: Arc<Cma>,
    number: u32,
    owner: Owner,
    notify: Trigger,
    ps: PortSpace,
    /// `None` for a listener that takes any type.
    qp_type: Option<QpType>,
    state: State,

    src_addr: Option<Address>,
    dst_addr: Option<Address>,
    /// Whether the ID was made for a peer's request.
    is_passive: bool,
    port: Option<Key>,
    dev_addr: Option<DevAddr>,
    /// The GID that the bond under `dev_addr` had when it was last looked at.
    link_gid: Option<Gid>,
    dgid: Gid,
    path: Option<PathRecord>,
    qpn: Option<Qpn>,
    qkey: Option<Qkey>,
    groups: multicast::Multicasts,
    services: KVVec<ServiceRecord>,
    /// How resolving an address has ended, until that has been told.
    addr_outcome: Option<Result>,
    restrack: KVec<RestrackEntry>,
    shown: Option<restrack::Shown>,

    tos: u8,
    reuseaddr: bool,
    afonly: Option<bool>,
    ack_timeout: Option<AckTimeout>,
}

impl Id {
    /// Creates an ID in the caller's network namespace, which schedules `notify` for its events.
    #[doc(alias = "rdma_create_id")]
    pub fn new(
        cma: &Arc<Cma>,
        ps: PortSpace,
        qp_type: Option<QpType>,
        notify: Trigger,
    ) -> Result<KBox<Self>> {
        let owner = Owner {
            namespace: Namespace::current()?,
            process: current!().group_leader().into(),
            tenant: current_tenant(),
        };
        Self::create(cma, owner, ps, qp_type, notify)
    }

    fn create(
        cma: &Arc<Cma>,
        owner: Owner,
        ps: PortSpace,
        qp_type: Option<QpType>,
        notify: Trigger,
    ) -> Result<KBox<Self>> {
        let this = Self {
            cma: cma.clone(),
            number: cma.add_id(notify.clone())?,
            owner,
            notify,
            ps,
            qp_type,
            state: State::Idle,
            src_addr: None,
            dst_addr: None,
            is_passive: false,
            port: None,
            dev_addr: None,
            link_gid: None,
            dgid: Gid::default(),
            path: None,
            qpn: None,
            qkey: None,
            groups: multicast::Multicasts::default(),
            services: KVVec::new(),
            addr_outcome: None,
            restrack: KVec::new(),
            shown: None,
            tos: 0,
            reuseaddr: false,
            afonly: None,
            ack_timeout: None,
        };
        Ok(KBox::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    /// Creates the ID that accepts or rejects a request to this listener.
    #[doc(alias("cma_ib_new_conn_id", "cma_ib_new_udp_id"))]
    pub fn for_request(
        &self,
        request: KBox<ConnectRequest>,
        notify: Trigger,
    ) -> Result<KBox<Self>> {
        let ConnectRequest {
            incoming,
            dev_addr,
            src_addr,
            dst_addr,
        } = KBox::into_inner(request);
        let cm_id = KBox::into_inner(incoming).cm_id;
        let owner = self.owner.clone();
        let qp_type = cm_id.qp_type();
        let mut new = Self::create(&self.cma, owner, self.ps, Some(qp_type), notify.clone())?;
        cm_id.watch(notify);
        if let Some(path @ PathRecord::InfiniBand(record)) = cm_id.path() {
            new.path = Some(path);
            new.dgid = record.dgid;
        }
        new.src_addr = Some(src_addr);
        new.dst_addr = Some(dst_addr);
        new.dev_addr = Some(dev_addr);
        new.state = State::Connect(cm_id);
        new.is_passive = true;
        Ok(new)
    }

    /// A number that no other ID has.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The ID's port space.
    pub fn port_space(&self) -> PortSpace {
        self.ps
    }

    /// Whether the ID is for a UD QP.
    pub fn is_ud(&self) -> bool {
        self.qp_type == Some(QpType::Ud)
    }

    /// The source and destination addresses, once the ID is bound. A destination that is unknown
    /// has only a family.
    pub fn addresses(&self) -> [Option<Address>; 2] {
        [
            self.src_addr,
            self.dst_addr
                .or(self.src_addr.map(|src_addr| src_addr.blank())),
        ]
    }

    /// The service ID that the path is for.
    pub fn service_id(&self) -> u64 {
        let server = if self.is_passive {
            self.src_addr
        } else {
            self.dst_addr
        };
        server.map_or(0, |server| server.service_id(self.ps))
    }

    /// What [`Self::resolve_ib_service`] has found.
    pub fn services(&self) -> &[ServiceRecord] {
        &self.services
    }

    /// The device and port that the ID is bound to, once its address says.
    pub fn dev_addr(&self) -> Option<&DevAddr> {
        self.dev_addr.as_ref()
    }

    /// The peer's GID, which is zero until its address has been resolved.
    pub fn dgid(&self) -> Gid {
        self.dgid
    }

    /// The way to the peer, once it is known.
    pub fn path(&self) -> Option<PathRecord> {
        self.path
    }

    /// Whether the ID has given [`Event::DeviceRemoval`].
    pub fn is_removed(&self) -> bool {
        matches!(self.state, State::DeviceRemoval)
    }

    /// Sets an option. Those about binding cannot always be changed once the ID is bound.
    pub fn set_option(&mut self, option: IdOption) -> Result {
        match (option, &self.state) {
            (IdOption::Tos(class), _) => self.tos = class,
            (IdOption::AckTimeout(timeout), _) if self.qp_type.is_some_and(QpType::is_reliable) => {
                self.ack_timeout = Some(timeout)
            }
            (IdOption::ReuseAddr(_), State::Listen) => return Err(EINVAL),
            (IdOption::ReuseAddr(on @ true), _) | (IdOption::ReuseAddr(on), State::Idle) => {
                self.reuseaddr = on;
                self.with_binding(|binding| binding.reuseaddr = on);
            }
            (IdOption::AfOnly(on), State::Idle | State::AddrBound) => {
                self.afonly = Some(on);
                self.with_binding(|binding| binding.afonly = on);
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn with_binding<T>(&self, action: impl FnOnce(&mut Binding) -> T) -> Option<T> {
        self.cma
            .ports
            .lock()
            .get(self.port?, self.number)
            .map(action)
    }

    /// Takes `address`, with any free port if it names none.
    ///
    /// Fails with `EADDRNOTAVAIL` if no interface has it, and `ENODEV` if that is on no device.
    #[doc(alias = "rdma_bind_addr")]
    pub fn bind(&mut self, address: Address) -> Result {
        self.bind_with_dst(address, None)
    }

    fn bind_with_dst(&mut self, address: Address, dst_addr: Option<Address>) -> Result {
        let cma = &self.cma;
        let namespace = &self.owner.namespace;
        let scope = address.scope()?;
        if !matches!(self.state, State::Idle) {
            return Err(EINVAL);
        }
        let dev_addr = match address {
            _ if address.is_wildcard() => None,
            Address::Ib(src_addr) => Some(DevAddr::of_gid(
                cma,
                namespace,
                src_addr.gid,
                src_addr.pkey,
            )?),
            Address::Ip(src_addr) => {
                let link = namespace
                    .owner_of(src_addr.ip(), scope)
                    .ok_or(EADDRNOTAVAIL)?;
                Some(DevAddr::of_link(cma, namespace, &link)?)
            }
        };
        let afonly = self.afonly.unwrap_or_else(|| match address {
            Address::Ip(src_addr) => src_addr.is_ipv4() || namespace.binds_v6_only(),
            Address::Ib(_) => false,
        });
        let binding = Binding {
            id: self.number,
            address,
            dst_addr,
            reuseaddr: self.reuseaddr,
            afonly,
            listen_queue: None,
        };
        let key = ports::bind(&cma.ports, namespace, address.port_space(self.ps)?, binding)?;
        self.src_addr = Some(address.with_port(key.ps, key.port));
        self.port = Some(key);
        self.dev_addr = dev_addr;
        self.state = State::AddrBound;
        Ok(())
    }

    /// Takes requests from now on, at any IPv4 address unless the ID is bound.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&mut self) -> Result {
        if !matches!(self.state, State::AddrBound) {
            self.bind(Address::ANY)?;
        }
        let listen_queue = ListenQueue {
            qp_type: self.qp_type,
            dev_addr: self.dev_addr.clone(),
            notify: self.notify.clone(),
            waiting: KVec::new(),
        };
        self.cma
            .ports
            .lock()
            .listen(self.port.ok_or(EINVAL)?, self.number, listen_queue)?;
        self.state = State::Listen;
        Ok(())
    }

    fn release_port(&mut self) {
        if let Some(port) = self.port.take() {
            self.cma.ports.lock().release(port, self.number);
        }
    }

    /// Catches up with what has happened, as far as the next thing to tell.
    pub fn next_event(&mut self) -> Option<Event> {
        if self
            .dev_addr
            .take_if(|dev_addr| dev_addr.cma_dev.is_gone())
            .is_some()
        {
            self.state = State::DeviceRemoval;
            self.restrack.clear();
            self.groups = multicast::Multicasts::default();
            self.release_port();
            return Some(Event::DeviceRemoval);
        }
        if let Some(outcome) = self.addr_outcome.take() {
            return Some(Event::AddrResolved(outcome));
        }
        let event = match self.state {
            State::Listen => {
                let oldest =
                    |binding: &mut Binding| binding.listen_queue.as_mut()?.waiting.remove(0).ok();
                self.with_binding(oldest)
                    .flatten()
                    .map(Event::ConnectRequest)
            }
            State::AddrQuery(_) => self.poll_addr_query().map(Event::AddrResolved),
            State::AddrInfoQuery(_) => self.poll_service_query().map(Event::AddrInfoResolved),
            State::RouteQuery(_) => self.poll_route_query().map(Event::RouteResolved),
            _ => self.poll_cm_id(),
        };
        event
            .or_else(|| self.poll_multicasts())
            .or_else(|| self.poll_bond())
    }

    #[doc(alias = "cma_netdev_change")]
    fn poll_bond(&mut self) -> Option<Event> {
        let dev_addr = self.dev_addr.as_ref()?;
        let bond = self
            .owner
            .namespace
            .link(dev_addr.bound_dev_if)
            .filter(Link::is_bond)?;
        let gid = gid_in(bond.address()).ok()?;
        (self.link_gid.replace(gid) != Some(gid) && gid != dev_addr.sgid)
            .then_some(Event::AddrChange)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        self.release_port();
        self.cma.remove_id(self.number);
    }
}
