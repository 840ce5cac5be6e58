// SPDX-License-Identifier: GPL-2.0

//! The moderation of a receive CQ: fixed, or chosen by the kernel's DIM library.
//!
//! DIM hears only of interrupts, so left alone it would keep the delay of a bulk transfer for the
//! pings that follow. It is therefore in charge only while packets come in bursts, and otherwise
//! nothing is held back.

use crate::shared::{RecvCounters, Shared};
use ib_core::{device::CqModeration, verbs::Cq};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    time::Delta,
};
use kernel_ext::{
    net::{
        ethtool::{CoalesceSettings, Coalescing},
        Counter, Dim,
    },
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

/// How often the traffic is looked at while there are bursts.
pub(crate) const PERIOD: Delta = Delta::from_millis(50);

/// So many packets in a period, not counting those that came alone, put DIM in charge.
pub(crate) const BUSY_PACKETS: u64 = 128;

/// Decides on a CQ's moderation. It does no I/O and reads no clock.
pub(crate) struct Policy {
    pub(crate) settings: CoalesceSettings,
    is_busy: bool,
    period_end: Delta,
    /// The packets in bursts before this period.
    counted: u64,
}

impl Policy {
    pub(crate) fn new(settings: CoalesceSettings) -> Self {
        Self {
            settings,
            is_busy: false,
            period_end: Delta::ZERO,
            counted: 0,
        }
    }

    /// Takes the total of the packets that have come in bursts.
    pub(crate) fn observe(&mut self, now: Delta, packets: u64) {
        if now >= self.period_end {
            self.is_busy = packets.wrapping_sub(self.counted) >= BUSY_PACKETS;
            self.counted = packets;
            self.period_end = now + PERIOD;
        }
    }

    pub(crate) fn is_tuning(&self) -> bool {
        self.settings.is_adaptive && self.is_busy
    }

    /// The moderation for a receive queue of `depth`, for which DIM has last chosen `tuned`.
    pub(crate) fn choose(&self, tuned: Coalescing, depth: u32) -> Coalescing {
        if self.is_tuning() {
            // DIM would wait for as many packets as the queue has buffers.
            let frames = tuned.frames.min(depth / 4);
            Coalescing { frames, ..tuned }
        } else if self.settings.is_adaptive {
            Coalescing::default()
        } else {
            self.settings.fixed
        }
    }
}

struct State {
    policy: Policy,
    applied: Coalescing,
}

/// The mutex is held across a firmware command. Polls use only the other fields.
#[pin_data]
struct Inner {
    shared: Arc<Shared>,
    cq: Cq,
    #[pin]
    state: Mutex<State>,
    is_adaptive: Atomic<bool>,
    is_tuning: Atomic<bool>,
    packets_in_bursts: Counter,
    tuned_frames: Atomic<u32>,
    tuned_usecs: Atomic<u32>,
    worker: Trigger,
}

impl Inner {
    /// Brings the card in line with the policy.
    fn update(&self, state: &mut State) -> Result {
        let policy = &mut state.policy;
        policy.observe(self.shared.now(), self.packets_in_bursts.get());
        self.is_adaptive.store(policy.settings.is_adaptive, Relaxed);
        self.is_tuning.store(policy.is_tuning(), Relaxed);
        if policy.is_tuning() {
            self.worker.schedule_after(PERIOD);
        }
        let tuned = Coalescing {
            frames: self.tuned_frames.load(Relaxed),
            usecs: self.tuned_usecs.load(Relaxed),
        };
        let wanted = policy.choose(tuned, self.shared.transport.recv_depth);
        if wanted != state.applied && self.can_moderate() {
            self.cq.moderate(CqModeration {
                count: wanted.frames,
                period_us: wanted.usecs,
            })?;
            state.applied = wanted;
        }
        Ok(())
    }

    fn can_moderate(&self) -> bool {
        self.cq.device().attr().max_cq_moderation.is_some()
    }

    fn run(&self) {
        // The card's driver has logged a failure, and the next burst leads to another try.
        let _ = self.update(&mut self.state.lock());
    }
}

/// Moderates one CQ. Its methods sleep, and so does dropping it.
pub(crate) struct Moderator {
    _worker: Worker,
    inner: Arc<Inner>,
}

impl Moderator {
    /// Starts with the administrator's settings. The CQ's polls must report to the [`Meter`].
    pub(crate) fn new(
        shared: &Arc<Shared>,
        cq: &Cq,
        queue: &Arc<OrderedQueue>,
    ) -> Result<(Self, Meter)> {
        let mut worker = new_worker!(queue, "ipoib::moderator")?;
        let trigger = worker.trigger().clone();
        let state = State {
            policy: Policy::new(shared.admin_state.lock().coalescing),
            applied: Coalescing::default(),
        };
        let inner = pin_init!(Inner {
            shared: shared.clone(),
            cq: cq.clone(),
            state <- new_mutex!(state, "ipoib::moderation"),
            is_adaptive: Atomic::new(false),
            is_tuning: Atomic::new(false),
            packets_in_bursts: Counter::default(),
            tuned_frames: Atomic::new(0),
            tuned_usecs: Atomic::new(0),
            worker: trigger,
        });
        let inner = Arc::pin_init(inner, GFP_KERNEL)?;
        let meter = Meter {
            dim: Dim::new()?,
            inner: inner.clone(),
        };
        let moderated = inner.clone();
        worker.start(move || moderated.run())?;
        Ok((
            Self {
                _worker: worker,
                inner,
            },
            meter,
        ))
    }

    /// As with the C driver, a card that cannot moderate takes fixed settings all the same.
    pub(crate) fn configure(&self, settings: CoalesceSettings) -> Result {
        if settings.is_adaptive && !self.inner.can_moderate() {
            return Err(EOPNOTSUPP);
        }
        let state = &mut *self.inner.state.lock();
        let before = core::mem::replace(&mut state.policy.settings, settings);
        self.inner.update(state).inspect_err(|_| {
            state.policy.settings = before;
            self.inner.worker.schedule();
        })
    }
}

/// Tells a [`Moderator`] of the traffic. Softirq context, but dropping it sleeps.
pub(crate) struct Meter {
    dim: Dim,
    inner: Arc<Inner>,
}

impl Meter {
    /// Notes a poll that has found `packets`, which `counters` include.
    #[inline]
    pub(super) fn note_poll(&mut self, packets: usize, counters: &RecvCounters) {
        if packets > 1 {
            self.note_burst(packets, counters);
        }
    }

    fn note_burst(&mut self, packets: usize, counters: &RecvCounters) {
        let inner = &*self.inner;
        inner.packets_in_bursts.add(packets);
        if inner.is_tuning.load(Relaxed) {
            if let Some(tuned) = self
                .dim
                .sample(counters.packets.get(), counters.bytes.get())
            {
                inner.tuned_frames.store(tuned.frames, Relaxed);
                inner.tuned_usecs.store(tuned.usecs, Relaxed);
                inner.worker.schedule();
            }
        } else if inner.is_adaptive.load(Relaxed) {
            inner.worker.schedule_after(PERIOD);
        }
    }
}
