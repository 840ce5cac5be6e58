// SPDX-License-Identifier: GPL-2.0

//! Connecting, and finding a datagram service by SIDR.

use super::{Event, Id, State, UdParam};
use crate::{Address, PortSpace};
use core::mem;
use ib_cm::{
    CmId, PrivateData, QpParam, RejReason, ReqParam, SidrRep, SidrReq, SidrStatus, TransportType,
};
use ib_core::{
    sa::joined_group,
    verbs::{QpAttr, QpState, QpType, RemoteAccess},
};
use ib_wire::{cm::IpHeader, Qkey, Qpn, Retries};
use kernel::prelude::*;

/// The Q_Key of datagrams outside IPoIB's own port space.
const RDMA_UDP_QKEY: Qkey = Qkey(0x0123_4567);

/// What one end brings to a connection, or tells of a datagram service.
#[doc(alias = "rdma_conn_param")]
#[derive(Clone, Copy, Default)]
pub struct ConnParam<'a> {
    /// This end's QP, with its `responder_resources` and `initiator_depth`.
    pub qp_param: QpParam,
    /// How often either QP is to send again for want of an ACK. Only the active side says that.
    pub retry_count: Retries,
    /// The Q_Key of a datagram service at an `AF_IB` address, unless it is the default.
    pub qkey: Option<Qkey>,
    /// For the other end's owner.
    pub private_data: &'a [u8],
}

/// Joins `parts`, or fails with `EINVAL` if they do not fit.
fn private_data_of<const LEN: usize>(parts: &[&[u8]]) -> Result<PrivateData<LEN>> {
    PrivateData::join(parts).ok_or(EINVAL)
}

impl Id {
    #[doc(alias = "cma_set_default_qkey")]
    pub(super) fn qkey(&mut self) -> Result<Qkey> {
        let qkey = match (self.qkey, self.ps, &self.dev_addr) {
            (Some(qkey), ..) => qkey,
            (None, PortSpace::Ipoib, Some(dev_addr)) => {
                joined_group(dev_addr.port()?, dev_addr.broadcast)?
                    .params
                    .qkey
            }
            _ => RDMA_UDP_QKEY,
        };
        Ok(*self.qkey.insert(qkey))
    }

    /// Fails with `EINVAL` if the ID has another Q_Key already.
    fn set_qkey(&mut self, qkey: Qkey) -> Result {
        (*self.qkey.get_or_insert(qkey) == qkey)
            .then_some(())
            .ok_or(EINVAL)
    }

    fn cm_id(&mut self) -> Result<&mut CmId> {
        match &mut self.state {
            State::Connect(cm_id) | State::Disconnect(cm_id) => Ok(cm_id),
            _ => Err(EINVAL),
        }
    }

    /// The attributes that take the ID's QP to `state`. Without a connection, those are only the
    /// port, the partition and the Q_Key or access flags.
    #[doc(alias = "rdma_init_qp_attr")]
    pub fn init_qp_attr(&mut self, state: QpState) -> Result<QpAttr> {
        let is_ud = self.is_ud();
        let timeout = self.ack_timeout;
        if let (false, Ok(cm_id)) = (is_ud, self.cm_id()) {
            let change = cm_id.init_qp_attr(state)?;
            let ack_timeout = change.ack_timeout.map(|agreed| timeout.unwrap_or(agreed));
            return Ok(QpAttr {
                ack_timeout,
                ..change
            });
        }
        let dev_addr = self.dev_addr.as_ref().ok_or(EINVAL)?;
        Ok(QpAttr {
            port: Some(dev_addr.port),
            pkey_index: Some(dev_addr.port()?.find_pkey(dev_addr.pkey)?),
            qkey: is_ud.then(|| self.qkey()).transpose()?,
            access: (!is_ud).then_some(RemoteAccess::default()),
            ..QpAttr::to(state)
        })
    }

    /// Sends a REQ, or for a UD QP a SIDR_REQ.
    #[doc(alias("rdma_connect", "cma_connect_ib", "cma_resolve_ib_udp"))]
    pub fn connect(&mut self, conn_param: &ConnParam<'_>) -> Result {
        let (State::RouteResolved, Some(dev_addr), Some(path), Some(src_addr), Some(dst_addr)) = (
            &self.state,
            &self.dev_addr,
            &self.path,
            self.src_addr,
            self.dst_addr,
        ) else {
            return Err(EINVAL);
        };
        let header = match src_addr {
            Address::Ip(source) => Some(
                IpHeader {
                    source,
                    destination: dst_addr.host(),
                }
                .to_bytes(),
            ),
            Address::Ib(_) => None,
        };
        let private_data = [
            header.as_ref().map_or(&[][..], |header| header),
            conn_param.private_data,
        ];
        let device = dev_addr.device();
        let notify = self.notify.clone();
        let service_id = dst_addr.service_id(self.ps);
        let transport = match self.qp_type {
            Some(QpType::Ud) => None,
            Some(QpType::Rc) => Some(TransportType::Rc),
            Some(QpType::Uc) => Some(TransportType::Uc),
            Some(QpType::XrcIni) => Some(TransportType::Xrc),
            _ => return Err(EINVAL),
        };
        let cm_id = if let Some(transport) = transport {
            let ConnParam {
                qp_param,
                retry_count,
                ..
            } = *conn_param;
            let param = ReqParam {
                service_id,
                transport,
                qp_param,
                retry_count,
                private_data: private_data_of(&private_data)?,
            };
            CmId::connect_for(
                self.owner.tenant,
                device,
                dev_addr.port,
                path,
                &param,
                notify,
            )
        } else {
            let sidr_req = SidrReq {
                service_id,
                pkey: dev_addr.pkey,
                private_data: private_data_of(&private_data)?,
            };
            CmId::send_sidr_req(
                self.owner.tenant,
                device,
                dev_addr.port,
                path,
                &sidr_req,
                notify,
            )
        };
        self.state = State::Connect(cm_id?);
        self.qpn = Some(conn_param.qp_param.qpn);
        Ok(())
    }

