// SPDX-License-Identifier: GPL-2.0

//! A port's own interface, and the children that it has for other partitions.

use crate::{
    admin::{sysfs, Options},
    header::InfiniBand,
    interface::{Interface, InterfaceConfig},
    shared::Shared,
    Driver,
};
use ib_core::device::{Attached, Device, Port};
use ib_wire::Pkey;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    net::{link::Refusal, Blank, Rtnl},
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

/// So much of a parent's name fits into its child's.
const NAME_STEM: usize = 10;

/// A port's own interface, with its children. Fields drop in order.
pub(crate) struct Parent {
    children: Arc<Children>,
    /// Frees the children that the stack has deleted.
    _cleanup: Worker,
    _shown: Attached,
    _interface: Interface,
}

impl Parent {
    #[doc(alias = "ipoib_add_port")]
    pub(crate) fn new(driver: &Driver, device: &Arc<Device>, port: &Port) -> Result<Self> {
        let mut cleanup = new_worker!(&OrderedQueue::new(c"ipoib_children")?, "ipoib::cleanup")?;
        let trigger = cleanup.trigger().clone();
        let children = pin_init!(Children {
            driver: driver.clone(),
            cleanup: trigger,
            list <- new_mutex!(Some(KVec::new()), "ipoib::children"),
        });
        let children = Arc::pin_init(children, GFP_KERNEL)?;
        let for_cleanup = children.clone();
        cleanup.start(move || while for_cleanup.remove_deleted().is_some() {})?;

        let config = InterfaceConfig {
            blank: Blank::new::<InfiniBand>(c"ib%d")?,
            device,
            port,
            kind: InterfaceKind::Parent(children.clone()),
            options: Options::default(),
        };
        let rtnl = Rtnl::lock();
        let interface = Interface::new(&rtnl, driver, config)?;
        let shown = sysfs::of_parent(&interface.settings, &children)
            .and_then(|files| interface.show(&rtnl, files))
            .and_then(|()| port.attach_netdev(&interface.shared().netdev));
        drop(rtnl);
        let shown = shown.inspect_err(|_| children.remove_all())?;
        Ok(Self {
            children,
            _cleanup: cleanup,
            _shown: shown,
            _interface: interface,
        })
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        self.children.remove_all();
    }
}

/// Whether an interface is a parent or a child.
#[doc(alias = "IPOIB_FLAG_SUBINTERFACE")]
pub(crate) enum InterfaceKind {
    Parent(Arc<Children>),
    Child {
        parent: Arc<Shared>,
        pkey: Pkey,
        cleanup: Trigger,
    },
}

impl InterfaceKind {
    /// Calls `action` under the lock of the list of children.
    pub(crate) fn for_each_child(&self, mut action: impl FnMut(&Shared)) {
        if let Self::Parent(children) = self {
            let list = children.list.lock();
            list.iter()
                .flatten()
                .for_each(|child| action(child.interface.shared()));
        }
    }
}

/// The partition that an administrator means, with or without the top bit.
pub(crate) fn partition(typed: u16) -> Result<Pkey, Refusal> {
    match Pkey(typed) {
        pkey if pkey.partition() != 0 => Ok(pkey.to_full_member()),
        _ => Err(Refusal::new(
            EINVAL,
            c"The P_Keys 0 and 0x8000 name no partition",
        )),
    }
}

struct Child {
    interface: Interface,
    /// Whether sysfs has made the child, and can delete it.
    #[doc(alias = "IPOIB_LEGACY_CHILD")]
    is_legacy: bool,
}

impl Child {
    fn is_deleted(&self, rtnl: &Rtnl) -> bool {
        self.interface.shared().netdev.registered(rtnl).is_none()
    }

    /// As in the C driver, the number must be typed with its top bit to match.
    fn is_named(&self, rtnl: &Rtnl, typed: u16) -> bool {
        self.is_legacy && self.interface.shared().pkey().0 == typed && !self.is_deleted(rtnl)
    }
}

/// A parent's children. Dropping one takes RTNL, so neither that nor `list` may be held then.
#[doc(alias = "child_intfs")]
#[pin_data]
pub(crate) struct Children {
    driver: Driver,
    cleanup: Trigger,
    /// `None` once the parent is leaving.
    #[pin]
    list: Mutex<Option<KVec<Child>>>,
}

