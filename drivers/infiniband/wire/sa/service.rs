// SPDX-License-Identifier: GPL-2.0

//! ServiceRecord: where a service has said that it runs.

use super::{answer, request, Layout, Refusal, DATA_LEN};
use crate::{
    mad::{padded, Class, Mad, Method},
    Gid, Pkey,
};
use zerocopy::transmute_ref;

const ATTRIBUTE: u16 = 0x31;

const ID: u64 = 1 << 0;
const NAME: u64 = 1 << 6;

const RECORD_LEN: usize = 176;
const GID_OFFSET: usize = 8;
const PKEY_OFFSET: usize = 24;
const NAME_OFFSET: usize = 48;

/// Asks for every service that has the given number and name.
#[derive(Clone, Copy, Debug)]
pub struct ServiceRequest {
    /// Its number.
    pub id: Option<u64>,
    /// Its name, padded with zeros.
    pub name: Option<[u8; 64]>,
}

impl ServiceRequest {
    /// The datagram that asks.
    pub fn to_mad(&self) -> Mad {
        let (mut record, mut components) = ([0; DATA_LEN], 0);
        if let Some(id) = self.id {
            record[..GID_OFFSET].copy_from_slice(&id.to_be_bytes());
            components |= ID;
        }
        if let Some(name) = &self.name {
            record[NAME_OFFSET..][..name.len()].copy_from_slice(name);
            components |= NAME;
        }
        request(Method::GET_TABLE, ATTRIBUTE, components, record)
    }
}

/// A record as it is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceRecord(pub [u8; RECORD_LEN]);

impl ServiceRecord {
    /// Reads the whole answer to a [`ServiceRequest`], which may hold no record.
    pub fn from_answer(message: &[u8]) -> Result<impl Iterator<Item = Self> + '_, Refusal> {
        let first = padded(message);
        answer(&first, ATTRIBUTE)?;
        let layout: &Layout = transmute_ref!(&first);
        let table = match usize::from(layout.record_stride.get()) * 8 {
            0 => [].chunks(RECORD_LEN),
            1..RECORD_LEN => return Err(Refusal::Malformed),
            stride => {
                let data = message.get(Class::SA.data_offset()..);
                data.unwrap_or_default().chunks(stride)
            }
        };
        Ok(table.filter_map(|entry| entry.first_chunk().copied().map(Self)))
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        core::array::from_fn(|index| self.0[offset + index])
    }

    /// The service's number.
    pub fn id(&self) -> u64 {
        u64::from_be_bytes(self.field(0))
    }

    /// The port that it runs on.
    pub fn gid(&self) -> Gid {
        Gid(self.field(GID_OFFSET))
    }

    /// The partition that it serves.
    pub fn pkey(&self) -> Pkey {
        Pkey(u16::from_be_bytes(self.field(PKEY_OFFSET)))
    }
}
