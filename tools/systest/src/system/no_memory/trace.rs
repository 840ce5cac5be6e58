// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stacks of trace events. They are read in the ring buffer's own format, since an emulated
//! guest would take minutes to print them.

use std::fs;

use anyhow::{Context, Result, ensure};
use ironband_harness::{Lab, Node};

const TRACING: &str = "/sys/kernel/tracing";
const PAGE: usize = 4096;
/// A page begins with a time stamp, and the length of its events below two flags.
const PAGE_HEADER: usize = 16;
const LENGTH_MASK: u32 = (1 << 30) - 1;
/// The id of `ftrace:kernel_stack`, and where its count of frames and its frames are.
const STACK_EVENT: u16 = 4;
const FRAME_COUNT: usize = 8;
const FRAMES: usize = 16;

/// Returns the stack of each of the `kmem` `events` during `work`. The guest must have one CPU.
pub fn record(
    lab: &Lab,
    node: Node,
    events: &[(&str, &str)],
    work: impl FnOnce() -> Result<()>,
) -> Result<Vec<Vec<u64>>> {
    let enable = |(event, filter): &(&str, &str)| {
        format!("echo '{filter}' >events/kmem/{event}/filter; echo kmem:{event} >>set_event\n")
    };
    node.sh(&format!(
        "mountpoint -q {TRACING} || mount -t tracefs none {TRACING}; cd {TRACING}
        echo 0 >tracing_on; echo 32768 >buffer_size_kb; echo 1 >options/stacktrace
        {}echo 1 >tracing_on",
        String::from_iter(events.iter().map(enable))
    ))?;
    work()?;
    let file = format!("{}.trace", node.name);
    // The read ends in EAGAIN.
    let left = node.sh(&format!(
        "cd {TRACING}; echo 0 >tracing_on; echo >set_event
        dd if=per_cpu/cpu0/trace_pipe_raw iflag=nonblock ibs={PAGE} obs=1M of=/share/{file} || :
        awk '/^(entries|overrun):/ {{ n += $2 }} END {{ print n }}' per_cpu/cpu0/stats
        echo 4 >buffer_size_kb"
    ))?;
    ensure!(left == "0", "{left} events were lost or not read");
    let mut stacks = Vec::new();
    for page in fs::read(lab.share().join(file))?.chunks(PAGE) {
        read_page(page, &mut stacks).context("a page of the trace is malformed")?;
    }
    Ok(stacks)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn read_page(page: &[u8], stacks: &mut Vec<Vec<u64>>) -> Option<()> {
    let length = (word(page, 8)? & LENGTH_MASK) as usize;
    let mut rest = page.get(PAGE_HEADER..PAGE_HEADER + length)?;
    while !rest.is_empty() {
        // The low bits are the length in words, or 0 if that follows, or above 28 a special kind.
        let (start, end) = match word(rest, 0)? & 0x1f {
            0 => (8, 4 + word(rest, 4)? as usize),
            words @ 1..=28 => (4, 4 + 4 * words as usize),
            29 => {
                let padding = 4 + word(rest, 4)? as usize;
                (padding, padding)
            }
            _ => (8, 8),
        };
        let event = rest.get(start..end)?;
        if field(event, 0).map(u16::from_le_bytes) == Some(STACK_EVENT) {
            let frames = 0..word(event, FRAME_COUNT)? as usize;
            let frame = |index| field(event, FRAMES + 8 * index).map(u64::from_le_bytes);
            stacks.push(frames.map(frame).collect::<Option<_>>()?);
        }
        rest = &rest[end..];
    }
    Some(())
}
