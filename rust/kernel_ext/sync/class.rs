// SPDX-License-Identifier: GPL-2.0

//! Lock classes for generic code.

/// Creates a lock, such as a `Mutex`, in code that other modules instantiate.
///
/// With `new_mutex!` and its like, each of those modules would give the one class its own copy of
/// the name. Lockdep refuses a second copy, and keeps the first after its module has gone.
#[macro_export]
macro_rules! new_generic_lock {
    ($lock:ident, $inner:expr, $name:literal $(,)?) => {{
        // Being neither generic nor inlined, this stays in the module that holds the class.
        #[inline(never)]
        fn name() -> &'static ::core::ffi::CStr {
            $name
        }
        $lock::new($inner, name(), ::kernel::static_lock_class!())
    }};
}
