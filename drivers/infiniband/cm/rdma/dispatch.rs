// SPDX-License-Identifier: GPL-2.0

//! Which listener a peer's request is for.

use crate::{
    cma::{Cma, CmaDevice},
    ports::{Binding, Key},
    Address, DevAddr, IbAddress, PortSpace,
};
use core::net::SocketAddr;
use ib_cm::{Incoming, PrivateData, RejReason, Request, SidrStatus};
use ib_core::verbs::QpType;
use ib_wire::cm::IpHeader;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{net::ip::Namespace, workqueue::Trigger};

mod ingress;

use ingress::{requested_gid, Ingress};

/// The most requests that wait for a listener's worker, which has its turn after every batch.
const MAX_WAITING: usize = 1024;

/// What a listener takes, and what has come for it.
pub(crate) struct ListenQueue {
    /// The type of QP, unless the listener takes any.
    pub(crate) qp_type: Option<QpType>,
    /// Where the listener is bound, unless it listens on all devices.
    pub(crate) dev_addr: Option<DevAddr>,
    pub(crate) notify: Trigger,
    pub(crate) waiting: KVec<KBox<ConnectRequest>>,
}

/// A REQ or a SIDR_REQ that has come for a listener. Dropping this rejects it.
pub struct ConnectRequest {
    pub(crate) incoming: KBox<Incoming>,
    pub(crate) dev_addr: DevAddr,
    pub(crate) src_addr: Address,
    pub(crate) dst_addr: Address,
}

impl ConnectRequest {
    /// The peer's message.
    pub fn request(&self) -> &Request {
        &self.incoming.request
    }

    /// The private data, without the IP header.
    #[doc(alias = "cma_user_data_offset")]
    pub fn private_data(&self) -> &[u8] {
        let start = if matches!(self.src_addr, Address::Ip(_)) {
            IpHeader::LEN
        } else {
            0
        };
        &self.request().private_data()[start..]
    }

    /// Leaves the request unanswered, so that the peer asks again in a while.
    pub fn postpone(&self) {
        self.incoming.cm_id.postpone();
    }
}

/// Queues `incoming` for its listener, or rejects it.
#[doc(alias = "cma_ib_req_handler")]
pub(crate) fn dispatch(cma: &Cma, cma_dev: &Arc<CmaDevice>, incoming: KBox<Incoming>) {
    let info = ReqInfo::new(cma, cma_dev, &incoming);
    let mut ports = cma.ports.lock();
    let found = info.and_then(|info| {
        let mut holders = ports.holders_mut(info.port).iter_mut();
        holders.find_map(|it| Some((info.match_listener(it)?, it.listen_queue.as_mut()?)))
    });
    let Some(((dev_addr, src_addr, dst_addr), listen_queue)) = found else {
        let cm_id = &incoming.cm_id;
        let _ = match incoming.request {
            Request::Req(_) => cm_id.reject(RejReason::INVALID_SERVICE_ID, PrivateData::NONE),
            Request::SidrReq(_) => {
                cm_id.send_sidr_rep(Err(SidrStatus::UNSUPPORTED), PrivateData::NONE)
            }
        };
        return;
    };
    let has_room = listen_queue.waiting.len() < MAX_WAITING
        && listen_queue.waiting.reserve(1, GFP_KERNEL).is_ok();
    match KBox::new_uninit(GFP_KERNEL) {
        Ok(room) if has_room => {
            let request = KBox::write(
                room,
                ConnectRequest {
                    incoming,
                    dev_addr,
                    src_addr,
                    dst_addr,
                },
            );
            let _ = listen_queue.waiting.push_within_capacity(request);
            listen_queue.notify.schedule();
        }
        _ => incoming.cm_id.postpone(),
    }
}

/// A request, and where it has come in.
#[doc(alias = "cma_req_info")]
struct ReqInfo<'a> {
    cma_dev: &'a Arc<CmaDevice>,
    incoming: &'a Incoming,
    /// The port that is asked for, in the one namespace that the request is for.
    port: Key,
    /// Keeps that key from becoming another namespace's.
    _namespace: Namespace,
    /// The IP addresses and the interface's device address, unless the request is for `AF_IB`.
    by_ip: Option<(IpHeader, DevAddr)>,
}

