// SPDX-License-Identifier: GPL-2.0

//! The counts of a port's CM messages, which the core keeps so that sysfs has them without the CM.

use ib_wire::cm::AttrId;
use kernel_ext::net::Counter;

/// How many messages of each kind there have been.
#[derive(Default)]
pub struct CounterGroup(pub(crate) [Counter; AttrId::NAMES.len()]);

impl CounterGroup {
    /// Counts one. The caller keeps writers apart.
    pub fn count(&self, attr_id: AttrId) {
        self.0
            .get(attr_id.index())
            .inspect(|counter| counter.add(1));
    }
}

/// The CM messages of one port, found with [`Port::attached`](crate::device::Port::attached).
#[derive(Default)]
pub struct Counters {
    /// All that the port has sent.
    pub sent: CounterGroup,
    /// Those that it has sent again for want of an answer.
    pub resent: CounterGroup,
    /// All that the port has received.
    pub received: CounterGroup,
    /// Those that it had received before.
    pub duplicates: CounterGroup,
}
