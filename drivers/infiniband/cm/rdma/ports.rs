// SPDX-License-Identifier: GPL-2.0

//! Which IDs have which ports.

use crate::{dispatch::ListenQueue, Address, PortSpace};
use core::ops::RangeInclusive;
use kernel::{prelude::*, rbtree::RBTree, sync::Mutex};
use kernel_ext::{
    cred::{self, Capability},
    net::ip::Namespace,
    random,
};

/// The ports below this are for privileged programs.
const PROT_SOCK: u16 = 1024;

/// A port. Each network namespace has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    namespace: usize,
    pub(crate) ps: PortSpace,
    pub(crate) port: u16,
}

impl Key {
    pub(crate) fn new(namespace: &Namespace, ps: PortSpace, port: u16) -> Self {
        Self {
            namespace: namespace.key(),
            ps,
            port,
        }
    }
}

/// An ID's hold on a port.
pub(crate) struct Binding {
    pub(crate) id: u32,
    pub(crate) address: Address,
    /// The destination, once it is known.
    pub(crate) dst_addr: Option<Address>,
    /// Whether others that say so too may have the same, until one listens.
    pub(crate) reuseaddr: bool,
    /// Whether the binding leaves the other address families alone.
    pub(crate) afonly: bool,
    pub(crate) listen_queue: Option<ListenQueue>,
}

impl Binding {
    #[doc(alias = "cma_check_port")]
    fn check_conflict(&self, other: &Self) -> Result {
        let are_apart = self.id == other.id
            || (self.reuseaddr && other.reuseaddr)
            || (self.afonly && other.afonly && !self.address.has_family_of(&other.address));
        let own = &self.address;
        let other = &other.address;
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
    #[doc(alias = "cma_port_is_unique")]
    fn is_distinct_from(&self, other: &Self) -> bool {
        let are_two_hosts = |one: &Address, other: &Address| {
            !one.is_wildcard() && !other.is_wildcard() && !one.has_host_of(other)
        };
        are_two_hosts(&self.address, &other.address)
            || self
                .dst_addr
                .zip(other.dst_addr)
                .is_some_and(|(one, other)| {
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
    let start = any();
    let step = (any()..len).find(visits_all).unwrap_or(1);
    (0..len).map(move |index| ports.start() + ((start + index * step) % len) as u16)
}

/// Gives `binding` the port of its address on behalf of the caller. If that is 0, it gets one of
/// the namespace's local ports, which it may share with bindings to other peers.
#[doc(alias("cma_get_port", "cma_alloc_any_port", "cma_use_port"))]
pub(crate) fn bind(
    ports: &Mutex<Ports>,
    namespace: &Namespace,
    ps: PortSpace,
    binding: Binding,
) -> Result<Key> {
    let key_of = |port| Key::new(namespace, ps, port);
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
        ..PROT_SOCK if !cred::has(Capability::NetBindService) => Err(EACCES),
        port => {
            let mut ports = ports.lock();
            ports.check(key_of(port), &binding)?;
            ports.add(key_of(port), binding)
        }
    }
}

/// The bindings of each port.
#[doc(alias = "rdma_bind_list")]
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
            .try_for_each(|other| binding.check_conflict(other))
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

    /// Has the requests for a binding go to `listen_queue`. Nobody can then share its address.
    pub(crate) fn listen(&mut self, key: Key, id: u32, listen_queue: ListenQueue) -> Result {
        let had_reuseaddr = core::mem::take(&mut self.get(key, id).ok_or(EINVAL)?.reuseaddr);
        let own = self.holders(key).iter().find(|binding| binding.id == id);
        let outcome = own.ok_or(EINVAL).and_then(|own| self.check(key, own));
        let own = self.get(key, id).ok_or(EINVAL)?;
        match outcome {
            Ok(()) => own.listen_queue = Some(listen_queue),
            Err(_) => own.reuseaddr = had_reuseaddr,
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
