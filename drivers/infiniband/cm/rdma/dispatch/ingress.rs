// SPDX-License-Identifier: GPL-2.0

//! Which interface, and so which network namespace, a request by IP address is for.

use crate::{Cma, CmaDevice, DevAddr};
use core::net::IpAddr;
use ib_cm::{Incoming, Request};
use ib_wire::{cm::IpHeader, Gid, Pkey};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::ip::{Link, Namespace};

/// The GID that a request is for, which a SIDR_REQ does not say.
pub(super) fn requested_gid(request: &Request) -> Option<Gid> {
    match request {
        Request::Req(req) => Some(req.path.dgid),
        Request::SidrReq(_) => None,
    }
}

/// The interface on which a request by IP address has come.
pub(super) struct Ingress {
    pub(super) namespace: Namespace,
    link: Link,
    pub(super) dev_addr: DevAddr,
}

impl Ingress {
    /// Children can share a GID and a partition with their parent, so `destination` decides. ARP
    /// answers for any address on any interface, so it may be that of another in the namespace.
    #[doc(alias = "cma_get_net_dev")]
    pub(super) fn find(
        cma: &Cma,
        cma_dev: &Arc<CmaDevice>,
        incoming: &Incoming,
        destination: IpAddr,
    ) -> Option<Self> {
        let Incoming { port, request, .. } = incoming;
        let device = &cma_dev.device;
        let home = device.namespace().ok()?;
        let locate = |gid, pkey: Pkey| {
            if pkey.partition() != request.pkey().partition()
                || requested_gid(request).is_some_and(|it| it != gid)
            {
                return Err(ENODEV);
            }
            device.port(*port)?.find_gid(gid)?;
            Ok(DevAddr::new(cma_dev, *port, gid, pkey))
        };
        let mut best = None;
        cma.interfaces.for_each(|namespace, link| {
            let Ok(dev_addr) = DevAddr::with_link(&link, locate) else {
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
                        dev_addr,
                    },
                ));
            }
        });
        best.map(|(_, this)| this)
            .filter(|this| device.is_visible_in(&this.namespace))
    }

    /// Any program can write the header, so its source is believed only as far as an IP packet's.
    #[doc(alias = "validate_net_dev")]
    pub(super) fn validate(&self, header: &IpHeader) -> bool {
        let IpHeader {
            source,
            destination,
        } = header;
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
