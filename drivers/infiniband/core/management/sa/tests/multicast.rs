// SPDX-License-Identifier: GPL-2.0

//! Counting and redoing multicast joins.

use super::*;
use crate::mad::Tenant;
use kernel::time::{Delta, Instant, Monotonic};

const GROUP: Gid = Gid([0xff; 16]);

const FULL: JoinRequest = JoinRequest {
    any_mtu_rate_hops: false,
    mgid: GROUP,
    pkey: Pkey::DEFAULT,
    kind: JoinKind::Full,
    params: None,
};

impl Bench {
    fn join(&self, request: JoinRequest) -> Result<Membership> {
        Membership::join(self.subnet.card.device(), PORT, &request, self.notify())
    }

    /// Takes the next request, and fails unless it has this method and kind.
    fn expect(&self, method: Method, kind: JoinKind) -> Result<Mad> {
        let request = self.next_mad()?;
        let is_expected = Header::of(&request).method == method
            && McMemberRecord::mgid_in(&request) == GROUP
            && request[RECORD + 48] == kind as u8;
        is_expected.then_some(request).ok_or(EBADMSG)
    }

    /// Answers with a group of MTU 2048 whose LID ends in `lid`.
    fn grant(&self, request: &Mad, lid: u8) -> Result {
        let mut answer = response_to(request);
        answer[RECORD + 36..][..3].copy_from_slice(&[0xc0, lid, 0x84]);
        self.subnet.deliver(MANAGER, &answer)
    }

    fn joined(&self, request: JoinRequest) -> Result<Membership> {
        let membership = self.join(request)?;
        self.grant(&self.expect(Method::SET, request.kind)?, 1)?;
        wait_for(|| lid_of(&membership))?;
        Ok(membership)
    }
}

fn record_of(membership: &Membership) -> Option<McMemberRecord> {
    match membership.status() {
        JoinStatus::Joined(record) => Some(record),
        _ => None,
    }
}

fn lid_of(membership: &Membership) -> Option<u8> {
    record_of(membership).map(|record| record.mlid.0 as u8)
}

#[kunit_tests(ironband_sa_multicast)]
mod suite {
    use super::*;

    #[test]
    fn users_share_one_join_and_the_last_leaves() -> Result {
        let bench = Bench::new()?;
        let (first, second) = (bench.join(FULL)?, bench.join(FULL)?);
        assert_eq!(second.status(), JoinStatus::Pending);
        bench.grant(&bench.expect(Method::SET, JoinKind::Full)?, 1)?;
        assert!(bench.is_quiet()? && bench.was_notified());
        let third = bench.join(FULL)?;
        assert!(bench.was_notified());
        assert_eq!([&first, &second, &third].map(lid_of), [Some(1); 3]);

        drop((first, third));
        assert!(bench.is_quiet()?);
        drop(second);
        bench.expect(Method::DELETE, JoinKind::Full).map(drop)
    }

    #[test]
    fn each_kind_is_counted_by_itself() -> Result {
        let bench = Bench::new()?;
        let mut memberships = KVec::new();
        for kind in JoinKind::ALL {
            memberships.push(bench.joined(JoinRequest { kind, ..FULL })?, GFP_KERNEL)?;
        }
        for (membership, kind) in memberships.into_iter().zip(JoinKind::ALL) {
            assert_eq!(record_of(&membership).ok_or(EIO)?.join_state, kind.into());
            drop(membership);
            bench.grant(&bench.expect(Method::DELETE, kind)?, 1)?;
            assert!(bench.is_quiet()?);
        }
        Ok(())
    }

    #[test]
    fn joins_and_leaves_never_cross() -> Result {
        let bench = Bench::new()?;
        drop(bench.join(FULL)?);
        let join = bench.expect(Method::SET, JoinKind::Full)?;
        assert!(bench.is_quiet()?);
        bench.grant(&join, 1)?;
        let leave = bench.expect(Method::DELETE, JoinKind::Full)?;

        let again = bench.join(FULL)?;
        assert!(bench.is_quiet()? && again.status() == JoinStatus::Pending);
        bench.grant(&leave, 1)?;
        bench.grant(&bench.expect(Method::SET, JoinKind::Full)?, 2)?;
        assert_eq!(wait_for(|| lid_of(&again))?, 2);
        Ok(())
    }

    #[test]
    fn a_user_who_wants_another_group_fails_alone() -> Result {
        let bench = Bench::new()?;
        let first = bench.joined(FULL)?;
        let mut params = record_of(&first).ok_or(EIO)?.params;
        let wanting = |params| JoinRequest {
            params: Some(params),
            ..FULL
        };
        assert_eq!(lid_of(&bench.join(wanting(params))?), Some(1));
        params.mtu = Mtu::Bytes4096;
        let odd = bench.join(wanting(params))?;
        bench.refuse(&bench.expect(Method::SET, JoinKind::Full)?, 0x0200)?;
        assert!(eventually(|| odd.status() == JoinStatus::Failed(EINVAL)));
        drop(odd);
        assert!(bench.is_quiet()? && lid_of(&first) == Some(1));
        drop(first);
        bench.expect(Method::DELETE, JoinKind::Full).map(drop)
    }

