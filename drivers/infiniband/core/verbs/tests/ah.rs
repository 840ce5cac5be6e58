// SPDX-License-Identifier: GPL-2.0

//! Address handles.

use super::*;
use ib_wire::{FlowLabel, Gid, PathBits, Rate};
use kernel::{new_spinlock_irq, sync::SpinLockIrq};
use kernel_ext::kunit::eventually;

fn routed(sgid_index: u8) -> Result<AhAttr> {
    Ok(AhAttr {
        port: PortNum::new(2).ok_or(EINVAL)?,
        link: LinkAddress::InfiniBand {
            dlid: Lid(0x1234),
            src_path_bits: PathBits::from_low_bits(3),
        },
        sl: ServiceLevel::from_low_bits(15),
        static_rate: Rate::from_code(3).ok_or(EINVAL)?,
        grh: Some(GlobalRoute {
            dgid: Gid([7; 16]),
            flow_label: FlowLabel::from_low_bits(0xf_ffff),
            sgid_index,
            hop_limit: 9,
            traffic_class: 0xa5,
        }),
    })
}

fn with_every_verb() -> Result<Bench> {
    Bench::with(Options {
        optional_ah_verbs: true,
        ..Options::default()
    })
}

/// Runs `action` where sleeping is a bug that the kernel reports.
fn atomically<R>(action: impl FnOnce() -> Result<R>) -> Result<R> {
    let lock: Pin<KBox<SpinLockIrq<()>>> = KBox::pin_init(new_spinlock_irq!(()), GFP_KERNEL)?;
    let _guard = lock.lock();
    action()
}

#[kunit_tests(ironband_ah)]
mod suite {
    use super::*;

    #[test]
    fn query_returns_what_was_created() -> Result {
        let bench = with_every_verb()?;
        for attr in [own_address(), routed(1)?] {
            assert_eq!(Ah::new(&bench.pd, &attr, GFP_KERNEL)?.query(), Ok(attr));
        }
        Ok(())
    }

    #[test]
    fn query_and_modify_are_optional() -> Result {
        let bench = Bench::new()?;
        let mut ah = bench.ah()?;
        assert_eq!(ah.query(), Err(EOPNOTSUPP));
        assert_eq!(ah.modify(&routed(0)?, GFP_KERNEL), Err(EOPNOTSUPP));
        bench.send(&ah, 1)?;
        assert_eq!(bench.card.take_sent().ok_or(EIO)?.attr, own_address());
        Ok(())
    }

    #[test]
    fn modify_leaves_queued_sends_their_address() -> Result {
        let bench = with_every_verb()?;
        let mut ah = bench.ah()?;
        let elsewhere = AhAttr::local(PortNum::FIRST, Lid(77), ServiceLevel::default());
        bench.card.set_faults(STALLED);
        bench.send(&ah, 1)?;
        ah.modify(&elsewhere, GFP_KERNEL)?;
        bench.send(&ah, 2)?;
        bench.card.set_faults(Faults::default());

        assert_eq!(ah.query(), Ok(elsewhere));
        assert_eq!(bench.card.take_sent().ok_or(EIO)?.attr, own_address());
        assert_eq!(bench.card.take_sent().ok_or(EIO)?.attr, elsewhere);
        Ok(())
    }

    #[test]
    fn bad_attributes_are_refused() -> Result {
        let bench = with_every_verb()?;
        let before = bench.card.census();
        let no_such_port = AhAttr {
            port: PortNum::new(3).ok_or(EINVAL)?,
            ..own_address()
        };
        let (unused_gid, past_the_table) = (routed(2)?, routed(4)?);
        for attr in [no_such_port, unused_gid, past_the_table] {
            assert_eq!(Ah::new(&bench.pd, &attr, GFP_KERNEL).err(), Some(EINVAL));
            let mut ah = bench.ah()?;
            assert_eq!(ah.modify(&attr, GFP_KERNEL), Err(EINVAL));
            assert_eq!(ah.query(), Ok(own_address()));
        }
        assert_eq!(bench.card.census(), before);
        Ok(())
    }

