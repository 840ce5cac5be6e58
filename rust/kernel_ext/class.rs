// SPDX-License-Identifier: GPL-2.0

//! Device classes and their devices: `/sys/class`, uevents and the nodes in `/dev`.

use crate::{
    bindings, chrdev,
    device::as_raw,
    netns::Weak,
    sysfs::{Added, Directory},
};
use core::{mem, ptr};
use kernel::{error::to_result, prelude::*, str::CString, sync::Arc, types::Opaque};

/// A class. Its devices hold it, and dropping it sleeps.
pub struct Class {
    // Fields drop in order.
    _attributes: Added,
    raw: RawClass,
}

/// # Invariants
///
/// The class is registered, and frees itself. Each device of the class is an [`Inner`].
struct RawClass(*mut bindings::class);

// SAFETY: The driver core does its own locking.
unsafe impl Send for RawClass {}
// SAFETY: As above.
unsafe impl Sync for RawClass {}

impl Class {
    /// Creates `/sys/class/NAME`, with the files of `attributes`, or fails with `EEXIST`.
    pub fn new(name: &'static CStr, attributes: Directory) -> Result<Arc<Self>> {
        Self::register(name, attributes, false)
    }

    /// Creates one whose devices are seen only from their own network namespace. It has no files.
    pub fn per_namespace(name: &'static CStr) -> Result<Arc<Self>> {
        Self::register(name, crate::new_directory!(), true)
    }

