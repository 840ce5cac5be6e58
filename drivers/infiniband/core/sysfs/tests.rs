// SPDX-License-Identifier: GPL-2.0

//! Tests of what sysfs accepts from a writer.

use super::{hw_counters::parse_lifespan, padded, without_padding};
use kernel::prelude::*;

#[kunit_tests(ironband_sysfs)]
mod suite {
    use super::*;

    #[test]
    fn a_description_comes_back_as_it_was_written() {
        assert_eq!(without_padding(&padded(b"%s \xff\n")), b"%s \xff\n");
        assert_eq!(without_padding(&padded(b"")), b"");
    }

    #[test]
    fn a_long_description_is_cut() {
        assert_eq!(without_padding(&padded(&[b'x'; 65])), [b'x'; 64]);
    }

    #[test]
    fn a_lifespan_is_at_most_ten_seconds() {
        assert_eq!(parse_lifespan(b"0"), Ok(0));
        assert_eq!(parse_lifespan(b"10000\n"), Ok(10_000));
        for bad in [&b"10001"[..], b"-1", b"", b"1 ", b"0x1", b"\xff"] {
            assert_eq!(parse_lifespan(bad), Err(EINVAL));
        }
    }
}
