// SPDX-License-Identifier: GPL-2.0

//! From a peer's address or a service's name to its GID, and from that to a path.

use super::{Id, State};
use crate::{
    dev_addr::{gid_in, ARPHRD_INFINIBAND},
    Address, DevAddr, IbAddress,
};
use core::net::{IpAddr, Ipv4Addr};
use ib_core::sa::{PathQuery, PathRecord, PathRequest, Qos, ServiceQuery, ServiceRequest};
use ib_wire::Gid;
use kernel::{
    prelude::*,
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::net::ip::Link;

/// The bounds of the pause between two looks at a neighbour that is being asked for.
const SHORTEST_PAUSE: Delta = Delta::from_millis(1);
const LONGEST_PAUSE: Delta = Delta::from_millis(100);

/// The wait for a peer's hardware address.
pub(super) struct AddrQuery {
    started: Instant<Monotonic>,
    timeout: Delta,
}

/// What resolving an address comes to.
struct Resolution {
    src_addr: Address,
    dev_addr: Result<DevAddr>,
    dgid: Result<Gid>,
}

/// Programs know each of the subnet administrator's refusals as `EINVAL`.
pub(super) fn sa_errno(error: Error) -> Error {
    match error {
        ENOENT | EBUSY => EINVAL,
        _ => error,
    }
}

impl Id {
    /// Looks for the port that has `dst_addr`, and for the local port to reach it from. Unless the
    /// ID is bound, it first binds to `src_addr` or else to any address.
    ///
    /// The caller looks for the [next event](Self::next_event) itself, since a peer that is known
    /// has been found by then. Only a later outcome is notified.
    #[doc(alias = "rdma_resolve_addr")]
    pub fn resolve_addr(
        &mut self,
        src_addr: Option<Address>,
        dst_addr: Address,
        timeout: Delta,
    ) -> Result {
        if self.addr_outcome.is_some() {
            return Err(EINVAL);
        }
        if !matches!(self.state, State::AddrBound) {
            self.bind_with_dst(src_addr.unwrap_or(dst_addr.any_source()), Some(dst_addr))?;
        }
        // What is wrong from the start is told at once.
        let resolution = self.try_resolve(dst_addr)?;
        self.dst_addr = Some(dst_addr);
        self.with_binding(|binding| binding.dst_addr = Some(dst_addr));
        match resolution {
            Some(resolution) => self.addr_outcome = Some(self.end_addr_query(Ok(resolution))),
            None => {
                let started = Instant::now();
                self.state = State::AddrQuery(AddrQuery { started, timeout });
            }
        }
        Ok(())
    }

    /// `None` means that ARP or neighbour discovery is still asking for the peer.
    #[doc(alias = "addr_resolve")]
    fn try_resolve(&self, dst_addr: Address) -> Result<Option<Resolution>> {
        let src_addr = self
            .src_addr
            .filter(|src_addr| src_addr.has_family_of(&dst_addr))
            .ok_or(EINVAL)?;
        let cma = &self.cma;
        let namespace = &self.owner.namespace;
        let dev_addr_or =
            |find: &dyn Fn() -> Result<DevAddr>| self.dev_addr.clone().map_or_else(find, Ok);
        let (src_addr, dev_addr, dgid) = match dst_addr {
            _ if dst_addr.is_wildcard() => {
                let dev_addr = dev_addr_or(&|| DevAddr::anywhere(cma, namespace))?;
                let gid = dev_addr.sgid;
                let src_addr = if self.dev_addr.is_none() {
                    src_addr.at_loopback()
                } else {
                    src_addr
                };
                (src_addr, dev_addr, gid)
            }
            Address::Ib(dst_addr) => {
                let dev_addr =
                    dev_addr_or(&|| DevAddr::towards(cma, namespace, dst_addr.gid, dst_addr.pkey))?;
                (src_addr.at(dev_addr.sgid.0.into()), dev_addr, dst_addr.gid)
            }
            Address::Ip(_) => return self.try_resolve_ip(src_addr, dst_addr),
        };
        Ok(Some(Resolution {
            src_addr,
            dev_addr: Ok(dev_addr),
            dgid: Ok(dgid),
        }))
    }

    fn try_resolve_ip(&self, src_addr: Address, dst_addr: Address) -> Result<Option<Resolution>> {
        let source = src_addr.host();
        let destination = dst_addr.host();
        let namespace = &self.owner.namespace;
        let scope = dst_addr.scope().unwrap_or(0);
        let found = |source: IpAddr, link: &Link, hop: &[u8]| Resolution {
            src_addr: if src_addr.is_wildcard() {
                src_addr.at(source)
            } else {
                src_addr
            },
            dev_addr: self
                .dev_addr
                .clone()
                .map_or_else(|| DevAddr::of_link(&self.cma, namespace, link), Ok),
            dgid: gid_in(hop),
        };
        if let Some(link) = namespace.owner_of(destination, scope) {
            return Ok(Some(found(destination, &link, link.address())));
        }
        let link = self
            .dev_addr
            .as_ref()
            .map_or(scope, |dev_addr| dev_addr.bound_dev_if);
        let route = match destination.to_canonical() {
            // IPv6 has no route to an IPv4 group, under whichever name.
            group @ IpAddr::V4(_) if group.is_multicast() && destination.is_ipv6() => {
                let mut route = namespace.route(Ipv4Addr::UNSPECIFIED.into(), group, link)?;
                route.source = source;
                route
            }
            _ => namespace.route(source, destination, link)?,
        };
        // The gateway's port is not the peer's, and would get what is meant for that.
        if route.has_gateway && route.link.hardware_type() == ARPHRD_INFINIBAND {
            return Err(EADDRNOTAVAIL);
        }
        Ok(route
            .next_hop()
            .map(|hop| found(route.source, &route.link, hop)))
    }

    pub(super) fn poll_addr_query(&mut self) -> Option<Result> {
        let State::AddrQuery(AddrQuery { started, timeout }) = self.state else {
            return None;
        };
        let resolution = self.try_resolve(self.dst_addr?).transpose();
        let elapsed = started.elapsed();
        if resolution.is_none() && elapsed < timeout {
            let pause = Delta::from_nanos(elapsed.as_nanos() >> 2);
            self.notify
                .schedule_after(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            return None;
        }
        Some(self.end_addr_query(resolution.unwrap_or(Err(ETIMEDOUT))))
    }

    fn end_addr_query(&mut self, resolution: Result<Resolution>) -> Result {
        self.state = State::AddrBound;
        self.shown = None;
        resolution.and_then(|resolution| {
            // Neither is kept unless both are known.
            let dev_addr = resolution.dev_addr?;
            self.dgid = resolution.dgid?;
            self.dev_addr = Some(dev_addr);
            self.src_addr = Some(resolution.src_addr);
            self.state = State::AddrResolved;
            self.with_binding(|binding| binding.address = resolution.src_addr);
            Ok(())
        })
    }

    /// Asks the subnet manager where a service is. The first that it names becomes the peer.
    #[doc(alias = "rdma_resolve_ib_service")]
    pub fn resolve_ib_service(&mut self, request: &ServiceRequest) -> Result {
        let (State::AddrBound, Some(dev_addr)) = (&self.state, &self.dev_addr) else {
            return Err(EINVAL);
        };
        let query = ServiceQuery::start(
            dev_addr.device(),
            dev_addr.port,
            request,
            self.notify.clone(),
        )?;
        self.state = State::AddrInfoQuery(query);
        Ok(())
    }

    pub(super) fn poll_service_query(&mut self) -> Option<Result> {
        let State::AddrInfoQuery(query) = &mut self.state else {
            return None;
        };
        let services = query.take_result()?.map_err(sa_errno);
        self.state = State::AddrBound;
        Some(services.and_then(|services| {
            let (first, dev_addr) = services.first().zip(self.dev_addr.as_mut()).ok_or(ENOENT)?;
            self.dgid = first.gid();
            dev_addr.pkey = first.pkey();
            self.dst_addr = Some(Address::Ib(IbAddress {
                pkey: first.pkey(),
                gid: first.gid(),
                service_id: first.id(),
                ..IbAddress::default()
            }));
            self.services = services;
            self.state = State::AddrInfoResolved;
            Ok(())
        }))
    }

    /// Asks the subnet manager for a path to the peer, for as long as `timeout`.
    #[doc(alias = "rdma_resolve_route")]
    pub fn resolve_route(&mut self, timeout: Delta) -> Result {
        if !matches!(self.state, State::AddrResolved | State::AddrInfoResolved) || timeout.is_zero()
        {
            return Err(EINVAL);
        }
        let (Some(dev_addr), Some(src_addr), Some(dst_addr)) =
            (&self.dev_addr, self.src_addr, self.dst_addr)
        else {
            return Err(EINVAL);
        };
        let request = PathRequest {
            sgid: dev_addr.sgid,
            dgid: self.dgid,
            pkey: dev_addr.pkey,
            qos: match src_addr.host() {
                IpAddr::V4(_) => Qos::QosClass(self.tos),
                IpAddr::V6(_) => Qos::TrafficClass((src_addr.flow_info() >> 20) as u8),
            },
            service_id: Some(dst_addr.service_id(self.ps)),
        };
        let query = PathQuery::within(
            dev_addr.device(),
            dev_addr.port,
            &request,
            timeout,
            self.notify.clone(),
        )?;
        self.state = State::RouteQuery(Some(query));
        Ok(())
    }

    /// Takes a path that the owner has found by itself.
    #[doc(alias = "rdma_set_ib_path")]
    pub fn set_ib_path(&mut self, path: PathRecord) -> Result {
        let State::AddrResolved = self.state else {
            return Err(EINVAL);
        };
        self.path = Some(path);
        self.state = State::RouteQuery(None);
        self.notify.schedule();
        Ok(())
    }

    pub(super) fn poll_route_query(&mut self) -> Option<Result> {
        let path = match &self.state {
            State::RouteQuery(Some(query)) => query.result()?.map_err(sa_errno),
            _ => Ok(self.path?),
        };
        self.path = path.ok();
        self.state = if path.is_ok() {
            State::RouteResolved
        } else {
            State::AddrResolved
        };
        Some(path.map(drop))
    }
}
