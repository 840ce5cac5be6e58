// SPDX-License-Identifier: GPL-2.0

//! Path queries.

use super::{
    administrator::{read_answer, Administrator, Question},
    IbPathRecord, PathRequest, Report,
};
use crate::{
    device::{Attached, Device, Event, EventListener, Port, PortEvent, Subscription},
    mad::{Handler, Loss, Outcome, Outgoing, Received},
    verbs::{AhAttr, GlobalRoute, LinkAddress, QpChange, QpState},
};
use ib_wire::{AckTimeout, Mtu, PathBits, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};
use kernel_ext::workqueue::Trigger;

/// The most unanswered queries of one port.
const MAX_QUERIES: usize = 65_536;

/// A path from a port of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathRecord {
    /// One over InfiniBand links.
    InfiniBand(IbPathRecord),
}

impl PathRecord {
    /// The address that sends along the path from `port`. Any context.
    ///
    /// Fails with `ENOENT` if the path is a global one, from a GID that the port does not have.
    pub fn to_ah_attr(&self, port: &Port) -> Result<AhAttr> {
        let Self::InfiniBand(path) = self;
        let mut grh = None;
        if path.hop_limit > 0 {
            grh = Some(GlobalRoute {
                dgid: path.dgid,
                flow_label: path.flow_label,
                sgid_index: port.find_gid(path.sgid)?.try_into()?,
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class,
            });
        }
        let path_mask = !(u8::MAX << port.attr().lmc.min(7));
        Ok(AhAttr {
            port: port.number(),
            link: LinkAddress::InfiniBand {
                dlid: path.dlid,
                src_path_bits: PathBits::from_low_bits(path.slid.0 as u8 & path_mask),
            },
            sl: path.sl,
            static_rate: path.rate,
            grh,
        })
    }

    /// The move that makes a connected QP on `port` ready to receive over the path. What depends on
    /// the peer's QP is left to the caller. Any context.
    ///
    /// Fails with `ENOENT` if the port lacks the path's GID or P_Key.
    pub fn to_qp_change(&self, port: &Port) -> Result<QpChange> {
        let Self::InfiniBand(path) = self;
        Ok(QpChange {
            path: Some(self.to_ah_attr(port)?),
            mtu: Some(path.mtu),
            pkey_index: Some(port.find_pkey(path.pkey)?),
            ..QpChange::to(QpState::ReadyToReceive)
        })
    }

    /// How long an ACK may take: the way there and back, and as long again for the peer's card.
    pub fn ack_timeout(&self) -> AckTimeout {
        let Self::InfiniBand(path) = self;
        AckTimeout::from_low_bits(path.packet_lifetime.saturating_add(2).min(31))
    }

    /// The largest payload of a packet on the path.
    pub fn mtu(&self) -> Mtu {
        let Self::InfiniBand(path) = self;
        path.mtu
    }
}

type PathReport = Report<Option<Result<PathRecord>>>;

/// A query for one path, which is tried three times for a second each. Dropping it cancels it.
pub struct PathQuery {
    paths: Arc<Paths>,
    number: u64,
    report: Arc<PathReport>,
}

impl PathQuery {
    /// Asks for a path, and schedules `notify` when there is a result.
    ///
    /// Fails with `EAGAIN` unless the port is active, and with `ENOMEM` past its limit of queries.
    pub fn start(
        device: &Device,
        port: PortNum,
        request: &PathRequest,
        notify: Trigger,
    ) -> Result<Self> {
        let paths = device.port(port)?.paths.get()?;
        let report = Report::new(None, notify)?;
        let number = paths.queries.lock().start(request, &report)?;
        Ok(Self {
            paths,
            number,
            report,
        })
    }

    /// The result, once there is one. Any context.
    ///
    /// It is `ENOENT` if there is no such path, `ETIMEDOUT` without an answer, and `EAGAIN` if the
    /// port went down or the subnet manager changed meanwhile.
    pub fn result(&self) -> Option<Result<PathRecord>> {
        self.report.get()
    }
}

impl Drop for PathQuery {
    fn drop(&mut self) {
        self.paths.queries.lock().close(self.number);
    }
}

#[derive(Default)]
struct Queries {
    /// There only while the service runs.
    administrator: Option<Administrator>,
    open: RBTree<u64, (Question, Arc<PathReport>)>,
    len: usize,
}

impl Queries {
    fn start(&mut self, request: &PathRequest, report: &Arc<PathReport>) -> Result<u64> {
        let administrator = self.administrator.as_mut().ok_or(ENODEV)?;
        if self.len >= MAX_QUERIES {
            return Err(ENOMEM);
        }
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let question = administrator.ask(request.to_mad())?;
        self.open
            .insert(node.into_node(question.number, (question, report.clone())));
        self.len += 1;
        Ok(question.number)
    }

    fn close(&mut self, number: u64) -> Option<Arc<PathReport>> {
        let (question, report) = self.open.remove(&number)?;
        self.len -= 1;
        if let Some(administrator) = &self.administrator {
            administrator.withdraw(question);
        }
        Some(report)
    }

    /// Goes from the newest, since withdrawing an old question lets a newer one out.
    fn fail_all(&mut self, error: Error) {
        while let Some(number) = self.open.cursor_back().map(|newest| *newest.current().0) {
            if let Some(report) = self.close(number) {
                report.set(Some(Err(error)));
            }
        }
    }
}

/// A port's path queries.
#[pin_data]
pub(crate) struct Paths {
    port: PortNum,
    #[pin]
    queries: Mutex<Queries>,
}

impl Handler for Paths {
    fn on_receive(&self, _mad: Received) -> Result<(), Loss> {
        Err(Loss::Unclaimed)
    }

    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        if let Some(report) = self.queries.lock().close(send.context) {
            let record = read_answer(outcome, IbPathRecord::from_answer);
            report.set(Some(record.map(PathRecord::InfiniBand)));
        }
    }
}

impl EventListener for Paths {
    fn on_event(&self, event: Event) {
        // New queries should not queue behind those to a manager that is gone.
        let is_ours = |change| event == Event::Port(self.port, change);
        if is_ours(PortEvent::Down) || is_ours(PortEvent::SmChange) {
            self.queries.lock().fail_all(EAGAIN);
        }
    }
}

pub(super) struct Running {
    paths: Arc<Paths>,
    _subscription: Subscription,
    _attached: Attached<Paths>,
}

impl Running {
    pub(super) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        let paths = pin_init!(Paths {
            port: port.number(),
            queries <- new_mutex!(Queries::default(), "ib_core::sa_paths"),
        });
        let paths = Arc::pin_init(paths, GFP_KERNEL)?;
        let this = Self {
            _subscription: device.subscribe(paths.clone())?,
            _attached: port.paths.attach(&paths)?,
            paths,
        };
        let administrator = Administrator::new(device, port.number(), this.paths.clone())?;
        this.paths.queries.lock().administrator = Some(administrator);
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut queries = self.paths.queries.lock();
        queries.fail_all(ENODEV);
        let administrator = queries.administrator.take();
        // Dropping it waits for the handler, which takes the lock.
        drop(queries);
        drop(administrator);
    }
}
