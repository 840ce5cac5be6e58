// SPDX-License-Identifier: GPL-2.0

//! Module parameters that the kernel's own code parses and shows.
//!
//! Those of the `kernel` crate are not in sysfs, cannot be given twice, and include no arrays.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use core::ptr;
use kernel::{
    bindings,
    module_param::KernelParam,
    prelude::*,
    str::as_char_ptr_in_const_context,
    sync::atomic::{Atomic, Relaxed},
};

/// Declares a static for each parameter, with its type, default, mode in sysfs and description.
///
/// ```ignore
/// kernel_ext::module_params! {
///     module: "example",
///     depth: Int = 128, 0o444, "Number of entries in the queue";
///     types: IntArray<2> = [0, 0], 0o444, "Type of each port";
/// }
/// ```
#[macro_export]
// A parameter belongs to the module of the crate that declares it.
#[allow(clippy::crate_in_macro_def)]
macro_rules! module_params {
    (
        module: $module:literal,
        $($name:ident: $type:ident $(<$len:literal>)? = $default:expr, $mode:literal, $about:expr;)*
    ) => {$(
        #[doc = $about]
        #[allow(non_upper_case_globals)]
        pub(crate) static $name: $crate::module::param::$type $(<$len>)? =
            // SAFETY: The pointer is to the static that the result initialises.
            unsafe { $crate::module::param::$type::new($default, &raw const $name) };

        #[cfg(MODULE)]
        $crate::module_params!(@publish "", $name, $type $(<$len>)?, $mode, $about);
        #[cfg(not(MODULE))]
        $crate::module_params!(
            @publish concat!($module, "."), $name, $type $(<$len>)?, $mode, $about
        );
    )*};

    (@publish $prefix:expr, $name:ident, $type:ty, $mode:literal, $about:expr) => {
        const _: () = {
            use $crate::module::param::*;

            #[link_section = "__param"]
            #[used(compiler)]
            static ENTRY: ::kernel::module_param::KernelParam = entry(
                &$name,
                ::kernel::module::this_module::<crate::LocalModule>(),
                ::kernel::c_str!(concat!($prefix, stringify!($name))),
                $mode,
            );

            const INFO: &[&str] = &[
                concat!($prefix, "parm=", stringify!($name), ":", $about, "\0"),
                concat!($prefix, "parmtype=", stringify!($name), ":"),
                <$type as Param>::TYPE,
                "\0",
            ];

            #[link_section = ".modinfo"]
            #[used(compiler)]
            static MODINFO: [u8; joined_len(INFO)] = join(INFO);
        };
    };
}

/// What the kernel's parser works on.
///
/// # Safety
///
/// [`Self::OPS`] must be sound to call at any time with a pointer to a static `Self`.
pub unsafe trait Param: Sync {
    /// How `modinfo` names the type.
    const TYPE: &'static str;
    /// The kernel's functions that set and show it.
    const OPS: *const bindings::kernel_param_ops;
}

macro_rules! scalar {
    ($name:ident($value:ty), $type:literal, $ops:ident) => {
        #[doc = concat!("A parameter of C's type `", $type, "`.")]
        #[repr(transparent)]
        pub struct $name(Atomic<$value>);

        impl $name {
            /// # Safety
            ///
            /// The result must initialise the static that `_this` points to.
            #[doc(hidden)]
            pub const unsafe fn new(default: $value, _this: *const Self) -> Self {
                Self(Atomic::new(default))
            }

            /// What was given last, or the default.
            pub fn value(&self) -> $value {
                self.0.load(Relaxed)
            }

            /// Changes it, as a write to its file does.
            pub fn set(&self, value: $value) {
                self.0.store(value, Relaxed);
            }
        }

        // SAFETY: The functions load and store one aligned value of this type.
        unsafe impl Param for $name {
            const TYPE: &'static str = $type;
            const OPS: *const bindings::kernel_param_ops = &raw const bindings::$ops;
        }
    };
}

scalar!(Int(i32), "int", param_ops_int);
scalar!(UInt(u32), "uint", param_ops_uint);
scalar!(Bool(bool), "bool", param_ops_bool);

/// A parameter of up to `N` integers, separated by commas.
///
/// # Invariants
///
/// `raw` describes `given` and `values`, and never changes.
#[repr(C)]
pub struct IntArray<const N: usize> {
    raw: bindings::kparam_array,
    given: Atomic<u32>,
    values: [Atomic<i32>; N],
}

// SAFETY: By the type invariant only the atomic fields change.
unsafe impl<const N: usize> Sync for IntArray<N> {}

impl<const N: usize> IntArray<N> {
    /// # Safety
    ///
    /// The result must initialise the static that `this` points to.
    #[doc(hidden)]
    pub const unsafe fn new(defaults: [i32; N], this: *const Self) -> Self {
        let mut values = [const { Atomic::new(0) }; N];
        let mut index = 0;
        while index < N {
            values[index] = Atomic::new(defaults[index]);
            index += 1;
        }
        // SAFETY: `this` points to a `Self`.
        let (num, elem) = unsafe { (&raw const (*this).given, &raw const (*this).values) };
        // INVARIANT: By the caller's promise the pointers are to this value's fields.
        Self {
            raw: bindings::kparam_array {
                max: N as c_uint,
                elemsize: size_of::<i32>() as c_uint,
                num: num.cast_mut().cast(),
                ops: Int::OPS,
                elem: elem.cast_mut().cast(),
            },
            given: Atomic::new(0),
            values,
        }
    }

    /// What was given, and the defaults of the rest.
    pub fn value(&self) -> [i32; N] {
        self.values.each_ref().map(|value| value.load(Relaxed))
    }

    /// How many were given.
    pub fn given(&self) -> usize {
        self.given.load(Relaxed) as usize
    }
}

// SAFETY: It starts with a `kparam_array`, whose pointers are valid by the type invariant.
unsafe impl<const N: usize> Param for IntArray<N> {
    const TYPE: &'static str = "array of int";
    const OPS: *const bindings::kernel_param_ops = &raw const bindings::param_array_ops;
}

#[doc(hidden)]
pub const fn entry<P: Param>(
    param: &'static P,
    module: &'static ThisModule,
    name: &'static CStr,
    mode: u16,
) -> KernelParam {
    KernelParam::new(bindings::kernel_param {
        name: as_char_ptr_in_const_context(name),
        mod_: module.as_ptr(),
        ops: P::OPS,
        perm: mode,
        level: -1,
        flags: 0,
        __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
            arg: ptr::from_ref(param).cast_mut().cast(),
        },
    })
}

#[doc(hidden)]
pub const fn joined_len(parts: &[&str]) -> usize {
    match parts {
        [] => 0,
        [first, rest @ ..] => first.len() + joined_len(rest),
    }
}

#[doc(hidden)]
pub const fn join<const N: usize>(mut parts: &[&str]) -> [u8; N] {
    let mut joined = [0; N];
    let mut end = 0;
    while let [first, rest @ ..] = parts {
        let mut bytes = first.as_bytes();
        while let [byte, more @ ..] = bytes {
            joined[end] = *byte;
            (bytes, end) = (more, end + 1);
        }
        parts = rest;
    }
    joined
}
