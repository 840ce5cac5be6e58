// SPDX-License-Identifier: GPL-2.0

//! Netlink messages, and their attributes.

use crate::{bindings, netns::Weak};
use core::cell::Cell;
use kernel::prelude::*;
use zerocopy::Immutable;

const ALIGNMENT: usize = 4;
const ATTRIBUTE_HEADER_LEN: usize = 4;
/// The bits of an attribute's type that are not flags.
const KIND_MASK: u16 = 0x3fff;

#[derive(Clone, Copy, FromBytes, IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// How a message of the kernel's to a group starts.
pub struct Notice {
    /// The group.
    pub group: u32,
    /// The message's type.
    pub kind: u16,
    /// If it asks for a reply, the number by which that names it.
    pub sequence: Option<u32>,
}

/// A program's message, of a protocol that has nothing but attributes behind the header.
pub struct Request<'a> {
    header: Header,
    attributes: &'a [u8],
    namespace: Weak,
    may_administer: bool,
    reason: Cell<Option<&'static CStr>>,
}

impl<'a> Request<'a> {
    /// Reads the message that `sender` has sent, or fails with `EINVAL`.
    pub fn new(
        bytes: &'a [u8],
        sender: u32,
        namespace: Weak,
        may_administer: bool,
    ) -> Result<Self> {
        let (header, attributes) = Header::read_from_prefix(bytes).map_err(|_| EINVAL)?;
        Ok(Self {
            header: Header {
                port: sender,
                ..header
            },
            attributes,
            namespace,
            may_administer,
            reason: Cell::new(None),
        })
    }

    /// Its type.
    pub fn kind(&self) -> u16 {
        self.header.kind
    }

    /// Its flags, some of which are the protocol's own.
    pub fn flags(&self) -> u16 {
        self.header.flags
    }

    /// Its number, which in a reply is that of the [`Notice`].
    pub fn sequence(&self) -> u32 {
        self.header.sequence
    }

    /// Whether it asks for nothing.
    pub fn is_reply(&self) -> bool {
        u32::from(self.header.flags) & bindings::NLM_F_REQUEST == 0
    }

    /// Whether it asks for all there are.
    pub fn is_dump(&self) -> bool {
        !self.is_reply() && u32::from(self.header.flags) & bindings::NLM_F_DUMP != 0
    }

    /// The network namespace of the sender's socket.
    pub fn namespace(&self) -> &Weak {
        &self.namespace
    }

    /// Returns `error`, and has the sender told `reason` beside it.
    pub fn refuse(&self, error: Error, reason: &'static CStr) -> Error {
        self.reason.set(Some(reason));
        error
    }

    pub(super) fn reason(&self) -> Option<&'static CStr> {
        self.reason.get()
    }

    /// Whether the sender has `CAP_NET_ADMIN` in the initial user namespace.
    pub fn may_administer(&self) -> bool {
        self.may_administer
    }

    /// The contents of each attribute of a type, ending with `EINVAL` at any that is malformed.
    pub fn attributes(&self, wanted: u16) -> impl Iterator<Item = Result<&'a [u8]>> {
        let mut rest = self.attributes;
        core::iter::from_fn(move || loop {
            let whole = core::mem::take(&mut rest);
            let ([len, kind], _) = <[u16; 2]>::read_from_prefix(whole).ok()?;
            let Some(contents) = whole.get(ATTRIBUTE_HEADER_LEN..len.into()) else {
                return Some(Err(EINVAL));
            };
            let next = usize::from(len).next_multiple_of(ALIGNMENT);
            rest = whole.get(next..).unwrap_or_default();
            if kind & KIND_MASK == wanted {
                return Some(Ok(contents));
            }
        })
    }

    /// The contents of an attribute. Fails with `EINVAL` if one before it is malformed.
    pub fn attribute(&self, wanted: u16) -> Result<Option<&'a [u8]>> {
        self.attributes(wanted).next().transpose()
    }

    /// An attribute that is a 32-bit number. Fails with `EINVAL` if it has another size.
    pub fn number(&self, kind: u16) -> Result<Option<u32>> {
        let read = |bytes| u32::read_from_bytes(bytes).map_err(|_| EINVAL);
        self.attribute(kind)?.map(read).transpose()
    }

    /// An attribute that is one byte of 0 or 1. Fails with `EINVAL` if it is anything else.
    pub fn switch(&self, kind: u16) -> Result<Option<bool>> {
        match self.attribute(kind)? {
            None => Ok(None),
            Some(&[value @ (0 | 1)]) => Ok(Some(value == 1)),
            Some(_) => Err(EINVAL),
        }
    }

    /// An attribute that is a string, without its terminator.
    pub fn text(&self, kind: u16) -> Result<Option<&'a [u8]>> {
        let bytes = self.attribute(kind)?;
        Ok(bytes.and_then(|bytes| bytes.split(|&byte| byte == 0).next()))
    }
}

