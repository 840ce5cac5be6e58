// SPDX-License-Identifier: GPL-2.0

//! Posting, the states of a QP, and who owns a buffer when.

use super::*;
use crate::{driver::GRH_LEN, testing::MAX_DEPTH};
use ib_wire::{Gid, Psn, Qpn};
use QpState::{Init, Reset, Rtr, Rts, Sqe};
use WcStatus::{Flushed, LocalLength, Success};

#[kunit_tests(ironband_qp)]
mod suite {
    use super::*;

    #[test]
    fn a_datagram_arrives_in_the_oldest_buffer() -> Result {
        let bench = Bench::new()?;
        bench.qp.post_recv(&mut bench.receives(10..13)?)?;
        bench.send(&bench.ah()?, 0x5a)?;

        let batch = bench.poll(8)?;
        let received = batch.iter().find(|c| c.wc.opcode == WcOpcode::Recv);
        let Completion { payload, wc } = received.ok_or(EIO)?;
        assert_eq!((batch.len(), payload.tag.id), (2, 10));
        assert_eq!(wc.byte_len as usize, GRH_LEN + 8);
        assert_eq!((wc.src_qp, wc.slid), (bench.qp.number(), Lid(1)));
        assert_eq!(payload.buffer[GRH_LEN..][..9], *b"ZZZZZZZZ\n");
        Ok(())
    }

