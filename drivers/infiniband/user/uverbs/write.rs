// SPDX-License-Identifier: GPL-2.0

//! How a command is laid out in a `write`.

use crate::call::{read_whole, Buffers, Command, Frame, Input, Output, Sizes};
use kernel::{prelude::*, uaccess::UserSliceReader};
use rdma_uapi::user_verbs::{ExtendedHeader, Header};

/// How the bytes of a call are divided between the command itself and the provider.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Parts {
    pub(crate) common: Sizes,
    pub(crate) udata: Sizes,
}

impl Parts {
    /// Those of a plain command that has these sizes, with `left` bytes behind `header`.
    pub(crate) fn plain(header: &Header, left: usize, common: Sizes) -> Result<Self> {
        if usize::from(header.in_words) * 4 != size_of::<Header>() + left {
            return Err(EINVAL);
        }
        let room = match common.response {
            0 => 0,
            _ => usize::from(header.out_words) * 4,
        };
        let udata = Sizes {
            request: left
                .checked_sub(common.address() + common.request)
                .ok_or(ENOSPC)?,
            response: room.checked_sub(common.response).ok_or(ENOSPC)?,
        };
        Ok(Self { common, udata })
    }

    /// Those of an extended command that has at `least` these sizes, with `left` bytes behind both
    /// headers.
    pub(crate) fn extended(
        header: &Header,
        more: &ExtendedHeader,
        left: usize,
        least: Sizes,
    ) -> Result<Self> {
        let sizes = |request: u16, response: u16| Sizes {
            request: usize::from(request) * 8,
            response: usize::from(response) * 8,
        };
        let common = sizes(header.in_words, header.out_words);
        let udata = sizes(more.provider_in_words, more.provider_out_words);
        let wants_response = more.response != 0;
        if common.request + udata.request != left
            || more.reserved != 0
            || wants_response != (common.response + udata.response > 0)
        {
            return Err(EINVAL);
        }
        if common.request < least.request || (wants_response && common.response < least.response) {
            return Err(ENOSPC);
        }
        Ok(Self { common, udata })
    }
}

/// A write, of which the header has been read.
pub(crate) struct Written {
    header: Header,
    command: Command,
    rest: UserSliceReader,
}

impl Written {
    pub(crate) fn new(mut rest: UserSliceReader) -> Result<Self> {
        let header: Header = read_whole(&mut rest)?;
        Ok(Self {
            command: header.command.try_into()?,
            header,
            rest,
        })
    }
}

impl Frame for Written {
    fn command(&self) -> Command {
        self.command
    }

    fn divide(&self, least: Sizes) -> Result<Buffers> {
        let rest = &mut self.rest.clone_reader();
        let (Parts { common, udata }, address) = if self.command.is_extended {
            let more = read_whole(rest)?;
            let parts = Parts::extended(&self.header, &more, rest.len(), least)?;
            (parts, more.response)
        } else {
            let parts = Parts::plain(&self.header, rest.len(), least)?;
            let address = (least.response > 0).then(|| read_whole(rest));
            (parts, address.transpose()?.unwrap_or(0))
        };
        let (response, udata_out) =
            Output::new(address, common.response + udata.response)?.split_at(common.response);
        Ok(Buffers {
            request: Input::split_off(rest, common.request)?,
            udata_in: Input::split_off(rest, udata.request)?,
            response,
            udata_out,
        })
    }
}
