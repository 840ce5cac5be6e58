// SPDX-License-Identifier: GPL-2.0

//! `hw_counters`: the counters that a driver defines, of a device or of a port.

use crate::device::Device;
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{msecs_to_jiffies, Instant, Monotonic},
};
use kernel_ext::sysfs::Directory;

const DEFAULT_LIFESPAN_MS: u32 = 10;
const MAX_LIFESPAN_MS: u32 = 10_000;

/// The last reading, so that a program that reads every file costs the card one command.
///
/// The lock around it is held while the driver is called.
struct HwStats {
    device: Arc<Device>,
    port: Option<PortNum>,
    values: KVec<u64>,
    taken: Option<Instant<Monotonic>>,
    lifespan_ms: i64,
}

impl HwStats {
    fn value(&mut self, index: usize) -> Result<u64> {
        let age_ms = self.taken.map(|taken| taken.elapsed().as_millis());
        if age_ms.is_none_or(|age_ms| age_ms >= self.lifespan_ms) {
            self.taken = None;
            let ops = self.device.ops()?;
            ops.read_counters(self.port, &mut self.values)?;
            self.taken = Some(Instant::now());
        }
        self.values.get(index).copied().ok_or(EINVAL)
    }
}

/// Adds nothing if the driver has no such counters.
pub(super) fn add(parent: &mut Directory, device: &Arc<Device>, port: Option<PortNum>) -> Result {
    let names = device.ops()?.counter_names(port);
    if names.is_empty() {
        return Ok(());
    }
    let stats = HwStats {
        device: device.clone(),
        port,
        values: KVec::from_elem(0, names.len(), GFP_KERNEL)?,
        taken: None,
        lifespan_ms: in_whole_ticks(DEFAULT_LIFESPAN_MS),
    };
    let stats: Arc<Mutex<HwStats>> =
        Arc::pin_init(new_mutex!(stats, "ib_core::hw_counters"), GFP_KERNEL)?;

    parent.directory(fmt!("hw_counters"), |files| {
        for (index, &name) in names.iter().enumerate() {
            let stats = stats.clone();
            files.read_only(fmt!("{name}"), move |out| {
                out.line(fmt!("{}", stats.lock().value(index)?))
            })?;
        }
        let writer = stats.clone();
        files.read_write(
            fmt!("lifespan"),
            move |out| out.line(fmt!("{}", stats.lock().lifespan_ms)),
            move |text| parse_lifespan(text).map(|ms| writer.lock().lifespan_ms = ms),
        )
    })
}

pub(super) fn parse_lifespan(text: &[u8]) -> Result<i64> {
    let digits = core::str::from_utf8(text.strip_suffix(b"\n").unwrap_or(text))?;
    let ms = digits.parse().ok();
    let ms = ms.filter(|&ms| ms <= MAX_LIFESPAN_MS).ok_or(EINVAL)?;
    Ok(in_whole_ticks(ms))
}

/// The file's value has always been rounded up to the timer's ticks.
fn in_whole_ticks(ms: u32) -> i64 {
    let [ticks, per_second] = [ms, 1000].map(|ms| msecs_to_jiffies(ms) as i64);
    (1000 * ticks).checked_div(per_second).unwrap_or(0)
}
