// SPDX-License-Identifier: GPL-2.0

//! The attributes of an ioctl, which are the arguments of its method.

use crate::call::{Input, Output};
use core::mem::offset_of;
use kernel::{prelude::*, uaccess::UserSlice};
use rdma_uapi::user_verbs::ioctl::{self as abi, MANDATORY, VALID_OUTPUT};

/// Those of one call, still in its program's memory.
pub(super) struct Attributes {
    pub(super) first: UserPtr,
    pub(super) count: usize,
}

impl Attributes {
    /// Reads each once, and returns those with these `ids`.
    ///
    /// Fails with `EPROTONOSUPPORT` if another is mandatory, and with `EINVAL` if one comes twice.
    pub(super) fn pick<const N: usize>(self, ids: [u16; N]) -> Result<[Attribute; N]> {
        const LEN: usize = size_of::<abi::Attribute>();
        let mut picked = [Attribute(None); N];
        let mut list = UserSlice::new(self.first, self.count * LEN).reader();
        for index in 0..self.count {
            let raw: abi::Attribute = zerocopy::transmute!(list.read::<[u8; LEN]>()?);
            match ids.iter().position(|&id| id == raw.attr_id) {
                Some(place) if picked[place].0.is_none() && raw.reserved == 0 => {
                    picked[place].0 = Some((raw, self.first.wrapping_byte_add(index * LEN)));
                }
                Some(_) => return Err(EINVAL),
                None if raw.flags & MANDATORY != 0 => return Err(EPROTONOSUPPORT),
                None => {}
            }
        }
        Ok(picked)
    }
}

/// One that a method knows, and its address, unless the program has left it out.
#[derive(Clone, Copy)]
pub(super) struct Attribute(Option<(abi::Attribute, UserPtr)>);

impl Attribute {
    /// Fails with `EINVAL` if it is left out.
    pub(super) fn required(self) -> Result<Self> {
        self.0.map(|_| self).ok_or(EINVAL)
    }

    /// Fails with `EINVAL` unless it is a number that fits a `T`.
    pub(super) fn constant<T: TryFrom<u64>>(self) -> Result<T> {
        match self.0 {
            Some((raw, _)) if raw.len == 8 => raw.data.try_into().map_err(|_| EINVAL),
            _ => Err(EINVAL),
        }
    }

    /// Fails with `EINVAL` unless it could name an object.
    pub(super) fn handle(self) -> Result<u32> {
        match self.0 {
            Some((raw, _)) if raw.len == 0 => raw.data.try_into().map_err(|_| EINVAL),
            _ => Err(EINVAL),
        }
    }

    /// Fails with `EINVAL` unless it is left out, or is a word of flags with none set.
    pub(super) fn check_no_flags(self) -> Result {
        let is_clear = |raw: abi::Attribute| match raw.len {
            4 => raw.data.as_bytes()[..4] == [0; 4],
            8 => raw.data == 0,
            _ => false,
        };
        self.0
            .is_none_or(|(raw, _)| is_clear(raw))
            .then_some(())
            .ok_or(EINVAL)
    }

    /// The bytes that it gives, which are none if it is left out.
    pub(super) fn input(self) -> Result<Input> {
        let (raw, address) = self
            .0
            .unwrap_or((Default::default(), UserPtr::from_addr(0)));
        let len = raw.len.into();
        let address = match len <= size_of_val(&raw.data) {
            true => address.wrapping_byte_add(offset_of!(abi::Attribute, data)),
            false => UserPtr::from_addr(raw.data.try_into()?),
        };
        Ok(Input::new(address, len))
    }

    /// The memory that it names, all of which the caller must write before it succeeds.
    pub(super) fn output(self) -> Result<Output> {
        let Some((raw, address)) = self.0 else {
            return Output::new(0, 0);
        };
        // Now, since nothing may fail once a command has made an object.
        let flags = address.wrapping_byte_add(offset_of!(abi::Attribute, flags));
        let mut flags = UserSlice::new(flags, size_of_val(&raw.flags)).writer();
        flags.write(&(raw.flags | VALID_OUTPUT))?;
        Output::new(raw.data, raw.len.into())
    }

    /// The same, cleared. Fails with `EINVAL` if it is left out or shorter than `len`.
    pub(super) fn cleared_output(self, len: usize) -> Result<Output> {
        let output = self.required()?.output()?;
        if output.len() < len {
            return Err(EINVAL);
        }
        output.clear().map(|()| output)
    }
}
