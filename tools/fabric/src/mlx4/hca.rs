// SPDX-License-Identifier: MIT OR Apache-2.0

//! The open HCA: its objects, and how they depend on each other.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    cq::{Completion, Cqs, Ending, Syndrome},
    eq::{Eqs, Event},
    layout::{Kind, Layout, overlap},
    profile::Profile,
    qp::{CONTEXT_SIZE, Qp},
    regions::Regions,
    ring::Buffer,
    srq::Srq,
};
use crate::{
    CardKind,
    agent::Node,
    engine::{
        Host,
        hcr::{Command, Outcome, Status},
        multicast::Groups,
        qp_state::{QpState, Transition},
    },
    fields::{Fields, MASK_24, bit},
    rules::{Checked, Fault, Rule, fault, require},
};

/// No doorbell announces a receive request, so the card has to look: often while a packet waits
/// for one, and now and then while a QP in error would flush one.
const WAITING_POLL: Duration = Duration::from_millis(1);
const FLUSH_POLL: Duration = Duration::from_millis(20);
const SPECIAL_BLOCK: u32 = 8;
/// In the mailbox of a QP command, the mask of optional parameters comes first.
const CONTEXT_OFFSET: usize = 8;

pub struct Hca {
    pub layout: Layout,
    pub regions: Regions,
    pub eqs: Eqs,
    pub cqs: Cqs,
    pub srqs: BTreeMap<u32, Srq>,
    /// By table index. A QP in the reset state has no entry.
    pub qps: BTreeMap<u32, Qp>,
    pub groups: Groups,
    /// The indices of the QPs whose send queues may hold work, in the order of their turns.
    pub sending: VecDeque<u32>,
    /// The indices of the QPs in the error state.
    pub flushing: BTreeSet<u32>,
    /// For each port, since when its oldest packet has waited for a receive request.
    pub waiting_since: [Option<Instant>; 2],
    special_base: Option<u32>,
    kind: CardKind,
    /// The counts of failed work requests, as DIAG_RPRT returns them.
    diagnostics: [u8; 512],
}

impl Hca {
    pub fn new(layout: Layout, profile: &Profile, hash_salt: u32) -> Self {
        Self {
            regions: Regions::new(profile.reserved_lkey),
            eqs: Eqs::default(),
            cqs: Cqs::default(),
            srqs: BTreeMap::new(),
            qps: BTreeMap::new(),
            groups: Groups::new(
                layout.group_entry_size,
                layout.group_buckets,
                layout.group_entries,
                hash_salt,
            ),
            sending: VecDeque::new(),
            flushing: BTreeSet::new(),
            waiting_since: [None; 2],
            special_base: None,
            kind: profile.kind,
            diagnostics: [0; 512],
            layout,
        }
    }

    pub fn run(&mut self, host: &mut Host, node: &mut Node) -> bool {
        let mut worked = self.run_send_queues(host, node);
        for number in 1..=node.port_count() {
            worked |= self.receive(host, number, node.port(number));
        }
        self.flush_receive_queues(host);
        self.cqs.notify(host, &mut self.eqs);
        worked
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let waiting = self
            .waiting_since
            .iter()
            .flatten()
            .map(|_| now + WAITING_POLL);
        let flushing = self.flushing.first().map(|_| now + FLUSH_POLL);
        waiting.chain(flushing).chain(self.cqs.deadline()).min()
    }

    /// The table index of the QP that has exactly this number.
    pub fn find_qp(&self, qpn: u32) -> Option<u32> {
        let index = self.layout.index(Kind::Qp, qpn);
        self.qps
            .get(&index)
            .filter(|qp| qp.qpn == qpn)
            .map(|_| index)
    }

    /// The QPN that stands for QP0 or QP1 of a port.
    pub fn special_qpn(&self, number: u32, port: u8) -> Option<u32> {
        Some(self.special_base? + 2 * number + u32::from(port - 1))
    }

    pub fn complete(&mut self, host: &mut Host, cqn: u32, completion: Completion) {
        if let Ending::SendFailed(syndrome) | Ending::ReceiveFailed(syndrome) = completion.ending {
            let pair = match syndrome {
                Syndrome::Length => 0x00,
                Syndrome::QpOperation => 0x08,
                Syndrome::Protection => 0x18,
                Syndrome::Flushed => 0x20,
            };
            let offset = pair
                + if matches!(completion.ending, Ending::SendFailed(_)) {
                    4
                } else {
                    0
                };
            let count = self.diagnostics.be32(offset).wrapping_add(1);
            self.diagnostics.put32(offset, count);
        }
        self.cqs.complete(host, &mut self.eqs, cqn, completion);
    }

