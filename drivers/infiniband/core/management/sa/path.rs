// SPDX-License-Identifier: GPL-2.0

//! Path queries, which go to a local service such as ibacm first, and then to the SA.

use super::{
    client::{errno_of, RetryPolicy},
    query::{current_tenant, Query, QueryHandler},
    IbPathRecord, PathRequest, StatusCell,
};
use crate::{
    device::{Device, Port},
    mad::Tenant,
    netlink::local_service::{ResolveHandler, ResolveRequest},
    verbs::{AhAttr, GlobalRoute, LinkAddress, QpAttr, QpState},
};
use ib_wire::{
    mad::{padded, Mad},
    AckTimeout, Lid, Mtu, PathBits, PortNum,
};
use kernel::{prelude::*, sync::Arc, time::Delta};
use kernel_ext::workqueue::Trigger;

/// A path from a port of this host.
#[doc(alias = "sa_path_rec")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathRecord {
    /// One over InfiniBand links.
    InfiniBand(IbPathRecord),
}

impl PathRecord {
    /// The address that sends along the path from `port`. Any context.
    ///
    /// Fails with `ENOENT` if the path is a global one, from a GID that the port does not have.
    #[doc(alias = "ib_init_ah_attr_from_path")]
    pub fn to_ah_attr(&self, port: &Port) -> Result<AhAttr> {
        let Self::InfiniBand(path) = self;
        let mut grh = None;
        if path.hop_limit > 0 {
            grh = Some(GlobalRoute {
                dgid: path.dgid,
                flow_label: path.flow_label,
                sgid_index: port.find_gid(path.sgid)?.try_into()?,
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class,
            });
        }
        let path_mask = !(u8::MAX << port.attr().lmc.min(7));
        Ok(AhAttr {
            port: port.number(),
            link: LinkAddress::InfiniBand {
                dlid: path.dlid,
                src_path_bits: PathBits::from_low_bits(path.slid.0 as u8 & path_mask),
            },
            sl: path.sl,
            static_rate: path.rate,
            grh,
        })
    }

    /// The move that makes a connected QP on `port` ready to receive over the path. What depends on
    /// the peer's QP is left to the caller. Any context.
    ///
    /// Fails with `ENOENT` if the port lacks the path's GID or P_Key.
    pub fn to_qp_attr(&self, port: &Port) -> Result<QpAttr> {
        let Self::InfiniBand(path) = self;
        Ok(QpAttr {
            ah_attr: Some(self.to_ah_attr(port)?),
            path_mtu: Some(path.mtu),
            pkey_index: Some(port.find_pkey(path.pkey)?),
            ..QpAttr::to(QpState::Rtr)
        })
    }

    /// How long an ACK may take: the way there and back, and as long again for the peer's card.
    pub fn ack_timeout(&self) -> AckTimeout {
        let Self::InfiniBand(path) = self;
        AckTimeout::from_low_bits(path.packet_lifetime.saturating_add(2).min(31))
    }

    /// The largest payload of a packet on the path.
    pub fn mtu(&self) -> Mtu {
        let Self::InfiniBand(path) = self;
        path.mtu
    }
}

/// What is asked, and what has come of it.
struct PathLookup {
    request: PathRequest,
    cell: Arc<StatusCell<Option<Result<PathRecord>>>>,
}

impl QueryHandler for PathLookup {
    fn request(&self) -> Mad {
        self.request.to_mad()
    }

    fn complete(&self, answer: Result<KVVec<u8>>) {
        let read = |message: KVVec<u8>| IbPathRecord::from_response(&padded(&message));
        let record = answer.and_then(|message| read(message).map_err(errno_of));
        self.cell.set(Some(record.map(PathRecord::InfiniBand)));
    }
}

/// A query, and what it takes to judge the local service's response.
struct PendingPath {
    query: Query,
    lookup: Arc<PathLookup>,
    lid: Lid,
    lmc: u8,
}

impl PendingPath {
    /// A cache may be from before the subnet manager gave this port another LID.
    fn is_answered_by(&self, path: &IbPathRecord) -> bool {
        let request = &self.lookup.request;
        (path.sgid, path.dgid) == (request.sgid, request.dgid)
            && path.pkey.partition() == request.pkey.partition()
            && (path.slid.0 ^ self.lid.0) >> self.lmc.min(7) == 0
    }
}

impl ResolveHandler for PendingPath {
    fn on_response(&self, path: Option<IbPathRecord>) {
        let result = match path.filter(|path| self.is_answered_by(path)) {
            Some(path) => Ok(PathRecord::InfiniBand(path)),
            None => match self.query.send() {
                Ok(()) => return,
                Err(error) => Err(error),
            },
        };
        if self.query.close() {
            self.lookup.cell.set(Some(result));
        }
    }
}

/// A query for one path. Dropping it cancels it.
pub struct PathQuery {
    pending: Arc<PendingPath>,
    _resolve: Option<ResolveRequest>,
}

impl PathQuery {
    /// Asks for a path three times, for a second each, and schedules `notify` when there is a
    /// result.
    ///
    /// Fails with `EAGAIN` unless the port is active.
    #[doc(alias = "ib_sa_path_rec_get")]
    pub fn start(
        device: &Device,
        port: PortNum,
        request: &PathRequest,
        notify: Trigger,
    ) -> Result<Self> {
        let tenant = Tenant::default();
        Self::new(device, port, request, tenant, RetryPolicy::DEFAULT, notify)
    }

    /// Like [`Self::start`], for the calling process, with the tries spread over `timeout`.
    ///
    /// When queries have to wait, those of different users and the kernel's own take turns.
    pub fn within(
        device: &Device,
        port: PortNum,
        request: &PathRequest,
        timeout: Delta,
        notify: Trigger,
    ) -> Result<Self> {
        let retry = RetryPolicy::spread_over(timeout);
        Self::new(device, port, request, current_tenant(), retry, notify)
    }

    fn new(
        device: &Device,
        port: PortNum,
        request: &PathRequest,
        tenant: Tenant,
        retry: RetryPolicy,
        notify: Trigger,
    ) -> Result<Self> {
        let port = device.port(port)?;
        let lookup = PathLookup {
            request: *request,
            cell: StatusCell::new(None, notify)?,
        };
        let lookup = Arc::new(lookup, GFP_KERNEL)?;
        let attr = port.attr();
        let pending = PendingPath {
            query: Query::open(port, lookup.clone(), tenant, retry)?,
            lookup,
            lid: attr.lid,
            lmc: attr.lmc,
        };
        let pending = Arc::new(pending, GFP_KERNEL)?;
        let resolve = ResolveRequest::send(device, port.number(), request, pending.clone());
        if resolve.is_none() {
            pending.query.send()?;
        }
        Ok(Self {
            pending,
            _resolve: resolve,
        })
    }

    /// The result, once there is one. Any context.
    ///
    /// It is `ENOENT` if there is no such path, `ETIMEDOUT` without a response, and `EAGAIN` if the
    /// port went down or the subnet manager changed meanwhile.
    pub fn result(&self) -> Option<Result<PathRecord>> {
        self.pending.lookup.cell.get()
    }
}

impl Drop for PathQuery {
    fn drop(&mut self) {
        // The local service may hold the rest for a moment longer.
        self.pending.query.close();
    }
}
