// SPDX-License-Identifier: MIT OR Apache-2.0

//! The work that is measured.

/// What is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// The subject sends to its peer.
    Send,
    /// The peer sends to the subject.
    Receive,
    /// The peer sends to itself, with the subject as a router in between.
    Forward,
    /// The subject sends to light hosts.
    SendToHosts,
    /// A program on the subject makes objects, and destroys each before the next.
    Churn(Program),
    /// It makes all of them before it destroys any.
    Hoard(Program),
    /// OpenSM on the subject sweeps the subnet.
    Sweep,
    /// The subject loads its modules, and sets `ib0` up.
    Load,
}

/// One of those in `guest`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Churn,
    Connect,
}

/// The lab that a workload needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Plain,
    FourCpus,
    /// Light hosts slow every sweep of the subnet.
    ThousandHosts,
}

/// Whose costs count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    Subject,
    /// The peer's too, if it is of the subject's kind.
    BothEnds,
    /// Only times count, since other work runs meanwhile.
    Nobody,
}

/// When a workload runs without having been named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unasked {
    Always,
    /// It shows the end that another workload then leaves out.
    WithCPeer,
    Never,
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
    pub task: Task,
    pub setting: Setting,
    pub counted: Counted,
    pub unasked: Unasked,
    /// The mode of IPoIB that it runs in.
    pub mode: &'static str,
    pub is_ipv6: bool,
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
            task: Task::Send,
            setting: Setting::Plain,
            counted: Counted::BothEnds,
            unasked: Unasked::Always,
            mode: "datagram",
            is_ipv6: false,
            is_moderated: false,
            floor: None,
        }
    }

    /// A round of these takes many seconds.
    pub fn is_slow(&self) -> bool {
        matches!(self.task, Task::Hoard(_) | Task::Sweep | Task::Load)
    }

    /// Whether a program opens the card.
    pub fn uses_verbs(&self) -> bool {
        matches!(self.task, Task::Churn(_) | Task::Hoard(_))
    }

    /// How many programs share the units.
    pub fn processes(&self) -> u32 {
        if self.setting == Setting::FourCpus {
            4
        } else {
            1
        }
    }

    const fn tcp(name: &'static str, order: &'static str) -> Self {
        Self::new(name, order, 64, "MiB")
    }

    const fn udp(name: &'static str, order: &'static str) -> Self {
        Self::new(name, order, 16384, "packet")
    }

    const fn connections(name: &'static str, order: &'static str, units: u32) -> Self {
        Self::new(name, order, units, "connection")
    }

    const fn doing(self, task: Task) -> Self {
        Self { task, ..self }
    }

    /// The peer's costs do not count.
    const fn alone(self, task: Task) -> Self {
        self.doing(task).counting(Counted::Subject)
    }

    const fn counting(self, counted: Counted) -> Self {
        Self { counted, ..self }
    }

    const fn unasked(self, unasked: Unasked) -> Self {
        Self { unasked, ..self }
    }

    const fn sender(self) -> Self {
        self.alone(Task::Send).unasked(Unasked::Never)
    }

    const fn receiver(self) -> Self {
        self.alone(Task::Receive).unasked(Unasked::WithCPeer)
    }

    const fn with(self, setting: Setting) -> Self {
        Self { setting, ..self }
    }

    const fn connected(self) -> Self {
        Self {
            mode: "connected",
            ..self
        }
    }

    const fn ipv6(self) -> Self {
        Self {
            is_ipv6: true,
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

/// Those of a setting run in this order. `load` ends what the others have set up.
#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = {
    use {Setting::*, Unasked::Never, Workload as W};
    const CHURN: Task = Task::Churn(Program::Churn);
    const HOARD: Task = Task::Hoard(Program::Churn);
    const CONNECT: Task = Task::Churn(Program::Connect);
    const STAY_CONNECTED: Task = Task::Hoard(Program::Connect);
    const PING: Task = Task::SendToHosts;
    &[
        W::tcp("tcp", "tcp"),
        W::tcp("tcp-send", "tcp").sender(),
        W::tcp("tcp-receive", "tcp").receiver(),
        W::tcp("tcp6", "tcp").ipv6(),
        W::tcp("tcp6-send", "tcp").ipv6().sender(),
        W::tcp("tcp6-receive", "tcp").ipv6().receiver(),
        W::tcp("streams", "streams"),
        W::tcp("streams-send", "streams").sender(),
        W::tcp("streams-receive", "streams").receiver(),
        W::udp("udp", "udp").above("blind-udp"),
        W::udp("udp-send", "udp").above("blind-udp").sender(),
        W::udp("udp-receive", "udp").receiver(),
        W::udp("udp-burst", "burst"),
        W::new("ping-pong", "echo", 2048, "round trip"),
        W::new("ping-under-load", "loaded-echo", 100, "round trip").counting(Counted::Nobody),
        W::tcp("connected", "tcp").connected(),
        W::tcp("connected-send", "tcp").connected().sender(),
        W::tcp("connected-receive", "tcp").connected().receiver(),
        W::tcp("connected6", "tcp").connected().ipv6(),
        W::tcp("moderated-tcp-receive", "tcp").moderated().receiver(),
        W::udp("moderated-udp-receive", "udp").moderated().receiver(),
        W::tcp("forward", "tcp").alone(Task::Forward),
        W::new("create-qp", "qp", 256, "QP").alone(CHURN),
        W::new("register", "small", 8, "region").alone(CHURN),
        W::new("register-huge", "huge", 16, "region").alone(CHURN),
        W::connections("connect", "connect", 64).doing(CONNECT),
        W::connections("connections-2000", "connections", 2000).doing(STAY_CONNECTED),
        W::new("qps-1000", "qps", 1000, "QP").alone(HOARD).unasked(Never),
        W::new("qps-10000", "qps", 10000, "QP").alone(HOARD),
        W::new("groups-20", "groups", 20, "group").alone(HOARD).unasked(Never),
        W::new("groups-200", "groups", 200, "group").alone(HOARD).unasked(Never),
        W::new("load", "", 1, "card").alone(Task::Load),

        W::tcp("smp-streams", "streams").with(FourCpus),
        W::connections("smp-connections-2000", "connections", 2000)
            .doing(STAY_CONNECTED).with(FourCpus),
        W::new("smp-qps-10000", "qps", 10000, "QP").alone(HOARD).with(FourCpus),

        W::new("peers-10", "ping/10", 16000, "ping")
            .alone(PING).with(ThousandHosts).unasked(Never),
        W::new("peers-1000", "ping/1000", 16000, "ping")
            .alone(PING).with(ThousandHosts).unasked(Never),
        W::new("sweep", "", 1, "MAD").alone(Task::Sweep).with(ThousandHosts),
    ]
};