    pub fn diagnostics(&self) -> [u8; 512] {
        let mut report = self.diagnostics;
        report.put32(0x1a0, self.cqs.overflows);
        report
    }

    /// Moves a QP to the error state, in which both of its queues are flushed.
    pub fn enter_error(&mut self, host: &mut Host, index: u32) {
        let Some(qp) = self
            .qps
            .get_mut(&index)
            .filter(|qp| qp.state != QpState::Error)
        else {
            return;
        };
        qp.state = QpState::Error;
        if qp.srq.is_some() {
            self.eqs.raise(host, Event::LastWqe { qpn: qp.qpn });
        } else {
            self.flushing.insert(index);
        }
        self.schedule(index);
    }

    /// Gives up on a QP whose queues cannot be read.
    pub fn break_qp(&mut self, host: &mut Host, index: u32, fault: Fault) {
        let Some(qp) = self.qps.get_mut(&index) else {
            return;
        };
        host.ledger.report(qp.blame(fault));
        (qp.state, qp.faulted) = (QpState::Error, true);
        self.flushing.remove(&index);
        self.eqs.raise(host, Event::QpFatal { qpn: qp.qpn });
    }

    pub fn configure_special_qps(&mut self, base: u32) -> Checked {
        let in_use = self
            .special_base
            .and_then(|old| (old..old + SPECIAL_BLOCK).find(|&qpn| self.find_qp(qpn).is_some()));
        require!(
            in_use.is_none(),
            ObjectInUse,
            "special QP {:#x} still exists",
            in_use.unwrap_or(0)
        );
        if base != 0 {
            require!(
                base % SPECIAL_BLOCK == 0,
                CommandParameter,
                "a block of special QPs at {base:#x}"
            );
            self.layout.check_index(Kind::Qp, base)?;
        }
        self.special_base = Some(base).filter(|&base| base != 0);
        Ok(())
    }

    pub fn modify_qp(
        &mut self,
        host: &mut Host,
        command: &Command,
        transition: Transition,
    ) -> Outcome {
        let qpn = command.modifier & MASK_24;
        let index = self.layout.index(Kind::Qp, qpn);
        self.layout.check_index(Kind::Qp, index)?;
        let (state, faulted) = self
            .qps
            .get(&index)
            .map_or((QpState::Reset, false), |qp| (qp.state, qp.faulted));
        require!(
            state == QpState::Reset || self.find_qp(qpn).is_some(),
            ObjectState,
            "QP {qpn:#x} shares its index with another"
        );
        if transition.from.is_some_and(|from| from != state) {
            require!(faulted, QpTransition, "QP {qpn:#x} is in state {state:?}");
            return Err(Status::BadQpState.into());
        }
        if transition.to == QpState::Reset {
            // Its completions and events stay where they are: cleaning up is the driver's job.
            self.qps.remove(&index);
            self.flushing.remove(&index);
            self.sending.retain(|&other| other != index);
            return Ok(());
        }
        if transition.to == QpState::Error {
            self.enter_error(host, index);
            return Ok(());
        }

        let mailbox: [u8; CONTEXT_OFFSET + CONTEXT_SIZE] = command.read_mailbox(host)?;
        let context = mailbox.array(CONTEXT_OFFSET);
        let Some(qp) = self.qps.get_mut(&index) else {
            return self.create_qp(host, qpn, index, context);
        };
        qp.modify(host, transition, mailbox.be32(0), &context)?;
        (qp.state, qp.faulted) = (transition.to, false);
        if transition.to == QpState::SendDrained && bit(command.modifier, 31) {
            self.eqs.raise(host, Event::SendQueueDrained { qpn });
        }
        if state == QpState::SendDrained {
            self.schedule(index);
        }
        Ok(())
    }

    fn create_qp(
        &mut self,
        host: &Host,
        qpn: u32,
        index: u32,
        context: [u8; CONTEXT_SIZE],
    ) -> Outcome {
        self.layout.check_new(host, Kind::Qp, index, false)?;
        let offset = self
            .special_base
            .and_then(|base| qpn.checked_sub(base))
            .filter(|&offset| offset < SPECIAL_BLOCK);
        require!(
            offset.is_none_or(|offset| offset < 4),
            ReservedIndex,
            "QP {qpn:#x} is in the special block"
        );
        let special = offset.map(|offset| (offset / 2, offset as u8 % 2 + 1));
        if let Some((0, port)) = special {
            require!(
                !self.kind.is_ethernet(port),
                EthernetPort,
                "port {port} has no QP0"
            );
        }
        let qp = Qp::new(host, &self.layout, qpn, special, context)?;
        self.cqs.check_exists(qp.send_cq)?;
        self.cqs.check_exists(qp.receive_cq)?;
        qp.srq.map(|srqn| self.srq(srqn)).transpose()?;
        self.qps.insert(index, qp);
        Ok(())
    }

