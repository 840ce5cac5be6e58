// SPDX-License-Identifier: MIT OR Apache-2.0

//! One stack's nodes at work.

use std::time::Instant;

use anyhow::{Context, Result};
use ironband_harness::{FIRST_HOST, LOAD, Lab, Node};

use crate::{
    memory,
    sample::{Costs, Sample, Timing},
    station::{BEYOND_THE_FLOOR, Station},
    workload::{Counted, Program, Task, Workload},
};

/// Counts the groups of `churn` that the subnet has.
const COUNT_GROUPS: &str = "saquery -g | grep -c 'MGID.*::f01:'";

/// Runs `$1`, and waits for the line with which OpenSM ends a heavy sweep. It starts no program to
/// wait, since that would count.
const AWAIT_SWEEP: &str = "exec 3<> <(:) 4</var/log/opensm.log
    while read -ru4; do :; done
    eval \"$1\" 3<&- 4<&- || exit
    until [[ $REPLY = *SUBNET?UP* ]]; do read -ru4 || read -rt 0.1 -u3 _; done";

pub struct Side<'lab> {
    lab: &'lab Lab,
    pub subject: Station<'lab>,
    pub peer: Station<'lab>,
    /// Whether the peer runs the subject's stack on both sides.
    is_pair: bool,
    is_router: bool,
}

impl<'lab> Side<'lab> {
    pub fn new(
        lab: &'lab Lab,
        subject: Node<'lab>,
        peer: Node<'lab>,
        is_pair: bool,
    ) -> Result<Self> {
        Ok(Self {
            lab,
            subject: Station::new(subject)?,
            peer: Station::new(peer)?,
            is_pair,
            is_router: false,
        })
    }

