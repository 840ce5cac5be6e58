// SPDX-License-Identifier: MIT OR Apache-2.0

//! The send requests that change a memory key, and put nothing on the wire.

use crate::{
    engine::{
        Host,
        completion::{Syndrome, syndrome},
        hca::Hca,
        invalidation::Origin,
        regions::Accessor,
        wqe::KeyChange,
    },
    rules::{Fault, fault},
};

impl Hca {
    /// Carries out a request whose turn has come.
    pub(super) fn change_key(
        &mut self,
        host: &mut Host,
        index: u32,
        change: KeyChange,
    ) -> Result<(), Syndrome> {
        let qp = &self.qps[&index];
        let (pd, qpn) = (qp.domain.pd, qp.qpn);
        let broke = |host: &mut Host, fault: Fault| {
            let why = syndrome(&fault);
            host.ledger.report(qp.blame(fault));
            why
        };
        let refused = |host: &Host, key: u32, why: &str| {
            log::debug!("{}: QP {qpn:#x}: key {key:#x}: {why}", host.ledger.node());
            Syndrome::MemoryManagement
        };
        match change {
            KeyChange::Register(request) => {
                let outcome = self
                    .regions
                    .register(host, &self.tables, qp.domain, request);
                outcome.map_err(|fault| broke(host, fault))?;
                host.stats.fast_registrations += 1;
            }
            KeyChange::Bind(bind) => {
                let outcome = self.regions.bind(Accessor { pd, qpn }, bind);
                outcome.map_err(|why| refused(host, bind.rkey, why))?;
                host.stats.window_binds += 1;
            }
            KeyChange::Invalidate(key) => {
                let outcome = self
                    .regions
                    .invalidate(Accessor { pd, qpn }, key, Origin::Local);
                // Only the kernel's QPs may register, and the kernel has to know its keys.
                outcome.map_err(|why| match qp.domain.may_register {
                    true => broke(host, fault!(LocalInvalidate, "key {key:#x}: {why}")),
                    false => refused(host, key, why),
                })?;
                host.stats.local_invalidations += 1;
            }
        }
        Ok(())
    }
}
