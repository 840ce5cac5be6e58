// SPDX-License-Identifier: GPL-2.0

//! A command's request and response, whichever system call has brought it.

use core::marker::PhantomData;
use ib_core::verbs::Udata;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    uaccess::{UserSlice, UserSliceReader},
};
use kernel_ext::mm::clear_user;
use rdma_uapi::user_verbs::{command, Extension};
use zerocopy::Immutable;

/// No provider says more than this beside a command, so any further bytes must be zero.
const MAX_UDATA: usize = PAGE_SIZE;

/// A structure that passes between a program and the kernel.
pub(crate) trait Plain: Default + FromBytes + IntoBytes + Immutable {}

impl<T: Default + FromBytes + IntoBytes + Immutable> Plain for T {}

/// Reads a `T`, or fails with `EINVAL` if there is less.
pub(crate) fn read_whole<T: Plain>(from: &mut UserSliceReader) -> Result<T> {
    if from.len() < size_of::<T>() {
        return Err(EINVAL);
    }
    let mut value = T::default();
    from.read_slice(value.as_mut_bytes())?;
    Ok(value)
}

/// Bytes that a program gives.
pub(crate) struct Input {
    from: UserSliceReader,
    len: usize,
}

impl Input {
    pub(crate) fn new(address: UserPtr, len: usize) -> Self {
        let from = UserSlice::new(address, len).reader();
        Self { from, len }
    }

    /// The next `len` bytes of `rest`.
    pub(crate) fn split_off(rest: &mut UserSliceReader, len: usize) -> Result<Self> {
        let from = rest.clone_reader();
        rest.skip(len).map(|()| Self { from, len })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Drops the first `len` bytes, or fails with `ENOSPC`.
    pub(crate) fn skip(&mut self, len: usize) -> Result {
        self.len = self.len.checked_sub(len).ok_or(ENOSPC)?;
        self.from.skip(len)
    }

    /// Fills the start of `to`. Fails with `EOPNOTSUPP` unless what does not fit,
    /// and a later kernel may know, is zero.
    fn read_into(mut self, to: &mut [u8]) -> Result {
        let len = self.len.min(to.len());
        if len > 0 {
            self.from.read_slice(&mut to[..len])?;
        }
        let mut left = self.len - len;
        while left > 0 {
            let mut unknown = [0; 64];
            let part = left.min(unknown.len());
            self.from.read_slice(&mut unknown[..part])?;
            if unknown != [0; 64] {
                return Err(EOPNOTSUPP);
            }
            left -= part;
        }
        Ok(())
    }
}

/// Memory in which a program wants an answer.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    address: UserPtr,
    len: usize,
}

impl Output {
    pub(crate) fn new(address: u64, len: usize) -> Result<Self> {
        let address = UserPtr::from_addr(address.try_into()?);
        Ok(Self { address, len })
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// Its first `len` bytes or all, and the rest.
    pub(crate) fn split_at(self, len: usize) -> (Self, Self) {
        let len = len.min(self.len);
        let rest = Self {
            address: self.address.wrapping_byte_add(len),
            len: self.len - len,
        };
        (Self { len, ..self }, rest)
    }

    pub(crate) fn clear(self) -> Result {
        match self.len {
            0 => Ok(()),
            len => clear_user(self.address, len),
        }
    }

    /// Writes as much of `bytes` as fits.
    pub(crate) fn write(self, bytes: &[u8]) -> Result {
        match bytes.len().min(self.len) {
            0 => Ok(()),
            len => UserSlice::new(self.address, len)
                .writer()
                .write_slice(&bytes[..len]),
        }
    }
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

    /// That of the address with which a plain request starts if it has a response.
    pub(crate) const fn address(self) -> usize {
        match self.response {
            0 => 0,
            _ => size_of::<u64>(),
        }
    }
}

/// Which command a program asks for.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub(crate) number: u32,
    pub(crate) is_extended: bool,
}

impl TryFrom<u32> for Command {
    type Error = Error;

    fn try_from(word: u32) -> Result<Self> {
        if word & !(command::MASK | command::EXTENDED) != 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            number: word & command::MASK,
            is_extended: word & command::EXTENDED != 0,
        })
    }
}

/// Where the parts of a call are: the command's own, and its provider's.
pub(crate) struct Buffers {
    pub(crate) request: Input,
    pub(crate) response: Output,
    pub(crate) udata_in: Input,
    pub(crate) udata_out: Output,
}

/// A command as one of the system calls lays it out.
pub(crate) trait Frame {
    fn command(&self) -> Command;

    /// Finds the parts. Fails with `ENOSPC` unless the command's own have at `least` these sizes.
    fn divide(&self, least: Sizes) -> Result<Buffers>;
}

/// A command that is to be answered with an `A`.
pub(crate) struct Call<A> {
    /// What the provider has added, and what its driver replies.
    pub(crate) udata: Udata,
    pub(crate) is_extended: bool,
    response: Output,
    udata_out: Output,
    _answer: PhantomData<fn(A)>,
}

impl<A: Plain> Call<A> {
    /// Reads a command that has these `sizes`, or at least these if it is extended.
    pub(crate) fn read<R: Plain>(frame: &dyn Frame, sizes: Sizes) -> Result<(R, Self)> {
        let buffers = frame.divide(sizes)?;
        let is_extended = frame.command().is_extended;
        let known = if is_extended {
            Sizes::of::<R, A>()
        } else {
            sizes
        };
        let mut request = R::default();
        buffers
            .request
            .read_into(&mut request.as_mut_bytes()[..known.request])?;
        let len = buffers.udata_in.len().min(MAX_UDATA);
        let mut udata = Udata {
            input: KVec::zeroed(len, GFP_KERNEL)?,
            ..Udata::default()
        };
        buffers.udata_in.read_into(&mut udata.input)?;
        let call = Self {
            udata,
            is_extended,
            response: buffers.response.split_at(known.response).0,
            udata_out: buffers.udata_out,
            _answer: PhantomData,
        };
        // So that a bad address shows before anything has been done, and what this kernel does not
        // know reads as zero.
        buffers.response.clear()?;
        buffers.udata_out.clear()?;
        Ok((request, call))
    }

    /// What tells the program how much of an extended answer it gets.
    pub(crate) fn extension(&self) -> Extension {
        Extension {
            comp_mask: 0,
            response_length: self.response.len as u32,
        }
    }

    /// Gives the program as much of `answer` as it has room for, and its provider the driver's
    /// reply.
    pub(crate) fn answer(&self, answer: A) -> Result {
        self.response.write(answer.as_bytes())?;
        self.udata_out.write(&self.udata.output)
    }
}
