// SPDX-License-Identifier: GPL-2.0

//! Netlink messages, and their attributes.

use crate::bindings;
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

/// A program's message, of a protocol that has nothing but attributes behind the header.
pub struct Request<'a> {
    header: Header,
    attributes: &'a [u8],
    may_administer: bool,
}

impl<'a> Request<'a> {
    /// Reads the message that `sender` has sent, or fails with `EINVAL`.
    pub fn new(bytes: &'a [u8], sender: u32, may_administer: bool) -> Result<Self> {
        let (header, attributes) = Header::read_from_prefix(bytes).map_err(|_| EINVAL)?;
        Ok(Self {
            header: Header {
                port: sender,
                ..header
            },
            attributes,
            may_administer,
        })
    }

    /// Its type.
    pub fn kind(&self) -> u16 {
        self.header.kind
    }

    /// Whether it asks for all there are.
    pub fn is_dump(&self) -> bool {
        u32::from(self.header.flags) & bindings::NLM_F_DUMP == bindings::NLM_F_DUMP
    }

    /// Whether the sender has `CAP_NET_ADMIN` in the initial user namespace.
    pub fn may_administer(&self) -> bool {
        self.may_administer
    }

    /// The contents of an attribute. Fails with `EINVAL` if one before it is malformed.
    pub fn attribute(&self, wanted: u16) -> Result<Option<&'a [u8]>> {
        let mut rest = self.attributes;
        while let Ok(([len, kind], _)) = <[u16; 2]>::read_from_prefix(rest) {
            let contents = rest.get(ATTRIBUTE_HEADER_LEN..len.into()).ok_or(EINVAL)?;
            if kind & KIND_MASK == wanted {
                return Ok(Some(contents));
            }
            let next = usize::from(len).next_multiple_of(ALIGNMENT);
            rest = rest.get(next..).unwrap_or_default();
        }
        Ok(None)
    }

    /// An attribute that is a 32-bit number. Fails with `EINVAL` if it has another size.
    pub fn number(&self, kind: u16) -> Result<Option<u32>> {
        let read = |bytes| u32::read_from_bytes(bytes).map_err(|_| EINVAL);
        self.attribute(kind)?.map(read).transpose()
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
        header.flags = match request.is_dump() {
            true => bindings::NLM_F_MULTI as u16,
            false => 0,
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

    fn append(&mut self, bytes: &[u8]) -> Result {
        let place = self.room[self.len..].get_mut(..bytes.len());
        place.ok_or(EMSGSIZE)?.copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    /// Writes a message with the attributes that `fill` adds: all of it, or nothing.
    pub fn message(&mut self, fill: impl FnOnce(&mut Self) -> Result) -> Result {
        let (start, header) = (self.len, self.header);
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
