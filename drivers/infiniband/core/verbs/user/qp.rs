// SPDX-License-Identifier: GPL-2.0

//! A program's queue pairs.

use super::{
    context::RecordPages,
    cq::Feeding,
    object::{Object, Part},
    srq::Drawing,
    Context, Cq, Pd, Private, QpSizes, Srq,
};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness},
        ObjectListener, Subject,
    },
    driver::{
        user::{UserQpSpec, Wish},
        QpOps, QpSpec,
    },
    verbs::{pd::Child, qp::Groups, QpChange, QpKind, QpOptions, QpState, QpStatus},
};
use ib_wire::{Gid, Lid, Qpn};
use kernel::{prelude::*, sync::Arc};

/// What a QP is to be.
pub struct QpConfig<'a> {
    /// Its service.
    pub kind: QpKind,
    /// Its protection domain.
    pub pd: &'a Pd,
    /// Where sends complete.
    pub send_cq: &'a Arc<Cq>,
    /// Where receives complete.
    pub recv_cq: &'a Arc<Cq>,
    /// The SRQ that it receives from.
    pub srq: Option<&'a Arc<Srq>>,
    /// The least that it must hold.
    pub sizes: QpSizes,
    /// Whether every send completes.
    pub signals_all: bool,
    /// What it is to offer.
    pub options: QpOptions,
}

struct Control {
    driver: KBox<dyn QpOps>,
    kind: QpKind,
    pd: u32,
    srq: Option<u32>,
    /// The attributes so far, and the state as far as verbs have shown it.
    settings: QpChange,
    groups: Groups,
    _records: RecordPages,
}

impl Control {
    fn query(&mut self) -> Result<QpStatus> {
        QpStatus::query(&*self.driver, &mut self.settings)
    }

    fn reset(&mut self) -> Result {
        let reset = QpChange::to(QpState::Reset);
        if self.settings.state != QpState::Reset {
            self.driver.modify(self.settings.state, &reset)?;
        }
        self.settings = reset;
        Ok(())
    }
}

impl Part for Control {
    fn describe(&mut self, freshness: Freshness) -> (u32, Details) {
        let queried = (freshness == Freshness::Queried)
            .then(|| self.query().ok())
            .flatten();
        let settings = queried.map_or(self.settings, |status| status.settings);
        let (pd, srq, kind) = (self.pd, self.srq, self.kind);
        (
            self.driver.number().get(),
            Details::Qp {
                pd,
                srq,
                kind,
                settings,
            },
        )
    }

    fn subject(&self) -> Option<Subject> {
        Some(Subject::Qp(self.driver.number()))
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.groups.detach_all(&mut *self.driver);
        // The memory is the driver's to keep from a card that does not let go.
        let _ = self.reset();
    }
}

/// A QP.
pub struct Qp {
    control: Listed<Object<Control>>,
    number: Qpn,
    kind: QpKind,
    sizes: QpSizes,
    signals_all: bool,
    _srq: Option<Drawing>,
    _cqs: [Feeding; 2],
    _parent: Child,
    context: Context,
}

