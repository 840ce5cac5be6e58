// SPDX-License-Identifier: GPL-2.0

//! Keeping a loadable module apart from others.

use crate::bindings;
use core::{marker::PhantomData, ptr};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// Whether `/sys/module` lists `name`, as it does every loaded module.
pub fn is_loaded(this: &'static ThisModule, name: &CStr) -> bool {
    let this = this.as_ptr().cast::<bindings::module>();
    // SAFETY: Whatever uses this crate is loadable as well, so `this` is a running module. The
    // loader has put it in the set of modules, which is never freed.
    let found = unsafe { bindings::kset_find_obj((*this).mkobj.kobj.kset, name.as_char_ptr()) };
    // SAFETY: It is null, or a reference that is ours.
    unsafe { bindings::kobject_put(found) };
    !found.is_null()
}

/// Decides which modules may load.
pub trait Policy: 'static {
    /// Called before the module's own code runs. An error is what `insmod` gets. May sleep.
    fn admit(name: &CStr) -> Result;
}

/// Applies a [`Policy`] until it is dropped, which sleeps.
///
/// # Invariants
///
/// `notifier` is registered.
pub struct Gate<T: Policy> {
    notifier: Pin<KBox<Opaque<bindings::notifier_block>>>,
    _policy: PhantomData<fn() -> T>,
}

// SAFETY: A notifier may be unregistered from any thread.
unsafe impl<T: Policy> Send for Gate<T> {}
// SAFETY: It has no methods.
unsafe impl<T: Policy> Sync for Gate<T> {}

impl<T: Policy> Gate<T> {
    /// Starts asking `T` about each module that comes.
    pub fn new() -> Result<Self> {
        let notifier = bindings::notifier_block {
            notifier_call: Some(Self::notify),
            next: ptr::null_mut(),
            // First, so that nobody has work to undo.
            priority: c_int::MAX,
        };
        let notifier = KBox::pin(Opaque::new(notifier), GFP_KERNEL)?;
        // SAFETY: It stays in place until `drop` unregisters it.
        to_result(unsafe { bindings::register_module_notifier(notifier.get()) })?;
        // INVARIANT: The notifier has just been registered.
        Ok(Self {
            notifier,
            _policy: PhantomData,
        })
    }

    /// # Safety
    ///
    /// Only the module loader may call it.
    unsafe extern "C" fn notify(
        _notifier: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        if state != bindings::module_state_MODULE_STATE_COMING as c_ulong {
            return bindings::NOTIFY_DONE as c_int;
        }
        let module = module.cast::<bindings::module>();
        // SAFETY: The loader passes a valid module, whose name is a C string that stays as it is.
        let name = unsafe { CStr::from_char_ptr((&raw const (*module).name).cast()) };
        match T::admit(name) {
            Ok(()) => bindings::NOTIFY_DONE as c_int,
            // As `notifier_from_errno` encodes it.
            Err(error) => {
                let code = bindings::NOTIFY_OK as c_int - error.to_errno();
                bindings::NOTIFY_STOP_MASK as c_int | code
            }
        }
    }
}

impl<T: Policy> Drop for Gate<T> {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant. This waits for calls that are running.
        unsafe { bindings::unregister_module_notifier(self.notifier.get()) };
    }
}
