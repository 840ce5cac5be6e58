// SPDX-License-Identifier: GPL-2.0

//! How a write is divided.

use crate::{call::Sizes, write::Parts};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{ExtendedHeader, Header};

fn sizes(request: usize, response: usize) -> Sizes {
    Sizes { request, response }
}

fn header(in_words: u16, out_words: u16) -> Header {
    Header {
        command: 0,
        in_words,
        out_words,
    }
}

/// The provider's share of a plain command of 24 bytes that has a response of 8.
fn plain(in_words: u16, out_words: u16, left: usize) -> Result<Sizes> {
    Ok(Parts::plain(&header(in_words, out_words), left, sizes(24, 8))?.udata)
}

/// An extended one of at least 16 bytes each way, to which the provider adds a word.
fn extended(in_words: u16, out_words: u16, response: u64, left: usize) -> Result<Parts> {
    let more = ExtendedHeader {
        response,
        provider_in_words: 1,
        ..Default::default()
    };
    Parts::extended(&header(in_words, out_words), &more, left, sizes(16, 16))
}

#[kunit_tests(ironband_uverbs_framing)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_has_what_a_plain_command_leaves() {
        assert_eq!(plain(14, 4, 48), Ok(sizes(16, 8)));
        assert_eq!(plain(10, 2, 32), Ok(sizes(0, 0)));
    }

    #[test]
    fn a_plain_command_must_be_whole() {
        assert_eq!(plain(11, 2, 32), Err(EINVAL));
        assert_eq!(plain(9, 2, 28), Err(ENOSPC));
        assert_eq!(plain(10, 1, 32), Err(ENOSPC));
    }

    #[test]
    fn a_command_without_a_response_has_no_address_and_no_room() -> Result {
        let parts = Parts::plain(&header(3, 100), 4, sizes(4, 0))?;
        assert_eq!(parts.udata, sizes(0, 0));
        Ok(())
    }

    #[test]
    fn an_extended_command_says_its_own_sizes() {
        let (common, udata) = (sizes(24, 40), sizes(8, 0));
        assert_eq!(extended(3, 5, 0x1000, 32), Ok(Parts { common, udata }));
        assert!(extended(2, 0, 0, 24).is_ok());
    }

    #[test]
    fn those_sizes_must_add_up() {
        assert_eq!(extended(3, 5, 0x1000, 24), Err(EINVAL));
        assert_eq!(extended(3, 5, 0, 32), Err(EINVAL));
        assert_eq!(extended(3, 0, 0x1000, 32), Err(EINVAL));
        assert_eq!(extended(1, 5, 0x1000, 16), Err(ENOSPC));
        assert_eq!(extended(3, 1, 0x1000, 32), Err(ENOSPC));
    }
}