impl Children {
    /// Makes `blank` a child of `parent`.
    pub(crate) fn add_by_netlink(
        &self,
        rtnl: &Rtnl,
        parent: &Arc<Shared>,
        blank: Blank,
        pkey: Pkey,
        options: Options,
    ) -> Result {
        self.add(rtnl, parent, blank, pkey, options, |_| Ok(()))
    }

    /// A child for which `finish` fails stays in the list.
    fn add(
        &self,
        rtnl: &Rtnl,
        parent: &Arc<Shared>,
        blank: Blank,
        pkey: Pkey,
        options: Options,
        finish: impl FnOnce(&mut Child) -> Result,
    ) -> Result {
        let mut children = self.list.lock();
        let children = (*children).as_mut().ok_or(ENODEV)?;
        children.reserve(1, GFP_KERNEL)?;
        let kind = InterfaceKind::Child {
            parent: parent.clone(),
            pkey,
            cleanup: self.cleanup.clone(),
        };
        let config = InterfaceConfig {
            blank,
            device: parent.device(),
            port: parent.port()?,
            kind,
            options,
        };
        let interface = Interface::new(rtnl, &self.driver, config)?;
        let mut child = Child {
            interface,
            is_legacy: false,
        };
        let outcome = finish(&mut child);
        let _ = children.push_within_capacity(child);
        outcome
    }

    /// Makes a child that is named after its parent and the number that was typed.
    #[doc(alias = "ipoib_vlan_add")]
    pub(crate) fn create(&self, parent: &Arc<Shared>, typed: u16) -> Result {
        let pkey = partition(typed).map_err(|refusal| refusal.error)?;
        let device = parent.netdev.lock_rtnl().ok_or(EPERM)?;
        let rtnl = device.rtnl();
        let is_duplicate = |child: &Child| child.is_named(rtnl, typed);
        if typed == parent.pkey().0 || self.list.lock().iter().flatten().any(is_duplicate) {
            return Err(ENOTUNIQ);
        }
        let stem = device.name().to_bytes();
        let suffix = kernel::str::CString::try_from_fmt(fmt!(".{typed:04x}"))?;
        let mut name = KVec::new();
        name.extend_from_slice(stem.get(..NAME_STEM).unwrap_or(stem), GFP_KERNEL)?;
        name.extend_from_slice(suffix.to_bytes_with_nul(), GFP_KERNEL)?;
        let blank =
            Blank::new::<InfiniBand>(CStr::from_bytes_with_nul(&name).map_err(|_| EINVAL)?)?;

        let mut unfinished = None;
        let outcome = self.add(rtnl, parent, blank, pkey, Options::default(), |child| {
            child.is_legacy = true;
            let interface = &child.interface;
            let files = sysfs::of_child(&interface.settings, parent);
            let shown = files.and_then(|files| interface.show(rtnl, files));
            shown.inspect_err(|_| unfinished = Some(interface.shared().clone()))
        });
        let is_it = |child: &Child| {
            unfinished
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(it, child.interface.shared()))
        };
        let unfinished = self.remove(is_it);
        drop(device);
        drop(unfinished);
        outcome
    }

    /// Deletes a child that [`Self::create`] has made.
    #[doc(alias = "ipoib_vlan_delete")]
    pub(crate) fn delete(&self, typed: u16) -> Result {
        let rtnl = Rtnl::lock();
        let child = self.remove(|child| child.is_named(&rtnl, typed));
        drop(rtnl);
        child.map(drop).ok_or(ENODEV)
    }

    fn remove_deleted(&self) -> Option<Child> {
        let rtnl = Rtnl::lock();
        self.remove(|child| child.is_deleted(&rtnl))
    }

    fn remove(&self, is_it: impl Fn(&Child) -> bool) -> Option<Child> {
        let mut children = self.list.lock();
        let children = (*children).as_mut()?;
        children.remove(children.iter().position(is_it)?).ok()
    }

    /// Deletes all children, and refuses more.
    fn remove_all(&self) {
        let children = self.list.lock().take();
        drop(children);
    }
}
