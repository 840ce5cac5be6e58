// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions of a guest's kernel, by address.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Context, Result};

use crate::Node;

/// Where x86-64 loads modules, with `nokaslr`.
pub const MODULES: Range<u64> = 0xffff_ffff_a000_0000..0xffff_ffff_ff00_0000;

pub struct Symbols(BTreeMap<u64, String>);

impl Symbols {
    /// Those of the kernel, and of the modules that it has now.
    pub fn of(node: Node) -> Result<Self> {
        Self::parse(&node.sh("exec grep -i ' t ' /proc/kallsyms")?)
    }

    /// Takes lines of `/proc/kallsyms`.
    pub fn parse(lines: &str) -> Result<Self> {
        let symbol = |line: &str| {
            let mut words = line.split_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok()?;
            Some((address, words.nth(1)?.to_owned()))
        };
        let symbols = lines
            .lines()
            .map(|line| symbol(line).with_context(|| format!("{line:?} names no symbol")));
        symbols.collect::<Result<_>>().map(Self)
    }

    /// The function that a call returns into. The call may have been its last instruction.
    fn find(&self, frame: u64) -> (u64, &str) {
        let last = self.0.range(..frame).next_back();
        last.map_or((0, ""), |(&start, name)| (start, name))
    }

    pub fn name(&self, frame: u64) -> &str {
        self.find(frame).1
    }

    /// The function that has an instruction at `address`.
    pub fn function_at(&self, address: u64) -> &str {
        self.name(address.saturating_add(1))
    }

    pub fn describe(&self, frame: u64) -> String {
        let (start, name) = self.find(frame);
        format!("{name}+{:#x}", frame - start)
    }

    pub fn extent(&self, function: &str) -> Result<Range<u64>> {
        let mut rest = self.0.iter().skip_while(|(_, name)| *name != function);
        let ends = rest.next().zip(rest.next());
        ends.map(|((&start, _), (&end, _))| start..end)
            .with_context(|| format!("the kernel has no function {function}"))
    }
}
