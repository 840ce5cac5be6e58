// SPDX-License-Identifier: GPL-2.0

//! The files from which a program reads events.

use super::Queue;
use crate::node::{Member, Membership, Node};
use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    prelude::*,
    sync::{poll::PollTable, Arc},
    uaccess::UserSliceWriter,
};
use kernel_ext::chrdev::{FileKind, NewFile, Operations, Readiness};
use rdma_uapi::user_verbs::AsyncEvent;

static FILES: FileKind<EventFile> = FileKind::new(c"[infinibandevent]");

struct EventFile {
    queue: Arc<Queue>,
    /// Only a completion channel has this. The other kind goes on waiting once its device has gone.
    channel: Option<Membership>,
}

impl Member for Queue {
    fn disconnect(&self) {
        self.close();
    }
}

/// Makes the file for a context's asynchronous events.
pub(crate) fn for_context(queue: &Arc<Queue>) -> Result<NewFile> {
    FILES.create(
        EventFile {
            queue: queue.clone(),
            channel: None,
        },
        &queue.signals,
    )
}

/// Makes a completion channel.
pub(crate) fn new_channel(node: &Arc<Node>) -> Result<NewFile> {
    let queue = Queue::new()?;
    let (signals, channel) = (queue.signals.clone(), Some(node.join(queue.clone())?));
    FILES.create(EventFile { queue, channel }, &signals)
}

/// The completion channel behind a descriptor of the caller's, or `EBADF`.
pub(crate) fn channel(descriptor: u32) -> Result<Arc<Queue>> {
    let queue = FILES.with(descriptor, |file| {
        file.channel.as_ref().map(|_| file.queue.clone())
    });
    queue?.ok_or(EBADF)
}

#[vtable]
impl Operations for EventFile {
    fn read(&self, file: &File, mut buffer: UserSliceWriter) -> Result<usize> {
        let len = match self.channel {
            Some(_) => size_of::<u64>(),
            None => size_of::<AsyncEvent>(),
        };
        if buffer.len() < len {
            return Err(EINVAL);
        }
        let event = self.queue.pop(file.flags() & O_NONBLOCK == 0)?;
        buffer.write_slice(&event.as_bytes()[..len]).map(|()| len)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> Readiness {
        self.queue.poll(file, table)
    }
}
