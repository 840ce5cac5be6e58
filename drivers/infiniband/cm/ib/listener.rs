// SPDX-License-Identifier: GPL-2.0

//! Listening for REQs and SIDR_REQs.

use crate::{conn_attr::ConnAttr, device::CmDevice, table::PendingReq, CmId};
use core::ops::RangeInclusive;
use ib_core::device::Device;
use ib_wire::{
    cm::{Body, Req, SidrReq, State},
    Pkey, PortNum,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::workqueue::Trigger;

/// The message that starts a passive [`CmId`].
pub enum Request {
    /// Asks for a connection. The port has the GID and the partition of its path.
    #[doc(alias = "IB_CM_REQ_RECEIVED")]
    Req(Req),
    /// Asks for the QP of a datagram service.
    #[doc(alias = "IB_CM_SIDR_REQ_RECEIVED")]
    SidrReq(SidrReq),
}

/// A request that waits for an answer. Dropping this rejects it.
pub struct Incoming {
    /// The passive end. It tells nobody of its events until it is [watched](CmId::watch).
    pub cm_id: CmId,
    /// The port on which the request has come.
    pub port: PortNum,
    /// What the peer asks for.
    pub request: Request,
}

impl Request {
    /// The service that the request is for.
    pub fn service_id(&self) -> u64 {
        match self {
            Self::Req(req) => req.service_id,
            Self::SidrReq(sidr_req) => sidr_req.service_id,
        }
    }

    /// The partition that the request names.
    pub fn pkey(&self) -> Pkey {
        match self {
            Self::Req(req) => req.path.pkey,
            Self::SidrReq(sidr_req) => sidr_req.pkey,
        }
    }

    /// What the peer's consumer tells the service.
    pub fn private_data(&self) -> &[u8] {
        match self {
            Self::Req(req) => &req.private_data.0,
            Self::SidrReq(sidr_req) => &sidr_req.private_data.0,
        }
    }
}

/// Takes the requests for a range of service IDs, on all ports of a device.
///
/// While 1,024 of one peer's requests wait, more of those go unanswered. Dropping a listener
/// rejects those that wait.
#[doc(alias = "ib_cm_listen")]
pub struct Listener {
    cm_dev: Arc<CmDevice>,
    last: u64,
}

impl Listener {
    /// Schedules `notify` for each request. Fails with `EBUSY` if one of `services` is taken.
    pub fn new(
        device: &Arc<Device>,
        services: RangeInclusive<u64>,
        notify: Trigger,
    ) -> Result<Self> {
        let cm_dev = CmDevice::of(device)?;
        cm_dev.table.lock().services.add(&services, notify)?;
        Ok(Self {
            cm_dev,
            last: *services.end(),
        })
    }

    /// The oldest request that its peer has not given up.
    pub fn next_request(&self) -> Option<KBox<Incoming>> {
        loop {
            let pending = self.cm_dev.table.lock().services.pop(self.last)?;
            if let Ok(incoming) = self.take(&pending) {
                return Some(incoming);
            }
        }
    }

    fn take(&self, PendingReq { id, message, from }: &PendingReq) -> Result<KBox<Incoming>> {
        let mut cm_id = CmId::of(self.cm_dev.clone(), *id);
        let port = from.address.port;
        let request = match (message.body, cm_id.state()) {
            (Body::Req(req), State::ReqRcvd) => {
                let port = self.cm_dev.device.port(port)?;
                cm_id.attr = Some(ConnAttr::passive(port, &req, &from.address));
                Request::Req(req)
            }
            (Body::SidrReq(sidr_req), _) => Request::SidrReq(sidr_req),
            _ => return Err(ECONNRESET),
        };
        Ok(KBox::new(
            Incoming {
                cm_id,
                port,
                request,
            },
            GFP_KERNEL,
        )?)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut table = self.cm_dev.table.lock();
        while let Some(pending) = table.services.pop(self.last) {
            table.release(pending.id);
        }
        table.services.remove(self.last);
    }
}
