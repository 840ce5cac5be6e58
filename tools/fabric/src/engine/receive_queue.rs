// SPDX-License-Identifier: MIT OR Apache-2.0

//! Receive requests: how they are announced, taken, completed and flushed.

use super::{
    Host,
    completion::{Completion, Ending, Syndrome},
    event::Event,
    hca::Hca,
    qp::rung,
    regions::{Domain, Regions},
    tables::Kind,
    wqe::ReceiveRequest,
};
use crate::rules::{Checked, fault, require};

/// A receive request that the card has taken, and has yet to complete.
pub struct Taken {
    request: ReceiveRequest,
    /// In which its keys are checked.
    domain: Domain,
    cqn: u32,
    pub xrc_srq: Option<u32>,
}

impl Taken {
    /// Writes `data` at `offset` in its buffers. Returns whether it fitted.
    pub fn fill(
        &self,
        host: &Host,
        regions: &Regions,
        offset: usize,
        data: &[u8],
    ) -> Checked<bool> {
        let segments = self.request.segments.as_ref().map_err(Clone::clone)?;
        regions.scatter(host, self.domain, segments, offset, data)
    }
}

impl Hca {
    pub fn ring_receive(&mut self, host: &Host, page: u32, qpn: u32, doorbell: u64) -> Checked {
        let qp = rung(
            self.qps.get_mut(&self.tables.index(Kind::Qp, qpn)),
            page,
            qpn,
        )?;
        let queue = qp
            .receive
            .as_mut()
            .ok_or_else(|| fault!(DoorbellTarget, "QP {qpn:#x} receives through an SRQ"))?;
        queue.ring(host, doorbell).map_err(|fault| qp.blame(fault))
    }

    pub fn ring_srq(&mut self, host: &Host, page: u32, srqn: u32, doorbell: u64) -> Checked {
        let srq = self
            .srqs
            .get_mut(&srqn)
            .ok_or_else(|| fault!(DoorbellTarget, "SRQ {srqn:#x} does not exist"))?;
        require!(
            srq.doorbell_page == Some(page),
            DoorbellPage,
            "SRQ {srqn:#x} was rung through UAR {page}"
        );
        srq.queue
            .ring(host, doorbell)
            .map_err(|fault| fault.during(format_args!("SRQ {srqn:#x}")))
    }

    pub(super) fn lacks_request(&self, host: &Host, index: u32) -> bool {
        matches!(self.posted(host, index, self.qps[&index].srq), Ok(0))
    }

    fn posted(&self, host: &Host, index: u32, srq: Option<u32>) -> Checked<u16> {
        let shared = srq.map(|srqn| &self.srqs[&srqn].queue);
        shared
            .or(self.qps[&index].receive.as_ref())
            .map_or(Ok(0), |queue| queue.posted(host))
    }

    /// Takes a QP's next receive request. That of an XRC QP comes from `xrc_srq`, which must exist.
    pub(super) fn take_request(
        &mut self,
        host: &mut Host,
        index: u32,
        xrc_srq: Option<u32>,
    ) -> Checked<Option<Taken>> {
        let shared = xrc_srq.or(self.qps[&index].srq);
        let posted = self.posted(host, index, shared)?;
        let qp = self.qp(index);
        qp.starved = posted == 0;
        if qp.starved {
            return Ok(None);
        }
        let (mut domain, mut cqn) = (qp.domain, qp.receive_cq);
        let request = if let Some(srqn) = shared {
            let srq = self.srq(srqn)?;
            domain.pd = srq.pd;
            cqn = xrc_srq.and(srq.xrc).map_or(cqn, |binding| binding.cqn);
            Some(self.take_shared(host, srqn))
        } else {
            qp.received = qp.received.wrapping_add(1);
            qp.receive.as_mut().map(|queue| queue.take(host))
        };
        Ok(request.transpose()?.map(|request| Taken {
            request,
            domain,
            cqn,
            xrc_srq,
        }))
    }

    fn take_shared(&mut self, host: &mut Host, srqn: u32) -> Checked<ReceiveRequest> {
        let srq = self.srq(srqn)?;
        let request = srq.queue.take(host);
        srq.consumed = srq.consumed.wrapping_add(request.is_ok().into());
        if request.is_err() {
            self.eqs.raise(host, Event::SrqFatal { srqn });
        } else if srq.crossed_limit(host) {
            self.eqs.raise(host, Event::SrqLimit { srqn });
        }
        request
    }

    /// Completes a request of a QP that carries on.
    pub(super) fn finish_request(
        &mut self,
        host: &mut Host,
        index: u32,
        taken: Taken,
        ending: Ending,
    ) {
        let completion = Completion {
            xrc_srq: taken.xrc_srq,
            ..Completion::new(self.qps[&index].qpn, taken.request.id, ending)
        };
        self.complete(host, taken.cqn, completion);
    }

    /// Completes a request of a QP that stops, and drops those that the completion stands for.
    pub(super) fn fail_request(
        &mut self,
        host: &mut Host,
        index: u32,
        taken: Taken,
        why: Syndrome,
    ) {
        let qp = self.qp(index);
        let completion = Completion {
            xrc_srq: taken.xrc_srq,
            doorbells: qp.receive.as_mut().map_or(0, |queue| queue.abandon_chain()),
            ..Completion::new(qp.qpn, taken.request.id, Ending::ReceiveFailed(why))
        };
        self.complete(host, taken.cqn, completion);
    }

    pub(super) fn flush_receive_queues(&mut self, host: &mut Host) {
        for index in self.flushing.clone() {
            loop {
                match self.take_request(host, index, None) {
                    Ok(Some(taken)) => self.fail_request(host, index, taken, Syndrome::Flushed),
                    Ok(None) => break,
                    Err(fault) => break self.break_qp(host, index, fault),
                }
            }
        }
    }
}