impl<'a> ReqInfo<'a> {
    /// `None` if the request cannot be for anybody.
    fn new(cma: &Cma, cma_dev: &'a Arc<CmaDevice>, incoming: &'a Incoming) -> Option<Self> {
        let service_id = incoming.request.service_id();
        let ps = PortSpace::from_code(service_id >> 16)?;
        let (namespace, by_ip) = match IpHeader::parse(incoming.request.private_data()) {
            Some(header) => {
                let ingress = Ingress::find(cma, cma_dev, incoming, header.destination)?;
                if !ingress.validate(&header) {
                    return None;
                }
                (ingress.namespace, Some((header, ingress.dev_addr)))
            }
            None => (cma_dev.device.namespace().ok()?, None),
        };
        Some(Self {
            cma_dev,
            incoming,
            port: Key::new(&namespace, ps, service_id as u16),
            _namespace: namespace,
            by_ip,
        })
    }

    /// The device address, source and destination of the new ID, if `binding` listens for it.
    #[doc(alias = "cma_find_listener")]
    fn match_listener(&self, binding: &Binding) -> Option<(DevAddr, Address, Address)> {
        let listen_queue = binding.listen_queue.as_ref()?;
        let is_here = |dev_addr: &DevAddr| {
            Arc::ptr_eq(&dev_addr.cma_dev, self.cma_dev)
                && (self.by_ip.is_some() || dev_addr.port == self.incoming.port)
        };
        if !listen_queue
            .qp_type
            .is_none_or(|qp_type| qp_type == self.incoming.cm_id.qp_type())
            || !listen_queue.dev_addr.as_ref().is_none_or(is_here)
        {
            return None;
        }
        match binding.address {
            Address::Ip(_) => self.match_ip(binding),
            Address::Ib(src_addr) => self.match_af_ib(src_addr),
        }
    }

    fn match_af_ib(&self, listening: IbAddress) -> Option<(DevAddr, Address, Address)> {
        let Incoming { port, request, .. } = self.incoming;
        let first = || {
            self.cma_dev
                .device
                .port(*port)
                .and_then(|port| port.gid(0))
                .ok()
        };
        let gid = requested_gid(request).or_else(first)?;
        let pkey = request.pkey();
        let mut dst_addr = IbAddress {
            pkey,
            ..IbAddress::default()
        };
        if let Request::Req(req) = request {
            dst_addr.gid = req.path.sgid;
            dst_addr.flow_info = req.path.flow_label.get();
        }
        let src_addr = IbAddress {
            gid,
            pkey,
            flow_info: dst_addr.flow_info,
            ..listening
        };
        Some((
            DevAddr::new(self.cma_dev, *port, gid, pkey),
            Address::Ib(src_addr),
            Address::Ib(dst_addr),
        ))
    }

    fn match_ip(&self, binding: &Binding) -> Option<(DevAddr, Address, Address)> {
        let (header, dev_addr) = self.by_ip.as_ref()?;
        let IpHeader {
            source,
            destination,
        } = header;
        let wanted = binding.address.host();
        let is_wanted = if binding.address.is_wildcard() {
            !binding.afonly || wanted.is_ipv4() == destination.is_ipv4()
        } else {
            wanted == *destination
        };
        if !is_wanted || ![0, dev_addr.bound_dev_if].contains(&binding.address.scope().ok()?) {
            return None;
        }
        let scoped = |mut address| {
            match &mut address {
                SocketAddr::V6(it) if it.ip().is_unicast_link_local() => {
                    it.set_scope_id(dev_addr.bound_dev_if)
                }
                _ => {}
            }
            Address::Ip(address)
        };
        let src_addr = SocketAddr::new(*destination, self.port.port);
        Some((dev_addr.clone(), scoped(src_addr), scoped(*source)))
    }
}
