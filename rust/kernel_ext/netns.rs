// SPDX-License-Identifier: GPL-2.0

//! Naming a network namespace without keeping it in being, and hearing of those that come and go.

use crate::{bindings, cred::Capability, net::ip::Namespace};
use core::{marker::PhantomData, mem};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    types::Opaque,
};

impl Namespace {
    /// The one that the caller's file descriptor `fd` stands for.
    pub fn from_fd(fd: u32) -> Result<Self> {
        // SAFETY: It takes any number. INVARIANT: It returns a reference.
        from_err_ptr(unsafe { bindings::kext_get_net_ns_by_fd(fd as c_int) }).map(Self)
    }

    /// Whether the caller has `capability` in the user namespace that owns it.
    pub fn grants_caller(&self, capability: Capability) -> bool {
        // SAFETY: The namespace is valid, and holds its user namespace.
        unsafe { bindings::ns_capable((*self.0).user_ns, capability as c_int) }
    }
}

/// Names a namespace, which may end meanwhile. Any context.
///
/// # Invariants
///
/// We own a passive reference to the namespace, which keeps its memory.
#[derive(PartialEq, Eq)]
pub struct Weak(*mut bindings::net);

// SAFETY: Any thread may put a passive reference.
unsafe impl Send for Weak {}
// SAFETY: The methods touch only reference counts.
unsafe impl Sync for Weak {}

impl Weak {
    /// # Safety
    ///
    /// `net` must not have been freed.
    pub(crate) unsafe fn from_raw(net: *mut bindings::net) -> Self {
        // SAFETY: By this function's contract.
        unsafe { bindings::kext_net_passive_inc(net) };
        // INVARIANT: The reference was just taken.
        Self(net)
    }

    /// The one that the system has started with.
    pub fn initial() -> Self {
        // SAFETY: It is static.
        unsafe { Self::from_raw(&raw mut bindings::init_net) }
    }

    /// Names `namespace`.
    pub fn of(namespace: &Namespace) -> Self {
        // SAFETY: It is valid while it is borrowed.
        unsafe { Self::from_raw(namespace.0) }
    }

    /// Whether it is the one that the system has started with.
    pub fn is_initial(&self) -> bool {
        self.0 == &raw mut bindings::init_net
    }

    /// Whether the calling process is in it.
    pub fn is_callers(&self) -> bool {
        // SAFETY: The helper only compares the pointer.
        unsafe { bindings::kext_net_is_current(self.0) }
    }

    /// The namespace, unless it has begun to end.
    pub fn upgrade(&self) -> Option<Namespace> {
        // SAFETY: By the type invariant its count can be read.
        let net = unsafe { bindings::kext_maybe_get_net(self.0) };
        // INVARIANT: Unless it is null, we were given a reference.
        (!net.is_null()).then(|| Namespace(net))
    }

    /// What sysfs knows it by, which is valid as long as `self`.
    pub(crate) fn as_tag(&self) -> *const bindings::ns_common {
        // SAFETY: By the type invariant the memory is there.
        unsafe { &raw const (*self.0).ns }
    }
}

impl Clone for Weak {
    fn clone(&self) -> Self {
        // SAFETY: By the type invariant.
        unsafe { Self::from_raw(self.0) }
    }
}

impl Drop for Weak {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the reference is ours.
        unsafe { bindings::kext_net_passive_dec(self.0) }
    }
}

/// Hears of namespaces. Its functions may sleep, but no lock that they take may be held while a
/// notifier of network devices is registered or unregistered.
pub trait Watcher: 'static {
    /// `namespace` is being made, or was there before the [`Watch`].
    fn on_begin(namespace: &Weak);

    /// `namespace` is ending and still has its interfaces, or else the [`Watch`] is being dropped.
    fn on_end(namespace: &Weak);
}

/// Keeps a [`Watcher`] informed. Creating and dropping it sleep.
///
/// # Invariants
///
/// `raw` is registered.
pub struct Watch<T: Watcher> {
    raw: Pin<KBox<Opaque<bindings::pernet_operations>>>,
    _watcher: PhantomData<fn() -> T>,
}

// SAFETY: Any thread may unregister it.
unsafe impl<T: Watcher> Send for Watch<T> {}
// SAFETY: It has no methods.
unsafe impl<T: Watcher> Sync for Watch<T> {}

impl<T: Watcher> Watch<T> {
    /// Starts watching.
    pub fn new() -> Result<Self> {
        let operations = bindings::pernet_operations {
            init: Some(Self::begin),
            exit: Some(Self::end),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        };
        let raw = KBox::pin(Opaque::new(operations), GFP_KERNEL)?;
        // SAFETY: `raw` stays in place until `drop` unregisters it.
        to_result(unsafe { bindings::register_pernet_device(raw.get()) })?;
        // INVARIANT: `raw` has just been registered.
        Ok(Self {
            raw,
            _watcher: PhantomData,
        })
    }

    /// # Safety
    ///
    /// The caller must be setting `net` up.
    unsafe extern "C" fn begin(net: *mut bindings::net) -> c_int {
        // SAFETY: By this function's contract.
        T::on_begin(&unsafe { Weak::from_raw(net) });
        0
    }

    /// # Safety
    ///
    /// The caller must be tearing `net` down.
    unsafe extern "C" fn end(net: *mut bindings::net) {
        // SAFETY: By this function's contract.
        T::on_end(&unsafe { Weak::from_raw(net) });
    }
}

impl<T: Watcher> Drop for Watch<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. This waits for calls that are running.
        unsafe { bindings::unregister_pernet_device(self.raw.get()) };
    }
}
