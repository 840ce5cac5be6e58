// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting, which a deadline or a signal ends.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// How long a condition may take to come true. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on a signal makes every wait fail, so that labs are taken down on the way out.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

/// Whether a signal has asked the program to end.
pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Calls `probe` until it succeeds. Past the deadline, its last error says what was seen instead.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let outcome = probe();
        if outcome.is_ok() || start.elapsed() > PATIENCE {
            return outcome.with_context(|| format!("waited {PATIENCE:?} for {what}"));
        }
        ensure!(!interrupted(), "interrupted");
        thread::sleep(Duration::from_millis(200));
    }
}