    #[test]
    fn immediate_data_reaches_the_completion() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        for immediate in [Some([1, 2, 3, 4]), Some([0; 4]), None] {
            bench.qp.post_recv(&mut bench.receives(0..1)?)?;
            let send = SendWr {
                opcode: WrOpcode::Send {
                    imm_data: immediate,
                },
                ..bench.request(&ah)
            };
            bench.post(&send, 1, Doorbell::Now)?;
            let batch = bench.poll(8)?;
            let received = batch.iter().find(|c| c.wc.opcode == WcOpcode::Recv);
            assert_eq!(received.ok_or(EIO)?.wc.imm_data, immediate);
        }
        Ok(())
    }

    #[test]
    fn limits_and_options_are_checked() -> Result {
        let bench = Bench::new()?;
        let create = |change: fn(&mut QpInitAttr)| {
            let mut init = UD;
            change(&mut init);
            Qp::new(&bench.pd, &bench.cq, &bench.cq, None, &init, None).err()
        };
        assert_eq!(create(|_| {}), None);
        assert_eq!(create(|init| init.cap.max_send_wr = 0), Some(EINVAL));
        assert_eq!(
            create(|init| init.cap.max_recv_wr = MAX_DEPTH + 1),
            Some(EINVAL)
        );
        assert_eq!(create(|init| init.cap.max_recv_sge = 3), Some(EINVAL));
        assert_eq!(create(|init| init.cap.max_recv_wr = 0), Some(EINVAL));
        assert_eq!(create(|init| init.cap.max_inline_data = 17), Some(EINVAL));
        assert_eq!(
            create(|init| init.qp_type = QpType::Gsi(PortNum::FIRST)),
            Some(EINVAL)
        );
        assert_eq!(create(|init| init.qp_type = QpType::Rc), Some(EOPNOTSUPP));
        assert_eq!(create(|init| init.ipoib_ud_lso = true), Some(EOPNOTSUPP));
        let mut udata = Udata::default();
        let foreign = Qp::new(&bench.pd, &bench.cq, &bench.cq, None, &UD, Some(&mut udata));
        assert_eq!(foreign.err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn a_datagram_qp_refuses_what_it_lacks() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let remote = RemoteAddress::default();
        let plain = bench.request(&ah);
        for wr in [
            SendWr {
                flags: SendFlag::IpCsum.into(),
                ..plain
            },
            SendWr {
                opcode: WrOpcode::Lso { mss: 100 },
                ..plain
            },
            SendWr {
                opcode: WrOpcode::RdmaRead { remote },
                ..plain
            },
            SendWr::new(WrOpcode::SEND),
        ] {
            assert_eq!(bench.post(&wr, 1, Doorbell::Now), Err(EINVAL));
        }
        assert_eq!(bench.qp.send_room(), DEPTH);
        Ok(())
    }

    #[test]
    fn an_inline_send_carries_its_bytes_and_not_its_payload() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let post = |inline_data: &[u8]| {
            let wr = SendWr {
                inline_data,
                ..bench.request(&ah)
            };
            bench.post(&wr, 7, Doorbell::Now)
        };
        assert_eq!(post(&[0; INLINE_LEN + 1]), Err(EINVAL));
        assert_eq!(post(b"four"), Ok(DEPTH - 1));
        assert_eq!(*bench.card.take_sent().ok_or(EIO)?.bytes, *b"four");
        assert!(bench.yields(8, &[(7, Success)])?);
        Ok(())
    }

    #[test]
    fn inline_data_gets_a_checksum_only_where_the_device_says_so() -> Result {
        for (inline_checksums, expected) in [(false, Err(EINVAL)), (true, Ok(DEPTH - 1))] {
            let mut options = Options::default();
            options.features.checksum_offload = true;
            options.features.inline_checksums = inline_checksums;
            let bench = Bench::with(options)?;
            let ah = bench.ah()?;
            let wr = SendWr {
                flags: SendFlag::IpCsum.into(),
                inline_data: b"four",
                ..bench.request(&ah)
            };
            assert_eq!(bench.post(&wr, 1, Doorbell::Now), expected);
        }
        Ok(())
    }

    #[test]
    fn no_raw_verb_loses_a_payload() -> Result {
        let bench = Bench::new()?;
        bench.post(&bench.request(&bench.ah()?), 7, Doorbell::Now)?;
        let (qp, cq): (&Qp, &Cq) = (&bench.qp, &bench.cq);
        assert_eq!(
            cq.clone().poll(&mut [WorkCompletion::default()]),
            Err(EPERM)
        );
        assert_eq!(qp.reset(drop, drop), Err(EPERM));
        assert_eq!(qp.modify(&QpAttr::to(QpState::Reset)), Err(EPERM));
        qp.destroy(drop, drop);
        assert_eq!((qp.send_room(), bench.drops.get()), (0, 0));
        drop(bench.qp);
        assert_eq!(bench.drops.get(), 1);
        Ok(())
    }

    #[test]
    fn safe_code_cannot_choose_a_wr_id_or_an_sge() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let wr = SendWr {
            wr_id: 0x1000,
            sg_list: &[Sge {
                addr: 0x1000,
                length: 1,
                lkey: 0,
            }],
            ..bench.request(&ah)
        };
        bench.post(&wr, 7, Doorbell::Now)?;
        assert_eq!(*bench.card.take_sent().ok_or(EIO)?.bytes, [7; 8]);
        assert!(bench.yields(8, &[(7, Success)])?);
        Ok(())
    }

    #[test]
    fn objects_of_two_devices_do_not_mix() -> Result {
        let (bench, other) = (Bench::new()?, Bench::new()?);
        assert_eq!(
            Qp::new(&bench.pd, &other.cq, &other.cq, None, &UD, None).err(),
            Some(EINVAL)
        );
        assert_eq!(bench.qp.post_recv(&mut other.receives(0..1)?), Err(EINVAL));

        let (ah, foreign) = (bench.ah()?, other.payload(1, 8)?);
        let outcome = bench
            .qp
            .post_send(bench.request(&ah), foreign, Doorbell::Now);
        assert_eq!(outcome.map_err(|rejected| rejected.error), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn moves_need_their_attributes_and_no_others() -> Result {
        let bench = Bench::new()?;
        let (qp, ah) = (&bench.qp, bench.ah()?);
        let init = QpAttr {
            port: Some(PortNum::FIRST),
            pkey_index: Some(0),
            qkey: Some(QKEY),
            ..QpAttr::to(Init)
        };
        let (sq_psn, pkey_index) = (Some(Psn::default()), Some(4));
        qp.modify(&QpAttr::to(Reset))?;
        assert_eq!(qp.post_recv(&mut bench.receives(0..1)?), Err(EINVAL));
        for wrong in [
            QpAttr::to(Rtr),
            QpAttr { qkey: None, ..init },
            QpAttr { sq_psn, ..init },
            QpAttr { pkey_index, ..init },
        ] {
            assert_eq!(qp.modify(&wrong), Err(EINVAL));
            assert_eq!(qp.state(), Reset);
        }

        qp.modify(&init)?;
        qp.post_recv(&mut bench.receives(0..1)?)?;
        qp.modify(&QpAttr::to(Rtr))?;
        assert_eq!(bench.send(&ah, 1), Err(EINVAL));
        assert_eq!(qp.modify(&QpAttr::to(Rts)), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn a_burst_takes_one_doorbell() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let before = bench.card.doorbells();
        for id in 0..3 {
            bench.post(&bench.request(&ah), id, Doorbell::Later)?;
        }
        assert!(bench.yields(8, &[])?);
        bench.qp.ring_doorbell();
        bench.qp.ring_doorbell();
        assert_eq!(bench.card.doorbells(), before + 1);
        assert_eq!(bench.poll(8)?.len(), 3);
        Ok(())
    }

    #[test]
    fn a_full_queue_gives_the_buffer_back() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        for room in (0..DEPTH).rev() {
            assert_eq!(
                bench.post(&bench.request(&ah), 1, Doorbell::Later),
                Ok(room)
            );
        }
        let extra = bench.payload(99, 8)?;
        let rejected = bench
            .qp
            .post_send(bench.request(&ah), extra, Doorbell::Later);
        assert_eq!(
            rejected.map_err(|r| (r.error, r.payload.tag.id)),
            Err((ENOMEM, 99))
        );
        // Nobody asked for the doorbell, but a full queue could never empty without it.
        assert_eq!(bench.poll(16)?.len(), DEPTH as usize);
        assert_eq!(bench.qp.send_room(), DEPTH);

        let mut buffers = bench.receives(0..DEPTH as u8 + 2)?;
        assert_eq!(bench.qp.post_recv(&mut buffers), Err(ENOMEM));
        assert!(buffers.iter().map(|left| left.tag.id).eq([9, 8]));
        Ok(())
    }

    #[test]
    fn a_failed_send_stops_the_queue_until_it_is_restarted() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        bench.card.set_faults(Faults {
            fail_next_send: true,
            ..Faults::default()
        });
        bench.send(&ah, 1)?;
        bench.send(&ah, 2)?;
        assert!(bench.yields(8, &[(1, LocalLength), (2, Flushed)])?);
        assert_eq!(bench.qp.state(), Sqe);

        bench.qp.modify(&QpAttr::to(Rts))?;
        bench.send(&ah, 3)?;
        assert!(bench.yields(8, &[(3, Success)])?);
        assert_eq!(bench.qp.state(), Rts);
        Ok(())
    }

    #[test]
    fn a_queried_failure_is_not_counted_again_when_it_is_polled() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        for id in [1, 2] {
            bench.card.set_faults(Faults {
                fail_next_send: true,
                ..Faults::default()
            });
            bench.send(&ah, id)?;
            assert_eq!(bench.qp.query()?.attr.state, Sqe);
            bench.qp.modify(&QpAttr::to(Rts))?;
            assert!(bench.yields(8, &[(id, LocalLength)])?);
            assert_eq!(bench.qp.state(), Rts);
        }
        Ok(())
    }

    /// Lockdep would report a domain that is destroyed under a lock which removal takes.
    #[test]
    fn a_reset_can_drop_a_payload_that_owns_an_object() -> Result {
        let mut bench = Bench::new()?;
        let device = bench.card.device().clone();
        let cq = OwnedCq::new(&device, 1, 0, Counter::new()?)?;
        let qp = OwnedQp::new(&Pd::new(&device)?, &cq, &cq, None, &UD)?;
        qp.make_ready(PortNum::FIRST, 0, QKEY)?;
        let before = bench.card.census().pds;
        let payload = Tagged {
            buffer: Buffer::<Bidirectional>::new(device.parent(), 1, GFP_KERNEL)?,
            tag: Pd::new(&device)?,
        };
        let mut receives = KVec::new();
        receives.push(KBox::new(payload, GFP_KERNEL)?, GFP_KERNEL)?;
        qp.post_recv(&mut receives)?;
        qp.reset(drop, drop)?;
        assert_eq!(bench.card.census().pds, before);
        bench.card.unregister();
        Ok(())
    }

    #[test]
    fn reset_hands_everything_back_and_starts_afresh() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        bench.qp.post_recv(&mut bench.receives(10..12)?)?;
        bench.send(&ah, 1)?;
        bench.card.set_faults(STALLED);
        bench.send(&ah, 2)?;

        let (mut unsent, mut unfilled) = (0, 0);
        bench
            .qp
            .reset(|p| unsent += p.tag.id, |p| unfilled += p.tag.id)?;
        assert_eq!((unsent, unfilled), (1 + 2, 10 + 11));

        bench.card.set_faults(Faults::default());
        bench.qp.make_ready(PortNum::FIRST, 0, QKEY)?;
        bench.send(&ah, 3)?;
        assert!(bench.yields(8, &[(3, Success)])?);
        Ok(())
    }

    #[test]
    fn a_failed_reset_hands_nothing_back() -> Result {
        let bench = Bench::new()?;
        bench.qp.post_recv(&mut bench.receives(0..2)?)?;
        bench.card.set_faults(Faults {
            refuse_reset: true,
            ..Faults::default()
        });
        assert_eq!(bench.qp.reset(drop, drop), Err(EIO));
        assert_eq!((bench.drops.get(), bench.qp.state()), (0, Rts));

        bench.card.set_faults(Faults::default());
        bench.qp.modify(&QpAttr::to(QpState::Error))?;
        assert!(bench.yields(8, &[(0, Flushed), (1, Flushed)])?);
        Ok(())
    }

    #[test]
    fn multicast_arrives_while_attached() -> Result {
        let bench = Bench::new()?;
        let (dgid, lid) = (Gid([0xff; 16]), Lid(0xc001));
        let mut attr = AhAttr::local(PortNum::FIRST, lid, ServiceLevel::default());
        attr.grh = Some(GlobalRoute {
            dgid,
            ..GlobalRoute::default()
        });
        let ah = Ah::new(&bench.pd, &attr, GFP_KERNEL)?;
        let send = SendWr::ud(&ah, Qpn::MULTICAST, QKEY);
        bench.qp.post_recv(&mut bench.receives(10..12)?)?;

        assert_eq!(bench.qp.attach_multicast(dgid, Lid(1)), Err(EINVAL));
        assert_eq!(bench.qp.attach_multicast(Gid([1; 16]), lid), Err(EINVAL));
        bench.qp.attach_multicast(dgid, lid)?;
        bench.qp.attach_multicast(dgid, lid)?;
        bench.post(&send, 1, Doorbell::Now)?;
        assert!(bench.yields(8, &[(10, Success), (1, Success)])?);

        bench.qp.detach_multicast(dgid)?;
        assert_eq!(bench.qp.detach_multicast(dgid), Err(EINVAL));
        bench.post(&send, 2, Doorbell::Now)?;
        assert!(bench.yields(8, &[(2, Success)])?);
        Ok(())
    }

    #[test]
    fn a_qp_keeps_what_it_was_made_from() -> Result {
        let Bench {
            qp, cq, pd, card, ..
        } = Bench::new()?;
        let all = card.census();
        drop((cq, pd));
        assert_eq!(card.census(), all);

        drop(qp);
        let left = card.census();
        assert_eq!((left.qps + 1, left.cqs + 1), (all.qps, all.cqs));
        assert_eq!((left.mrs + 1, left.pds + 1), (all.mrs, all.pds));
        Ok(())
    }

    #[test]
    fn handles_that_survive_their_device_give_enodev() -> Result {
        let mut bench = Bench::new()?;
        let ah = bench.ah()?;
        bench.card.set_faults(STALLED);
        bench.send(&ah, 1)?;
        bench.qp.post_recv(&mut bench.receives(0..2)?)?;

        bench.card.unregister();
        assert_eq!(bench.card.census(), Census::default());
        assert_eq!(bench.send(&ah, 2), Err(ENODEV));
        assert_eq!(bench.qp.post_recv(&mut KVec::new()), Err(ENODEV));
        assert_eq!(bench.qp.modify(&QpAttr::to(Reset)), Err(ENODEV));
        assert_eq!(ah.query(), Err(ENODEV));
        assert_eq!(bench.ah().err(), Some(ENODEV));
        assert_eq!(bench.cq.resize(1), Err(ENODEV));
        assert_eq!(Pd::new(bench.card.device()).err(), Some(ENODEV));
        assert!(bench.yields(8, &[])?);

        let Bench { qp, drops, .. } = bench;
        drop(qp);
        assert_eq!(drops.get(), 4);
        Ok(())
    }
}
