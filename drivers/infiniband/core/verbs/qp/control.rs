// SPDX-License-Identifier: GPL-2.0

//! Moving a QP between its states, and keeping its work queues and CQs in step.

use super::{multicast::Groups, QpAttr, QpInitAttr, QpState, QpStatus, QpType};
use crate::{
    device::{
        objects::Revoke,
        resource::{Details, Freshness, Resource},
        ObjectEvent, ObjectEvents, Subject,
    },
    driver::QpOps,
    verbs::{parent::Held, require, wq::WorkQueues, Cq, Pd, Srq, Ucontext, XrcDomain},
};
use ib_wire::Qpn;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
    time::Delta,
};

/// How often a wait for the card looks.
const POLL_INTERVAL: Delta = Delta::from_micros(200);
/// How long a reset waits for the card to give back the WQE that the QP has taken from its SRQ.
const LAST_WQE_TIMEOUT: Delta = Delta::from_secs(5);

/// What a QP was made from.
pub(super) struct Parents {
    pub(super) srq: Option<Held<Srq>>,
    pub(super) send_cq: Held<Cq>,
    pub(super) recv_cq: Held<Cq>,
    pub(super) pd: Held<Pd>,
    pub(super) xrcd: Option<XrcDomain>,
}

/// The part of a QP that its device can revoke.
#[pin_data]
pub(super) struct Inner {
    #[pin]
    pub(super) control: Mutex<Control>,
    /// Keeps other transitions out of a reset. Requests are handed back under it, which may destroy
    /// other objects, so it comes before the device's list and a revocation does without it.
    #[pin]
    pub(super) modifying: Mutex<()>,
    /// A program has its own.
    pub(super) queues: Option<Arc<WorkQueues>>,
    pub(super) events: ObjectEvents,
    pub(super) number: Qpn,
    pub(super) init: QpInitAttr,
    pub(super) parents: Parents,
}

pub(super) struct Control {
    /// Gone once the QP has been revoked.
    pub(super) driver: Option<KBox<dyn QpOps>>,
    /// The state, and the attributes since the last reset.
    attr: QpAttr,
    pub(super) groups: Groups,
}

impl Unpin for Control {}

impl Control {
    pub(super) fn new(driver: KBox<dyn QpOps>) -> Self {
        Self {
            driver: Some(driver),
            attr: QpAttr::to(QpState::Reset),
            groups: Groups::default(),
        }
    }

    fn driver(&mut self) -> Result<&mut KBox<dyn QpOps>> {
        self.driver.as_mut().ok_or(ENODEV)
    }
}

type QpTable = RBTree<Qpn, Arc<WorkQueues>>;

impl Inner {
    /// Lets the CQs of a kernel QP find its queues.
    pub(super) fn join_cqs(&self) -> Result {
        let Some(queues) = &self.queues else {
            return Ok(());
        };
        // A second QP under one number would be given the first one's completions.
        let join = |table: &mut QpTable, node| match table.get(&self.number) {
            Some(_) => Err(EEXIST),
            None => {
                table.insert(node);
                Ok(())
            }
        };
        let node = RBTreeNode::new(self.number, queues.clone(), GFP_KERNEL)?;
        join(&mut self.parents.send_cq.consumer().senders, node)?;
        let node = RBTreeNode::new(self.number, queues.clone(), GFP_KERNEL)?;
        join(&mut self.parents.recv_cq.consumer().receivers, node)
    }

    fn leave_cqs(&self, queues: &Arc<WorkQueues>) {
        let leave = |table: &mut QpTable| {
            if table
                .get(&self.number)
                .is_some_and(|listed| Arc::ptr_eq(listed, queues))
            {
                table.remove(&self.number);
            }
        };
        leave(&mut self.parents.send_cq.consumer().senders);
        leave(&mut self.parents.recv_cq.consumer().receivers);
    }

    pub(super) fn state(&self) -> QpState {
        self.state_of(&self.control.lock())
    }

    /// The card changes the state by itself when a send fails.
    fn state_of(&self, control: &Control) -> QpState {
        let has_failed = || {
            self.queues
                .as_ref()
                .is_some_and(|it| it.sq.lock().has_failed)
        };
        match control.attr.state {
            QpState::Rts | QpState::Sqd if has_failed() => self.init.qp_type.state_after_failure(),
            state => state,
        }
    }

    fn set_has_failed(&self, has_failed: bool) {
        if let Some(queues) = &self.queues {
            queues.sq.lock().has_failed = has_failed;
        }
    }

    fn admit(&self, state: QpState) {
        self.queues.iter().for_each(|queues| queues.admit(state));
    }

    pub(super) fn query(&self) -> Result<QpStatus> {
        self.query_locked(&mut self.control.lock())
    }

    fn query_locked(&self, control: &mut Control) -> Result<QpStatus> {
        let known = control.attr.state;
        let driver = control.driver.as_ref().ok_or(ENODEV)?;
        let progress = (known != QpState::Reset).then(|| driver.query());
        let mut status = control.attr.catch_up(progress.transpose()?);
        if let Some(queues) = self.queues.as_ref().filter(|_| control.attr.state != known) {
            queues.sq.lock().expect_failure();
        }
        status.attr.state = self.state_of(control);
        Ok(status)
    }

    /// Makes any transition but a reset.
    pub(super) fn modify(&self, attr: &QpAttr) -> Result {
        let _modifying = self.modifying.lock();
        let control = &mut *self.control.lock();
        control.driver()?;
        if control.attr.may_migrate() {
            self.query_locked(control)?;
        }
        let device = self.parents.pd.device();
        let qp_type = self.init.qp_type;
        let is_legal = attr.is_legal(qp_type, self.state_of(control));
        require(
            device,
            is_legal,
            EINVAL,
            "no such transition with these attributes",
        )?;
        attr.check_values(device, qp_type.special_port().or(control.attr.port))?;
        self.modify_locked(control, attr)
    }

