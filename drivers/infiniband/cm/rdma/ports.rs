// SPDX-License-Identifier: GPL-2.0

//! Which identifiers have which ports.

use crate::{dispatch::Inbox, Address, Space};
use core::ops::RangeInclusive;
use kernel::{prelude::*, rbtree::RBTree, sync::Mutex};
use kernel_ext::{
    cred::{self, Capability},
    net::ip::Namespace,
    random,
};

/// The ports below this are for privileged programs.
const FIRST_COMMON_PORT: u16 = 1024;

/// A port. Each network namespace has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    namespace: usize,
    pub(crate) space: Space,
    pub(crate) port: u16,
}

impl Key {
    pub(crate) fn new(namespace: &Namespace, space: Space, port: u16) -> Self {
        Self {
            namespace: namespace.key(),
            space,
            port,
        }
    }
}

/// An identifier's hold on a port.
pub(crate) struct Binding {
    pub(crate) id: u32,
    pub(crate) address: Address,
    /// Whom it is to reach, once that is known.
    pub(crate) peer: Option<Address>,
    /// Whether others that say so too may have the same, until one listens.
    pub(crate) is_reusable: bool,
    /// Whether it leaves the other families of addresses alone.
    pub(crate) is_family_only: bool,
    pub(crate) inbox: Option<Inbox>,
}

impl Binding {
    fn check_beside(&self, other: &Self) -> Result {
        let are_apart = self.id == other.id
            || (self.is_reusable && other.is_reusable)
            || (self.is_family_only
                && other.is_family_only
                && !self.address.has_family_of(&other.address));
        let (own, other) = (&self.address, &other.address);
        if are_apart {
            Ok(())
        } else if own.is_wildcard() || other.is_wildcard() {
            Err(EADDRNOTAVAIL)
        } else if own.has_host_of(other) {
            Err(EADDRINUSE)
        } else {
            Ok(())
        }
    }

    /// Whether the two differ in their own address, their peer's or its port, whatever those that
    /// are still open turn out to be.
    fn is_distinct_from(&self, other: &Self) -> bool {
        let are_two_hosts = |one: &Address, other: &Address| {
            !one.is_wildcard() && !other.is_wildcard() && !one.has_host_of(other)
        };
        are_two_hosts(&self.address, &other.address)
            || self.peer.zip(other.peer).is_some_and(|(one, other)| {
                are_two_hosts(&one, &other)
                    || (one.port() != 0 && other.port() != 0 && one.port() != other.port())
            })
    }
}

/// Each of `ports` once, from a random one and by a random step. In their own order, the ports that
/// are taken would form ever longer runs.
pub(crate) fn shuffled(ports: RangeInclusive<u16>) -> impl Iterator<Item = u16> {
    let len = ports.len() as u32;
    let any = || random::word().checked_rem(len).unwrap_or(0);
    let visits_all = |&step: &u32| {
        let (mut one, mut other) = (len, step);
        while other != 0 {
            (one, other) = (other, one % other);
        }
        one == 1
    };
    let (start, step) = (any(), (any()..len).find(visits_all).unwrap_or(1));
    (0..len).map(move |index| ports.start() + ((start + index * step) % len) as u16)
}

/// Gives `binding` the port of its address on behalf of the caller. If that is 0, it gets one of
/// the namespace's local ports, which it may share with bindings to other peers.
pub(crate) fn bind(
    ports: &Mutex<Ports>,
    namespace: &Namespace,
    space: Space,
    binding: Binding,
) -> Result<Key> {
    let key_of = |port| Key::new(namespace, space, port);
    match binding.address.port() {
        0 => {
            // The lock is taken for each try, so that a long search holds up no peer's request.
            for key in shuffled(namespace.local_ports()).map(key_of) {
                let mut ports = ports.lock();
                if ports
                    .holders(key)
                    .iter()
                    .all(|other| binding.is_distinct_from(other))
                {
                    return ports.add(key, binding);
                }
            }
            Err(EADDRNOTAVAIL)
        }
        ..FIRST_COMMON_PORT if !cred::has(Capability::NetBindService) => Err(EACCES),
        port => {
            let mut ports = ports.lock();
            ports.check(key_of(port), &binding)?;
            ports.add(key_of(port), binding)
        }
    }
}

#[derive(Default)]
pub(crate) struct Ports(RBTree<Key, KVVec<Binding>>);

impl Ports {
    fn holders(&self, key: Key) -> &[Binding] {
        self.0.get(&key).map_or(&[], |holders| holders)
    }

    pub(crate) fn holders_mut(&mut self, key: Key) -> &mut [Binding] {
        self.0.get_mut(&key).map_or(&mut [], |holders| holders)
    }

    pub(crate) fn get(&mut self, key: Key, id: u32) -> Option<&mut Binding> {
        self.holders_mut(key)
            .iter_mut()
            .find(|binding| binding.id == id)
    }

    fn check(&self, key: Key, binding: &Binding) -> Result {
        self.holders(key)
            .iter()
            .try_for_each(|other| binding.check_beside(other))
    }

    fn add(&mut self, key: Key, binding: Binding) -> Result<Key> {
        if let Some(holders) = self.0.get_mut(&key) {
            holders.push(binding, GFP_KERNEL)?;
        } else {
            let mut holders = KVVec::new();
            holders.push(binding, GFP_KERNEL)?;
            self.0.try_create_and_insert(key, holders, GFP_KERNEL)?;
        }
        Ok(key)
    }

    /// Has the requests for a binding go to `inbox`. Nobody can then share its address.
    pub(crate) fn listen(&mut self, key: Key, id: u32, inbox: Inbox) -> Result {
        let was_reusable = core::mem::take(&mut self.get(key, id).ok_or(EINVAL)?.is_reusable);
        let own = self.holders(key).iter().find(|binding| binding.id == id);
        let outcome = own.ok_or(EINVAL).and_then(|own| self.check(key, own));
        let own = self.get(key, id).ok_or(EINVAL)?;
        match outcome {
            Ok(()) => own.inbox = Some(inbox),
            Err(_) => own.is_reusable = was_reusable,
        }
        outcome
    }

    pub(crate) fn release(&mut self, key: Key, id: u32) {
        let Some(holders) = self.0.get_mut(&key) else {
            return;
        };
        holders.retain(|binding| binding.id != id);
        if holders.is_empty() {
            self.0.remove(&key);
        }
    }
}
