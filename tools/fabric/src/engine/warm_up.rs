// SPDX-License-Identifier: MIT OR Apache-2.0

//! The time that a newly opened port takes to join a subnet that is being managed.
//!
//! A real link trains for seconds, and the C drivers count on it: they open a port while they are
//! still registering, and miss its events if it becomes active before they have finished. No fixed
//! time is both short and enough for a busy guest, so the port waits for the driver to fall quiet.

use std::time::{Duration, Instant};

use crate::{
    control::PortState,
    link::{Port, capability},
};

const QUIET: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct WarmUp {
    /// When a port was last opened, and when the latest command ran.
    times: Option<(Instant, Instant)>,
}

impl WarmUp {
    pub fn start(&mut self, port: &mut Port, now: Instant) {
        port.warming_up = true;
        self.times = Some((now, now));
    }

    pub fn note_command(&mut self, now: Instant) {
        self.times = self.times.map(|(opened, _)| (opened, now));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.times
            .map(|(opened, command)| (opened + LONGEST).min(command + QUIET))
    }

    pub fn run(&mut self, ports: &mut [Port], now: Instant) {
        let Some(deadline) = self.deadline() else {
            return;
        };
        for port in ports.iter_mut() {
            // A subnet manager that finds its own port down waits a whole sweep to look again.
            let has_manager = port.info.capabilities() & capability::IS_SM != 0;
            port.warming_up &= now < deadline && !has_manager && port.state() == PortState::Down;
        }
        self.times
            .take_if(|_| ports.iter().all(|port| !port.warming_up));
    }
}
