// SPDX-License-Identifier: GPL-2.0

//! Tries the connected verbs on a card. It loads only if they work, and logs what does not.
//!
//! By itself it connects QPs of the card's first port to each other. With `peer_lid` and `peer_qpn`
//! it works with `tools/systest/guest/kernel-peer.c` on another node instead.

#![deny(unsafe_code)]

use bench::Bench;
use ib_core::{
    client::{Client, Registration},
    device::Device,
};
use ib_wire::{Lid, Qpn};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Returns an error from the function unless the two are equal.
macro_rules! expect {
    ($found:expr, $wanted:expr) => {{
        let (found, wanted) = ($found, $wanted);
        if found != wanted {
            pr_err!(
                "{}:{}: found {:?}, not {:?}\n",
                file!(),
                line!(),
                found,
                wanted
            );
            return Err(EIO);
        }
    }};
}

mod bench;
mod connections;
mod fast_regions;
mod peer;
mod sharing;

module! {
    type: ClientModule,
    name: "ironband_client",
    authors: ["The Ironband authors"],
    description: "Tries Ironband's connected verbs on a card",
    license: "GPL",
    params: {
        peer_lid: u16 {
            default: 0,
            description: "The LID of the peer, or 0 for none",
        },
        peer_qpn: u32 {
            default: 0,
            description: "The datagram QP at which the peer listens",
        },
    },
}

type Case = (&'static str, fn(&Bench) -> Result);

struct ClientModule;

impl kernel::Module for ClientModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let errno = Arc::new(Atomic::new(ENODEV.to_errno()), GFP_KERNEL)?;
        drop(Registration::new(Trial(errno.clone()))?);
        kernel::error::to_result(errno.load(Relaxed)).map(|()| Self)
    }
}

/// Holds the outcome on the last device, unless one before it has failed.
struct Trial(Arc<Atomic<i32>>);

impl Client for Trial {
    const NAME: &'static CStr = c"ironband_client";

    type Data = ();

    fn add(&self, device: &Arc<Device>) -> Result {
        let outcome = Bench::new(device).and_then(|bench| run(&bench));
        let errno = outcome.map_or_else(Error::to_errno, |()| 0);
        if errno != 0 || self.0.load(Relaxed) == ENODEV.to_errno() {
            self.0.store(errno, Relaxed);
        }
        outcome
    }
}

fn run(bench: &Bench) -> Result {
    let report = |name: &str, outcome: Result| {
        match outcome {
            Ok(()) => pr_info!("{name}: passed\n"),
            Err(error) => pr_err!("{name}: failed with {error:?}\n"),
        }
        outcome
    };
    let (lid, qpn) = (
        module_parameters::peer_lid.value(),
        module_parameters::peer_qpn.value(),
    );
    if lid != 0 {
        return report(
            "peer",
            peer::meet(bench, Lid(lid), Qpn::new(qpn).ok_or(EINVAL)?),
        );
    }
    let xrc = [sharing::xrc_case(bench)];
    let cases = [
        connections::CASES,
        sharing::CASES,
        &xrc,
        fast_regions::cases(bench),
    ]
    .into_iter()
    .flatten();
    let failures = cases.filter(|(name, case)| report(name, case(bench)).is_err());
    expect!(failures.count(), 0);
    Ok(())
}
