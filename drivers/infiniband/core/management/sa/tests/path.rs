// SPDX-License-Identifier: GPL-2.0

//! Path queries.

use super::*;
use crate::verbs::LinkAddress;
use ib_wire::PathBits;
use kernel::time::Delta;

const PEER: Gid = Gid([2; 16]);

impl Bench {
    fn request(&self) -> Result<PathRequest> {
        Ok(PathRequest {
            sgid: self.subnet.card.device().port(PORT)?.gid(1)?,
            dgid: PEER,
            pkey: Pkey::DEFAULT,
            qos: ib_wire::sa::Qos::TrafficClass(0),
            service_id: None,
        })
    }

    fn query(&self) -> Result<PathQuery> {
        let device = self.subnet.card.device();
        PathQuery::start(device, PORT, &self.request()?, self.notify())
    }

    fn query_within(&self, timeout: Delta) -> Result<PathQuery> {
        let device = self.subnet.card.device();
        PathQuery::within(device, PORT, &self.request()?, timeout, self.notify())
    }

    /// Answers with a path from LID 7 to LID 9, of MTU 2048.
    fn grant_path(&self, request: &Mad, hop_limit: u8) -> Result {
        let mut answer = response_to(request);
        answer[RECORD + 40..][..8].copy_from_slice(&[0, 9, 0, 7, 0, 0, 0, hop_limit]);
        answer[RECORD + 50..][..2].copy_from_slice(&[0xff; 2]);
        (answer[RECORD + 54], answer[RECORD + 56]) = (0x84, 0x92);
        self.subnet.deliver(MANAGER, &answer)
    }
}

#[kunit_tests(ironband_sa_paths)]
mod suite {
    use super::*;

    #[test]
    fn an_answer_becomes_an_address_and_a_connection() -> Result {
        let bench = Bench::new()?;
        let card = &bench.subnet.card;
        card.change_port(PORT, |port| port.attr.lmc = 2);
        bench.set_state(PortState::ActiveDefer, PortEvent::LidChange)?;
        for hop_limit in [0, 1, 2] {
            let query = bench.query()?;
            bench.grant_path(&bench.next_mad()?, hop_limit)?;
            assert!(eventually(|| bench.was_notified()));
            let path = query.result().ok_or(EAGAIN)??;
            assert_eq!(path.mtu(), Mtu::Bytes2048);

            let address = path.to_ah_attr(card.device().port(PORT)?)?;
            let link = LinkAddress::InfiniBand {
                dlid: Lid(9),
                src_path_bits: PathBits::from_low_bits(3),
            };
            assert_eq!(address.link, link);
            let route = address.grh.map(|grh| (grh.dgid, grh.sgid_index));
            assert_eq!(route, (hop_limit > 0).then_some((PEER, 1)));

            let change = path.to_qp_attr(card.device().port(PORT)?)?;
            assert_eq!(
                (change.ah_attr, change.path_mtu),
                (Some(address), Some(Mtu::Bytes2048))
            );
            assert_eq!((change.pkey_index, path.ack_timeout().get()), (Some(0), 20));
        }
        Ok(())
    }

    #[test]
    fn a_refusal_and_silence_are_errors() -> Result {
        let bench = Bench::new()?;
        for (status, error) in [(0x0300, ENOENT), (0x0200, EINVAL), (0, EIO)] {
            let query = bench.query()?;
            bench.refuse(&bench.next_mad()?, status)?;
            assert_eq!(wait_for(|| query.result())?, Err(error));
        }
        let query = bench.query()?;
        assert_eq!(wait_for(|| query.result())?, Err(ETIMEDOUT));
        let manager = AhAttr::local(PORT, MANAGER, ServiceLevel::default());
        assert_eq!(bench.next_sent()?.attr, manager);
        Ok(())
    }

    #[test]
    fn the_tries_are_spread_over_the_timeout() -> Result {
        let bench = Bench::new()?;
        for (timeout_ms, tries) in [(0, 1), (3, 4), (200, 11)] {
            let query = bench.query_within(Delta::from_millis(timeout_ms))?;
            assert_eq!(wait_for(|| query.result())?, Err(ETIMEDOUT));
            let sent = core::iter::from_fn(|| bench.subnet.card.take_sent());
            assert_eq!(sent.count(), tries);
        }
        Ok(())
    }

    #[test]
    fn a_dropped_query_notifies_nobody() -> Result {
        let bench = Bench::new()?;
        drop(bench.query()?);
        bench.grant_path(&bench.next_mad()?, 0)?;
        assert!(bench.is_quiet()? && !bench.was_notified());
        Ok(())
    }

    #[test]
    fn a_query_needs_an_active_port() -> Result {
        let bench = Bench::new()?;
        let query = bench.query()?;
        bench.set_state(PortState::Down, PortEvent::Down)?;
        assert_eq!(wait_for(|| query.result())?, Err(EAGAIN));
        assert_eq!(bench.query().err(), Some(EAGAIN));
        Ok(())
    }

    #[test]
    fn a_query_outlives_its_device() -> Result {
        let mut bench = Bench::new()?;
        let query = bench.query()?;
        bench.subnet.card.unregister();
        assert!(query.result() == Some(Err(ENODEV)) && bench.was_notified());
        assert_eq!(bench.query().err(), Some(ENODEV));
        Ok(())
    }
}
