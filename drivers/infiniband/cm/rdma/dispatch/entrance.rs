// SPDX-License-Identifier: GPL-2.0

//! Which interface, and so which network namespace, a request by IP address is for.

use crate::{Adapter, Hub, Place};
use core::net::IpAddr;
use ib_cm::{Incoming, Wish};
use ib_wire::{cm::IpHeader, Gid, Pkey};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::ip::{Link, Namespace};

/// The GID that a request is for, which a look-up does not say.
pub(super) fn gid_asked(wish: &Wish) -> Option<Gid> {
    match wish {
        Wish::Connection(request) => Some(request.path.dgid),
        Wish::Lookup(_) => None,
    }
}

/// The interface on which a request by IP address has come.
pub(super) struct Entrance {
    pub(super) namespace: Namespace,
    link: Link,
    pub(super) place: Place,
}

impl Entrance {
    /// Children can share a GID and a partition with their parent, so `destination` decides. ARP
    /// answers for any address on any interface, so it may be that of another in the namespace.
    pub(super) fn find(
        hub: &Hub,
        adapter: &Arc<Adapter>,
        incoming: &Incoming,
        destination: IpAddr,
    ) -> Option<Self> {
        let (Incoming { port, wish, .. }, device) = (incoming, &adapter.device);
        let home = device.namespace().ok()?;
        let locate = |gid, pkey: Pkey| {
            if pkey.partition() != wish.pkey().partition()
                || gid_asked(wish).is_some_and(|it| it != gid)
            {
                return Err(ENODEV);
            }
            device.port(*port)?.find_gid(gid)?;
            Ok(Place::new(adapter, *port, gid, pkey))
        };
        let mut best = None;
        hub.interfaces.for_each(|namespace, link| {
            let Ok(place) = Place::with_link(&link, locate) else {
                return;
            };
            let is_scoped = matches!(destination, IpAddr::V6(it) if it.is_unicast_link_local());
            let has_it = namespace.owner_of(destination, link.index()).is_some();
            if !has_it && (is_scoped || namespace.owner_of(destination, 0).is_none()) {
                return;
            }
            // A container that gives itself its parent's address does not get the host's peers.
            let rank = (has_it, namespace == home);
            if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                best = Some((
                    rank,
                    Self {
                        namespace,
                        link,
                        place,
                    },
                ));
            }
        });
        best.map(|(_, this)| this)
            .filter(|this| device.is_visible_in(&this.namespace))
    }

    /// Any program can write the header, so its source is believed only as far as an IP packet's.
    pub(super) fn admits(
        &self,
        IpHeader {
            source,
            destination,
        }: &IpHeader,
    ) -> bool {
        let is_of_a_host = |address: IpAddr| {
            let is_broadcast = matches!(address, IpAddr::V4(it) if it.is_broadcast());
            !(address.is_unspecified()
                || address.is_loopback()
                || address.is_multicast()
                || is_broadcast)
        };
        self.link.is_up()
            && is_of_a_host(source.ip())
            && is_of_a_host(*destination)
            && self
                .namespace
                .leads_to(*destination, source.ip(), &self.link)
    }
}
