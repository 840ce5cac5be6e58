// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions that a workload's instructions were run in.

use std::{collections::BTreeMap, fmt};

use anyhow::Result;
use ironband_harness::{MODULES, Node, Symbols};
use rustc_demangle::demangle;

use crate::{side::Side, workload::Workload};

/// A function with less than this share of the instructions is not listed.
const SMALLEST_SHARE: f64 = 0.002;

/// Instructions by the address of their block.
type Blocks = BTreeMap<u64, u64>;

#[derive(Debug, PartialEq)]
struct Function {
    name: String,
    is_in_module: bool,
    /// Per unit of the workload.
    instructions: f64,
}

/// The costliest function comes first.
pub struct Profile(Vec<Function>);

impl Profile {
    /// Takes one for each node whose costs count.
    pub fn take<'lab>(
        side: &mut Side<'lab>,
        workload: &Workload,
        rounds: u32,
    ) -> Result<Vec<(Node<'lab>, Self)>> {
        side.warm_up(workload)?;
        let nodes = side.counted(workload);
        let mut totals = vec![Blocks::new(); nodes.len()];
        for _ in 0..rounds {
            side.set_up_round(workload)?;
            let before = nodes
                .iter()
                .map(Node::profile)
                .collect::<Result<Vec<_>>>()?;
            side.run(workload, workload.units)?;
            for ((node, before), total) in nodes.iter().zip(before).zip(&mut totals) {
                add_growth(total, &before, &node.profile()?);
            }
        }
        let units = f64::from(rounds) * f64::from(workload.units);
        let profile = |(node, total)| Ok((node, Self::of(&total, &Symbols::of(node)?, units)));
        nodes.into_iter().zip(totals).map(profile).collect()
    }

    fn of(blocks: &Blocks, symbols: &Symbols, units: f64) -> Self {
        let mut totals = BTreeMap::new();
        for (address, count) in blocks {
            let function = (symbols.function_at(*address), MODULES.contains(address));
            *totals.entry(function).or_insert(0) += count;
        }
        let mut functions: Vec<_> = totals
            .into_iter()
            .filter(|&(_, total)| total > 0)
            .map(|((name, is_in_module), total)| Function {
                name: format!("{:#}", demangle(name)),
                is_in_module,
                instructions: total as f64 / units,
            })
            .collect();
        functions.sort_by(|a, b| b.instructions.total_cmp(&a.instructions));
        Self(functions)
    }
}

fn add_growth(total: &mut Blocks, before: &Blocks, after: &Blocks) {
    for (&address, count) in after {
        *total.entry(address).or_insert(0) += count - before.get(&address).unwrap_or(&0);
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: f64 = self.0.iter().map(|function| function.instructions).sum();
        let mut line = |instructions: f64, indent: &str, name: &str| {
            let percent = 100.0 * instructions / all;
            writeln!(f, "{instructions:>12.1} {percent:>5.1}%  {indent}{name}")
        };
        line(all, "", "in all")?;
        for (is_in_module, title) in [(true, "in modules"), (false, "in the kernel's image")] {
            let part = self
                .0
                .iter()
                .filter(|function| function.is_in_module == is_in_module);
            let total: f64 = part.clone().map(|function| function.instructions).sum();
            line(total, "", title)?;
            for function in part.filter(|function| function.instructions >= SMALLEST_SHARE * total)
            {
                line(function.instructions, "  ", &function.name)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_what_its_blocks_ran_in_between() {
        let symbols = Symbols::parse(
            "ffffffff81000000 T idle\n\
             ffffffff81000100 T send\n\
             ffffffffa0000000 t _RNvCs1_5ipoib4poll\t[ib_ipoib_rs]",
        );
        let (idle, send, poll) = (0xffff_ffff_8100_00ff, 0xffff_ffff_8100_0100, MODULES.start);
        let before = Blocks::from([(idle, 900), (send, 50)]);
        let after = Blocks::from([(idle, 900), (send, 60), (send + 8, 30), (poll, 70)]);
        let mut blocks = Blocks::new();
        add_growth(&mut blocks, &before, &after);
        let function = |name: &str, is_in_module, instructions| Function {
            name: name.into(),
            is_in_module,
            instructions,
        };
        assert_eq!(
            Profile::of(&blocks, &symbols.unwrap(), 10.0).0,
            [
                function("ipoib::poll", true, 7.0),
                function("send", false, 4.0)
            ]
        );
    }
}
