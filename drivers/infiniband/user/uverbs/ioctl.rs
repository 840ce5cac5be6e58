// SPDX-License-Identifier: GPL-2.0

//! The ioctl, through which libibverbs sends all commands if it can.
//!
//! Unlike a `write`, it cannot be made by mistake, so it is open to a caller whose credentials have
//! changed. For a method that is not here, `EPROTONOSUPPORT` tells libibverbs to use a command.

use crate::{
    call::{Buffers, Command, Frame, Sizes},
    commands,
    file::Uverbs,
    ops::device,
};
use kernel::{page::PAGE_SIZE, prelude::*, uaccess::UserSlice};
use rdma_uapi::user_verbs::ioctl::{
    self as abi, attr::*, method, object, ExtendedPortInfo, GidEntry, Header,
};

mod attributes;
mod destroy;

use attributes::{Attribute, Attributes};

pub(crate) fn run(file: &Uverbs, argument: UserPtr) -> Result {
    const LEN: usize = size_of::<Header>();
    let header = UserSlice::new(argument, LEN).reader().read::<[u8; LEN]>()?;
    let header: Header = zerocopy::transmute!(header);
    let (len, count) = (usize::from(header.length), usize::from(header.num_attrs));
    if len > PAGE_SIZE || len != LEN + count * size_of::<abi::Attribute>() {
        return Err(EINVAL);
    }
    if header.reserved1 != 0 || header.reserved2 != 0 {
        return Err(EPROTONOSUPPORT);
    }
    if header.driver_id != device::user_attr(&file.node.device)?.driver_id {
        return Err(EINVAL);
    }
    let method = match (header.object_id, header.method_id) {
        (object::DEVICE, method::INVOKE_WRITE) => invoke_write,
        (object::DEVICE, method::QUERY_PORT) => query_port,
        (object::DEVICE, method::QUERY_GID_TABLE) => query_gid_table,
        (object::DEVICE, method::QUERY_GID_ENTRY) => query_gid_entry,
        (object::PD, method::PD_DESTROY) => destroy::pd,
        (object::CQ, method::CQ_DESTROY) => destroy::cq,
        (object::QP, method::QP_DESTROY) => destroy::qp,
        (object::SRQ, method::SRQ_DESTROY) => destroy::srq,
        (object::AH, method::AH_DESTROY) => destroy::ah,
        (object::MR, method::MR_DESTROY) => destroy::mr,
        (object::MW, method::MW_DESTROY) => destroy::mw,
        (object::XRCD, method::XRCD_DESTROY) => destroy::xrcd,
        _ => return Err(EPROTONOSUPPORT),
    };
    let first = argument.wrapping_byte_add(LEN);
    method(file, Attributes { first, count })
}

/// A command that has an attribute for each of its parts.
struct Invoked {
    command: Command,
    parts: [Attribute; 4],
}

impl Frame for Invoked {
    fn command(&self) -> Command {
        self.command
    }

    fn divide(&self, least: Sizes) -> Result<Buffers> {
        let [request, response, udata_in, udata_out] = self.parts;
        let (mut request, response) = (request.input()?, response.output()?);
        if !self.command.is_extended {
            // The address in the request does not count, since the attribute has one.
            request.skip(least.address())?;
        }
        if request.len() < least.request || response.len() < least.response {
            return Err(ENOSPC);
        }
        Ok(Buffers {
            request,
            response,
            udata_in: udata_in.input()?,
            udata_out: udata_out.output()?,
        })
    }
}

fn invoke_write(file: &Uverbs, attributes: Attributes) -> Result {
    let [command, parts @ ..] = attributes.pick([WRITE_CMD, CORE_IN, CORE_OUT, UHW_IN, UHW_OUT])?;
    let command = command.constant::<u32>()?.try_into()?;
    commands::run(file, &Invoked { command, parts })
}

/// Only this form of the query has `active_speed_ex`.
fn query_port(file: &Uverbs, attributes: Attributes) -> Result {
    let [port, response] = attributes.pick([QUERY_PORT_PORT_NUM, QUERY_PORT_RESP])?;
    let response = response.cleared_output(size_of::<ExtendedPortInfo>())?;
    let legacy_resp = device::query_port(file.live_session()?, port.constant()?)?;
    let info = ExtendedPortInfo {
        legacy_resp,
        active_speed_ex: legacy_resp.active_speed.into(),
        ..ExtendedPortInfo::default()
    };
    response.write(info.as_bytes())
}

/// Without this, libibverbs reads sysfs, which it cannot in a chroot or once the device is renamed.
fn query_gid_entry(file: &Uverbs, attributes: Attributes) -> Result {
    let [port, index, flags, response] = attributes.pick([
        QUERY_GID_ENTRY_PORT,
        QUERY_GID_ENTRY_GID_INDEX,
        QUERY_GID_ENTRY_FLAGS,
        QUERY_GID_ENTRY_RESP_ENTRY,
    ])?;
    flags.required()?.check_no_flags()?;
    let response = response.cleared_output(size_of::<GidEntry>())?;
    let entry = device::gid(file.live_session()?, port.constant()?, index.constant()?)?;
    response.write(entry.as_bytes())
}

/// Fails with `EINVAL` if there is no room for all entries.
fn query_gid_table(file: &Uverbs, attributes: Attributes) -> Result {
    let [entry_size, flags, entries, count] = attributes.pick([
        QUERY_GID_TABLE_ENTRY_SIZE,
        QUERY_GID_TABLE_FLAGS,
        QUERY_GID_TABLE_RESP_ENTRIES,
        QUERY_GID_TABLE_RESP_NUM_ENTRIES,
    ])?;
    flags.check_no_flags()?;
    let (entry_size, count) = (
        entry_size.constant()?,
        count.cleared_output(size_of::<u64>())?,
    );
    let (mut rest, mut written) = (entries.cleared_output(entry_size)?, 0u64);
    if rest.len().checked_rem(entry_size) != Some(0) {
        return Err(EINVAL);
    }
    for entry in device::gids(file.live_session()?) {
        let place;
        (place, rest) = rest.split_at(entry_size);
        if place.len() == 0 {
            return Err(EINVAL);
        }
        place.write(entry.as_bytes())?;
        written += 1;
    }
    count.write(written.as_bytes())
}
