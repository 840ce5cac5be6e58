// SPDX-License-Identifier: GPL-2.0

//! From a peer's address or a service's name to its GID, and from that to a path.

use super::{Id, Stage};
use crate::{
    place::{gid_in, ARPHRD_INFINIBAND},
    Address, IbAddress, Place,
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
pub(super) struct Search {
    started: Instant<Monotonic>,
    timeout: Delta,
}

/// What a search comes to.
struct Finding {
    own: Address,
    place: Result<Place>,
    peer_gid: Result<Gid>,
}

/// Programs know each of the subnet administrator's refusals as `EINVAL`.
pub(super) fn as_programs_know_it(error: Error) -> Error {
    match error {
        ENOENT | EBUSY => EINVAL,
        _ => error,
    }
}

impl Id {
    /// Looks for the port that has `peer`, and for the place to reach it from. Unless the
    /// identifier is bound, it first binds to `own` or else to any address.
    pub fn resolve_address(
        &mut self,
        own: Option<Address>,
        peer: Address,
        timeout: Delta,
    ) -> Result {
        if !matches!(self.stage, Stage::Bound) {
            self.bind_towards(own.unwrap_or(peer.any_source()), Some(peer))?;
        }
        // What is wrong from the start is told at once.
        self.search(peer)?;
        self.peer = Some(peer);
        self.with_binding(|binding| binding.peer = Some(peer));
        self.stage = Stage::Resolving(Search {
            started: Instant::now(),
            timeout,
        });
        self.notify.schedule();
        Ok(())
    }

    /// `None` means that the peer is being asked for.
    fn search(&self, peer: Address) -> Result<Option<Finding>> {
        let own = self
            .own
            .filter(|own| own.has_family_of(&peer))
            .ok_or(EINVAL)?;
        let (hub, namespace) = (&self.hub, &self.owner.namespace);
        let place_or = |find: &dyn Fn() -> Result<Place>| self.place.clone().map_or_else(find, Ok);
        let (own, place, peer_gid) = match peer {
            _ if peer.is_wildcard() => {
                let place = place_or(&|| Place::anywhere(hub, namespace))?;
                let gid = place.gid;
                (
                    if self.place.is_none() {
                        own.at_loopback()
                    } else {
                        own
                    },
                    place,
                    gid,
                )
            }
            Address::Ib(peer) => {
                let place = place_or(&|| Place::towards(hub, namespace, peer.gid, peer.pkey))?;
                (own.at(place.gid.0.into()), place, peer.gid)
            }
            Address::Ip(_) => return self.search_by_ip(own, peer),
        };
        Ok(Some(Finding {
            own,
            place: Ok(place),
            peer_gid: Ok(peer_gid),
        }))
    }

    fn search_by_ip(&self, own: Address, peer: Address) -> Result<Option<Finding>> {
        let (source, destination) = (own.host(), peer.host());
        let (namespace, scope) = (&self.owner.namespace, peer.scope().unwrap_or(0));
        let found = |source: IpAddr, link: &Link, hop: &[u8]| Finding {
            own: if own.is_wildcard() {
                own.at(source)
            } else {
                own
            },
            place: self
                .place
                .clone()
                .map_or_else(|| Place::of_link(&self.hub, namespace, link), Ok),
            peer_gid: gid_in(hop),
        };
        if let Some(link) = namespace.owner_of(destination, scope) {
            return Ok(Some(found(destination, &link, link.address())));
        }
        let link = self.place.as_ref().map_or(scope, |place| place.link);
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

    pub(super) fn follow_search(&mut self) -> Option<Result> {
        let Stage::Resolving(Search { started, timeout }) = self.stage else {
            return None;
        };
        let (finding, elapsed) = (self.search(self.peer?).transpose(), started.elapsed());
        if finding.is_none() && elapsed < timeout {
            let pause = Delta::from_nanos(elapsed.as_nanos() >> 2);
            self.notify
                .schedule_after(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            return None;
        }
        self.stage = Stage::Bound;
        Some(finding.unwrap_or(Err(ETIMEDOUT)).and_then(|finding| {
            (self.place, self.peer_gid) = (Some(finding.place?), finding.peer_gid?);
            (self.own, self.stage) = (Some(finding.own), Stage::Resolved);
            self.with_binding(|binding| binding.address = finding.own);
            Ok(())
        }))
    }

    /// Asks the subnet manager where a service is. The first that it names becomes the peer.
    pub fn resolve_service(&mut self, request: &ServiceRequest) -> Result {
        let (Stage::Bound, Some(place)) = (&self.stage, &self.place) else {
            return Err(EINVAL);
        };
        let query = ServiceQuery::start(place.device(), place.port, request, self.notify.clone())?;
        self.stage = Stage::SeekingService(query);
        Ok(())
    }

    pub(super) fn follow_service_query(&mut self) -> Option<Result> {
        let Stage::SeekingService(query) = &mut self.stage else {
            return None;
        };
        let services = query.take_result()?.map_err(as_programs_know_it);
        self.stage = Stage::Bound;
        Some(services.and_then(|services| {
            let (first, place) = services.first().zip(self.place.as_mut()).ok_or(ENOENT)?;
            (self.peer_gid, place.pkey) = (first.gid(), first.pkey());
            self.peer = Some(Address::Ib(IbAddress {
                pkey: first.pkey(),
                gid: first.gid(),
                service_id: first.id(),
                ..IbAddress::default()
            }));
            (self.services, self.stage) = (services, Stage::ServiceFound);
            Ok(())
        }))
    }

    /// Asks the subnet manager for a path to the peer, for as long as `timeout`.
    pub fn resolve_route(&mut self, timeout: Delta) -> Result {
        let (Stage::Resolved | Stage::ServiceFound, Some(place), Some(own), Some(peer), false) = (
            &self.stage,
            &self.place,
            self.own,
            self.peer,
            timeout.is_zero(),
        ) else {
            return Err(EINVAL);
        };
        let request = PathRequest {
            sgid: place.gid,
            dgid: self.peer_gid,
            pkey: place.pkey,
            qos: match own.host() {
                IpAddr::V4(_) => Qos::QosClass(self.type_of_service),
                IpAddr::V6(_) => Qos::TrafficClass((own.flow_info() >> 20) as u8),
            },
            service_id: Some(peer.service_id(self.space)),
        };
        let query = PathQuery::within(
            place.device(),
            place.port,
            &request,
            timeout,
            self.notify.clone(),
        )?;
        self.stage = Stage::Routing(Some(query));
        Ok(())
    }

    /// Takes a path that the owner has found by itself.
    pub fn set_route(&mut self, path: PathRecord) -> Result {
        let Stage::Resolved = self.stage else {
            return Err(EINVAL);
        };
        (self.path, self.stage) = (Some(path), Stage::Routing(None));
        self.notify.schedule();
        Ok(())
    }

    pub(super) fn follow_query(&mut self) -> Option<Result> {
        let path = match &self.stage {
            Stage::Routing(Some(query)) => query.result()?.map_err(as_programs_know_it),
            _ => Ok(self.path?),
        };
        self.path = path.ok();
        self.stage = if path.is_ok() {
            Stage::Routed
        } else {
            Stage::Resolved
        };
        Some(path.map(drop))
    }
}