impl Qp {
    /// Creates one in the reset state.
    ///
    /// Fails with `EINVAL` beyond the device's limits, for a special QP and for an XRC target, and
    /// with `EOPNOTSUPP` for a kind or an option that the device lacks.
    pub fn new(config: QpConfig<'_>, request: &Private) -> Result<Self> {
        let QpConfig {
            kind,
            pd,
            mut sizes,
            signals_all,
            ..
        } = config;
        let (parent, context) = (pd.adopt(), &pd.context);
        let cqs = [config.send_cq.feed(context)?, config.recv_cq.feed(context)?];
        let srq = config.srq.map(|srq| srq.draw(context)).transpose()?;
        let common = QpSpec {
            kind,
            pd: parent.pd_number(),
            local_key: 0,
            send_cq: config.send_cq.number,
            recv_cq: config.recv_cq.number,
            send: sizes.send,
            recv: sizes.recv,
            srq: config.srq.map(|srq| srq.number()),
            xrc_domain: None,
            options: config.options,
        };
        check(&common, context)?;
        let spec = UserQpSpec {
            common,
            inline_len: sizes.inline_len,
            signals_all,
        };
        let ((given, records), mut number) =
            (context.gather(Wish::Qp(&spec), request)?, Qpn::default());
        let control = context.create(|context| {
            let driver;
            (driver, sizes) = context.create_qp(&spec, given)?;
            number = driver.number();
            Ok(Control {
                driver,
                kind,
                pd: spec.common.pd,
                srq: spec.common.srq,
                settings: QpChange::to(QpState::Reset),
                groups: Groups::default(),
                _records: records,
            })
        })?;
        Ok(Self {
            control,
            number,
            kind,
            sizes,
            signals_all,
            _srq: srq,
            _cqs: cqs,
            _parent: parent,
            context: context.clone(),
        })
    }

    /// The number that peers send to.
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// Its service.
    pub fn kind(&self) -> QpKind {
        self.kind
    }

    /// The sizes that it has.
    pub fn sizes(&self) -> QpSizes {
        self.sizes
    }

    /// Whether every send completes.
    pub fn signals_all(&self) -> bool {
        self.signals_all
    }

    /// The state, as far as verbs have shown it. Only the program sees completions.
    pub fn state(&self) -> Result<QpState> {
        self.control.with(|control| Ok(control.settings.state))
    }

    /// Asks the card for the state, which [`Self::state`] then shows too.
    pub fn query(&self) -> Result<QpStatus> {
        self.control.with(Control::query)
    }

    /// As [`verbs::Qp::modify`](crate::verbs::Qp::modify).
    pub fn modify(&self, change: &QpChange) -> Result {
        self.control.with(|control| {
            if control.settings.may_migrate() && change.state != QpState::Reset {
                control.query()?;
            }
            change.check(self.kind, control.settings.state)?;
            if change.state == QpState::Reset {
                return control.reset();
            }
            change.check_values(self.context.device(), control.settings.port)?;
            control.driver.modify(control.settings.state, change)?;
            control.settings.apply(change);
            Ok(())
        })
    }

    /// As [`verbs::Qp::attach_multicast`](crate::verbs::Qp::attach_multicast).
    pub fn attach_multicast(&self, group: Gid, lid: Lid) -> Result {
        (self.control).with(|control| {
            control
                .groups
                .attach(&mut *control.driver, self.kind, group, lid)
        })
    }

    /// As [`verbs::Qp::detach_multicast`](crate::verbs::Qp::detach_multicast).
    pub fn detach_multicast(&self, group: Gid) -> Result {
        self.control
            .with(|control| control.groups.detach(&mut *control.driver, group))
    }

    /// Whether it receives a multicast group.
    pub fn is_in_use(&self) -> bool {
        self.control.with(|control| Ok(!control.groups.is_empty())) == Ok(true)
    }

    /// Tells `listener` what happens to it.
    pub fn listen(&self, listener: Arc<dyn ObjectListener>) {
        self.control.listen(listener);
    }

    /// Stops it at once, whoever else holds it.
    pub fn destroy(&self) {
        self.control.revoke();
    }
}

fn check(spec: &QpSpec, context: &Context) -> Result {
    let attr = context.device().attr();
    spec.check_features(attr)?;
    if spec.kind.special_port().is_some()
        || spec.kind == QpKind::XrcTarget
        || (spec.kind.is_xrc() && spec.srq.is_some())
        || spec.options.segmentation_offload
        || spec.options.inline_len > 0
        || spec.send.depth.max(spec.recv.depth) > context.limits()?.max_queue_depth
        || spec.send.segments > attr.max_send_segments
        || spec.recv.segments > attr.max_recv_segments
    {
        return Err(EINVAL);
    }
    Ok(())
}
