// SPDX-License-Identifier: MIT OR Apache-2.0

//! Linux's allocators, and its means of making them fail.

use anyhow::Result;
use ironband_harness::{MODULES, Node, Symbols};

use super::targets::Target;

/// The most frames that fault injection can look at. The first few are its own.
const DEPTH: usize = 32;
const OWN_FRAMES: usize = 4;

/// The stack depot grows by chance, and ACPI's interpreter may use freed memory after a failure.
const UNAIMED_AT: [&str; 2] = ["stack_depot_", "acpi_"];

pub struct Allocator {
    /// That of its directory in debugfs.
    pub name: &'static str,
    /// Its trace events of the system `kmem`, each with a filter for what it would fail.
    pub events: &'static [(&'static str, &'static str)],
    /// A script for that directory, which selects the same.
    settings: &'static str,
    /// A function within which nothing is failed.
    spared: &'static str,
}

pub const ALLOCATORS: &[Allocator] = &[
    Allocator {
        name: "fail_page_alloc",
        events: &[("mm_page_alloc", "order >= 0")],
        settings: "echo 0 >min-order; echo N >ignore-gfp-highmem",
        // When a cache grows is a matter of chance, and `failslab` stands for that.
        spared: "new_slab",
    },
    Allocator {
        name: "failslab",
        // The kernel's checkers use three caches, and that of DMA stops for good after a failure.
        events: &[
            ("kmalloc", "bytes_alloc <= 8192"),
            (
                "kmem_cache_alloc",
                "name != \"kmemleak_object\" && name != \"debug_objects_cache\" \
                    && name != \"radix_tree_node\"",
            ),
        ],
        settings: "echo Y >cache-filter; cd /sys/kernel/slab
            for cache in *; do echo 1 >$cache/failslab; done
            for cache in kmemleak_object debug_objects_cache radix_tree_node; do
                echo 0 >$cache/failslab
            done",
        // It ignores a file that it could not make, and Linux warns when it comes to remove that
        // file, whichever driver had the interrupt.
        spared: "register_irq_proc",
    },
];

impl Allocator {
    /// The calls in modules that led to an allocation, from the innermost. None if it is spared.
    pub fn calls(&self, stack: &[u64], symbols: &Symbols) -> Vec<u64> {
        // What lies beyond was merely interrupted.
        let is_entry = |name: &str| name == "handle_softirqs" || name.starts_with("asm_");
        let frames = stack
            .iter()
            .copied()
            .take(DEPTH - OWN_FRAMES)
            .take_while(|&frame| !is_entry(symbols.name(frame)));
        let is_spared = |name: &str| {
            name == self.spared || UNAIMED_AT.iter().any(|prefix| name.starts_with(prefix))
        };
        if frames.clone().any(|frame| is_spared(symbols.name(frame))) {
            return Vec::new();
        }
        frames.filter(|frame| MODULES.contains(frame)).collect()
    }
}

/// Fails one allocation at a time, in whatever task or interrupt.
pub struct Miser<'lab> {
    node: Node<'lab>,
    directory: String,
    /// The kernel fails an allocation when its count, which cannot be reset, reaches this.
    count: u64,
    /// At an interval of 1 it does not count.
    interval: u64,
}

impl<'lab> Miser<'lab> {
    pub fn new(node: Node<'lab>, allocator: &Allocator, symbols: &Symbols) -> Result<Self> {
        let directory = format!("/sys/kernel/debug/{}", allocator.name);
        let spared = symbols.extent(allocator.spared)?;
        node.sh(&format!(
            "cd {directory}
            echo {:#x} >reject-start; echo {:#x} >reject-end
            echo {DEPTH} >stacktrace-depth; echo N >ignore-gfp-wait
            echo 0 >verbose; echo 0 >times; echo 100 >probability
            {}",
            spared.start, spared.end, allocator.settings
        ))?;
        Ok(Self {
            node,
            directory,
            count: 0,
            interval: 1,
        })
    }

    pub fn arm(&mut self, Target { call, nth }: Target) -> Result<()> {
        self.interval = if nth == 1 { 1 } else { self.count + nth };
        self.sh(&format!(
            "echo {call:#x} >require-start; echo {:#x} >require-end
            echo {} >interval; echo 1 >times",
            call + 1,
            self.interval
        ))
        .map(drop)
    }

    /// Returns whether it has struck.
    pub fn disarm(&mut self) -> Result<bool> {
        let has_struck = self.sh("read -r left <times; echo 0 >times; echo $left")? == "0";
        if self.interval > 1 {
            if !has_struck {
                self.count_out()?;
            }
            self.count = self.interval;
        }
        Ok(has_struck)
    }

    /// Brings the kernel's count to where it was meant to get, at the cost of a shell.
    fn count_out(&self) -> Result<()> {
        self.sh("echo Y >task-filter; echo 0 >require-start; echo 1 >times
            until read -r left <times && test $left = 0; do
                sh -c 'echo 1 >/proc/self/make-it-fail; exec sh -c :' || :
            done
            echo N >task-filter")
            .map(drop)
    }

    fn sh(&self, script: &str) -> Result<String> {
        self.node.sh(&format!("cd {}; {script}", self.directory))
    }
}
