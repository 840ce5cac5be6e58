// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which allocations are failed.

use std::collections::HashMap;

/// The `nth` allocation that has the return address `call` on its stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub call: u64,
    pub nth: u64,
}

/// Takes the calls that led to each allocation. Chooses the first allocation of every call, and of
/// the others those for which `also` holds. Each is named by its rarest call.
pub fn choose(allocations: &[Vec<u64>], mut also: impl FnMut() -> bool) -> Vec<Target> {
    let mut counts = HashMap::new();
    let mut count = |&call: &u64| {
        let nth = counts.entry(call).or_insert(0);
        *nth += 1;
        Target { call, nth: *nth }
    };
    allocations
        .iter()
        .filter_map(|calls| calls.iter().map(&mut count).min_by_key(|target| target.nth))
        .filter(|target| target.nth == 1 || also())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_failed_once_and_repeats_on_request() {
        // The function with call 1 is used in a loop by call 2, and later by call 3.
        let allocations = [vec![1, 2], vec![1, 2], vec![1, 3], vec![1, 3]];
        let chosen = |also| {
            let targets = choose(&allocations, || also).into_iter();
            Vec::from_iter(targets.map(|Target { call, nth }| (call, nth)))
        };
        assert_eq!(chosen(false), [(1, 1), (3, 1)]);
        assert_eq!(chosen(true), [(1, 1), (1, 2), (3, 1), (3, 2)]);
    }
}
