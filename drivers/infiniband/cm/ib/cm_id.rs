// SPDX-License-Identifier: GPL-2.0

//! A consumer's handle on one end of a connection or a SIDR exchange.

use crate::{
    conn_attr::{random_psn, ConnAttr},
    device::CmDevice,
};
use ib_core::{
    device::Device,
    mad::{Destination, Tenant},
    sa::PathRecord,
    verbs::{QpAttr, QpState, QpType},
};
use ib_wire::{
    cm::{
        ack_timeout, CmTimeouts, Effects, Event, InvalidState, PrivateData, QpParam, RejReason,
        Rep, Req, SidrReq, SidrStatus, State, StateMachine, TransportType,
    },
    PortNum, Qkey, Qpn, Retries,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::workqueue::Trigger;

/// What a consumer chooses of a REQ.
#[doc(alias = "ib_cm_req_param")]
pub struct ReqParam {
    /// The service at the other end of the path.
    pub service_id: u64,
    /// The connection's transport service type.
    pub transport: TransportType,
    /// The consumer's QP.
    pub qp_param: QpParam,
    /// How often either QP is to send again for want of an ACK.
    pub retry_count: Retries,
    /// For the service.
    pub private_data: PrivateData<92>,
}

/// One end of a connection, or of a SIDR exchange.
///
/// A step that the [`State`] does not allow fails with `EINVAL`. Dropping a `CmId` tells the peer,
/// whatever the state, and the CM sees that through by itself.
#[doc(alias = "ib_cm_id")]
pub struct CmId {
    cm_dev: Arc<CmDevice>,
    id: u32,
    /// `None` for SIDR.
    pub(crate) attr: Option<ConnAttr>,
}

fn ack_delay(device: &Device) -> u8 {
    device.attr().user.as_ref().map_or(0, |attr| attr.ack_delay)
}

impl CmId {
    pub(crate) fn of(cm_dev: Arc<CmDevice>, id: u32) -> Self {
        Self {
            cm_dev,
            id,
            attr: None,
        }
    }

    fn open(
        tenant: Tenant,
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        notify: Trigger,
        start: impl FnOnce(u32) -> (StateMachine, Effects),
    ) -> Result<Self> {
        let cm_dev = CmDevice::of(device)?;
        let port = device.port(port)?;
        let PathRecord::InfiniBand(record) = path;
        let peer = Destination {
            address: path.to_ah_attr(port)?,
            qpn: Qpn::GSI,
            pkey_index: port.find_pkey(record.pkey)?,
        };
        let id = cm_dev
            .table
            .lock()
            .open(tenant, peer, |id| Some(start(id)))?;
        let this = Self::of(cm_dev, id);
        this.watch(notify);
        Ok(this)
    }

    /// Sends a REQ over `path`, and schedules `notify` for each event.
    ///
    /// Fails with `ENOENT` if `port` lacks the path's GID or partition.
    #[doc(alias = "ib_send_cm_req")]
    pub fn connect(
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        param: &ReqParam,
        notify: Trigger,
    ) -> Result<Self> {
        Self::connect_for(Tenant::default(), device, port, path, param, notify)
    }

    /// As [`Self::connect`], for a program, whose REQs take turns with those of other tenants.
    pub fn connect_for(
        tenant: Tenant,
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        param: &ReqParam,
        notify: Trigger,
    ) -> Result<Self> {
        let PathRecord::InfiniBand(record) = *path;
        let req = Req {
            service_id: param.service_id,
            ca_guid: device.attr().node_guid,
            transport: param.transport,
            qp_param: param.qp_param,
            starting_psn: random_psn(),
            retry_count: param.retry_count,
            ack_timeout: ack_timeout(ack_delay(device), record.packet_lifetime),
            cm_timeouts: CmTimeouts::DEFAULT,
            path: record,
            has_alternate_path: false,
            private_data: param.private_data,
        };
        let mut this = Self::open(tenant, device, port, path, notify, |id| {
            StateMachine::send_req(id, &req)
        })?;
        this.attr = Some(ConnAttr::active(port, &req));
        Ok(this)
    }

    /// Asks for the QP of a datagram service. Otherwise as [`Self::connect_for`].
    #[doc(alias = "ib_send_cm_sidr_req")]
    pub fn send_sidr_req(
        tenant: Tenant,
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        sidr_req: &SidrReq,
        notify: Trigger,
    ) -> Result<Self> {
        Self::open(tenant, device, port, path, notify, |id| {
            StateMachine::send_sidr_req(id, sidr_req)
        })
    }

    /// Schedules `notify` for each event from now on, and for any that waits.
    pub fn watch(&self, notify: Trigger) {
        self.cm_dev.table.lock().watch(self.id, notify);
    }

    /// Takes the oldest event.
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.cm_dev.table.lock().next_event(self.id)?;
        if let (Event::RepReceived(rep), Some(attr)) = (&event, &mut self.attr) {
            attr.on_rep(rep);
        }
        Some(event)
    }

    /// The protocol's state, which may be further than the events that have been taken.
    pub fn state(&self) -> State {
        self.cm_dev
            .table
            .lock()
            .machine(self.id)
            .map_or(State::Closed, StateMachine::state)
    }

    /// A connection's path, from this end.
    pub fn path(&self) -> Option<PathRecord> {
        self.attr.map(|attr| PathRecord::InfiniBand(attr.path))
    }

    /// The type of QP that this end needs.
    pub fn qp_type(&self) -> QpType {
        self.attr.map_or(QpType::Ud, |attr| attr.qp_type)
    }

    /// The attributes that take the connection's QP to INIT, RTR or RTS.
    ///
    /// The active side gets the last two once it has taken [`Event::RepReceived`]. The passive side
    /// gets what the peer has asked for until it accepts, and may lower `responder_resources` and
    /// `initiator_depth`.
    #[doc(alias = "ib_cm_init_qp_attr")]
    pub fn init_qp_attr(&self, state: QpState) -> Result<QpAttr> {
        let is_live = self
            .cm_dev
            .table
            .lock()
            .machine(self.id)
            .is_some_and(StateMachine::is_live);
        let attr = self.attr.as_ref().filter(|_| is_live).ok_or(EINVAL)?;
        attr.init_qp_attr(self.cm_dev.device.port(attr.port)?, state)
    }

    fn step(
        &self,
        step: impl FnOnce(&mut StateMachine) -> Result<Effects, InvalidState>,
    ) -> Result {
        self.cm_dev.table.lock().step(self.id, step)
    }

    /// Answers a REQ with a REP, for a QP that is ready to receive.
    #[doc(alias = "ib_send_cm_rep")]
    pub fn accept(&mut self, qp_param: QpParam, private_data: PrivateData<196>) -> Result {
        let device = &self.cm_dev.device;
        let attr = self.attr.ok_or(EINVAL)?;
        let rep = Rep {
            ca_guid: device.attr().node_guid,
            qp_param,
            is_xrc: attr.qp_type.is_xrc(),
            starting_psn: attr.starting_psn,
            ack_delay: ack_delay(device),
            lacks_failover: attr.has_alternate_path,
            private_data,
        };
        self.step(|machine| machine.send_rep(&rep))?;
        if let Some(attr) = &mut self.attr {
            attr.responder_resources = qp_param.responder_resources;
            attr.initiator_depth = qp_param.initiator_depth;
        }
        Ok(())
    }

    /// Answers a REP with an RTU, for a QP that is ready.
    #[doc(alias = "ib_send_cm_rtu")]
    pub fn send_rtu(&self) -> Result {
        self.step(StateMachine::send_rtu)
    }

    /// Counts the RTU as received, because the QP has heard from the peer.
    #[doc(alias = "ib_cm_notify")]
    pub fn establish(&self) -> Result {
        self.step(StateMachine::establish)
    }

    /// Sends a REJ for a connection that is not established yet.
    #[doc(alias = "ib_send_cm_rej")]
    pub fn reject(&self, reason: RejReason, private_data: PrivateData<148>) -> Result {
        self.step(|machine| machine.send_rej(reason, private_data))
    }

    /// Sends a DREQ for an established connection, or the DREP for the peer's.
    #[doc(alias("ib_send_cm_dreq", "ib_send_cm_drep"))]
    pub fn disconnect(&self) -> Result {
        self.step(StateMachine::disconnect)
    }

    /// Answers a SIDR_REQ.
    #[doc(alias = "ib_send_cm_sidr_rep")]
    pub fn send_sidr_rep(
        &self,
        result: Result<(Qpn, Qkey), SidrStatus>,
        private_data: PrivateData<136>,
    ) -> Result {
        self.step(|machine| machine.send_sidr_rep(result, private_data))
    }

    /// Leaves a request unanswered, so that the peer makes it again in a while.
    pub fn postpone(&self) {
        let _ = self.step(|machine| Ok(machine.forget()));
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        self.cm_dev.table.lock().release(self.id);
    }
}
