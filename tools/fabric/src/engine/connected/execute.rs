// SPDX-License-Identifier: MIT OR Apache-2.0

//! Carrying out a request that is due: sends, writes, reads and atomic operations.

use super::{
    Connection,
    responder::{Content, Message},
};
use crate::{
    engine::{
        Host,
        completion::{Arrival, Ending},
        hca::Hca,
        invalidation::Origin,
        regions::{Accessor, Grant, RemoteAccess},
    },
    link::{
        Base,
        connected::{ATOMIC_SIZE, Atomic, Part, Request, Target},
    },
    rules::Fault,
};

/// A request, and what the QP that it has reached makes of its addresses.
pub struct Visit<'a> {
    pub index: u32,
    pub base: Base,
    pub payload: &'a [u8],
    pub path_bits: u8,
    /// The SRQ that an XRC request names. Its keys are checked in that one's PD.
    pub xrc_srq: Option<u32>,
}

/// Why a request was not carried out.
pub enum Setback {
    /// There is no receive request.
    NotReady,
    /// It is malformed, out of place, or of a kind that the QP does not take.
    Invalid,
    /// No region allows it.
    Denied,
    /// Its key cannot be invalidated.
    NotInvalidated,
    /// It does not fit the receive request.
    TooLong,
    BadBuffers(Fault),
    /// The receive queue cannot be read.
    Broken(Fault),
}

pub type Attempt<T = ()> = Result<T, Setback>;

