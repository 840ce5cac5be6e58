// SPDX-License-Identifier: GPL-2.0

//! The kernel's end of a netlink protocol, in every network namespace.

use crate::{bindings, net::ip::Namespace, netns::Weak};
use core::{
    marker::PhantomData,
    mem,
    ptr::{self, NonNull},
    slice,
};
use kernel::{
    error::{from_result, to_result},
    module::this_module,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Release},
    types::Opaque,
};

mod message;

pub use message::{Notice, Request, Writer};

/// The longest message that can be sent to a group.
const MAX_NOTICE_LEN: usize = 256;

/// A netlink protocol.
#[vtable]
pub trait Protocol: 'static {
    /// Its number.
    const UNIT: u32;

    /// Whether the calling process may join `group` in `namespace`.
    fn may_join(namespace: &Weak, group: u32) -> bool;

    /// Whether messages of type `kind` can ask for a dump. Others that do are `EINVAL`.
    fn can_dump(kind: u16) -> bool;

    /// Writes the answers to `request`, if it has any. It may itself be a reply. May sleep.
    ///
    /// A dump that fails with `EMSGSIZE` is asked again, with the `cursor` that it has left. That
    /// starts at zero.
    fn answer(request: &Request<'_>, cursor: &mut u64, out: &mut Writer<'_>) -> Result;
}

/// Says where in a namespace the socket is.
///
/// It is static, since the callbacks for a namespace are given nothing else to find it by.
///
/// # Invariants
///
/// `id` belongs to the [`Registration`] that has set `is_taken`.
struct Slot {
    id: Opaque<c_uint>,
    is_taken: Atomic<bool>,
}

// SAFETY: `id` is written once for each registration, before any callback reads it.
unsafe impl Sync for Slot {}

static SLOT: Slot = Slot {
    id: Opaque::new(0),
    is_taken: Atomic::new(false),
};

/// Serves a [`Protocol`]. A program's socket keeps the protocol's module loaded.
pub struct Registration<P: Protocol> {
    raw: Pin<KBox<Opaque<bindings::pernet_operations>>>,
    _protocol: PhantomData<fn() -> P>,
}

// SAFETY: Any thread may unregister it.
unsafe impl<P: Protocol> Send for Registration<P> {}
// SAFETY: It has no methods.
unsafe impl<P: Protocol> Sync for Registration<P> {}

impl<P: Protocol> Registration<P> {
    /// Opens the sockets, or fails with `EBUSY` while another protocol is served.
    pub fn new() -> Result<Self> {
        let operations = bindings::pernet_operations {
            init: Some(Self::open),
            exit: Some(Self::close),
            id: SLOT.id.get(),
            size: size_of::<*mut bindings::sock>(),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        };
        let raw = KBox::pin(Opaque::new(operations), GFP_KERNEL)?;
        if SLOT.is_taken.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: `raw` stays in place until `drop` unregisters it, and the slot is ours.
        to_result(unsafe { bindings::register_pernet_subsys(raw.get()) })
            .inspect_err(|_| SLOT.is_taken.store(false, Release))?;
        Ok(Self {
            raw,
            _protocol: PhantomData,
        })
    }

    /// Whether anyone in `namespace` has joined `group`.
    pub fn has_listeners(&self, namespace: &Namespace, group: u32) -> bool {
        // SAFETY: `self` and `namespace` keep the socket open.
        unsafe { bindings::netlink_has_listeners(*Self::socket_of(namespace.0), group) != 0 }
    }

