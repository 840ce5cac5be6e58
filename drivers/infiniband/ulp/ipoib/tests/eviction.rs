// SPDX-License-Identifier: GPL-2.0

//! How peers share an interface's connections.

use crate::control::eviction::Limits;
use ib_wire::Lid;
use kernel::prelude::*;

fn loser(holders: &[u16], newcomer: u16) -> Result<Option<u16>> {
    let (of_peer, total) = (3, 5);
    let loser = Limits { of_peer, total }.loser(holders.iter().copied().map(Lid), Lid(newcomer))?;
    Ok(loser.map(|lid| lid.0))
}

#[kunit_tests(ironband_ipoib_eviction)]
mod suite {
    use super::*;

    #[test]
    fn a_peer_at_its_limit_displaces_only_itself() {
        assert_eq!(loser(&[1, 2, 2], 2), Ok(None));
        assert_eq!(loser(&[1, 2, 2, 2], 2), Ok(Some(2)));
        assert_eq!(loser(&[1, 2, 2, 2], 1), Ok(None));
    }

    #[test]
    fn a_full_interface_takes_from_the_largest_holder() {
        assert_eq!(loser(&[1, 2, 3, 2, 4], 5), Ok(Some(2)));
        assert_eq!(loser(&[1, 2, 3, 2, 4], 1), Ok(Some(2)));
        assert_eq!(loser(&[1, 2, 1, 2, 3], 1), Ok(Some(1)));
    }
}
