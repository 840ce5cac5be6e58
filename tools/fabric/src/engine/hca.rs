// SPDX-License-Identifier: MIT OR Apache-2.0

//! The open HCA: its objects, and how they depend on each other.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    Host,
    buffer::Footprint,
    completion::{Completion, Ending, Syndrome},
    cq::Cqs,
    eq::Eqs,
    flow_counters::FlowCounter,
    multicast::Groups,
    qp::Qp,
    queues::Srq,
    regions::Regions,
    tables::{Kind, Tables, overlap},
};
use crate::{
    agent::Node,
    rules::{Checked, fault, require},
};

/// Most cards have no doorbell for a receive request, and so have to look: often while a packet
/// waits for one, and now and then while a QP in error would flush one.
const WAITING_POLL: Duration = Duration::from_millis(1);
const FLUSH_POLL: Duration = Duration::from_millis(20);

/// That of a window, which uses its region's MTT entries.
static NO_FOOTPRINT: Footprint = Footprint {
    icm: Vec::new(),
    region: None,
    tags: Vec::new(),
};

/// What the card does for a datagram, beside sending and receiving it.
#[derive(Clone, Copy)]
pub struct Offloads {
    pub checksums: bool,
    pub segmentation: bool,
}

pub struct Hca {
    pub tables: Tables,
    pub offloads: Offloads,
    pub regions: Regions,
    /// Whether it knows the opcodes of a send with invalidate.
    pub takes_invalidations: bool,
    pub eqs: Eqs,
    pub cqs: Cqs,
    pub srqs: BTreeMap<u32, Srq>,
    /// By table index. A QP in the reset state has no entry.
    pub qps: BTreeMap<u32, Qp>,
    pub groups: Groups,
    /// Empty unless INIT_HCA has enabled them.
    pub flow_counters: Vec<FlowCounter>,
    /// The indices of the QPs whose send queues may hold work, in the order of their turns.
    pub sending: VecDeque<u32>,
    /// The indices of the QPs in the error state.
    pub flushing: BTreeSet<u32>,
    /// For each port, since when its oldest packet has waited for a receive request.
    pub waiting_since: [Option<Instant>; 2],
    /// The numbers that stand for QP0 and for QP1 of the first port.
    pub special_bases: [Option<u32>; 2],
    /// The counts of failed work requests, by port, syndrome and whether they were sends.
    pub failures: BTreeMap<(u8, Syndrome, bool), u32>,
}

