// SPDX-License-Identifier: GPL-2.0

//! The MADs and timeouts that wait to be read from a file.

use core::mem;
use kernel::{
    fs::File,
    list::{impl_list_arc_safe, impl_list_item, List, ListArc, ListLinks},
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::{
        poll::{PollCondVarBox, PollTable},
        Arc, Mutex,
    },
};
use kernel_ext::chrdev::Readiness;
use rdma_uapi::user_mad::Header;

/// How much a file holds for a reader who falls behind.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Past this many messages, received ones are dropped. Past this many timeouts, which are
    /// never dropped, sends are refused.
    pub(crate) messages: usize,
    /// Past this many bytes, received messages are dropped.
    pub(crate) bytes: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        messages: 200_000,
        bytes: 256 << 20,
    };
}

/// A received message or, if its header has a status, the start of a send that timed out.
#[doc(alias = "ib_umad_packet")]
#[pin_data]
pub(crate) struct Packet {
    pub(crate) header: Header,
    pub(crate) bytes: KVVec<u8>,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Packet { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Packet { using ListLinks { self.links }; }
}

impl Packet {
    pub(crate) fn is_timeout(&self) -> bool {
        self.header.status != 0
    }
}

#[pin_data]
pub(crate) struct RecvQueue {
    limits: Limits,
    /// `None` once the file is cut off.
    #[pin]
    queue: Mutex<Option<Packets>>,
    changed: PollCondVarBox,
}

#[derive(Default)]
struct Packets {
    list: List<Packet>,
    messages: usize,
    timeouts: usize,
    bytes: usize,
}

impl Packets {
    fn count_in(&mut self, message: &Packet) {
        self.messages += 1;
        self.timeouts += usize::from(message.is_timeout());
        self.bytes += message.bytes.len();
    }

    fn pop(&mut self) -> Option<ListArc<Packet>> {
        let message = self.list.pop_front()?;
        self.messages -= 1;
        self.timeouts -= usize::from(message.is_timeout());
        self.bytes -= message.bytes.len();
        Some(message)
    }
}

impl RecvQueue {
    pub(crate) fn new(limits: Limits) -> Result<Arc<Self>> {
        let changed = PollCondVarBox::new(c"ib_umad::changed", static_lock_class!())?;
        let recv_queue = pin_init!(Self {
            limits,
            queue <- new_mutex!(Some(Packets::default()), "ib_umad::recv_queue"),
            changed,
        });
        Arc::pin_init(recv_queue, GFP_KERNEL)
    }

    /// Adds a message at the end, or fails with `ENOBUFS` past the limits.
    pub(crate) fn push(&self, header: Header, bytes: KVVec<u8>) -> Result {
        let message = try_pin_init!(Packet {
            header,
            bytes,
            links <- ListLinks::new(),
        });
        let message = ListArc::pin_init(message, GFP_KERNEL)?;
        let mut guard = self.queue.lock();
        let queue = (*guard).as_mut().ok_or(EIO)?;
        let is_full = queue.messages >= self.limits.messages || queue.bytes >= self.limits.bytes;
        if is_full && !message.is_timeout() {
            return Err(ENOBUFS);
        }
        queue.count_in(&message);
        queue.list.push_back(message);
        self.changed.notify_all();
        Ok(())
    }

    /// Whether one more send may start, which could end in a timeout.
    pub(crate) fn has_room_for_timeout(&self) -> bool {
        let queue = self.queue.lock();
        queue.as_ref().map_or(0, |queue| queue.timeouts) < self.limits.messages
    }

    /// Takes the oldest message. Fails with `EIO` once the file is cut off.
    pub(crate) fn pop(&self, may_wait: bool) -> Result<ListArc<Packet>> {
        let mut queue = self.queue.lock();
        loop {
            if let Some(message) = (*queue).as_mut().ok_or(EIO)?.pop() {
                return Ok(message);
            }
            if !may_wait {
                return Err(EAGAIN);
            }
            if self.changed.wait_interruptible(&mut queue) {
                return Err(ERESTARTSYS);
            }
        }
    }

    /// Makes a message that could not be delivered the oldest again.
    pub(crate) fn put_back(&self, message: ListArc<Packet>) {
        if let Some(queue) = &mut *self.queue.lock() {
            queue.count_in(&message);
            queue.list.push_front(message);
            self.changed.notify_all();
        }
    }

    pub(crate) fn poll(&self, file: &File, table: &PollTable<'_>) -> Readiness {
        table.register_wait(file, &self.changed);
        match &*self.queue.lock() {
            None => Readiness::ERROR,
            Some(queue) if queue.list.is_empty() => Readiness::WRITABLE,
            Some(_) => Readiness::WRITABLE | Readiness::READABLE,
        }
    }

    /// Drops the messages, refuses more, and wakes the readers.
    pub(crate) fn close(&self) {
        let unread = mem::take(&mut *self.queue.lock());
        self.changed.notify_all();
        drop(unread);
    }
}
