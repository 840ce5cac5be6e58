// SPDX-License-Identifier: GPL-2.0

//! A port's worker, which receives, runs the timers, and tells the agents.

use super::{
    qp::{Arrivals, MadQp, BATCH},
    recv::RecvPath,
    MadPort, SpecialQp,
};
use crate::{device::Port, verbs::Pd};
use kernel::{prelude::*, sync::Arc};

/// The port has its QPs for as long as this lives.
pub(super) struct PortWorker {
    recv_path: RecvPath,
    arrivals: Arrivals,
}

impl PortWorker {
    pub(super) fn new(mad_port: &Arc<MadPort>, port: &Port) -> Result<Self> {
        let pd = Pd::new(&mad_port.device)?;
        pd.set_user(c"ib_core");
        let mut qps = KVec::new();
        for qp_type in SpecialQp::BOTH {
            qps.push(MadQp::new(mad_port, qp_type, &pd)?, GFP_KERNEL)?;
        }
        let this = Self {
            recv_path: RecvPath::new(mad_port, port),
            arrivals: KVec::with_capacity(BATCH, GFP_KERNEL)?,
        };
        *mad_port.qps.lock() = qps;
        Ok(this)
    }

    /// Does a bounded share of each kind of work, and arranges to be called again.
    pub(super) fn run(&mut self) {
        let mad_port = self.recv_path.mad_port.clone();
        let mut qps = mad_port.qps.lock();
        let mut dispatcher = mad_port.dispatcher.lock();
        for qp in qps.iter_mut() {
            qp.complete_sends(&mut dispatcher.sends);
            // The timer has been of no use for what is left.
            qp.await_sends(&mad_port);
        }
        drop(dispatcher);

        for (index, qp_type) in SpecialQp::BOTH.into_iter().enumerate() {
            if !qps[index].poll_receives(&mut self.arrivals) {
                continue;
            }
            // The handlers may send.
            drop(qps);
            for arrival in &self.arrivals {
                self.recv_path.on_completion(qp_type, arrival);
            }
            qps = mad_port.qps.lock();
            qps[index].post_again(&mut self.arrivals);
        }
        let recoveries = qps.iter_mut().filter_map(|qp| qp.recover(&mad_port)).min();
        drop(qps);
        self.recv_path.loop_back();

        let timeouts = mad_port.send_with(|dispatcher| dispatcher.expire());
        mad_port.report_finished();
        if let Some(pause) = [recoveries, timeouts].into_iter().flatten().min() {
            mad_port.worker.schedule_after(pause);
        }
    }
}

impl Drop for PortWorker {
    fn drop(&mut self) {
        let qps = core::mem::take(&mut *self.recv_path.mad_port.qps.lock());
        drop(qps);
    }
}
