// SPDX-License-Identifier: GPL-2.0

//! Connecting, and looking a datagram service up.

use super::{Datagrams, Event, Id, Stage};
use crate::{Address, Space};
use core::mem;
use ib_cm::{Answer, Denial, Endpoint, Lookup, Offer, Private, Proposal, Reason, State, Transport};
use ib_core::{
    sa::joined_group,
    verbs::{QpChange, QpKind, QpState, RemoteAccess},
};
use ib_wire::{cm::IpHeader, Qkey, Qpn, Retries};
use kernel::prelude::*;

/// The key of datagrams outside IPoIB's own space.
const USUAL_QKEY: Qkey = Qkey(0x0123_4567);

/// What one end brings to a connection, or tells of a datagram service.
#[derive(Clone, Copy, Default)]
pub struct Params<'a> {
    /// Its QP.
    pub offer: Offer,
    /// How often either QP is to send again for want of an ACK. Only the requester says that.
    pub retries: Retries,
    /// The key of a datagram service at an `AF_IB` address, unless it is the usual one.
    pub qkey: Option<Qkey>,
    /// For the other end's owner.
    pub private: &'a [u8],
}

/// Fails with `EINVAL` if they do not fit.
fn joined<const LEN: usize>(parts: &[&[u8]]) -> Result<Private<LEN>> {
    Private::join(parts).ok_or(EINVAL)
}

impl Id {
    pub(super) fn qkey(&mut self) -> Result<Qkey> {
        let qkey = match (self.qkey, self.space, &self.place) {
            (Some(qkey), ..) => qkey,
            (None, Space::Ipoib, Some(place)) => {
                joined_group(place.port()?, place.broadcast)?.params.qkey
            }
            _ => USUAL_QKEY,
        };
        Ok(*self.qkey.insert(qkey))
    }

    /// Fails with `EINVAL` if it has another already.
    fn set_qkey(&mut self, qkey: Qkey) -> Result {
        (*self.qkey.get_or_insert(qkey) == qkey)
            .then_some(())
            .ok_or(EINVAL)
    }

    fn endpoint(&mut self) -> Result<&mut Endpoint> {
        match &mut self.stage {
            Stage::Connecting(endpoint) | Stage::Disconnected(endpoint) => Ok(endpoint),
            _ => Err(EINVAL),
        }
    }

    /// The move that takes its QP to `state`. Without a connection, that is only where it is.
    pub fn qp_change(&mut self, state: QpState) -> Result<QpChange> {
        let (is_for_datagrams, timeout) = (self.is_for_datagrams(), self.ack_timeout);
        if let (false, Ok(endpoint)) = (is_for_datagrams, self.endpoint()) {
            let change = endpoint.qp_change(state)?;
            let ack_timeout = change.ack_timeout.map(|agreed| timeout.unwrap_or(agreed));
            return Ok(QpChange {
                ack_timeout,
                ..change
            });
        }
        let place = self.place.as_ref().ok_or(EINVAL)?;
        Ok(QpChange {
            port: Some(place.port),
            pkey_index: Some(place.port()?.find_pkey(place.pkey)?),
            qkey: is_for_datagrams.then(|| self.qkey()).transpose()?,
            access: (!is_for_datagrams).then_some(RemoteAccess::default()),
            ..QpChange::to(state)
        })
    }

    /// Asks the peer for a connection, or where its datagram service is.
    pub fn connect(&mut self, params: &Params<'_>) -> Result {
        let (Stage::Routed, Some(place), Some(path), Some(own), Some(peer)) =
            (&self.stage, &self.place, &self.path, self.own, self.peer)
        else {
            return Err(EINVAL);
        };
        let header = match own {
            Address::Ip(source) => Some(
                IpHeader {
                    source,
                    destination: peer.host(),
                }
                .to_bytes(),
            ),
            Address::Ib(_) => None,
        };
        let private = [
            header.as_ref().map_or(&[][..], |header| header),
            params.private,
        ];
        let (device, notify) = (place.device(), self.notify.clone());
        let service_id = peer.service_id(self.space);
        let transport = match self.kind {
            Some(QpKind::Datagram) => None,
            Some(QpKind::Reliable) => Some(Transport::Reliable),
            Some(QpKind::Unreliable) => Some(Transport::Unreliable),
            Some(QpKind::XrcInitiator) => Some(Transport::Xrc),
            _ => return Err(EINVAL),
        };
        let endpoint = if let Some(transport) = transport {
            let Params { offer, retries, .. } = *params;
            let proposal = Proposal {
                service_id,
                transport,
                offer,
                retries,
                private: joined(&private)?,
            };
            Endpoint::connect_for(
                self.owner.tenant,
                device,
                place.port,
                path,
                &proposal,
                notify,
            )
        } else {
            let lookup = Lookup {
                service_id,
                pkey: place.pkey,
                private: joined(&private)?,
            };
            Endpoint::look_up(self.owner.tenant, device, place.port, path, &lookup, notify)
        };
        (self.stage, self.qpn) = (Stage::Connecting(endpoint?), Some(params.offer.qpn));
        Ok(())
    }