    fn register(name: &'static CStr, attributes: Directory, is_tagged: bool) -> Result<Arc<Self>> {
        let mut class = bindings::class {
            name: name.as_char_ptr(),
            dev_uevent: Some(Inner::uevent),
            devnode: Some(Inner::devnode),
            class_release: Some(RawClass::release),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        };
        if is_tagged {
            class.ns_type = &raw const bindings::net_ns_type_operations;
            class.namespace = Some(Inner::namespace);
        }
        let class = KBox::into_raw(KBox::new(class, GFP_KERNEL)?);
        // SAFETY: The class stays until it is released, and what it points to is static.
        to_result(unsafe { bindings::class_register(class) }).inspect_err(|_| {
            // SAFETY: A class without groups that fails to register is not released.
            unsafe { RawClass::release(class) }
        })?;
        // INVARIANT: It was just registered.
        let raw = RawClass(class);
        let this = Self {
            // SAFETY: `raw` is dropped later.
            _attributes: unsafe { attributes.add_to_class(class) }?,
            raw,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

impl RawClass {
    /// # Safety
    ///
    /// `class` must be from [`KBox::into_raw`], and no longer in use.
    unsafe extern "C" fn release(class: *const bindings::class) {
        // SAFETY: By this function's contract.
        drop(unsafe { KBox::from_raw(class.cast_mut()) });
    }
}

impl Drop for RawClass {
    fn drop(&mut self) {
        // SAFETY: The class is registered, and its devices, which held it, are gone.
        unsafe { bindings::class_unregister(self.0) }
    }
}

/// A character device's node.
pub struct Node {
    /// Its number.
    pub number: chrdev::Number,
    /// Its path below `/dev`.
    pub path: CString,
    /// Whether every user may open it, and not only root.
    pub is_public: bool,
}

/// What a new [`Device`] is like.
pub struct Description<'a> {
    /// The name of its directory.
    pub name: &'a CStr,
    /// The device that it is a function of.
    pub parent: &'a kernel::device::Device,
    /// Its node, if it has one.
    pub node: Option<Node>,
    /// Whether its uevents carry its name, as `NAME`.
    pub announces_name: bool,
    /// What its directory holds beyond the usual.
    pub attributes: Directory,
}

/// `raw` comes first, so the pointer that a callback gets is one to the whole.
#[repr(C)]
struct Inner {
    raw: Opaque<bindings::device>,
    node: Option<Node>,
    announces_name: bool,
    namespace: Weak,
}

impl Inner {
    /// # Safety
    ///
    /// `device` must be a live `Inner`.
    unsafe extern "C" fn namespace(device: *const bindings::device) -> *const bindings::ns_common {
        // SAFETY: By this function's contract.
        unsafe { &*device.cast::<Self>() }.namespace.as_tag()
    }

    /// # Safety
    ///
    /// `device` must be a live `Inner`, and `event` an event that is being built.
    unsafe extern "C" fn uevent(
        device: *const bindings::device,
        event: *mut bindings::kobj_uevent_env,
    ) -> c_int {
        // SAFETY: By this function's contract.
        let this = unsafe { &*device.cast::<Self>() };
        if !this.announces_name {
            return 0;
        }
        // SAFETY: `event` is valid, and the format takes the C string that an added device has.
        unsafe { bindings::add_uevent_var(event, c"NAME=%s".as_char_ptr(), (*device).kobj.name) }
    }

    /// # Safety
    ///
    /// `device` must be a live `Inner`, and `mode` null or valid for writes.
    unsafe extern "C" fn devnode(
        device: *const bindings::device,
        mode: *mut bindings::umode_t,
    ) -> *mut c_char {
        // SAFETY: By this function's contract.
        let this = unsafe { &*device.cast::<Self>() };
        let Some(node) = &this.node else {
            return ptr::null_mut();
        };
        if node.is_public && !mode.is_null() {
            // SAFETY: By this function's contract.
            unsafe { *mode = 0o666 };
        }
        // SAFETY: The path is a C string. The caller frees the copy.
        unsafe { bindings::kstrdup(node.path.as_char_ptr(), kernel::bindings::GFP_KERNEL) }
    }

    /// # Safety
    ///
    /// `device` must be an `Inner` from [`KBox::into_raw`] that has lost its last reference.
    unsafe extern "C" fn release(device: *mut bindings::device) {
        // SAFETY: By this function's contract.
        drop(unsafe { KBox::from_raw(device.cast::<Self>()) });
    }
}

/// A device of a [`Class`]. Dropping it removes it, and waits for its attributes' closures.
///
/// # Invariants
///
/// `raw` is an initialised `Inner` of which we own a reference. It is in sysfs if `is_added`,
/// and has `attributes` only then.
pub struct Device {
    raw: *mut bindings::device,
    is_added: bool,
    attributes: Option<Added>,
    _class: Arc<Class>,
}

// SAFETY: Any thread may delete a device and put its reference.
unsafe impl Send for Device {}
// SAFETY: A shared reference can only send a uevent, which does its own locking.
unsafe impl Sync for Device {}

impl Device {
    /// Adds a device, and tells user space of it once all its attributes are there.
    pub fn new(class: &Arc<Class>, description: Description<'_>) -> Result<Self> {
        Self::unannounced(class, description, Weak::initial()).inspect(Self::announce)
    }

    /// Adds a device without a uevent. Only a [`Class::per_namespace`] heeds `namespace`.
    pub fn unannounced(
        class: &Arc<Class>,
        description: Description<'_>,
        namespace: Weak,
    ) -> Result<Self> {
        let number = description.node.as_ref().map(|node| node.number);
        let inner = Inner {
            raw: Opaque::zeroed(),
            node: description.node,
            announces_name: description.announces_name,
            namespace,
        };
        let raw = KBox::into_raw(KBox::new(inner, GFP_KERNEL)?).cast::<bindings::device>();
        // SAFETY: `raw` is a zeroed device that nothing else knows. The result holds the class,
        // and `device_add` takes a reference to the parent.
        unsafe {
            bindings::device_initialize(raw);
            (*raw).release = Some(Inner::release);
            (*raw).class = class.raw.0;
            (*raw).parent = as_raw(description.parent);
            (*raw).devt = number.map_or(0, chrdev::Number::as_raw);
            bindings::kext_dev_set_uevent_suppress(raw, true);
        }
        // INVARIANT: `raw` has just been initialised, which gives us a reference, and is not in
        // sysfs.
        let mut this = Self {
            raw,
            is_added: false,
            attributes: None,
            _class: class.clone(),
        };

        let name = description.name.as_char_ptr();
        // SAFETY: The device is initialised, and the format takes one C string.
        to_result(unsafe { bindings::dev_set_name(raw, c"%s".as_char_ptr(), name) })?;
        // SAFETY: The device is initialised and has a name.
        to_result(unsafe { bindings::device_add(raw) })?;
        this.is_added = true;
        // SAFETY: The device was added, and `drop` deletes it after the attributes.
        this.attributes = Some(unsafe { description.attributes.add_to_device(raw) }?);

        // SAFETY: The device is valid.
        unsafe { bindings::kext_dev_set_uevent_suppress(raw, false) };
        Ok(this)
    }

    /// Tells user space that it is there.
    pub fn announce(&self) {
        let action = bindings::kobject_action_KOBJ_ADD;
        // SAFETY: The device was added. A lost uevent is no reason to take it away again.
        unsafe { bindings::kobject_uevent(&raw mut (*self.raw).kobj, action) };
    }

    /// Removes it without a uevent, since another is about to take its place.
    pub fn remove_unannounced(self) {
        // SAFETY: The device is valid.
        unsafe { bindings::kext_dev_set_uevent_suppress(self.raw, true) };
    }

    /// Gives it another name, and tells user space.
    pub fn rename(&mut self, name: &CStr) -> Result {
        // SAFETY: The device was added, `name` is a C string, and no other rename is under way.
        to_result(unsafe { bindings::device_rename(self.raw, name.as_char_ptr()) })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.attributes = None;
        if self.is_added {
            // SAFETY: By the type invariant the device is in sysfs.
            unsafe { bindings::device_del(self.raw) };
        }
        // SAFETY: By the type invariant the reference is ours.
        unsafe { bindings::put_device(self.raw) };
    }
}