fn ensure(condition: bool, otherwise: Setback) -> Attempt {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Hca {
    pub(super) fn carry_out(
        &mut self,
        host: &mut Host,
        visit: &Visit,
        request: Request,
    ) -> Attempt {
        match request {
            Request::Send(part) => self.take_part(host, visit, part, None, false),
            Request::Write(part, target) => self.take_part(host, visit, part, target, true),
            Request::Read(target) => {
                self.check_can_fetch(visit)?;
                let packets = self.read(visit, target)?;
                let responder = &mut self.connection(visit.index).responder;
                responder.accept(visit.base.psn, packets);
                Ok(())
            }
            Request::Atomic(target, atomic) => {
                self.check_can_fetch(visit)?;
                self.update(host, visit, target, atomic)
            }
        }
    }

    /// Takes a packet of a send or a write.
    fn take_part(
        &mut self,
        host: &mut Host,
        visit: &Visit,
        part: Part,
        target: Option<Target>,
        is_write: bool,
    ) -> Attempt {
        ensure(
            part.invalidate.is_none() || self.takes_invalidations,
            Setback::Invalid,
        )?;
        let connection = self.connection(visit.index);
        let mut message = match connection.responder.message {
            None if part.first => Message {
                target,
                received: 0,
            },
            Some(message) if !part.first && message.target.is_some() == is_write => message,
            _ => return Err(Setback::Invalid),
        };
        let mtu = connection.parameters.mtu;
        let least = if part.last { (!part.first).into() } else { mtu };
        ensure(
            (least..=mtu).contains(&visit.payload.len()),
            Setback::Invalid,
        )?;
        match message.target {
            Some(target) => self.write(host, visit, part, target, message.received)?,
            None => self.scatter(host, visit, message.received)?,
        }
        message.received += visit.payload.len();
        if let Some(key) = part.invalidate {
            self.invalidate(host, visit, key)?;
        }

        let responder = &mut self.connection(visit.index).responder;
        responder.message = (!part.last).then_some(message);
        responder.accept(visit.base.psn, 1);
        if part.last && (!is_write || part.immediate.is_some()) {
            self.announce(host, visit, part, is_write, message.received);
        }
        Ok(())
    }

    fn scatter(&mut self, host: &mut Host, visit: &Visit, offset: usize) -> Attempt {
        self.hold_request(host, visit)?;
        let connection = self.qps[&visit.index].connection.as_ref();
        let taken = connection.and_then(|connection| connection.responder.taken.as_ref());
        let taken = taken.ok_or(Setback::NotReady)?;
        let fitted = taken.fill(host, &self.regions, offset, visit.payload);
        ensure(fitted.map_err(Setback::BadBuffers)?, Setback::TooLong)
    }

    fn invalidate(&mut self, host: &mut Host, visit: &Visit, key: u32) -> Attempt {
        let by = self.accessor(visit)?;
        if let Err(why) = self.regions.invalidate(by, key, Origin::Remote) {
            log::debug!("{}: a peer's key {key:#x}: {why}", host.ledger.node());
            return Err(Setback::NotInvalidated);
        }
        host.stats.remote_invalidations += 1;
        Ok(())
    }

    fn write(
        &mut self,
        host: &mut Host,
        visit: &Visit,
        part: Part,
        target: Target,
        offset: usize,
    ) -> Attempt {
        let (end, length) = (offset + visit.payload.len(), target.length as usize);
        ensure(
            end <= length && part.last == (end == length),
            Setback::Invalid,
        )?;
        self.grant(visit, target, RemoteAccess::Write)?
            .write(host, offset, visit.payload)
            .map_err(Setback::BadBuffers)?;
        // If there is no request, the packet comes again and writes the same bytes.
        match part.immediate {
            Some(_) => self.hold_request(host, visit),
            None => Ok(()),
        }
    }

    /// Sees to it that the responder has a receive request.
    fn hold_request(&mut self, host: &mut Host, visit: &Visit) -> Attempt {
        if self.connection(visit.index).responder.taken.is_none() {
            self.protection_domain(visit)?;
            let taken = self.take_request(host, visit.index, visit.xrc_srq);
            let taken = taken.map_err(Setback::Broken)?.ok_or(Setback::NotReady)?;
            self.connection(visit.index).responder.taken = Some(taken);
        }
        Ok(())
    }

    /// Completes the receive request of a message that has arrived whole.
    fn announce(
        &mut self,
        host: &mut Host,
        visit: &Visit,
        last: Part,
        is_write: bool,
        length: usize,
    ) {
        let pkey_index = self.qps[&visit.index].pkey_index;
        let connection = self.connection(visit.index);
        let arrival = Arrival {
            base: visit.base,
            source_qp: connection.parameters.remote_qp,
            immediate: last.immediate,
            invalidated: last.invalidate,
            is_write,
            length: length as u32,
            path_bits: visit.path_bits,
            pkey_index,
            checksums: None,
        };
        if let Some(taken) = connection.responder.taken.take() {
            self.finish_request(host, visit.index, taken, Ending::Received(arrival));
        }
    }

    fn check_can_fetch(&mut self, visit: &Visit) -> Attempt {
        let connection = self.connection(visit.index);
        let responder = &connection.responder;
        let sound = visit.payload.is_empty() && responder.message.is_none();
        ensure(
            sound && responder.has_room(&connection.parameters),
            Setback::Invalid,
        )
    }

    /// Queues the response to a read, and returns how many packets it has.
    pub(super) fn read(&mut self, visit: &Visit, target: Target) -> Attempt<u32> {
        self.grant(visit, target, RemoteAccess::Read)?;
        let content = Content::Data {
            by: self.accessor(visit)?,
            rest: target,
            first: true,
        };
        let connection = self.connection(visit.index);
        let packets = connection.parameters.packets(target.length as usize);
        connection.responder.reply(visit.base.psn, packets, content);
        Ok(packets)
    }

    /// It is atomic for all QPs of all cards, but not for a guest's CPU.
    fn update(&mut self, host: &Host, visit: &Visit, target: Target, atomic: Atomic) -> Attempt {
        ensure(
            target.address % u64::from(ATOMIC_SIZE) == 0,
            Setback::Invalid,
        )?;
        let grant = self.grant(visit, target, RemoteAccess::Atomic)?;
        let mut bytes = [0; ATOMIC_SIZE as usize];
        grant
            .read(host, 0, &mut bytes)
            .map_err(Setback::BadBuffers)?;
        let original = u64::from_le_bytes(bytes);
        let result = atomic.apply(original).to_le_bytes();
        grant.write(host, 0, &result).map_err(Setback::BadBuffers)?;

        let Connection {
            responder,
            parameters,
            ..
        } = self.connection(visit.index);
        let psn = visit.base.psn;
        responder.remember(psn, original, parameters);
        responder.reply(psn, 1, Content::Original(original));
        responder.accept(psn, 1);
        Ok(())
    }

    /// That of the QP, or with XRC that of the SRQ, which must be in the QP's XRC domain.
    fn protection_domain(&self, visit: &Visit) -> Attempt<u32> {
        let qp = &self.qps[&visit.index];
        let Some(srqn) = visit.xrc_srq else {
            return Ok(qp.domain.pd);
        };
        let srq = self.srqs.get(&srqn).ok_or(Setback::Invalid)?;
        let shared = srq
            .xrc
            .is_some_and(|binding| Some(binding.domain) == qp.xrc_domain());
        ensure(shared, Setback::Invalid).map(|()| srq.pd)
    }

    fn accessor(&self, visit: &Visit) -> Attempt<Accessor> {
        Ok(Accessor {
            pd: self.protection_domain(visit)?,
            qpn: self.qps[&visit.index].qpn,
        })
    }

    /// Both the QP and the region have to allow an access.
    fn grant(&self, visit: &Visit, target: Target, access: RemoteAccess) -> Attempt<Grant<'_>> {
        let connection = self.qps[&visit.index].connection.as_ref();
        let allowed = connection.is_some_and(|own| own.parameters.peer_rights.allow(access));
        ensure(allowed, Setback::Invalid)?;
        let by = self.accessor(visit)?;
        let grant = self.regions.grant_remote(by, target, access);
        grant.ok_or(Setback::Denied)
    }
}