    #[test]
    fn plain_numbers_are_checked() -> Result {
        let good = RawAhAttr {
            dlid: 0x1234,
            sl: 15,
            src_path_bits: 3,
            static_rate: 3,
            port: 2,
            grh: Some(RawGlobalRoute {
                dgid: [7; 16],
                flow_label: 0xf_ffff,
                sgid_index: 1,
                hop_limit: 9,
                traffic_class: 0xa5,
            }),
        };
        assert_eq!(AhAttr::try_from(good), routed(1));

        let flow_label = 1 << 20;
        let grh = good.grh.map(|grh| RawGlobalRoute { flow_label, ..grh });
        let (src_path_bits, static_rate) = (0x80, 1);
        for bad in [
            RawAhAttr { port: 0, ..good },
            RawAhAttr { sl: 16, ..good },
            RawAhAttr { grh, ..good },
            RawAhAttr {
                src_path_bits,
                ..good
            },
            RawAhAttr {
                static_rate,
                ..good
            },
        ] {
            assert_eq!(AhAttr::try_from(bad), Err(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn every_verb_works_in_atomic_context() -> Result {
        let bench = with_every_verb()?;
        let attr = atomically(|| {
            let mut ah = Ah::new(&bench.pd, &own_address(), GFP_ATOMIC)?;
            ah.modify(&routed(1)?, GFP_ATOMIC)?;
            ah.query()
        })?;
        assert_eq!(attr, routed(1)?);
        Ok(())
    }

    #[test]
    fn a_domain_is_in_use_until_its_last_handle_has_gone() -> Result {
        let card = TestDevice::new(Options::default())?;
        let pd = Pd::new(card.device())?;
        let first = Ah::new(&pd, &own_address(), GFP_KERNEL)?;
        let second = Ah::new(&pd, &own_address(), GFP_KERNEL)?;
        drop(first);
        assert!(pd.is_in_use());
        drop(second);
        assert!(!pd.is_in_use());
        Ok(())
    }

    #[test]
    fn a_failed_create_leaves_nothing_to_destroy() -> Result {
        let bench = Bench::new()?;
        let pd = Pd::new(bench.card.device())?;
        let objects = bench.card.census();
        bench.card.set_faults(Faults {
            refuse_ah: true,
            ..Faults::default()
        });
        let failed = Ah::new(&pd, &own_address(), GFP_KERNEL);
        assert_eq!(failed.as_ref().err(), Some(&ENOMEM));
        assert!(!pd.is_in_use());
        drop(failed);
        assert!(!pd.is_in_use());
        assert_eq!(bench.card.census(), objects);
        Ok(())
    }

    #[test]
    fn queued_sends_keep_their_handle() -> Result {
        let bench = Bench::new()?;
        let ah = bench.ah()?;
        let alive = bench.card.census().ahs;
        bench.card.set_faults(STALLED);
        bench.send(&ah, 1)?;
        bench.send(&ah, 2)?;
        drop(ah);
        assert_eq!(bench.card.census().ahs, alive);

        // The card reads the handle only now, and would fail a send whose handle is gone.
        bench.card.set_faults(Faults::default());
        assert!(bench.yields(1, &[(1, WcStatus::Success)])?);
        assert_eq!(bench.card.census().ahs, alive);
        assert!(bench.yields(1, &[(2, WcStatus::Success)])?);
        assert_eq!(bench.card.census().ahs, alive - 1);
        Ok(())
    }

    #[test]
    fn each_handle_goes_with_its_own_last_send() -> Result {
        let bench = Bench::new()?;
        let (others, handles) = (bench.card.census().ahs, [bench.ah()?, bench.ah()?]);
        for _lap in 0..3 {
            let third = bench.ah()?;
            bench.send(&third, 0)?;
            (1..DEPTH as u8)
                .try_for_each(|id| bench.send(&handles[usize::from(id % 2)], id).map(drop))?;
            drop(third);
            assert_eq!(bench.card.census().ahs, others + 3);
            assert!(bench.yields(1, &[(0, WcStatus::Success)])?);
            assert_eq!(bench.card.census().ahs, others + 2);
            assert_eq!(bench.poll(16)?.len(), DEPTH as usize - 1);
        }

        bench.send(&handles[0], 1)?;
        bench.send(&handles[1], 2)?;
        drop(handles);
        assert_eq!(bench.card.census().ahs, others + 2);
        bench.qp.reset(drop, drop)?;
        assert_eq!(bench.card.census().ahs, others);
        Ok(())
    }

    #[test]
    fn the_last_child_can_end_its_domain_in_atomic_context() -> Result {
        let card = TestDevice::new(Options::default())?;
        let before = card.census();
        let ah = Ah::new(&Pd::new(card.device())?, &own_address(), GFP_KERNEL)?;
        assert_eq!(card.census().pds, before.pds + 1);
        atomically(|| {
            drop(ah);
            Ok(())
        })?;
        assert!(eventually(|| card.census() == before));
        Ok(())
    }

    #[test]
    fn a_handle_of_another_domain_is_refused() -> Result {
        let bench = Bench::new()?;
        let foreign = Ah::new(&Pd::new(bench.card.device())?, &own_address(), GFP_KERNEL)?;
        assert_eq!(bench.send(&foreign, 1), Err(EINVAL));
        assert!(bench.card.take_sent().is_none());
        Ok(())
    }
}
