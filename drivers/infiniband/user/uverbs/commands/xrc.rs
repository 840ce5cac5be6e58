// SPDX-License-Identifier: GPL-2.0

//! The commands about XRC domains.

use crate::{call::Call, session::Session};
use kernel::prelude::*;
use kernel_ext::fs::Inode;
use rdma_uapi::user_verbs::{OpenXrcd, Word};

/// In place of a descriptor: the domain is not shared.
const NO_FILE: i32 = -1;

pub(super) fn open(session: &Session, cmd: OpenXrcd, call: Call<Word>) -> Result {
    let inode = (cmd.fd != NO_FILE).then(|| Inode::of(cmd.fd as u32));
    let value = session.open_xrcd(inode.transpose()?, cmd.oflags)?;
    call.answer(Word { value })
}

pub(super) fn close(session: &Session, handle: Word, _: Call<()>) -> Result {
    session.close_xrcd(handle.value)
}
