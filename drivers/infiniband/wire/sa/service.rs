// SPDX-License-Identifier: GPL-2.0

//! ServiceRecord: where a service has said that it runs.

use super::{request, response_record, Layout, SaError, DATA_LEN};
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

/// Asks for every service that has the given ID and name.
#[derive(Clone, Copy, Debug)]
pub struct ServiceRequest {
    /// The service ID.
    pub id: Option<u64>,
    /// The service name, padded with zeros.
    pub name: Option<[u8; 64]>,
}

impl ServiceRequest {
    /// The GetTable that asks for the services.
    pub fn to_mad(&self) -> Mad {
        let mut record = [0; DATA_LEN];
        let mut comp_mask = 0;
        if let Some(id) = self.id {
            record[..GID_OFFSET].copy_from_slice(&id.to_be_bytes());
            comp_mask |= ID;
        }
        if let Some(name) = &self.name {
            record[NAME_OFFSET..][..name.len()].copy_from_slice(name);
            comp_mask |= NAME;
        }
        request(Method::GET_TABLE, ATTRIBUTE, comp_mask, record)
    }
}

/// A record as it is on the wire.
#[doc(alias = "sa_service_rec")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceRecord(pub [u8; RECORD_LEN]);

impl ServiceRecord {
    /// Reads the whole response to a [`ServiceRequest`], which may hold no record.
    pub fn from_response(message: &[u8]) -> Result<impl Iterator<Item = Self> + '_, SaError> {
        let first = padded(message);
        response_record(&first, ATTRIBUTE)?;
        let layout: &Layout = transmute_ref!(&first);
        let table = match usize::from(layout.attr_offset.get()) * 8 {
            0 => [].chunks(RECORD_LEN),
            1..RECORD_LEN => return Err(SaError::Malformed),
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

    /// The service ID.
    pub fn id(&self) -> u64 {
        u64::from_be_bytes(self.field(0))
    }

    /// The port that the service runs on.
    pub fn gid(&self) -> Gid {
        Gid(self.field(GID_OFFSET))
    }

    /// The service's partition.
    pub fn pkey(&self) -> Pkey {
        Pkey(u16::from_be_bytes(self.field(PKEY_OFFSET)))
    }
}
