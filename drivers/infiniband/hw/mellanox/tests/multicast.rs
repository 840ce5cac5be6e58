// SPDX-License-Identifier: GPL-2.0

//! The multicast table, as a card that walks its chains finds it.

use crate::multicast::{Entry, Groups, Member, Store};
use core::cell::Cell;
use ib_wire::{Gid, Qpn};
use kernel::prelude::*;

const ENTRIES: u32 = 8;

#[derive(Clone, Copy, Default)]
struct Stored {
    gid: Gid,
    /// A bit for each QP.
    members: u32,
    next: u32,
}

#[derive(Default)]
struct Card {
    entries: [Cell<Stored>; ENTRIES as usize],
    /// How many writes succeed before one fails.
    fails_after: Cell<Option<u32>>,
}

/// Groups whose numbers have the same tens collide.
fn head_of(group: u8) -> u32 {
    u32::from(group / 10)
}

impl Store for &Card {
    fn max_members(&self) -> usize {
        3
    }

    fn hash(&mut self, gid: Gid) -> Result<u32> {
        Ok(head_of(gid.0[0]))
    }

    fn write(&mut self, index: u32, entry: Entry<'_>) -> Result {
        let left = self.fails_after.take();
        if let Some(left) = left {
            self.fails_after.set(Some(left.checked_sub(1).ok_or(EIO)?));
        }
        let members = entry.members.iter();
        self.entries.get(index as usize).ok_or(EINVAL)?.set(Stored {
            gid: entry.gid,
            members: members.fold(0, |all, member| all | (1 << member.qpn.get())),
            next: entry.next,
        });
        Ok(())
    }
}

impl Card {
    /// Who would receive `group`, or all ones if the chain is broken.
    fn receivers(&self, group: u8) -> u32 {
        let mut entry = self.entries[head_of(group) as usize].get();
        for _ in 0..ENTRIES {
            match entry.next {
                _ if entry.gid == Gid([group; 16]) => return entry.members,
                0 => return 0,
                next if next < ENTRIES / 2 || entry.members == 0 => break,
                next => entry = self.entries[next as usize].get(),
            }
        }
        u32::MAX
    }
}

fn attach(groups: &mut Groups<&Card>, group: u8, qp: u32) -> Result {
    let member = Member {
        qpn: Qpn::from_low_bits(qp),
        blocks_loopback: false,
    };
    groups.attach(Gid([group; 16]), member)
}

fn detach(groups: &mut Groups<&Card>, group: u8, qp: u32) -> Result {
    groups.detach(Gid([group; 16]), Qpn::from_low_bits(qp))
}

#[kunit_tests(ironband_mellanox_multicast)]
mod suite {
    use super::*;

    #[test]
    fn members_come_and_go() -> Result {
        let card = Card::default();
        let groups = &mut Groups::new(&card, ENTRIES)?;
        (0..3).try_for_each(|qp| attach(groups, 11, qp))?;
        assert_eq!(attach(groups, 11, 3), Err(ENOMEM));
        assert_eq!(card.receivers(11), 0b111);
        detach(groups, 11, 0)?;
        assert_eq!(card.receivers(11), 0b110);
        assert_eq!(detach(groups, 11, 0), Err(EINVAL));
        assert_eq!(detach(groups, 12, 1), Err(EINVAL));
        (1..3).try_for_each(|qp| detach(groups, 11, qp))?;
        assert_eq!(card.entries[1].get().gid, Gid::default());
        Ok(())
    }

    #[test]
    fn any_link_of_a_chain_can_go() -> Result {
        for first in 0..4 {
            let card = Card::default();
            let groups = &mut Groups::new(&card, ENTRIES)?;
            (0..4).try_for_each(|n| attach(groups, 21 + n, n.into()))?;
            let mut expected = [1, 2, 4, 8];
            for n in (0..4).map(|step| (first + 3 * step) % 4) {
                detach(groups, 21 + n, n.into())?;
                expected[usize::from(n)] = 0;
                assert_eq!([21, 22, 23, 24].map(|n| card.receivers(n)), expected);
            }
        }
        Ok(())
    }

    #[test]
    fn links_run_out_and_come_back() -> Result {
        let card = Card::default();
        let groups = &mut Groups::new(&card, ENTRIES)?;
        (1..=5).try_for_each(|group| attach(groups, group, 0))?;
        assert_eq!(attach(groups, 6, 0), Err(ENOMEM));
        attach(groups, 30, 0)?;
        detach(groups, 1, 0)?;
        attach(groups, 6, 0)?;
        assert_eq!([1, 2, 5, 6, 30].map(|n| card.receivers(n)), [0, 1, 1, 1, 1]);
        Ok(())
    }

    #[test]
    fn a_failed_write_changes_nothing() -> Result {
        let card = Card::default();
        let groups = &mut Groups::new(&card, ENTRIES)?;
        attach(groups, 1, 0)?;
        attach(groups, 1, 1)?;
        attach(groups, 2, 0)?;
        type Change = fn(&mut Groups<&Card>, u8, u32) -> Result;
        let changes: [(Change, u8, u32, u32); 5] = [
            (attach, 1, 2, 0),
            (attach, 3, 0, 0),
            (attach, 3, 0, 1),
            (detach, 1, 0, 0),
            (detach, 2, 0, 0),
        ];
        for (change, group, qp, writes) in changes {
            card.fails_after.set(Some(writes));
            assert_eq!(change(groups, group, qp), Err(EIO));
            assert_eq!([1, 2, 3].map(|n| card.receivers(n)), [3, 1, 0]);
        }
        // This rewrites both entries from the host's copy.
        attach(groups, 1, 3)?;
        attach(groups, 2, 3)?;
        assert_eq!([1, 2, 3].map(|n| card.receivers(n)), [11, 9, 0]);
        Ok(())
    }

    #[test]
    fn a_hash_beyond_the_heads_is_refused() -> Result {
        let card = Card::default();
        assert_eq!(attach(&mut Groups::new(&card, ENTRIES)?, 40, 0), Err(EIO));
        Ok(())
    }
}
