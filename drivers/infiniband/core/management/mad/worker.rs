// SPDX-License-Identifier: GPL-2.0

//! A port's worker, which alone touches the port's QPs.

use super::{qp::MadQp, recv::RecvPath, send_backlog::Egress, MadPort, SpecialQp};
use crate::{device::Port, verbs::Pd};
use kernel::{prelude::*, sync::Arc};

pub(super) struct PortWorker {
    qps: KVec<MadQp>,
    recv_path: RecvPath,
}

impl PortWorker {
    pub(super) fn new(mad_port: &Arc<MadPort>, port: &Port) -> Result<Self> {
        let pd = Pd::new(&mad_port.device)?;
        pd.set_user(c"ib_core");
        let mut qps = KVec::new();
        for qp_type in [SpecialQp::Smi, SpecialQp::Gsi] {
            qps.push(MadQp::new(mad_port, qp_type, &pd)?, GFP_KERNEL)?;
        }
        let recv_path = RecvPath::new(mad_port, port);
        Ok(Self { qps, recv_path })
    }

    /// Does a bounded share of each kind of work, and arranges to be called again.
    pub(super) fn run(&mut self) {
        for qp in &mut self.qps {
            qp.complete_sends();
            qp.receive(|qp_type, recv| self.recv_path.on_recv(qp_type, recv));
        }
        self.recv_path.loop_back();

        let mad_port = &self.recv_path.mad_port;
        let mut pause = mad_port.dispatcher.lock().expire();
        for qp in &mut self.qps {
            pause = [pause, qp.recover()].into_iter().flatten().min();
            qp.transmit();
            qp.arm();
        }
        mad_port.report_finished();

        let dispatcher = &mad_port.dispatcher;
        if !dispatcher.lock().sends.backlog.is_empty(Egress::Local) {
            mad_port.worker.schedule();
        } else if let Some(pause) = pause {
            mad_port.worker.schedule_after(pause);
        }
    }
}
