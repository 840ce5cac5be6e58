// SPDX-License-Identifier: GPL-2.0

//! XRC domains and their target QPs, which programs share by naming the same file.

use crate::{
    events::{Origin, Source},
    session::Session,
};
use ib_core::{
    device::{Device, ObjectEvent, ObjectListener},
    verbs::{Qp, XrcDomain},
};
use ib_wire::Qpn;
use kernel::{
    fs::file::flags::{O_CREAT, O_EXCL},
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
};
use kernel_ext::{
    fs::Inode,
    sync::{Share, SharedMap},
};

pub(crate) struct Domain {
    domain: XrcDomain,
    targets: SharedMap<Qpn, Target>,
}

impl Domain {
    fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let this = Self {
            domain: XrcDomain::new(device)?,
            targets: SharedMap::new()?,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

/// A device's shared domains, by [`Inode::id`].
pub(crate) type Domains = SharedMap<usize, (Arc<Domain>, Inode)>;

pub(crate) struct XrcdObject {
    domain: Arc<Domain>,
    _listing: Option<Share<usize, (Arc<Domain>, Inode)>>,
    usecnt: Atomic<usize>,
}

impl Session {
    /// Opens the domain of `inode`, or makes one that is not shared.
    ///
    /// Fails with `EAGAIN` if the file has no domain and `oflags` lack `O_CREAT`, and with `EINVAL`
    /// if it has one and they have `O_EXCL`.
    pub(crate) fn open_xrcd(&self, inode: Option<Inode>, oflags: u32) -> Result<u32> {
        let slot = self.objects.reserve()?;
        let listing = inode
            .map(|inode| self.shared_domain(inode, oflags))
            .transpose()?;
        let object = XrcdObject {
            domain: match &listing {
                Some(listing) => listing.0.clone(),
                None => Domain::new(self.device())?,
            },
            _listing: listing,
            usecnt: Atomic::new(0),
        };
        Ok(slot.fill(Arc::new(object, GFP_KERNEL)?))
    }

    fn shared_domain(
        &self,
        inode: Inode,
        oflags: u32,
    ) -> Result<Share<usize, (Arc<Domain>, Inode)>> {
        let domains = &self.node.domains;
        let (listing, is_new) = match domains.get(inode.id()) {
            Some(listing) => (listing, false),
            None if oflags & O_CREAT == 0 => return Err(EAGAIN),
            None => domains.insert(inode.id(), (Domain::new(self.device())?, inode))?,
        };
        (is_new || oflags & O_EXCL == 0)
            .then_some(listing)
            .ok_or(EINVAL)
    }

    pub(crate) fn close_xrcd(&self, handle: u32) -> Result {
        let is_in_use = |object: &XrcdObject| object.usecnt.load(Relaxed) > 0;
        self.objects.take(handle, is_in_use).map(drop)
    }
}

/// Keeps a domain's handle from being closed.
pub(super) struct DomainUse {
    object: Arc<XrcdObject>,
}

impl Drop for DomainUse {
    fn drop(&mut self) {
        self.object.usecnt.fetch_sub(1, Relaxed);
    }
}

impl DomainUse {
    pub(super) fn new(session: &Session, handle: u32) -> Result<Self> {
        let object = session.objects.get::<XrcdObject>(handle)?;
        object.usecnt.add(1, Relaxed);
        Ok(Self { object })
    }

    pub(super) fn domain(&self) -> &XrcDomain {
        &self.object.domain.domain
    }
}

/// Those who have a target open, by address. Each hears all of its events.
#[pin_data]
struct Openers {
    #[pin]
    sources: SpinLockIrq<RBTree<usize, Arc<Origin>>>,
}

impl ObjectListener for Openers {
    fn on_event(&self, event: ObjectEvent) {
        self.sources
            .lock()
            .values()
            .for_each(|source| source.on_event(event));
    }
}

struct Target {
    qp: Qp,
    openers: Arc<Openers>,
}

/// A program's hold on a target, which is destroyed with the last.
pub(super) struct OpenTarget {
    target: Share<Qpn, Target>,
    key: usize,
    _domain: DomainUse,
}

impl OpenTarget {
    pub(super) fn create(domain: DomainUse, events: &Source) -> Result<Self> {
        let openers = pin_init!(Openers {
            sources <- new_spinlock_irq!(RBTree::new(), "ib_uverbs::openers"),
        });
        let openers = Arc::pin_init(openers, GFP_KERNEL)?;
        let qp = Qp::new_xrc_target(domain.domain())?;
        qp.events().listen(openers.clone());
        let (target, _) = domain
            .object
            .domain
            .targets
            .insert(qp.number(), Target { qp, openers })?;
        Self::join(target, domain, events)
    }

    /// Fails with `EINVAL` if the domain has no such target.
    pub(super) fn open(domain: DomainUse, number: Qpn, events: &Source) -> Result<Self> {
        Self::join(
            domain.object.domain.targets.get(number).ok_or(EINVAL)?,
            domain,
            events,
        )
    }

    fn join(target: Share<Qpn, Target>, domain: DomainUse, events: &Source) -> Result<Self> {
        let listener = events.listener();
        let key = Arc::as_ptr(&listener).addr();
        let node = RBTreeNode::new(key, listener, GFP_KERNEL)?;
        target.openers.sources.lock().insert(node);
        Ok(Self {
            target,
            key,
            _domain: domain,
        })
    }

    pub(super) fn qp(&self) -> &Qp {
        &self.target.qp
    }
}

impl Drop for OpenTarget {
    fn drop(&mut self) {
        let node = self.target.openers.sources.lock().remove_node(&self.key);
        drop(node);
    }
}
