// SPDX-License-Identifier: GPL-2.0

//! XRC domains and their target QPs, which programs share by naming the same file.

use crate::{call::Call, events::ObjectSource, session::Session};
use ib_core::{
    device::{Device, ObjectEvent, ObjectListener},
    verbs::{
        user::{User, Users},
        XrcDomain, XrcTarget,
    },
};
use ib_wire::Qpn;
use kernel::{
    fs::file::flags::{O_CREAT, O_EXCL},
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::{
    fs::Inode,
    sync::{Share, SharedMap},
};
use rdma_uapi::user_verbs::{OpenXrcd, Word};

/// In place of a descriptor: the domain is not shared.
const NO_FILE: i32 = -1;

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

pub(crate) struct DomainHandle {
    domain: Arc<Domain>,
    _listing: Option<Share<usize, (Arc<Domain>, Inode)>>,
    users: Users,
}

/// Fails with `EAGAIN` if the file has no domain and none is to be created, and with `EINVAL` if it
/// has one and must not.
pub(super) fn open(session: &Session, request: OpenXrcd, call: Call<Word>) -> Result {
    let (vacancy, domains) = (session.objects.vacancy()?, &session.node.domains);
    let (domain, listing) = if request.fd == NO_FILE {
        (Domain::new(session.device())?, None)
    } else {
        let inode = Inode::of(request.fd as u32)?;
        let (listing, is_new) = match domains.get(inode.id()) {
            Some(listing) => (listing, false),
            None if request.oflags & O_CREAT == 0 => return Err(EAGAIN),
            None => domains.insert(inode.id(), (Domain::new(session.device())?, inode))?,
        };
        if !is_new && request.oflags & O_EXCL != 0 {
            return Err(EINVAL);
        }
        (listing.0.clone(), Some(listing))
    };
    let handle = DomainHandle {
        domain,
        _listing: listing,
        users: Users::new()?,
    };
    call.answer(Word {
        value: vacancy.fill(Arc::new(handle, GFP_KERNEL)?),
    })
}

pub(super) fn close(session: &Session, handle: Word, _: Call<()>) -> Result {
    let is_in_use = |handle: &DomainHandle| handle.users.count() > 0;
    session.objects.take(handle.value, is_in_use).map(drop)
}

/// Keeps a domain's handle from being closed.
pub(super) struct DomainUse {
    _user: User,
    handle: Arc<DomainHandle>,
}

impl DomainUse {
    pub(super) fn new(session: &Session, handle: u32) -> Result<Self> {
        let handle = session.objects.get::<DomainHandle>(handle)?;
        Ok(Self {
            _user: handle.users.add(),
            handle,
        })
    }

    pub(super) fn domain(&self) -> &XrcDomain {
        &self.handle.domain.domain
    }
}

/// Those who have a target open, by address. Each hears all of its events.
#[pin_data]
struct Openers {
    #[pin]
    sources: SpinLockIrq<RBTree<usize, Arc<ObjectSource>>>,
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
    qp: XrcTarget,
    openers: Arc<Openers>,
}

/// A program's hold on a target, which is destroyed with the last.
pub(super) struct OpenTarget {
    target: Share<Qpn, Target>,
    key: usize,
    _domain: DomainUse,
}

impl OpenTarget {
    pub(super) fn create(domain: DomainUse, events: &Arc<ObjectSource>) -> Result<Self> {
        let openers = pin_init!(Openers {
            sources <- new_spinlock_irq!(RBTree::new(), "ib_uverbs::openers"),
        });
        let (qp, openers) = (
            XrcTarget::new(domain.domain())?,
            Arc::pin_init(openers, GFP_KERNEL)?,
        );
        qp.events().listen(openers.clone());
        let (target, _) = domain
            .handle
            .domain
            .targets
            .insert(qp.number(), Target { qp, openers })?;
        Self::join(target, domain, events)
    }

    /// Fails with `EINVAL` if the domain has no such target.
    pub(super) fn open(domain: DomainUse, number: Qpn, events: &Arc<ObjectSource>) -> Result<Self> {
        Self::join(
            domain.handle.domain.targets.get(number).ok_or(EINVAL)?,
            domain,
            events,
        )
    }

    fn join(
        target: Share<Qpn, Target>,
        domain: DomainUse,
        events: &Arc<ObjectSource>,
    ) -> Result<Self> {
        let key = Arc::as_ptr(events).addr();
        let node = RBTreeNode::new(key, events.clone(), GFP_KERNEL)?;
        target.openers.sources.lock().insert(node);
        Ok(Self {
            target,
            key,
            _domain: domain,
        })
    }

    pub(super) fn qp(&self) -> &XrcTarget {
        &self.target.qp
    }
}

impl Drop for OpenTarget {
    fn drop(&mut self) {
        let node = self.target.openers.sources.lock().remove_node(&self.key);
        drop(node);
    }
}
