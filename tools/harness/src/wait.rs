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
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T>) -> Result<T> {
    wait_within(PATIENCE, what, probe)
}

/// The same with a deadline of its own, for what is promised sooner or cannot come so soon.
pub fn wait_within<T>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let outcome = probe();
        if outcome.is_ok() || start.elapsed() > limit {
            return outcome.with_context(|| format!("waited {limit:?} for {what}"));
        }
        ensure!(!interrupted(), "interrupted");
        thread::sleep(Duration::from_millis(200));
    }
}
