// SPDX-License-Identifier: GPL-2.0

//! Which identifiers have which ports.

use crate::{dispatch::Inbox, Address, Space};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use kernel_ext::{
    cred::{self, Capability},
    net::ip::Namespace,
    random,
};

/// The ports below this are for privileged programs.
const FIRST_COMMON_PORT: u16 = 1024;

pub(crate) type Key = (Space, u16);

/// An identifier's hold on a port.
pub(crate) struct Binding {
    pub(crate) id: u32,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) address: Address,
    /// Whether others that say so too may have the same, until one listens.
    pub(crate) is_reusable: bool,
    /// Whether it leaves the other families of addresses alone.
    pub(crate) is_family_only: bool,
    pub(crate) inbox: Option<Inbox>,
}

impl Binding {
    fn check_beside(&self, other: &Self) -> Result {
        let are_apart = self.id == other.id
            || *self.namespace != *other.namespace
            || (self.is_reusable && other.is_reusable)
            || (self.is_family_only
                && other.is_family_only
                && !self.address.has_family_of(&other.address));
        let (own, other) = (&self.address, &other.address);
        if are_apart {
            Ok(())
        } else if own.is_wildcard() || other.is_wildcard() {
            Err(EADDRNOTAVAIL)
        } else if own.has_family_of(other)
            && own.host() == other.host()
            && own.scope() == other.scope()
        {
            Err(EADDRINUSE)
        } else {
            Ok(())
        }
    }
}

#[derive(Default)]
pub(crate) struct Ports(RBTree<Key, KVec<Binding>>);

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

    /// One of the namespace's local ports that nobody there has.
    fn pick(&self, space: Space, namespace: &Arc<Namespace>) -> Result<u16> {
        let all = namespace.local_ports();
        let start = (u64::from(random::word()) * all.len() as u64) >> u32::BITS;
        let is_free = |&port: &u16| {
            self.holders((space, port))
                .iter()
                .all(|other| *other.namespace != **namespace)
        };
        all.clone()
            .cycle()
            .skip(start as usize)
            .take(all.len())
            .find(is_free)
            .ok_or(EADDRNOTAVAIL)
    }

    /// Gives `binding` the port of its address, or any if that is 0, on behalf of the caller.
    pub(crate) fn bind(&mut self, space: Space, binding: Binding) -> Result<Key> {
        let key = match binding.address.port() {
            0 => (space, self.pick(space, &binding.namespace)?),
            ..FIRST_COMMON_PORT if !cred::has(Capability::NetBindService) => return Err(EACCES),
            port => (space, port),
        };
        self.check(key, &binding)?;
        if let Some(holders) = self.0.get_mut(&key) {
            holders.push(binding, GFP_KERNEL)?;
        } else {
            let mut holders = KVec::new();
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
