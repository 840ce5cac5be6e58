// SPDX-License-Identifier: MIT OR Apache-2.0

//! The work that is measured.

/// Who does the sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The measured node.
    Subject,
    Peer,
    /// The measured node, to light hosts.
    ToHosts,
    /// Nobody: a program on the measured node makes and destroys objects.
    Churn,
    /// Nobody: that program makes all of them, before it destroys any.
    Hoard,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// What the figures are divided by.
    pub unit: &'static str,
    /// Its generator's name for it.
    pub order: &'static str,
    /// In one round.
    pub units: u32,
    pub source: Source,
    /// The mode of IPoIB that it runs in.
    pub mode: &'static str,
    /// Whether both stacks are given the same fixed interrupt moderation.
    pub is_moderated: bool,
    /// The order that sends the same and expects no answer, which a `dummy` interface can take.
    pub floor: Option<&'static str>,
}

impl Workload {
    const fn new(name: &'static str, order: &'static str, units: u32, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            order,
            units,
            source: Source::Subject,
            mode: "datagram",
            is_moderated: false,
            floor: None,
        }
    }

    /// Those of scale are slow, or slow the others.
    pub fn runs_unasked(&self) -> bool {
        !matches!(self.source, Source::ToHosts | Source::Hoard)
    }

    const fn tcp(name: &'static str, order: &'static str) -> Self {
        Self::new(name, order, 64, "MiB")
    }

    const fn udp(name: &'static str, order: &'static str) -> Self {
        Self::new(name, order, 16384, "packet")
    }

    const fn by(self, source: Source) -> Self {
        Self { source, ..self }
    }

    const fn connected(self) -> Self {
        Self {
            mode: "connected",
            ..self
        }
    }

    const fn moderated(self) -> Self {
        Self {
            is_moderated: true,
            ..self
        }
    }

    const fn above(self, floor: &'static str) -> Self {
        Self {
            floor: Some(floor),
            ..self
        }
    }
}

pub const WORKLOADS: &[Workload] = {
    use Source::{Churn, Hoard, Peer, ToHosts};
    &[
        Workload::tcp("tcp-send", "tcp"),
        Workload::tcp("tcp-receive", "tcp").by(Peer),
        Workload::tcp("streams-send", "streams"),
        Workload::tcp("streams-receive", "streams").by(Peer),
        Workload::udp("udp-send", "udp").above("blind-udp"),
        Workload::udp("udp-burst", "burst").above("blind-burst"),
        Workload::udp("udp-receive", "udp").by(Peer),
        Workload::new("ping-pong", "echo", 2048, "round trip"),
        Workload::tcp("connected-send", "tcp").connected(),
        Workload::tcp("connected-receive", "tcp")
            .by(Peer)
            .connected(),
        Workload::tcp("moderated-tcp-receive", "tcp")
            .by(Peer)
            .moderated(),
        Workload::udp("moderated-udp-receive", "udp")
            .by(Peer)
            .moderated(),
        Workload::new("create-qp", "qp", 256, "QP").by(Churn),
        Workload::new("register", "small", 8, "region").by(Churn),
        Workload::new("register-huge", "huge", 16, "region").by(Churn),
        Workload::new("qps-1000", "qps", 1000, "QP").by(Hoard),
        Workload::new("qps-10000", "qps", 10000, "QP").by(Hoard),
        Workload::new("groups-20", "groups", 20, "group").by(Hoard),
        Workload::new("groups-200", "groups", 200, "group").by(Hoard),
        Workload::new("peers-10", "ping/10", 16000, "ping").by(ToHosts),
        Workload::new("peers-1000", "ping/1000", 16000, "ping").by(ToHosts),
    ]
};