impl Hca {
    pub fn new(
        tables: Tables,
        offloads: Offloads,
        regions: Regions,
        cqs: Cqs,
        groups: Groups,
    ) -> Self {
        Self {
            tables,
            offloads,
            regions,
            takes_invalidations: false,
            eqs: Eqs::default(),
            cqs,
            srqs: BTreeMap::new(),
            qps: BTreeMap::new(),
            groups,
            flow_counters: Vec::new(),
            sending: VecDeque::new(),
            flushing: BTreeSet::new(),
            waiting_since: [None; 2],
            special_bases: [None; 2],
            failures: BTreeMap::new(),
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
        // A send that is overdue waits for room on the link, not for the clock.
        let delayed = self
            .sending
            .iter()
            .filter_map(|index| self.qps[index].due())
            .filter(|&due| due > now);
        waiting
            .chain(flushing)
            .chain(delayed)
            .chain(self.cqs.deadline())
            .min()
    }

    /// The table index of the QP that has exactly this number.
    pub fn find_qp(&self, qpn: u32) -> Option<u32> {
        let index = self.tables.index(Kind::Qp, qpn);
        self.qps
            .get(&index)
            .filter(|qp| qp.qpn == qpn)
            .map(|_| index)
    }

    /// The QP at an index that [`Self::find_qp`] or one of the lists has given.
    pub(super) fn qp(&mut self, index: u32) -> &mut Qp {
        self.qps.get_mut(&index).expect("only commands remove QPs")
    }

    /// The QPN that stands for QP0 or QP1 of a port.
    pub fn special_qpn(&self, number: u32, port: u8) -> Option<u32> {
        Some(self.special_bases[number as usize]? + u32::from(port - 1))
    }

    /// Whether a QPN stands for QP0 or QP1, and of which port.
    pub fn special_role(&self, qpn: u32) -> Option<(u32, u8)> {
        [(0, 1), (0, 2), (1, 1), (1, 2)]
            .into_iter()
            .find(|&(number, port)| self.special_qpn(number, port) == Some(qpn))
    }

    pub fn complete(&mut self, host: &mut Host, cqn: u32, completion: Completion) {
        if let Ending::SendFailed(syndrome) | Ending::ReceiveFailed(syndrome) = completion.ending {
            let is_send = matches!(completion.ending, Ending::SendFailed(_));
            let port = self
                .find_qp(completion.qpn)
                .map_or(1, |index| self.qps[&index].port);
            let count = self.failures.entry((port, syndrome, is_send)).or_default();
            *count = count.wrapping_add(1);
        }
        self.cqs.complete(host, &mut self.eqs, cqn, completion);
    }

    pub fn srq(&mut self, srqn: u32) -> Checked<&mut Srq> {
        self.srqs
            .get_mut(&srqn)
            .ok_or_else(|| fault!(ObjectState, "SRQ {srqn:#x} does not exist"))
    }

    pub fn destroy_srq(&mut self, srqn: u32) -> Checked {
        self.srq(srqn)?;
        require!(
            self.qps.values().all(|qp| qp.srq != Some(srqn)),
            ObjectInUse,
            "a QP still uses SRQ {srqn:#x}"
        );
        self.srqs.remove(&srqn);
        for connection in self.qps.values_mut().flat_map(|qp| &mut qp.connection) {
            connection.forget_srq(srqn);
        }
        Ok(())
    }

    pub fn destroy_cq(&mut self, cqn: u32) -> Checked {
        let unused = self
            .qps
            .values()
            .all(|qp| qp.send_cq != cqn && qp.receive_cq != cqn);
        require!(unused, ObjectInUse, "a QP still uses CQ {cqn:#x}");
        let mut bindings = self.srqs.values().flat_map(|srq| srq.xrc);
        require!(
            bindings.all(|binding| binding.cqn != cqn),
            ObjectInUse,
            "an SRQ still uses CQ {cqn:#x}"
        );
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

    /// Every object, with its table index.
    pub fn objects(&self) -> impl Iterator<Item = (Kind, u32, &Footprint)> {
        let qps = self
            .qps
            .iter()
            .map(|(number, qp)| (Kind::Qp, number, &qp.footprint));
        let srqs = self
            .srqs
            .iter()
            .map(|(number, srq)| (Kind::Srq, number, &srq.footprint));
        let cqs = self
            .cqs
            .queues
            .iter()
            .map(|(number, cq)| (Kind::Cq, number, &cq.footprint));
        let eqs = self
            .eqs
            .queues
            .iter()
            .map(|(number, eq)| (Kind::Eq, number, &eq.footprint));
        let regions = self
            .regions
            .cache
            .iter()
            .map(|(number, region)| (Kind::Mpt, number, &region.footprint));
        let windows = self.regions.windows.keys();
        let windows = windows.map(|number| (Kind::Mpt, number, &NO_FOOTPRINT));
        let all = qps
            .chain(srqs)
            .chain(cqs)
            .chain(eqs)
            .chain(regions)
            .chain(windows);
        all.map(|(kind, &number, footprint)| (kind, self.tables.index(kind, number), footprint))
    }

    /// Checks that an object may be created at `index`.
    pub fn check_new(&self, host: &Host, kind: Kind, index: u32) -> Checked {
        let exists = self
            .objects()
            .any(|object| (object.0, object.1) == (kind, index));
        self.tables.check_new(host, kind, index, exists)
    }

    /// Names an object, if any exists.
    pub fn any_object(&self) -> Option<String> {
        self.objects()
            .next()
            .map(|(kind, index, _)| format!("{kind:?} {index:#x}"))
    }

    /// Checks that nothing lives in ICM that the driver takes back.
    pub fn check_icm_unused(&self, icm: &Range<u64>) -> Checked {
        require!(
            !self
                .tables
                .firmware_ranges()
                .any(|range| overlap(&range, icm)),
            IcmInUse,
            "the firmware has entries at {:#x}",
            icm.start
        );
        for (kind, index, footprint) in self.objects() {
            let mut ranges = self
                .tables
                .backing(kind, index)
                .chain(footprint.icm.iter().cloned());
            require!(
                !ranges.any(|range| overlap(&range, icm)),
                IcmInUse,
                "{kind:?} {index:#x} lives at {:#x}",
                icm.start
            );
        }
        Ok(())
    }
}
