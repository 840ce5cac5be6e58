// SPDX-License-Identifier: GPL-2.0

//! Management: the MAD layer on each port's QP0 and QP1, and the SA client on top of it.
//!
//! A MAD goes out down the left and comes in up the right. The names are files in `mad/`.
//!
//! ```text
//!       sa, the CM, umad                              the agent's handler
//!              |                                              ^
//!   agent      | Agent::send                      dispatch    | a response by TID (send_table),
//!              v                                              | a request by class (agent_table)
//!   send_table   timers and limits; send_pacing   recv_rmpp     joins RMPP segments
//!   send         retries, RMPP segments                       ^
//!              v                                              | unless the card takes it
//!   send_backlog --- an SMP for the own port ---> recv          directed routes, process_mad
//!              v                                              ^
//!   qp           posts to QP0 or QP1              qp            polls QP0 and QP1
//! ```
//!
//! `port` holds what the agents share with the port's `worker`, which runs everything from the
//! backlog round to the handler.

use crate::device::{Attached, Device, Port};
use kernel::{prelude::*, sync::Arc};

pub mod cm_counters;
pub mod mad;
pub mod sa;

/// The management services of one port. Fields drop in order, each before those that it uses.
pub(crate) struct Running {
    _cm_counters: Attached,
    _sa: sa::Running,
    _mad: mad::Running,
}

impl Running {
    pub(crate) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        let mad = mad::Running::start(device, port)?;
        let sa = sa::Running::start(device, port)?;
        let counters = Arc::new(cm_counters::Counters::default(), GFP_KERNEL)?;
        Ok(Self {
            _cm_counters: port.attach(counters)?,
            _sa: sa,
            _mad: mad,
        })
    }
}