    pub fn query_qp(&self, host: &Host, command: &Command) -> Checked {
        let mut mailbox = [0; CONTEXT_OFFSET + CONTEXT_SIZE];
        if let Some(index) = self.find_qp(command.modifier & MASK_24) {
            mailbox.put(CONTEXT_OFFSET, &self.qps[&index].query());
        }
        command.write_mailbox(host, &mailbox)
    }

    pub fn srq(&mut self, srqn: u32) -> Checked<&mut Srq> {
        self.srqs
            .get_mut(&srqn)
            .ok_or_else(|| fault!(ObjectState, "SRQ {srqn:#x} does not exist"))
    }

    pub fn create_srq(&mut self, host: &Host, command: &Command) -> Checked {
        let srqn = command.modifier;
        self.layout
            .check_new(host, Kind::Srq, srqn, self.srqs.contains_key(&srqn))?;
        self.srqs.insert(
            srqn,
            Srq::new(host, &self.layout, command.read_mailbox(host)?)?,
        );
        Ok(())
    }

    pub fn destroy_srq(&mut self, srqn: u32) -> Checked {
        self.srq(srqn)?;
        require!(
            self.qps.values().all(|qp| qp.srq != Some(srqn)),
            ObjectInUse,
            "a QP still uses SRQ {srqn:#x}"
        );
        self.srqs.remove(&srqn);
        Ok(())
    }

    pub fn destroy_cq(&mut self, cqn: u32) -> Checked {
        let unused = self
            .qps
            .values()
            .all(|qp| qp.send_cq != cqn && qp.receive_cq != cqn);
        require!(unused, ObjectInUse, "a QP still uses CQ {cqn:#x}");
        self.cqs.destroy(cqn)
    }

    pub fn destroy_eq(&mut self, eqn: u32) -> Checked {
        require!(
            self.cqs.queues.values().all(|cq| cq.eqn != eqn),
            ObjectInUse,
            "a CQ still uses EQ {eqn:#x}"
        );
        self.eqs.destroy(eqn)
    }

    fn objects(&self) -> impl Iterator<Item = (Kind, u32, Option<&Buffer>)> {
        let qps = self
            .qps
            .iter()
            .map(|(&index, qp)| (Kind::Qp, index, Some(&qp.buffer)));
        let srqs = self
            .srqs
            .iter()
            .map(|(&index, srq)| (Kind::Srq, index, Some(&srq.buffer)));
        let cqs = self
            .cqs
            .queues
            .iter()
            .map(|(&index, cq)| (Kind::Cq, index, Some(&cq.ring.buffer)));
        let eqs = self
            .eqs
            .queues
            .iter()
            .map(|(&index, eq)| (Kind::Eq, index, Some(&eq.ring.buffer)));
        let regions = self
            .regions
            .cache
            .iter()
            .map(|(&index, region)| (Kind::Mpt, index, region.buffer.as_ref()));
        qps.chain(srqs).chain(cqs).chain(eqs).chain(regions)
    }

    /// Names an object, if any exists.
    pub fn any_object(&self) -> Option<String> {
        self.objects()
            .next()
            .map(|(kind, index, _)| format!("{kind:?} {index:#x}"))
    }

    /// Checks that nothing lives in ICM that the driver takes back.
    pub fn give_up_icm(&mut self, icm: &Range<u64>) -> Checked {
        require!(
            !self
                .layout
                .firmware_ranges()
                .any(|range| overlap(&range, icm)),
            IcmInUse,
            "the firmware has entries at {:#x}",
            icm.start
        );
        for (kind, index, buffer) in self.objects() {
            let mut ranges = self
                .layout
                .backing(kind, index)
                .chain(buffer.map(|buffer| buffer.mtts.clone()));
            require!(
                !ranges.any(|range| overlap(&range, icm)),
                IcmInUse,
                "{kind:?} {index:#x} lives at {:#x}",
                icm.start
            );
        }
        self.regions.forget(&self.layout, icm);
        Ok(())
    }
}

/// How a completion reports a request that broke a rule.
pub fn syndrome(fault: &Fault) -> Syndrome {
    match fault.rule {
        Rule::SendLength => Syndrome::Length,
        Rule::MemoryKey
        | Rule::ReservedLkey
        | Rule::MttPresent
        | Rule::DmaAddress
        | Rule::ScatterList => Syndrome::Protection,
        _ => Syndrome::QpOperation,
    }
}
