// SPDX-License-Identifier: GPL-2.0

//! The card's EQs and their interrupts: MSI-X if it works, and INTx otherwise.
//!
//! The first EQ takes commands and other rare events, and each of the others is a completion
//! vector.

use crate::{
    caps::Caps,
    context::Context,
    eq::{Dispatcher, Eq, EqSpec},
    firmware::Firmware,
    module_parameters,
};
use core::ops::Range;
use ib_mellanox::{
    adapter::Adapter,
    command::{Commands, Request, Undo},
    commands,
};
use kernel::{prelude::*, str::CString, sync::Arc};
use kernel_ext::{
    cpu,
    pci::{Mmio, Vectors},
};

const GENERAL_ENTRIES: u32 = 512;
/// Less the spare ones, this is how many CQs a completion vector takes.
const COMPLETION_ENTRIES: u32 = 8192;

const MIN_EQS: u32 = 2;
const MAX_VECTORS: u32 = 128;

commands! {
    struct Route { kinds: u64, eq: u32 } = (0x012, "MAP_EQ") -> (),
        |this| Request::immediate(this.kinds).on(this.eq);
    struct Unroute { kinds: u64, eq: u32 } = (0x012, "MAP_EQ") -> (),
        |this| Request::immediate(this.kinds).on((1 << 31) | this.eq);
}

pub(crate) struct Interrupts {
    commands: Arc<Commands>,
    _unroute: Undo<Unroute>,
    _vectors: Vectors,
    eqs: KVec<Eq>,
}

/// What both ways of interrupting are set up from.
struct Setup<'a> {
    dispatcher: &'a Dispatcher,
    caps: &'a Caps,
    context: &'a Context,
    numbers: Range<u32>,
}

impl Interrupts {
    /// From here on, commands end with an interrupt.
    pub(crate) fn start(
        dispatcher: &Dispatcher,
        firmware: &Firmware,
        adapter: &Adapter,
        caps: &Caps,
        context: &Context,
    ) -> Result<Self> {
        let commands = &dispatcher.commands;
        let setup = Setup {
            dispatcher,
            caps,
            context,
            numbers: caps.free_eqs(commands)?,
        };
        let free = setup.numbers.len() as u32;
        if free < MIN_EQS {
            return Err(ENOSPC);
        }

        let allowed = match module_parameters::msi_x.value() {
            1 => MAX_VECTORS,
            limit => limit.min(MAX_VECTORS),
        };
        let wanted = (1 + cpu::online()).min(free).min(allowed);
        if let Ok(vectors) = Vectors::msix(commands.function(), MIN_EQS..=wanted) {
            match setup.with_msix(vectors) {
                Err(error) if error == ETIMEDOUT => {
                    dev_warn!(
                        commands.device(),
                        "no MSI-X interrupt arrives; trying INTx\n"
                    );
                }
                outcome => return outcome,
            }
        }
        setup.with_intx(firmware, adapter)
    }

    /// The EQs of the completion vectors.
    pub(crate) fn completion_eqs(&self) -> &[Eq] {
        &self.eqs[1..]
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.commands.use_polling();
    }
}

impl Setup<'_> {
    fn create_eqs(&self, count: u32, vector_of: impl Fn(u32) -> u8) -> Result<KVec<Eq>> {
        let mut eqs = KVec::with_capacity(count as usize, GFP_KERNEL)?;
        for (index, number) in (0..count).zip(self.numbers.clone()) {
            let spec = EqSpec {
                number,
                entries: match index {
                    0 => GENERAL_ENTRIES,
                    _ => COMPLETION_ENTRIES,
                },
                vector: vector_of(index),
            };
            let eq = Eq::new(self.dispatcher, self.caps, self.context, spec)?;
            eqs.push(eq, GFP_KERNEL)?;
        }
        Ok(eqs)
    }

    fn with_msix(&self, mut vectors: Vectors) -> Result<Interrupts> {
        let eqs = self.create_eqs(vectors.count(), |index| index as u8)?;
        let bus_name = self.dispatcher.commands.device().name();
        for (vector, eq) in (0..).zip(&eqs) {
            let name = match vector {
                0 => CString::try_from_fmt(fmt!("mlx4-async@pci:{bus_name}")),
                _ => CString::try_from_fmt(fmt!("mlx4-{vector}@{bus_name}")),
            }?;
            let handler = eq.handler.clone();
            vectors.request(vector, name, move || {
                handler.run();
                true
            })?;
        }
        self.finish(vectors, eqs)
    }

    fn with_intx(&self, firmware: &Firmware, adapter: &Adapter) -> Result<Interrupts> {
        let function = self.dispatcher.commands.function();
        let (pin, (bar, offset)) = (adapter.interrupt_pin, firmware.clear_interrupt_register());
        let half = offset.checked_add(if pin < 32 { 4 } else { 0 });
        let clear = Mmio::<4>::map(function, bar, half.ok_or(EINVAL)?)?;

        let mut vectors = Vectors::intx(function)?;
        let eqs = self.create_eqs(MIN_EQS, |_| 0)?;
        let (general, completion) = (eqs[0].handler.clone(), eqs[1].handler.clone());
        let name = CString::try_from_fmt(fmt!("mlx4_core@pci:{}", function.device().name()))?;
        vectors.request(0, name, move || {
            clear.write32::<0>(1 << (pin % 32));
            general.run() | completion.run()
        })?;
        self.finish(vectors, eqs)
    }

    /// Fails with `ETIMEDOUT` if no interrupt arrives.
    fn finish(&self, vectors: Vectors, eqs: KVec<Eq>) -> Result<Interrupts> {
        let commands = &self.dispatcher.commands;
        let (kinds, eq) = (Dispatcher::kinds(self.caps), eqs[0].number);
        let interrupts = Interrupts {
            commands: commands.clone(),
            _unroute: Undo::after(commands, &Route { kinds, eq }, Unroute { kinds, eq })?,
            _vectors: vectors,
            eqs,
        };
        interrupts.eqs[0].handler.run();
        commands.use_events()?;
        Ok(interrupts)
    }
}