    /// Accepts a REQ or a SIDR_REQ. If that fails, the request is rejected.
    #[doc(alias = "rdma_accept")]
    pub fn accept(&mut self, conn_param: &ConnParam<'_>) -> Result {
        let outcome = if self.is_ud() {
            self.accept_sidr(conn_param)
        } else {
            private_data_of(&[conn_param.private_data])
                .and_then(|private_data| self.cm_id()?.accept(conn_param.qp_param, private_data))
        };
        match outcome {
            Ok(()) => self.qpn = Some(conn_param.qp_param.qpn),
            Err(_) => drop(self.reject(RejReason::CONSUMER_DEFINED, &[])),
        }
        outcome
    }

    fn accept_sidr(&mut self, conn_param: &ConnParam<'_>) -> Result {
        if let (Some(Address::Ib(_)), Some(qkey)) = (self.src_addr, conn_param.qkey) {
            self.set_qkey(qkey)?;
        }
        let service = (conn_param.qp_param.qpn, self.qkey()?);
        self.cm_id()?
            .send_sidr_rep(Ok(service), private_data_of(&[conn_param.private_data])?)
    }

    /// Confirms the peer's REP, once the QP is ready. If that fails, the REP is rejected.
    #[doc(alias = "cma_rep_recv")]
    pub fn send_rtu(&mut self) -> Result {
        let outcome = self.cm_id()?.send_rtu();
        if outcome.is_err() {
            let _ = self.reject(RejReason::CONSUMER_DEFINED, &[]);
        }
        outcome
    }

    /// Notes that the QP has heard from the peer. Fails with `EISCONN` if the RTU has come already.
    #[doc(alias = "rdma_notify")]
    pub fn establish(&mut self) -> Result {
        match self.cm_id()? {
            cm_id if cm_id.state() == ib_cm::State::Established => Err(EISCONN),
            cm_id => cm_id.establish(),
        }
    }

    /// Rejects a REQ, a REP or a SIDR_REQ.
    #[doc(alias = "rdma_reject")]
    pub fn reject(&mut self, reason: RejReason, private_data: &[u8]) -> Result {
        let is_ud = self.is_ud();
        let cm_id = self.cm_id()?;
        if is_ud {
            cm_id.send_sidr_rep(Err(SidrStatus::REJECT), private_data_of(&[private_data])?)
        } else {
            cm_id.reject(reason, private_data_of(&[private_data])?)
        }
    }

    /// Sends a DREQ, or the DREP for the peer's. It is no error if there is nothing left to end.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&mut self) -> Result {
        let _ = self.cm_id()?.disconnect();
        Ok(())
    }

    #[doc(alias("cma_ib_handler", "cma_sidr_rep_handler"))]
    pub(super) fn poll_cm_id(&mut self) -> Option<Event> {
        use ib_cm::Event::*;
        loop {
            let event = self.cm_id().ok()?.next_event()?;
            let is_disconnected = matches!(self.state, State::Disconnect(_));
            match event {
                TimeWaitExit if is_disconnected => {}
                TimeWaitExit => continue,
                _ if is_disconnected => continue,
                Disconnected | DreqTimedOut => {
                    if let State::Connect(cm_id) = mem::replace(&mut self.state, State::Idle) {
                        self.state = State::Disconnect(cm_id);
                    }
                }
                SidrRepReceived(SidrRep {
                    result: Ok((qpn, qkey)),
                    private_data,
                    ..
                }) => {
                    return Some(match self.ud_param(qpn, qkey) {
                        Ok(service) => Event::UdEstablished(service, private_data),
                        Err(error) => Event::AddrResolved(Err(error)),
                    })
                }
                _ => {}
            }
            return Some(Event::Ib(event));
        }
    }

    fn ud_param(&mut self, qpn: Qpn, qkey: Qkey) -> Result<UdParam> {
        self.set_qkey(qkey)?;
        let (path, dev_addr) = self.path.zip(self.dev_addr.as_ref()).ok_or(EINVAL)?;
        Ok(UdParam {
            address: path.to_ah_attr(dev_addr.port()?)?,
            qpn,
            qkey,
        })
    }
}
