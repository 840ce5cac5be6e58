// SPDX-License-Identifier: GPL-2.0

//! The methods that destroy objects. They work after the device has gone too.
//!
//! libibverbs could fall back to commands, but its first try would change `errno`. Providers clean
//! up with these after a failure, whose cause the program has yet to read there.

use super::attributes::Attributes;
use crate::{file::Uverbs, session::Session};
use kernel::prelude::*;
use rdma_uapi::user_verbs::ioctl::attr::{DESTROY_HANDLE, DESTROY_RESP};
use zerocopy::Immutable;

pub(super) fn pd(file: &Uverbs, attributes: Attributes) -> Result {
    without_events(file, attributes, Session::dealloc_pd)
}

pub(super) fn ah(file: &Uverbs, attributes: Attributes) -> Result {
    without_events(file, attributes, Session::destroy_ah)
}

pub(super) fn mr(file: &Uverbs, attributes: Attributes) -> Result {
    without_events(file, attributes, Session::dereg_mr)
}

pub(super) fn mw(file: &Uverbs, attributes: Attributes) -> Result {
    without_events(file, attributes, Session::dealloc_mw)
}

pub(super) fn xrcd(file: &Uverbs, attributes: Attributes) -> Result {
    without_events(file, attributes, Session::close_xrcd)
}

pub(super) fn qp(file: &Uverbs, attributes: Attributes) -> Result {
    with_events(file, attributes, Session::destroy_qp)
}

pub(super) fn srq(file: &Uverbs, attributes: Attributes) -> Result {
    with_events(file, attributes, Session::destroy_srq)
}

pub(super) fn cq(file: &Uverbs, attributes: Attributes) -> Result {
    with_events(file, attributes, |session, handle| {
        let reported = session.destroy_cq(handle)?;
        Ok([reported.completions, reported.asynchronous])
    })
}

fn without_events(
    file: &Uverbs,
    attributes: Attributes,
    destroy: fn(&Session, u32) -> Result,
) -> Result {
    let [handle] = attributes.pick([DESTROY_HANDLE])?;
    destroy(file.session()?, handle.handle()?)
}

/// Answers with the numbers of the object's events that the program has read.
fn with_events<T: IntoBytes + Immutable>(
    file: &Uverbs,
    attributes: Attributes,
    destroy: fn(&Session, u32) -> Result<T>,
) -> Result {
    let [handle, response] = attributes.pick([DESTROY_HANDLE, DESTROY_RESP])?;
    let response = response.cleared_output(size_of::<T>())?;
    response.write(destroy(file.session()?, handle.handle()?)?.as_bytes())
}
