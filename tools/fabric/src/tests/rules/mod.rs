// SPDX-License-Identifier: MIT OR Apache-2.0

//! For every rule, drivers that break it and no other.

/// Makes a test of each case, and a list of the rules that they cover.
macro_rules! cases {
    ($($rule:ident: $name:ident($binding:pat = $start:expr) $body:block)*) => {
        pub const COVERED: &[crate::rules::Rule] = &[$(crate::rules::Rule::$rule),*];
        $(
            #[test]
            fn $name() {
                let mut start = $start;
                {
                    let $binding = &mut start;
                    $body
                }
                super::assert_broke_only(start.as_mut(), crate::rules::Rule::$rule);
            }
        )*
    };
}

mod commands;
mod infinihost;
mod keys;
mod memory;
mod queues;

use std::collections::BTreeSet;

use super::rig::{Rig, Subnet};
use crate::rules::Rule;

impl AsMut<Rig> for Rig {
    fn as_mut(&mut self) -> &mut Rig {
        self
    }
}

impl AsMut<Rig> for Subnet {
    fn as_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}

fn cold() -> Rig {
    Rig::cold("cx3", 0)
}

fn reset() -> Rig {
    let mut rig = cold();
    rig.reset();
    rig
}

fn open() -> Rig {
    let mut rig = cold();
    rig.open();
    rig
}

#[track_caller]
fn assert_broke_only(rig: &mut Rig, rule: Rule) {
    let violations = rig.fabric.violations();
    let broken: BTreeSet<&str> = violations
        .iter()
        .map(|violation| violation.rule.as_str())
        .collect();
    assert_eq!(broken, [rule.name()].into(), "{violations:#?}");
}

#[test]
fn every_rule_has_a_case() {
    let covered = [
        commands::COVERED,
        infinihost::COVERED,
        keys::COVERED,
        memory::COVERED,
        queues::COVERED,
    ]
    .concat();
    let missing: Vec<_> = Rule::ALL
        .iter()
        .filter(|rule| !covered.contains(rule))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn the_manual_lists_exactly_the_rules() {
    let manual = include_str!("../../../../../Documentation/fabric.md");
    let section = manual
        .split("\n## ")
        .find(|section| section.starts_with("Rules"))
        .unwrap();
    let listed: Vec<&str> = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    assert_eq!(
        listed,
        Rule::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>()
    );
}

#[test]
fn a_repeated_fault_is_counted_but_not_kept() {
    let mut rig = cold();
    (0..100).for_each(|_| rig.write(0x1234, 0));
    assert_eq!(
        (rig.stats().violations, rig.fabric.violations().len()),
        (100, 4)
    );
}