    /// Accepts a request or a look-up. If that fails, it is rejected.
    pub fn accept(&mut self, params: &Params<'_>) -> Result {
        let outcome = match self.is_for_datagrams() {
            true => self.answer(params),
            false => joined(&[params.private])
                .and_then(|private| self.endpoint()?.accept(params.offer, private)),
        };
        match outcome {
            Ok(()) => self.qpn = Some(params.offer.qpn),
            Err(_) => drop(self.reject(Reason::CONSUMER, &[])),
        }
        outcome
    }

    fn answer(&mut self, params: &Params<'_>) -> Result {
        if let (Some(Address::Ib(_)), Some(qkey)) = (self.own, params.qkey) {
            self.set_qkey(qkey)?;
        }
        let place = (params.offer.qpn, self.qkey()?);
        self.endpoint()?
            .answer(Ok(place), joined(&[params.private])?)
    }

    /// Confirms the reply to its request, once its QP is ready. If that fails, it is rejected.
    pub fn confirm(&mut self) -> Result {
        let outcome = self.endpoint()?.confirm();
        if outcome.is_err() {
            let _ = self.reject(Reason::CONSUMER, &[]);
        }
        outcome
    }

    /// Takes the news that its QP has heard from the peer. Fails with `EISCONN` if that is none.
    pub fn establish(&mut self) -> Result {
        match self.endpoint()? {
            endpoint if endpoint.state() == State::Established => Err(EISCONN),
            endpoint => endpoint.establish(),
        }
    }

    /// Refuses a request, a reply or a look-up.
    pub fn reject(&mut self, reason: Reason, private: &[u8]) -> Result {
        match self.is_for_datagrams() {
            true => self
                .endpoint()?
                .answer(Err(Denial::REFUSED), joined(&[private])?),
            false => self.endpoint()?.reject(reason, joined(&[private])?),
        }
    }

    /// Ends its connection, or agrees to that. It is no error if there is nothing left to end.
    pub fn disconnect(&mut self) -> Result {
        let _ = self.endpoint()?.disconnect();
        Ok(())
    }

    pub(super) fn follow_endpoint(&mut self) -> Option<Event> {
        use ib_cm::Event::*;
        loop {
            let event = self.endpoint().ok()?.next_event()?;
            let is_disconnected = matches!(self.stage, Stage::Disconnected(_));
            match event {
                TimeWaitOver if is_disconnected => {}
                TimeWaitOver => continue,
                _ if is_disconnected => continue,
                Disconnected | Abandoned => {
                    if let Stage::Connecting(endpoint) = mem::replace(&mut self.stage, Stage::Idle)
                    {
                        self.stage = Stage::Disconnected(endpoint);
                    }
                }
                Answered(Answer {
                    place: Ok((qpn, qkey)),
                    private,
                    ..
                }) => {
                    return Some(match self.reach(qpn, qkey) {
                        Ok(service) => Event::Found(service, private),
                        Err(error) => Event::Address(Err(error)),
                    })
                }
                _ => {}
            }
            return Some(Event::Connection(event));
        }
    }

    fn reach(&mut self, qpn: Qpn, qkey: Qkey) -> Result<Datagrams> {
        self.set_qkey(qkey)?;
        let (path, place) = self.path.zip(self.place.as_ref()).ok_or(EINVAL)?;
        Ok(Datagrams {
            address: path.to_ah_attr(place.port()?)?,
            qpn,
            qkey,
        })
    }
}
