// SPDX-License-Identifier: GPL-2.0

//! How a command and its response are framed.

use core::marker::PhantomData;
use ib_core::verbs::user::Private;
use kernel::{
    prelude::*,
    uaccess::{UserSlice, UserSliceReader},
};
use rdma_uapi::user_verbs::{command, ExtendedHeader, Extension, Header};
use zerocopy::Immutable;

/// A structure that passes between a program and the kernel.
pub(crate) trait Plain: Default + FromBytes + IntoBytes + Immutable {}

impl<T: Default + FromBytes + IntoBytes + Immutable> Plain for T {}

/// Reads the first `len` bytes of a `T`. The rest is zero.
fn read_start<T: Plain>(from: &mut UserSliceReader, len: usize) -> Result<T> {
    let mut value = T::default();
    from.read_slice(&mut value.as_mut_bytes()[..len.min(size_of::<T>())])?;
    Ok(value)
}

/// Fails with `EOPNOTSUPP` unless the next `len` bytes, which a later kernel may know, are zero.
fn skip_zeros(from: &mut UserSliceReader, mut len: usize) -> Result {
    while len > 0 {
        let part = len.min(size_of::<[u64; 8]>());
        if read_start::<[u64; 8]>(from, part)? != [0; 8] {
            return Err(EOPNOTSUPP);
        }
        len -= part;
    }
    Ok(())
}

/// The sizes of a request and of its response, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sizes {
    pub(crate) request: usize,
    pub(crate) response: usize,
}

impl Sizes {
    pub(crate) const fn of<R, A>() -> Self {
        Self {
            request: size_of::<R>(),
            response: size_of::<A>(),
        }
    }
}

/// How the bytes of a call are divided between the command itself and the provider.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Parts {
    pub(crate) common: Sizes,
    pub(crate) private: Sizes,
}

impl Parts {
    /// Those of a plain command that has these sizes, with `left` bytes behind `header`.
    pub(crate) fn plain(header: &Header, left: usize, common: Sizes) -> Result<Self> {
        if usize::from(header.in_words) * 4 != size_of::<Header>() + left {
            return Err(EINVAL);
        }
        let (address, room) = match common.response {
            0 => (0, 0),
            _ => (size_of::<u64>(), usize::from(header.out_words) * 4),
        };
        let private = Sizes {
            request: left.checked_sub(address + common.request).ok_or(ENOSPC)?,
            response: room.checked_sub(common.response).ok_or(ENOSPC)?,
        };
        Ok(Self { common, private })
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
        let private = sizes(more.provider_in_words, more.provider_out_words);
        let wants_response = more.response != 0;
        if common.request + private.request != left
            || more.reserved != 0
            || wants_response != (common.response + private.response > 0)
        {
            return Err(EINVAL);
        }
        if common.request < least.request || (wants_response && common.response < least.response) {
            return Err(ENOSPC);
        }
        Ok(Self { common, private })
    }
}

/// A write, of which the header has been read.
pub(crate) struct Frame {
    header: Header,
    rest: UserSliceReader,
}

impl Frame {
    pub(crate) fn new(mut rest: UserSliceReader) -> Result<Self> {
        let header = Self::read_header(&mut rest)?;
        Ok(Self { header, rest })
    }

    fn read_header<T: Plain>(from: &mut UserSliceReader) -> Result<T> {
        match from.len() < size_of::<T>() {
            true => Err(EINVAL),
            false => read_start(from, size_of::<T>()),
        }
    }

    /// The command, and whether it is extended.
    pub(crate) fn command(&self) -> Result<(u32, bool)> {
        let word = self.header.command;
        match word & !(command::MASK | command::EXTENDED) {
            0 => Ok((word & command::MASK, word & command::EXTENDED != 0)),
            _ => Err(EINVAL),
        }
    }

    /// Reads the rest of a command that has these `sizes`, or at least these if it is extended.
    pub(crate) fn read<R: Plain, A: Plain>(mut self, sizes: Sizes) -> Result<(R, Call<A>)> {
        let ((_, is_extended), from) = (self.command()?, &mut self.rest);
        let (parts, response) = if is_extended {
            let more = Self::read_header(from)?;
            (
                Parts::extended(&self.header, &more, from.len(), sizes)?,
                more.response,
            )
        } else {
            let parts = Parts::plain(&self.header, from.len(), sizes)?;
            (
                parts,
                if sizes.response > 0 {
                    Self::read_header(from)?
                } else {
                    0
                },
            )
        };
        let request = read_start(from, parts.common.request)?;
        skip_zeros(from, parts.common.request.saturating_sub(size_of::<R>()))?;
        let mut private = [0; Private::MAX_LEN];
        let private = private.get_mut(..parts.private.request).ok_or(EINVAL)?;
        from.read_slice(private)?;
        let call = Call {
            private: Private::new(private)?,
            is_extended,
            response: UserPtr::from_addr(response.try_into()?),
            parts,
            _answer: PhantomData,
        };
        // So that a bad address shows before anything has been done, and what this kernel does not
        // know reads as zero.
        call.clear()?;
        Ok((request, call))
    }
}

/// A command that is to be answered with an `A`.
pub(crate) struct Call<A> {
    /// What the provider has added.
    pub(crate) private: Private,
    pub(crate) is_extended: bool,
    response: UserPtr,
    parts: Parts,
    _answer: PhantomData<fn(A)>,
}

impl<A: Plain> Call<A> {
    fn clear(&self) -> Result {
        static ZEROS: [u8; 512] = [0; 512];
        let len = self.parts.common.response + self.parts.private.response;
        let mut to = UserSlice::new(self.response, len).writer();
        while !to.is_empty() {
            to.write_slice(&ZEROS[..to.len().min(ZEROS.len())])?;
        }
        Ok(())
    }

    /// What tells the program how much of an extended answer it gets.
    pub(crate) fn extension(&self) -> Extension {
        let len = self.parts.common.response.min(size_of::<A>());
        Extension {
            comp_mask: 0,
            response_length: len as u32,
        }
    }

    /// Gives the program as much of `answer` as it has room for.
    pub(crate) fn answer(self, answer: A) -> Result {
        self.answer_with(answer, &Private::NONE)
    }

    /// The same, and then the provider as much of `private`.
    pub(crate) fn answer_with(self, answer: A, private: &Private) -> Result {
        let write = |offset: usize, room: usize, bytes: &[u8]| {
            let bytes = &bytes[..bytes.len().min(room)];
            let mut to = UserSlice::new(self.response.wrapping_byte_add(offset), room).writer();
            if bytes.is_empty() {
                Ok(())
            } else {
                to.write_slice(bytes)
            }
        };
        write(0, self.parts.common.response, answer.as_bytes())?;
        write(
            self.parts.common.response,
            self.parts.private.response,
            private.bytes(),
        )
    }
}
