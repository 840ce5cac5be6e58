// SPDX-License-Identifier: GPL-2.0

//! An open `uverbsN`.

use crate::{commands, ioctl, node::Node, nodes, session::Session, write::Written};
use kernel::{
    fs::File,
    prelude::*,
    sync::{Arc, SetOnce},
    uaccess::UserSliceReader,
};
use kernel_ext::{
    chrdev::{Number, Operations},
    cred,
    mm::Window,
};
use rdma_uapi::user_verbs::ioctl::VERBS;

pub(crate) struct Uverbs {
    pub(crate) node: Arc<Node>,
    pub(crate) session: SetOnce<Session>,
}

impl Uverbs {
    /// Fails with `EINVAL` until the program has asked for a context.
    pub(crate) fn session(&self) -> Result<&Session> {
        self.session.as_ref().ok_or(EINVAL)
    }

    /// The same, and with `EIO` once the device has gone.
    pub(crate) fn live_session(&self) -> Result<&Session> {
        self.node.check_present()?;
        self.session()
    }
}

#[vtable]
impl Operations for Uverbs {
    fn open(number: Number, _file: &File) -> Result<Self> {
        let node = nodes::find(number)?;
        if !node.device.is_visible_to_caller() {
            return Err(EPERM);
        }
        Ok(Self {
            node,
            session: SetOnce::new(),
        })
    }

    fn write(&self, file: &File, buffer: UserSliceReader) -> Result<usize> {
        // A command names memory of the writer's, who could be a privileged program that has been
        // given this file as its standard error.
        if !cred::is_opener_of(file) {
            return Err(EACCES);
        }
        let len = buffer.len();
        commands::run(self, &Written::new(buffer)?).map(|()| len)
    }

    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        match command {
            VERBS => ioctl::run(self, argument),
            _ => Err(ENOTTY),
        }
    }

    fn mmap(&self, page: usize) -> Result<&Window> {
        self.session()?.context.mmap_entry(page)
    }
}