    /// Sends `notice` with what `fill` adds, or fails with `ESRCH` if nobody has taken it. Sleeps.
    pub fn multicast(
        &self,
        namespace: &Namespace,
        notice: Notice,
        fill: impl FnOnce(&mut Writer<'_>) -> Result,
    ) -> Result {
        let mut room = [0; MAX_NOTICE_LEN];
        let mut out = Writer::of_notice(&mut room, &notice);
        out.message(fill)?;
        let message = out.written();
        // SAFETY: `self` and `namespace` keep the socket open, and the message is copied.
        to_result(unsafe {
            let socket = *Self::socket_of(namespace.0);
            bindings::kext_nlmsg_multicast(socket, notice.group, message.as_ptr(), message.len())
        })
    }

    fn module() -> *mut bindings::module {
        this_module::<P::OwnerModule>().as_ptr().cast()
    }

    /// # Safety
    ///
    /// `net` must be valid, and the protocol registered or on its way in or out.
    unsafe fn socket_of(net: *mut bindings::net) -> *mut *mut bindings::sock {
        // SAFETY: The slot has its id, under which the namespace has room for a pointer.
        unsafe { bindings::kext_net_generic(net, *SLOT.id.get()) }.cast()
    }

    /// # Safety
    ///
    /// The caller must be setting `net` up for this registration.
    unsafe extern "C" fn open(net: *mut bindings::net) -> c_int {
        let mut config = bindings::netlink_kernel_cfg {
            flags: bindings::NL_CFG_F_NONROOT_RECV,
            input: Some(Self::input),
            bind: Some(Self::join),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        };
        // SAFETY: The namespace is valid, and `config` is copied.
        let socket = unsafe {
            bindings::__netlink_kernel_create(net, P::UNIT as c_int, Self::module(), &mut config)
        };
        if socket.is_null() {
            return ENOMEM.to_errno();
        }
        // SAFETY: By this function's contract.
        unsafe { *Self::socket_of(net) = socket };
        0
    }

    /// # Safety
    ///
    /// The caller must be tearing `net` down, and [`Self::open`] must have succeeded.
    unsafe extern "C" fn close(net: *mut bindings::net) {
        // SAFETY: By this function's contract the socket is there.
        unsafe { bindings::netlink_kernel_release(*Self::socket_of(net)) }
    }

    /// # Safety
    ///
    /// `net` must be that of a socket.
    unsafe extern "C" fn join(net: *mut bindings::net, group: c_int) -> c_int {
        // SAFETY: The socket holds the namespace.
        match P::may_join(&unsafe { Weak::from_raw(net) }, group as u32) {
            true => 0,
            false => EPERM.to_errno(),
        }
    }

    /// Stands in for `netlink_rcv_skb`, which would withhold replies.
    ///
    /// # Safety
    ///
    /// `skb` must have been sent to the socket.
    unsafe extern "C" fn input(skb: *mut bindings::sk_buff) {
        // SAFETY: By this function's contract `skb` is ours. The helper has checked each message,
        // whose bytes stay as long as `skb`. The C struct is valid when zeroed.
        unsafe {
            while let Some(header) = NonNull::new(bindings::kext_nlmsg_pull(skb)) {
                let header = header.as_ptr();
                let mut details: bindings::netlink_ext_ack = mem::zeroed();
                let status = match u32::from((*header).nlmsg_type) {
                    ..bindings::NLMSG_MIN_TYPE => 0,
                    _ => from_result(|| Self::receive(skb, header, &mut details)),
                };
                let wants_ack = u32::from((*header).nlmsg_flags) & bindings::NLM_F_ACK != 0;
                // A dump that has started says `EINTR`, and ends with a message of its own.
                if status != EINTR.to_errno() && (wants_ack || status != 0) {
                    bindings::netlink_ack(skb, header, status, &details);
                }
            }
        }
    }

    /// # Safety
    ///
    /// `header` must start a message of `skb` whose length has been checked, for all of `'a`.
    /// `skb` must have been sent to the socket.
    unsafe fn request<'a>(
        skb: *mut bindings::sk_buff,
        header: *const bindings::nlmsghdr,
    ) -> Result<Request<'a>> {
        // SAFETY: By this function's contract. The sender's socket holds the namespace.
        unsafe {
            Request::new(
                slice::from_raw_parts(header.cast(), (*header).nlmsg_len as usize),
                bindings::kext_netlink_sender(skb),
                Weak::from_raw(bindings::kext_netlink_net(skb)),
                bindings::netlink_capable(skb, bindings::CAP_NET_ADMIN as c_int),
            )
        }
    }

    /// Appends the answers to `skb`, and returns their length.
    ///
    /// # Safety
    ///
    /// `skb` must be linear, and the caller's alone.
    unsafe fn fill(
        skb: *mut bindings::sk_buff,
        request: &Request<'_>,
        cursor: &mut u64,
    ) -> Result<usize> {
        let mut len = 0;
        // SAFETY: The room is ours by this function's contract, and the helper initialises it.
        let room =
            unsafe { slice::from_raw_parts_mut(bindings::kext_skb_clear_tail(skb, &mut len), len) };
        let mut out = Writer::new(room, request);
        let outcome = P::answer(request, cursor, &mut out);
        let written = out.written().len();
        // SAFETY: That is within the room.
        unsafe { bindings::skb_put(skb, written as c_uint) };
        outcome.map(|()| written)
    }

    /// # Safety
    ///
    /// As for [`Self::request`].
    unsafe fn receive(
        skb: *mut bindings::sk_buff,
        header: *mut bindings::nlmsghdr,
        details: &mut bindings::netlink_ext_ack,
    ) -> Result<c_int> {
        // SAFETY: By this function's contract.
        let request = unsafe { Self::request(skb, header) }?;
        if request.is_dump() {
            if !P::can_dump(request.kind()) {
                return Err(EINVAL);
            }
            let mut control = bindings::netlink_dump_control {
                dump: Some(Self::dump),
                module: Self::module(),
                // SAFETY: The C struct is valid when zeroed.
                ..unsafe { mem::zeroed() }
            };
            // SAFETY: `header` is a message of `skb`, and `control` is copied.
            return Ok(unsafe { bindings::kext_netlink_dump_start(skb, header, &mut control) });
        }
        // SAFETY: The helper has no preconditions.
        let reply = NonNull::new(unsafe { bindings::kext_nlmsg_new() });
        let reply = reply.ok_or(ENOMEM)?.as_ptr();
        // SAFETY: `reply` is new, and is either sent or freed.
        unsafe {
            match Self::fill(reply, &request, &mut 0) {
                Ok(1..) => Ok(bindings::kext_nlmsg_reply(skb, reply)),
                outcome => {
                    bindings::consume_skb(reply);
                    details._msg = request.reason().map_or(ptr::null(), CStr::as_char_ptr);
                    outcome.map(|_| 0)
                }
            }
        }
    }

    /// # Safety
    ///
    /// Only netlink may call it, for a dump that [`Self::receive`] has started.
    unsafe extern "C" fn dump(
        skb: *mut bindings::sk_buff,
        callback: *mut bindings::netlink_callback,
    ) -> c_int {
        // SAFETY: The callback holds the request. Its arguments are ours, start at zero, and are
        // more than a cursor. `skb` is new.
        from_result(|| unsafe {
            let request = Self::request((*callback).skb, (*callback).nlh)?;
            let cursor = (&raw mut (*callback).__bindgen_anon_1).cast::<u64>();
            Self::fill(skb, &request, &mut *cursor).map(|_| 0)
        })
    }
}

impl<P: Protocol> Drop for Registration<P> {
    fn drop(&mut self) {
        // SAFETY: `new` registered it.
        unsafe { bindings::unregister_pernet_subsys(self.raw.get()) };
        SLOT.is_taken.store(false, Release);
    }
}
