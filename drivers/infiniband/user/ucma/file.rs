// SPDX-License-Identifier: GPL-2.0

//! An open `rdma_cm`, and how its commands are framed.

use crate::{channel::Channel, commands, CMA};
use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    prelude::*,
    sync::{poll::PollTable, Arc},
    uaccess::{UserSlice, UserSliceReader},
};
use kernel_ext::{
    chrdev::{FileKind, Number, Operations, Readiness},
    cred,
    mm::clear_user,
};
use rdma_uapi::user_cm::Header;
use zerocopy::Immutable;

pub(crate) static FILES: FileKind<Ucma> = FileKind::new(c"rdma_cm");

pub(crate) struct Ucma(pub(crate) Arc<Channel>);

#[vtable]
impl Operations for Ucma {
    fn open(_number: Number, _file: &File) -> Result<Self> {
        Channel::new(CMA.get().ok_or(ENXIO)?).map(Self)
    }

    #[doc(alias = "ucma_write")]
    fn write(&self, file: &File, mut buffer: UserSliceReader) -> Result<usize> {
        // A command names memory of the writer's, who could be a privileged program that has been
        // given this file as its standard error.
        if !cred::is_opener_of(file) {
            return Err(EACCES);
        }
        let len = buffer.len();
        if len < size_of::<Header>() {
            return Err(EINVAL);
        }
        let header: Header = zerocopy::transmute!(buffer.read::<[u8; size_of::<Header>()]>()?);
        if usize::from(header.in_len) > buffer.len() {
            return Err(EINVAL);
        }
        let cmd = Command {
            header,
            rest: buffer,
            may_wait: file.flags() & O_NONBLOCK == 0,
        };
        commands::run(&self.0, cmd).map(|()| len)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> Readiness {
        self.0.poll(file, table)
    }
}

impl Drop for Ucma {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Reads a `T` that is to be at least `len` bytes long, or fails with `EINVAL`.
pub(crate) fn read<T: Default + FromBytes + IntoBytes>(
    from: &mut UserSliceReader,
    len: usize,
) -> Result<T> {
    let mut value = T::default();
    if len < size_of::<T>() {
        return Err(EINVAL);
    }
    from.read_slice(value.as_mut_bytes()).map(|()| value)
}

/// A write, of which the header has been read.
pub(crate) struct Command {
    pub(crate) header: Header,
    rest: UserSliceReader,
    pub(crate) may_wait: bool,
}

impl Command {
    pub(crate) fn request<T: Default + FromBytes + IntoBytes>(&mut self) -> Result<T> {
        read(&mut self.rest, self.header.in_len.into())
    }

    /// The same for an `R` that newer programs follow with a `T`, which is otherwise zero.
    pub(crate) fn extended_request<R, T>(&mut self) -> Result<(R, T)>
    where
        R: Default + FromBytes + IntoBytes,
        T: Default + FromBytes + IntoBytes,
    {
        let request = self.request()?;
        match usize::from(self.header.in_len) - size_of::<R>() {
            len if len < size_of::<T>() => Ok((request, T::default())),
            len => Ok((request, read(&mut self.rest, len)?)),
        }
    }

    /// Writes what `make` returns to `address`, as far as the program has room. Fails with `ENOSPC`
    /// if that is less than `least`. A bad address shows before anything is made.
    pub(crate) fn respond<T: IntoBytes + Immutable>(
        &self,
        address: u64,
        least: usize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result {
        let len = size_of::<T>().min(self.header.out_len.into());
        if len < least {
            return Err(ENOSPC);
        }
        let address = UserPtr::from_addr(address.try_into()?);
        clear_user(address, len)?;
        let mut to = UserSlice::new(address, len).writer();
        to.write_slice(&make()?.as_bytes()[..len])
    }
}
