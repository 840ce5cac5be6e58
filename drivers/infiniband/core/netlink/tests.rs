// SPDX-License-Identifier: GPL-2.0

//! What is made of a local service's replies.

use super::local_service::path_in;
use ib_wire::Lid;
use kernel::prelude::*;
use kernel_ext::{netlink::Request, netns::Weak};
use rdma_uapi::netlink::local_service::*;

const HEADER_LEN: usize = 16;
const ATTRIBUTE_LEN: usize = 76;
const WANTED: u32 = PATH_PRIMARY | PATH_GMP;

/// A reply with `flags`, and a record for each pair of flags and destination.
fn reply(flags: u16, records: &[(u32, u16)]) -> Result<KVec<u8>> {
    let mut bytes = KVec::from_elem(0, HEADER_LEN, GFP_KERNEL)?;
    bytes[4..8].copy_from_slice([RESOLVE, flags].as_bytes());
    for &(flags, dlid) in records {
        let mut attribute = [0; ATTRIBUTE_LEN];
        attribute[..4].copy_from_slice([ATTRIBUTE_LEN as u16, PATH_RECORD].as_bytes());
        attribute[4..8].copy_from_slice(flags.as_bytes());
        attribute[52..54].copy_from_slice(&dlid.to_be_bytes());
        // An MTU of 2048.
        attribute[66] = 0x84;
        bytes.extend_from_slice(&attribute, GFP_KERNEL)?;
    }
    Ok(bytes)
}

fn destination_in(bytes: &[u8]) -> Option<Lid> {
    let reply = Request::new(bytes, 1, Weak::initial(), true).ok()?;
    path_in(&reply, WANTED).map(|path| path.dlid)
}

#[kunit_tests(ironband_local_service)]
mod suite {
    use super::*;

    #[test]
    fn the_first_record_for_the_purpose_counts() -> Result {
        let records = [(PATH_PRIMARY | PATH_OUTBOUND, 5), (WANTED, 6), (WANTED, 7)];
        assert_eq!(destination_in(&reply(0, &records)?), Some(Lid(6)));
        assert_eq!(destination_in(&reply(0, &records[..1])?), None);
        Ok(())
    }

    #[test]
    fn a_failure_or_an_impossible_record_is_no_path() -> Result {
        assert_eq!(destination_in(&reply(FAILED, &[(WANTED, 6)])?), None);
        assert_eq!(destination_in(&reply(0, &[(WANTED, 0)])?), None);
        Ok(())
    }

    #[test]
    fn a_record_of_any_wrong_length_is_no_path() -> Result {
        let mut bytes = reply(0, &[(WANTED, 6)])?;
        for len in 0..bytes.len() {
            assert_eq!(destination_in(&bytes[..len]), None);
        }
        for len in 0..=u16::MAX {
            bytes[HEADER_LEN..][..2].copy_from_slice(len.as_bytes());
            let is_right = usize::from(len) == ATTRIBUTE_LEN;
            assert_eq!(destination_in(&bytes), is_right.then_some(Lid(6)));
        }
        Ok(())
    }
}