/// Writes the answers to a [`Request`]. Each method fails with `EMSGSIZE` if there is no room.
pub struct Writer<'a> {
    room: &'a mut [u8],
    len: usize,
    header: Header,
}

impl<'a> Writer<'a> {
    /// Writes to the start of `room`.
    pub fn new(room: &'a mut [u8], request: &Request<'_>) -> Self {
        let mut header = request.header;
        header.flags = if request.is_dump() {
            bindings::NLM_F_MULTI as u16
        } else {
            0
        };
        Self {
            room,
            len: 0,
            header,
        }
    }

    pub(super) fn of_notice(room: &'a mut [u8], notice: &Notice) -> Self {
        let header = Header {
            len: 0,
            kind: notice.kind,
            flags: notice
                .sequence
                .map_or(0, |_| bindings::NLM_F_REQUEST as u16),
            sequence: notice.sequence.unwrap_or(0),
            port: 0,
        };
        Self {
            room,
            len: 0,
            header,
        }
    }

    /// What it has written.
    pub fn written(&self) -> &[u8] {
        &self.room[..self.len]
    }

    /// Adds bytes as they are, such as a protocol's own header.
    pub fn append(&mut self, bytes: &[u8]) -> Result {
        let place = self.room[self.len..].get_mut(..bytes.len());
        place.ok_or(EMSGSIZE)?.copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    /// Writes a message with the attributes that `fill` adds: all of it, or nothing.
    pub fn message(&mut self, fill: impl FnOnce(&mut Self) -> Result) -> Result {
        let start = self.len;
        let header = self.header;
        let outcome = self.append(header.as_bytes()).and_then(|()| fill(self));
        outcome.inspect_err(|_| self.len = start)?;
        let len = u32::try_from(self.len - start)?;
        self.room[start..][..size_of_val(&len)].copy_from_slice(len.as_bytes());
        Ok(())
    }

    /// Adds an attribute with the contents that `fill` adds.
    pub fn nest(&mut self, kind: u16, fill: impl FnOnce(&mut Self) -> Result) -> Result {
        let start = self.len;
        self.append([0, kind].as_bytes())?;
        fill(self)?;
        let len = u16::try_from(self.len - start).map_err(|_| EMSGSIZE)?;
        self.room[start..][..size_of_val(&len)].copy_from_slice(len.as_bytes());
        self.append(&[0; ALIGNMENT][..self.len.next_multiple_of(ALIGNMENT) - self.len])
    }

    /// Adds an attribute that is a number.
    pub fn put(&mut self, kind: u16, value: impl IntoBytes + Immutable) -> Result {
        self.nest(kind, |out| out.append(value.as_bytes()))
    }

    /// Adds an attribute that is a string.
    pub fn put_text(&mut self, kind: u16, text: &CStr) -> Result {
        self.nest(kind, |out| out.append(text.to_bytes_with_nul()))
    }
}
