// SPDX-License-Identifier: GPL-2.0

//! Which function decodes each command.

use crate::{
    call::{Call, Frame, Plain, Sizes},
    file::Uverbs,
    session::Session,
};
use core::mem::offset_of;
use kernel::prelude::*;
use rdma_uapi::user_verbs::{command::*, *};

mod cq;
mod device;
mod memory;
pub(crate) mod qp;
mod srq;
mod xrc;

type Handler<R, A> = fn(&Session, R, Call<A>) -> Result;

struct Dispatch<'a> {
    file: &'a Uverbs,
    frame: &'a dyn Frame,
}

impl Dispatch<'_> {
    /// Runs a command that has the whole of its handler's request and response.
    fn whole<R: Plain, A: Plain>(self, handler: Handler<R, A>) -> Result {
        self.part(Sizes::of::<R, A>(), handler)
    }

    /// Runs one that need only have their starts. Each has its own stack frame.
    #[inline(never)]
    fn part<R: Plain, A: Plain>(self, sizes: Sizes, handler: Handler<R, A>) -> Result {
        let (request, call) = Call::read(self.frame, sizes)?;
        handler(self.file.session()?, request, call)
    }
}

/// Fails with `EOPNOTSUPP` for a command that no provider of these cards needs.
pub(crate) fn run(file: &Uverbs, frame: &dyn Frame) -> Result {
    const PLAIN: bool = false;
    const LONG: bool = true;
    let command = (frame.command().number, frame.command().is_extended);
    let it = Dispatch { file, frame };

    // A program can clean up after its device has gone, and do nothing else.
    match command {
        (DEALLOC_PD, PLAIN) => return it.whole(memory::dealloc_pd),
        (DEREG_MR, PLAIN) => return it.whole(memory::dereg_mr),
        (DEALLOC_MW, PLAIN) => return it.whole(memory::dealloc_mw),
        (DESTROY_AH, PLAIN) => return it.whole(memory::destroy_ah),
        (DESTROY_CQ, PLAIN) => return it.whole(cq::destroy),
        (DESTROY_SRQ, PLAIN) => return it.whole(srq::destroy),
        (DESTROY_QP, PLAIN) => return it.whole(qp::destroy),
        (CLOSE_XRCD, PLAIN) => return it.whole(xrc::close),
        _ => file.node.check_present()?,
    }
    match command {
        (GET_CONTEXT, PLAIN) => device::get_context(
            file,
            Call::read::<()>(frame, Sizes::of::<(), NewContext>())?.1,
        ),
        (QUERY_DEVICE, PLAIN) => it.part(Sizes::of::<(), DeviceInfo>(), device::query),
        (QUERY_DEVICE, LONG) => it.part(
            Sizes::of::<QueryDevice, (DeviceInfo, Extension)>(),
            device::query,
        ),
        (QUERY_PORT, PLAIN) => it.whole(device::query_port),
        (ALLOC_PD, PLAIN) => it.whole(memory::alloc_pd),
        (REG_MR, PLAIN) => it.whole(memory::reg_mr),
        (REREG_MR, PLAIN) => it.whole(memory::rereg_mr),
        (ALLOC_MW, PLAIN) => it.whole(memory::alloc_mw),
        (CREATE_AH, PLAIN) => it.whole(memory::create_ah),
        (CREATE_COMP_CHANNEL, PLAIN) => it.whole(cq::create_channel),
        (CREATE_CQ, PLAIN) => it.part(Sizes::of::<CreateCq, CqSize>(), cq::create),
        (CREATE_CQ, LONG) => it.whole(cq::create),
        (RESIZE_CQ, PLAIN) => it.whole(cq::resize),
        (MODIFY_CQ, LONG) => it.whole(cq::modify),
        (CREATE_SRQ, PLAIN) => it.whole(srq::create),
        (CREATE_XSRQ, PLAIN) => it.whole(srq::create_of_any_type),
        (MODIFY_SRQ, PLAIN) => it.whole(srq::modify),
        (QUERY_SRQ, PLAIN) => it.whole(srq::query),
        (CREATE_QP, PLAIN) => it.part(Sizes::of::<CreateQp, NewQp>(), qp::create),
        (CREATE_QP, LONG) => {
            let request = offset_of!(ExtendedCreateQp, create_flags);
            it.part(
                Sizes {
                    request,
                    response: size_of::<ExtendedNewQp>(),
                },
                qp::create,
            )
        }
        (MODIFY_QP, PLAIN) => it.part(Sizes::of::<ModifyQp, ()>(), qp::modify),
        (MODIFY_QP, LONG) => it.part(Sizes::of::<ModifyQp, Extension>(), qp::modify),
        (QUERY_QP, PLAIN) => it.whole(qp::query),
        (ATTACH_MCAST, PLAIN) => it.whole(qp::attach),
        (DETACH_MCAST, PLAIN) => it.whole(qp::detach),
        (OPEN_XRCD, PLAIN) => it.whole(xrc::open),
        (OPEN_QP, PLAIN) => it.whole(qp::open),
        _ => Err(EOPNOTSUPP),
    }
}