    fn modify_locked(&self, control: &mut Control, attr: &QpAttr) -> Result {
        let from = self.state_of(control);
        let driver = control.driver()?;
        if from == QpState::Sqe {
            // Beforehand, since the next send may fail before the driver returns.
            self.set_has_failed(false);
            driver
                .modify(from, attr)
                .inspect_err(|_| self.set_has_failed(true))?;
        } else {
            driver.modify(from, attr)?;
        }
        control.attr.apply(attr);
        self.admit(attr.state);
        Ok(())
    }

    /// Moves a QP that is in use to the error state, and returns whether it was in use.
    fn fail(&self, control: &mut Control) -> Result<bool> {
        control.driver()?;
        match control.attr.state {
            QpState::Reset => return Ok(false),
            QpState::Error => {}
            _ => self.modify_locked(control, &QpAttr::to(QpState::Error))?,
        }
        Ok(true)
    }

    pub(super) fn drain(
        &self,
        queues: &WorkQueues,
        timeout: Delta,
        mut poll: impl FnMut(),
    ) -> Result {
        if !self.fail(&mut self.control.lock())? {
            return Ok(());
        }
        let recv_cq = &self.parents.recv_cq;
        let is_drained = || {
            // The event follows the last CQE, so look for it first.
            let has_let_go = self.has_let_go();
            poll();
            self.control.lock().driver()?;
            let awaits_sends = queues.sq.lock().awaits_completion();
            let awaits_recvs = match queues.srq {
                Some(_) => recv_cq.with_all_cqes(|cq| cq.has_cqe_of(self.number)),
                None => queues.rq.lock().wr_ids.len() > 0,
            };
            Ok(has_let_go && !awaits_sends && !awaits_recvs)
        };
        read_poll_timeout(is_drained, |&done| done, POLL_INTERVAL, timeout).map(drop)
    }

    /// Whether the card can hold no more WQEs that it has taken from a kernel SRQ for this QP.
    fn has_let_go(&self) -> bool {
        let shares = self
            .queues
            .as_ref()
            .is_some_and(|queues| queues.srq.is_some())
            || self.init.qp_type == QpType::XrcTgt;
        !shares || self.events.has(ObjectEvent::LastWqeReached)
    }

    /// Makes the card let go of every request, and removes their CQEs.
    pub(super) fn stop(&self, control: &mut Control) -> Result {
        // A WQE that the card has taken from an SRQ comes back only in the error state. If that
        // fails too, the WQE stays in the SRQ until the end of both.
        if !self.has_let_go() && self.fail(control) == Ok(true) {
            let has_let_go = || Ok(self.has_let_go());
            let _ = read_poll_timeout(has_let_go, |&done| done, POLL_INTERVAL, LAST_WQE_TIMEOUT);
        }
        control.driver()?;
        if control.attr.state == QpState::Reset {
            return Ok(());
        }
        self.reset_in_card(control)?;
        control.attr = QpAttr::to(QpState::Reset);
        if self.queues.is_some() {
            for cq in [&self.parents.send_cq, &self.parents.recv_cq] {
                cq.with_all_cqes(|cq| cq.clean_qp(self.number));
            }
        }
        Ok(())
    }

    fn reset_in_card(&self, control: &mut Control) -> Result {
        let from = self.state_of(control);
        let driver = control.driver()?;
        self.admit(QpState::Reset);
        let outcome = driver.modify(from, &QpAttr::to(QpState::Reset));
        outcome.inspect_err(|_| self.admit(from))
    }
}

impl Revoke for Inner {
    fn revoke(&self) {
        let control = &mut *self.control.lock();
        let Some(driver) = &mut control.driver else {
            return;
        };
        control.groups.detach_all(&mut **driver);
        let has_stopped = self.stop(control).is_ok();
        if !has_stopped {
            pr_err!(
                "QP {:#x} did not reset: leaking its buffers\n",
                self.number.get()
            );
        }
        let rings = self.queues.as_ref().map(|queues| {
            self.leave_cqs(queues);
            queues.close(has_stopped)
        });
        self.events.close();
        control.driver = None;
        drop(rings);
    }

    /// To its owner a kernel QP is in the error state afterwards, and to the driver it has been
    /// reset.
    fn abandon(&self) {
        let Some(queues) = &self.queues else { return };
        let control = &mut *self.control.lock();
        if control.attr.state == QpState::Reset || self.reset_in_card(control).is_err() {
            return;
        }
        control.attr.state = QpState::Error;
        queues.abandon();
        if !self.has_let_go() {
            let events = self.parents.pd.device().events();
            events.report_object(Subject::Qp(self.number), ObjectEvent::LastWqeReached);
        }
        self.parents.send_cq.announce_abandoned();
        self.parents.recv_cq.announce_abandoned();
    }

    fn describe(&self, freshness: Freshness) -> Option<Resource> {
        let control = &mut *self.control.lock();
        control.driver().ok()?;
        let queried = (freshness == Freshness::Queried).then(|| self.query_locked(control).ok());
        Some(Resource {
            number: self.number.get(),
            owner: self.parents.pd.context().map(Ucontext::owner),
            details: Details::Qp {
                pd: self.parents.pd.number(),
                srq: self.parents.srq.as_ref().map(|srq| srq.number()),
                qp_type: self.init.qp_type,
                attr: queried.flatten().map_or(control.attr, |status| status.attr),
            },
        })
    }
}
