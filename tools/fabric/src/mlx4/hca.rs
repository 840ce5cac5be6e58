// SPDX-License-Identifier: MIT OR Apache-2.0

//! The open HCA: its objects, and how they depend on each other.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    cq::{Completion, Cqs, Ending, Syndrome},
    eq::Eqs,
    layout::{Kind, Layout, overlap},
    profile::Profile,
    qp::Qp,
    regions::Regions,
    ring::Buffer,
    srq::Srq,
};
use crate::{
    CardKind,
    agent::Node,
    engine::{Host, hcr::Command, multicast::Groups},
    fields::Fields,
    rules::{Checked, Fault, Rule, fault, require},
};

/// No doorbell announces a receive request, so the card has to look: often while a packet waits
/// for one, and now and then while a QP in error would flush one.
const WAITING_POLL: Duration = Duration::from_millis(1);
const FLUSH_POLL: Duration = Duration::from_millis(20);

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
    pub special_base: Option<u32>,
    pub kind: CardKind,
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