    #[test]
    fn a_refused_join_backs_off_and_needs_no_leave() -> Result {
        let bench = Bench::new()?;
        let membership = bench.join(FULL)?;
        let start = Instant::<Monotonic>::now();
        for _ in 0..3 {
            bench.refuse(&bench.expect(Method::SET, JoinKind::Full)?, 0x0200)?;
        }
        assert!(start.elapsed() >= Delta::from_secs(2));
        assert!(bench.is_quiet()?);
        assert_eq!(membership.status(), JoinStatus::Failed(EINVAL));
        drop(membership);
        assert!(bench.is_quiet()?);
        Ok(())
    }

    #[test]
    fn a_rejoin_is_news_only_if_the_record_differs_or_it_fails() -> Result {
        let bench = Bench::new()?;
        let (first, second) = (bench.joined(FULL)?, bench.join(FULL)?);
        bench.was_notified();
        for (event, lid, is_news) in [
            (PortEvent::ClientReregister, 1, false),
            (PortEvent::LidChange, 1, false),
            (PortEvent::SmChange, 2, true),
        ] {
            bench.report(event);
            let request = bench.expect(Method::SET, JoinKind::Full)?;
            assert_eq!(lid_of(&first), Some(1));
            bench.grant(&request, lid)?;
            assert!(bench.is_quiet()?);
            assert_eq!(bench.was_notified(), is_news);
            assert_eq!([&first, &second].map(lid_of), [Some(lid); 2]);
        }
        bench.report(PortEvent::ClientReregister);
        let failed = JoinStatus::Failed(ETIMEDOUT);
        assert!(eventually(
            || first.status() == failed && second.status() == failed
        ));
        Ok(())
    }

    #[test]
    fn a_rejoin_goes_to_the_new_manager() -> Result {
        let bench = Bench::new()?;
        let _membership = bench.joined(FULL)?;
        let card = &bench.subnet.card;
        card.change_port(PORT, |port| port.attr.sm_lid = Lid(101));
        bench.report(PortEvent::SmChange);
        let manager = AhAttr::local(PORT, Lid(101), ServiceLevel::default());
        assert_eq!(bench.next_sent()?.attr, manager);
        Ok(())
    }

    #[test]
    fn a_join_waits_for_the_port() -> Result {
        let bench = Bench::new()?;
        let early = bench.joined(FULL)?;
        bench.set_state(PortState::Down, PortEvent::Down)?;
        assert!(eventually(|| early.status() == JoinStatus::Pending));
        let late = bench.join(FULL)?;
        assert!(bench.is_quiet()? && late.status() == JoinStatus::Pending);
        bench.set_state(PortState::Active, PortEvent::Active)?;
        // A join that overtakes the event is withdrawn, and made again.
        assert!(eventually(|| {
            if let Some(sent) = bench.subnet.card.take_sent() {
                let _ = bench.grant(&padded(&sent.bytes), 3);
            }
            [&early, &late].map(lid_of) == [Some(3); 2]
        }));
        Ok(())
    }

    #[test]
    fn a_group_that_the_administrator_names_is_shared_and_left() -> Result {
        let bench = Bench::new()?;
        let unnamed = JoinRequest {
            mgid: Gid::default(),
            ..FULL
        };
        let name = |mut request: Mad| {
            request[RECORD..][..16].copy_from_slice(&GROUP.0);
            bench.grant(&request, 1)
        };
        let first = bench.join(unnamed)?;
        name(bench.next_mad()?)?;
        assert_eq!(wait_for(|| record_of(&first))?.mgid, GROUP);
        assert_eq!(lid_of(&bench.join(FULL)?), Some(1));
        assert!(bench.is_quiet()?);
        drop(first);
        bench.grant(&bench.expect(Method::DELETE, JoinKind::Full)?, 1)?;

        // One whose user does not wait for its name is left too.
        drop(bench.join(unnamed)?);
        name(bench.next_mad()?)?;
        bench.expect(Method::DELETE, JoinKind::Full).map(drop)
    }

    #[test]
    fn a_party_that_has_had_its_share_leaves_room_for_others() -> Result {
        let bench = Bench::new()?;
        // Nothing is asked while the port is down.
        bench.set_state(PortState::Down, PortEvent::Down)?;
        let join = |tenant, number: u128| {
            let mgid = Gid((u128::MAX - number).to_be_bytes());
            let (device, request) = (bench.subnet.card.device(), JoinRequest { mgid, ..FULL });
            Membership::join_for(tenant, device, PORT, &request, bench.notify())
        };
        let mut held = KVVec::new();
        for number in 0..16_384 {
            held.push(join(Tenant(1), number)?, GFP_KERNEL)?;
        }
        assert_eq!(join(Tenant(1), 1 << 20).err(), Some(ENOMEM));
        assert!(join(Tenant(2), 1 << 20).is_ok() && join(Tenant::default(), 1 << 20).is_ok());
        held.pop();
        assert!(join(Tenant(1), 1 << 20).is_ok());
        Ok(())
    }

    #[test]
    fn a_membership_outlives_its_device() -> Result {
        let mut bench = Bench::new()?;
        let mgid = Gid([1; 16]);
        assert_eq!(bench.join(JoinRequest { mgid, ..FULL }).err(), Some(EINVAL));
        let membership = bench.joined(FULL)?;
        bench.subnet.card.unregister();
        assert_eq!(membership.status(), JoinStatus::Failed(ENODEV));
        assert_eq!(bench.join(FULL).err(), Some(ENODEV));
        Ok(())
    }
}
