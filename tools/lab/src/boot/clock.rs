// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rate of the time-stamp counter, which a guest shares with the host.
//!
//! A guest that measures it against an emulated timer is wrong by however long the host kept it
//! waiting, and its clock then runs at that many times the true speed. So it is told.

use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_millis(20);
/// The longest that a reading may take, which bounds the error at 0.05%.
const PRECISION: Duration = Duration::from_micros(10);

pub static TSC_KHZ: LazyLock<u64> = LazyLock::new(|| khz(safe_arch::read_timestamp_counter));

fn khz(mut counter: impl FnMut() -> u64) -> u64 {
    let (start, first) = reading(&mut counter);
    thread::sleep(INTERVAL);
    let (end, last) = reading(&mut counter);
    (u128::from(last - first) * 1_000_000 / (end - start).as_nanos()) as u64
}

/// The time and the count, from an attempt during which this thread was not held up.
fn reading(counter: &mut impl FnMut() -> u64) -> (Instant, u64) {
    loop {
        let (before, count) = (Instant::now(), counter());
        if before.elapsed() <= PRECISION {
            return (before, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn being_held_up_does_not_change_the_rate() {
        let (origin, mut calls) = (Instant::now(), 0);
        let three_gigahertz = || {
            calls += 1;
            if calls % 4 == 1 {
                thread::sleep(INTERVAL);
            }
            3 * origin.elapsed().as_nanos() as u64
        };
        let measured = khz(three_gigahertz);
        assert!(measured.abs_diff(3_000_000) <= 1500, "{measured}");
    }
}