    /// The nodes whose costs count.
    pub fn counted(&self, workload: &Workload) -> Vec<Node<'lab>> {
        let count = match workload.counted {
            Counted::Nobody => 0,
            Counted::BothEnds if self.is_pair => 2,
            _ => 1,
        };
        [self.subject.node, self.peer.node][..count].to_vec()
    }

    /// Makes the settings, resolves the path, and fills the guests' caches and QEMU's.
    pub fn warm_up(&mut self, workload: &Workload) -> Result<()> {
        for node in [self.subject.node, self.peer.node] {
            node.sh(&format!("echo {} >/sys/class/net/ib0/mode", workload.mode))?;
        }
        self.subject.set_moderated(workload.is_moderated)?;
        self.subject
            .send(&address(self.peer.node, workload), "echo", 1)?;
        match workload.task {
            Task::Forward => self.make_router()?,
            Task::Churn(Program::Connect) | Task::Hoard(Program::Connect) => {
                self.peer.serve("exec /share/connect")?;
            }
            Task::SendToHosts => {
                // One ping each, since C's IPoIB holds only three packets while it asks for a path.
                let hosts = workload.order.trim_start_matches("ping/").parse()?;
                self.run(workload, hosts)?;
            }
            _ => {}
        }
        let units = match workload.task {
            Task::Sweep => return Ok(()),
            Task::Hoard(_) => workload.units.min(16),
            _ => workload.units / 4,
        };
        self.set_up_round(workload)?;
        self.run(workload, units).map(drop)
    }

    /// Does what must come before each round, and does not count.
    pub fn set_up_round(&mut self, workload: &Workload) -> Result<()> {
        match workload.task {
            Task::Sweep => self.take_over_subnet(),
            Task::Load => self.subject.unload(),
            _ => Ok(()),
        }
    }

    pub fn measure(&mut self, workload: &Workload) -> Result<Sample> {
        self.set_up_round(workload)?;
        let ends = [self.subject.node, self.peer.node];
        let before = [ends[0].stats()?, ends[1].stats()?];
        // The generator fails unless the receiving program has read every unit.
        let timing = self.run(workload, workload.units)?;
        let after = [ends[0].stats()?, ends[1].stats()?];
        let units = match workload.task {
            Task::Sweep => (after[0].tx_packets - before[0].tx_packets) as f64,
            _ => workload.units.into(),
        };
        let counted = self.counted(workload).len();
        let costs = |end: usize| {
            let costs = (end < counted).then(|| Costs::between(&before[end], &after[end], units));
            costs.transpose()
        };
        let starved =
            |end: usize| (after[end].starved_packets - before[end].starved_packets) as f64;
        let has_traffic = matches!(workload.task, Task::Send | Task::Receive | Task::Forward);
        let floor = workload
            .floor
            .map(|order| self.cost_of(BEYOND_THE_FLOOR, order, workload.units));
        let kib = matches!(workload.task, Task::Hoard(_)).then(|| self.memory_of(workload));
        Ok(Sample {
            subject: costs(0)?,
            peer: costs(1)?,
            starved: (has_traffic && counted > 0)
                .then(|| (0..counted).map(starved).sum::<f64>() / units),
            floor: floor.transpose()?.map(|floor| floor / units),
            rate: units / timing.seconds,
            round_trip: timing.round_trip,
            kib: kib.transpose()?.map(|kib| kib / units),
        })
    }

    /// The subject's kernel instructions for a round without packets, which every sample includes.
    pub fn empty_round(&mut self) -> Result<f64> {
        // The first would pay for the path, if no workload has.
        let peer = self.peer.node.ipv4();
        self.subject.send(&peer, "udp", 0)?;
        self.cost_of(&peer, "udp", 0)
    }

    pub fn run(&mut self, workload: &Workload, units: u32) -> Result<Timing> {
        let (subject, peer, order) = (self.subject.node, self.peer.node, workload.order);
        match workload.task {
            Task::Send => self.subject.send(&address(peer, workload), order, units),
            Task::Receive => self.peer.send(&address(subject, workload), order, units),
            Task::Forward => self
                .peer
                .send(&format!("{}.2", self.far_subnet()), order, units),
            Task::SendToHosts => self.subject.send(FIRST_HOST, order, units),
            Task::Churn(_) => self.order(workload, order, units),
            Task::Hoard(_) => self.hoard(workload, units, || Ok(())).map(|it| it.0),
            Task::Sweep => self.sweep("kill -HUP $(pidof opensm)"),
            Task::Load => self.subject.load(),
        }
        .with_context(|| format!("{} on {subject}", workload.name))
    }

    fn order(&mut self, workload: &Workload, order: &str, units: u32) -> Result<Timing> {
        let command = match workload.task {
            Task::Churn(Program::Connect) | Task::Hoard(Program::Connect) => {
                format!("exec /share/connect {}", self.peer.node.ipv4())
            }
            _ => "exec /share/churn".into(),
        };
        self.subject
            .order(&command, workload.processes(), order, units)
    }

    /// Makes `units` objects, calls `meanwhile`, and destroys them. The time is the program's own.
    fn hoard<T>(
        &mut self,
        workload: &Workload,
        units: u32,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Timing, T)> {
        // IPoIB joins and leaves after the program has gone on.
        let manager = self.lab.nodes()[0];
        let settle = |count: u32| match workload.order {
            "groups" => {
                let wait = format!("until [ $({COUNT_GROUPS}) = {count} ]; do sleep 0.2; done");
                manager.sh(&wait).map(drop)
            }
            _ => Ok(()),
        };
        let mut timing = self.order(workload, workload.order, units)?;
        settle(units)?;
        let result = meanwhile()?;
        timing.seconds += self.order(workload, "release", units)?.seconds;
        settle(0)?;
        Ok((timing, result))
    }

    /// In KiB.
    fn memory_of(&mut self, workload: &Workload) -> Result<f64> {
        let nodes = self.counted(workload);
        let spare = || {
            nodes
                .iter()
                .copied()
                .map(memory::spare)
                .sum::<Result<f64>>()
        };
        Ok(spare()? - self.hoard(workload, workload.units, spare)?.1)
    }

    /// In the subject's kernel instructions.
    fn cost_of(&mut self, address: &str, order: &str, units: u32) -> Result<f64> {
        let before = self.subject.node.stats()?;
        self.subject.send(address, order, units)?;
        Ok(Costs::between(&before, &self.subject.node.stats()?, 1.0)?.kernel_instructions)
    }

    /// The first three numbers of the addresses behind the router.
    fn far_subnet(&self) -> String {
        format!("10.{}.0", self.subject.node.number)
    }

    /// Gives the peer a second interface, in a namespace that it reaches only through the subject.
    fn make_router(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_router, true) {
            return Ok(());
        }
        let (router, far) = (self.subject.node, self.far_subnet());
        router.sh(&format!(
            "cd /proc/sys/net/ipv4; echo 1 >ip_forward
            echo 0 | tee conf/all/send_redirects >conf/ib0/send_redirects
            exec ip address add {far}.1/24 dev ib0"
        ))?;
        self.peer.node.sh(&format!(
            "ip route add {far}.0/24 via {}
            ip netns add far; ip link add link ib0 name far type ipoib; ip link set far netns far
            ip -n far address add {far}.2/24 dev far; ip -n far link set far up
            ip -n far route add default via {far}.1
            (setsid ip netns exec far {LOAD} serve </dev/null 2>&1 &) | read -r ready
            exec ping -c1 -w120 {far}.2",
            router.ipv4()
        ))?;
        Ok(())
    }

    /// Moves OpenSM to the subject.
    fn take_over_subnet(&self) -> Result<()> {
        if self.subject.node.attempt("exec pidof -q opensm")?.code != Some(0) {
            for node in self.lab.nodes() {
                node.sh("lab-sm stop; : >/var/log/opensm.log")?;
            }
            // Its periodic sweeps would be a part of some rounds.
            self.sweep("lab-sm start --sweep 0")?;
        }
        Ok(())
    }

    /// Runs `cause`, and waits for the end of the sweep that follows.
    fn sweep(&self, cause: &str) -> Result<Timing> {
        let start = Instant::now();
        self.subject
            .node
            .sh(&format!("exec bash -c '{AWAIT_SWEEP}' - '{cause}'"))?;
        Ok(Timing::since(start))
    }
}

fn address(node: Node, workload: &Workload) -> String {
    if workload.is_ipv6 {
        node.ipv6()
    } else {
        node.ipv4()
    }
}
