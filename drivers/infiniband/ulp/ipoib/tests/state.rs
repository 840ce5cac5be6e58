// SPDX-License-Identifier: GPL-2.0

//! The state machine's decisions.

use super::peer;
use crate::{address::broadcast_group, control::state::*};
use ib_core::sa::{GroupParams, JoinKind, JoinStatus, McMemberRecord};
use ib_wire::{Lid, Mtu, Pkey};
use kernel::{prelude::*, time::Delta};

fn identity(pkey: u16) -> Identity {
    Identity {
        gid: peer(1),
        pkey: Pkey(pkey),
        pkey_index: Some(0),
        broadcast: broadcast_group(Pkey(pkey)),
    }
}

fn all_well() -> Conditions {
    Conditions {
        is_up: true,
        card_works: true,
        port_is_active: true,
        identity: identity(0xffff),
    }
}

fn goal_if(change: fn(&mut Conditions)) -> Level {
    let mut conditions = all_well();
    change(&mut conditions);
    conditions.goal()
}

/// The steps to `goal`, if each succeeds. Fails if one is impossible or they do not end.
fn steps(mut level: Level, goal: Level) -> Result<KVec<Step>> {
    let mut steps = KVec::new();
    while let Some(step) = level.step_towards(goal) {
        level = match (level, step) {
            _ if steps.len() == 4 => return Err(ELOOP),
            (Level::Stopped, Step::Start(identity)) => Level::Started(identity),
            (Level::Started(own), Step::Join(identity)) if own == identity => Level::Member(own),
            (Level::Member(identity), Step::Leave) => Level::Started(identity),
            (Level::Started(_), Step::Stop) => Level::Stopped,
            _ => return Err(EINVAL),
        };
        steps.push(step, GFP_KERNEL)?;
    }
    (level == goal).then_some(steps).ok_or(EINVAL)
}

fn record(mlid: u16) -> McMemberRecord {
    McMemberRecord {
        mgid: broadcast_group(Pkey::DEFAULT),
        port_gid: peer(1),
        mlid: Lid(mlid),
        pkey: Pkey::DEFAULT,
        params: GroupParams {
            qkey: Default::default(),
            mtu: Mtu::Bytes2048,
            rate: Default::default(),
            sl: Default::default(),
            traffic_class: 0,
            flow_label: Default::default(),
            hop_limit: 0,
        },
        packet_lifetime: 0,
        scope: 2,
        join_state: JoinKind::Full.into(),
    }
}

#[kunit_tests(ironband_ipoib_state)]
mod suite {
    use super::*;

    #[test]
    fn a_failure_lasts_if_a_try_that_began_late_enough_fails_too() {
        for failure in [ConnectFailure::Refused, ConnectFailure::Unreachable] {
            let (mut attempts, first) = (Attempts::default(), Delta::from_secs(100));
            let enough = first + failure.grace_period();
            attempts.begin(Delta::ZERO);
            assert!(!attempts.fail(failure, first));
            attempts.begin(enough - Delta::from_nanos(1));
            assert!(!attempts.fail(failure, enough));
            attempts.begin(enough);
            assert!(attempts.fail(failure, enough));
        }
    }

    #[test]
    fn membership_needs_every_condition() {
        let own = all_well().identity;
        assert_eq!(all_well().goal(), Level::Member(own));
        assert_eq!(
            goal_if(|conditions| conditions.port_is_active = false),
            Level::Started(own)
        );
        assert_eq!(
            goal_if(|conditions| conditions.is_up = false),
            Level::Stopped
        );
        assert_eq!(
            goal_if(|conditions| conditions.card_works = false),
            Level::Stopped
        );
        assert_eq!(
            goal_if(|conditions| conditions.identity.pkey_index = None),
            Level::Stopped
        );
    }

    #[test]
    fn every_level_leads_to_every_other() {
        let (a, b) = (identity(0xffff), identity(0x8001));
        let levels = [
            Level::Stopped,
            Level::Started(a),
            Level::Member(a),
            Level::Started(b),
            Level::Member(b),
        ];
        for from in levels {
            for goal in levels {
                assert_eq!(
                    steps(from, goal).map(|steps| steps.is_empty()),
                    Ok(from == goal)
                );
            }
        }
    }

    #[test]
    fn a_pulled_cable_leaves_the_qp_alone() -> Result {
        let own = identity(0xffff);
        assert_eq!(
            *steps(Level::Member(own), Level::Started(own))?,
            [Step::Leave]
        );
        assert_eq!(
            *steps(Level::Started(own), Level::Member(own))?,
            [Step::Join(own)]
        );
        Ok(())
    }

    #[test]
    fn another_partition_restarts_everything() -> Result {
        let (old, new) = (identity(0xffff), identity(0x8001));
        let expected = [Step::Leave, Step::Stop, Step::Start(new), Step::Join(new)];
        assert_eq!(*steps(Level::Member(old), Level::Member(new))?, expected);
        Ok(())
    }

    #[test]
    fn a_group_outlives_a_silent_subnet_manager() {
        let in_use = Some(record(0xc000));
        for status in [JoinStatus::Pending, JoinStatus::Failed(ETIMEDOUT)] {
            assert_eq!(record_to_use(in_use, status), in_use);
            assert_eq!(record_to_use(None, status), None);
        }
    }

    #[test]
    fn a_group_follows_the_subnet_managers_answer() {
        let (in_use, moved) = (Some(record(0xc000)), record(0xc001));
        assert_eq!(
            record_to_use(in_use, JoinStatus::Joined(moved)),
            Some(moved)
        );
        assert_eq!(record_to_use(in_use, JoinStatus::Failed(EINVAL)), None);
    }
}
