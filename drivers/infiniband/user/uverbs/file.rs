// SPDX-License-Identifier: GPL-2.0

//! An open `uverbsN`.

use crate::{call::Frame, commands, node::Node, nodes, session::Session};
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

/// It has no `ioctl`, and the `ENOTTY` is what tells libibverbs to write instead.
pub(crate) struct Uverbs {
    pub(crate) node: Arc<Node>,
    pub(crate) session: SetOnce<Session>,
}

impl Uverbs {
    /// Fails with `EINVAL` until the program has asked for a context.
    pub(crate) fn session(&self) -> Result<&Session> {
        self.session.as_ref().ok_or(EINVAL)
    }
}

#[vtable]
impl Operations for Uverbs {
    fn open(number: Number, _file: &File) -> Result<Self> {
        Ok(Self {
            node: nodes::find(number)?,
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
        commands::run(self, Frame::new(buffer)?).map(|()| len)
    }

    fn mmap(&self, page: usize) -> Result<&Window> {
        self.session()?.context.window(page)
    }
}
