// SPDX-License-Identifier: GPL-2.0

//! The functions of `tests/card.h`, through which the C suites beside it reach the test driver.
//!
//! A card is a boxed [`TestDevice`], which one test uses at a time.

use super::{
    c, device,
    handle::{output, to_pointer, to_status},
};
use crate::{
    device::CqModeration,
    testing::{Faults, Options, TestDevice},
    verbs::{SendFlag, WrOpcode},
};
use kernel::{ffi::c_int, prelude::*};

type Card = *mut c::ironband_test_card;

/// # Safety
///
/// `card` must come from `ironband_test_plug`, and have no other user during `'a`.
unsafe fn borrow<'a>(card: Card) -> &'a mut TestDevice {
    // SAFETY: Our caller answers for the card.
    unsafe { &mut *card.cast() }
}

c_functions! {
    fn ironband_test_plug(is_capable: bool) -> Card {
        let mut options = Options {
            optional_ah_verbs: is_capable,
            max_cq_moderation: is_capable.then_some(CqModeration {
                count: c::IRONBAND_TEST_MAX_CQ_COUNT,
                period_us: c::IRONBAND_TEST_MAX_CQ_PERIOD,
            }),
            ..Options::default()
        };
        options.features.checksum_offload = is_capable;
        to_pointer(|| Ok(KBox::into_raw(KBox::new(TestDevice::new(options)?, GFP_KERNEL)?).cast()))
    }

    fn ironband_test_unplug(card: Card) {
        // SAFETY: By the contract.
        unsafe { borrow(card) }.unregister();
    }

    fn ironband_test_free(card: Card) {
        // SAFETY: By the contract, this is the last use of a box that `ironband_test_plug` made.
        drop(unsafe { KBox::<TestDevice>::from_raw(card.cast()) });
    }

    fn ironband_test_device(card: Card) -> *mut c::ib_device {
        // SAFETY: By the contract.
        device::to_c(unsafe { borrow(card) }.device())
    }

    fn ironband_test_set_faults(card: Card, faults: u32) {
        // SAFETY: By the contract.
        unsafe { borrow(card) }.set_faults(Faults {
            stall_sends: faults & c::IRONBAND_TEST_STALL_SENDS != 0,
            fail_next_send: faults & c::IRONBAND_TEST_FAIL_NEXT_SEND != 0,
            refuse_ah: faults & c::IRONBAND_TEST_REFUSE_AH != 0,
            refuse_reset: faults & c::IRONBAND_TEST_REFUSE_RESET != 0,
        });
    }

    fn ironband_test_count(card: Card, census: *mut c::ironband_test_census) {
        // SAFETY: By the contract.
        let card = unsafe { borrow(card) };
        let (objects, moderation) = (card.census(), card.last_moderation().unwrap_or_default());
        let counts = c::ironband_test_census {
            pds: objects.pds as c_int,
            ahs: objects.ahs as c_int,
            cqs: objects.cqs as c_int,
            qps: objects.qps as c_int,
            send_doorbells: card.doorbells() as c_int,
            recv_doorbells: card.recv_doorbells() as c_int,
            cq_count: moderation.count as c_int,
            cq_period: moderation.period_us as c_int,
        };
        // SAFETY: By the contract.
        unsafe { census.write(counts) };
    }

    fn ironband_test_take_sent(card: Card, sent: *mut c::ironband_test_sent) -> c_int {
        // SAFETY: By the contract.
        let oldest = unsafe { borrow(card) }.take_sent().ok_or(ENOENT);
        let oldest = oldest.map(|sent| c::ironband_test_sent {
            attr: sent.attr.into(),
            remote_qpn: sent.remote_qpn.get(),
            remote_qkey: sent.qkey.0,
            len: sent.bytes.len() as u32,
            solicited: sent.flags.contains(SendFlag::Solicited),
            fenced: sent.flags.contains(SendFlag::Fence),
            checksummed: sent.flags.contains(SendFlag::IpCsum),
            immediate: match sent.opcode {
                WrOpcode::Send { imm_data } => imm_data.unwrap_or_default(),
                _ => [0; 4],
            },
        });
        // SAFETY: By the contract.
        to_status(|| unsafe { output(sent, || oldest) })
    }
}
