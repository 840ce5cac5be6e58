// SPDX-License-Identifier: GPL-2.0

//! A card's EQs and their interrupts: MSI-X if it works, and INTx otherwise.

use crate::{
    command::{Commands, Request, Undo},
    commands,
    eq::{Eq, EventRing},
    firmware::Info,
};
use kernel::{prelude::*, str::CString, sync::Arc};
use kernel_ext::pci::{Function, Mmio, Vectors};

/// The low halves of the register that says which EQs have fired, and of the one that clears it.
const CAUSES: usize = 0x4;
const CLEAR_CAUSES: usize = 0xc;

commands! {
    struct MapEq { event_mask: u64, eq: u32 } = (0x012, "MAP_EQ") -> (),
        |this| Request::immediate(this.event_mask).in_modifier(this.eq);
    struct UnmapEq { event_mask: u64, eq: u32 } = (0x012, "MAP_EQ") -> (),
        |this| Request::immediate(this.event_mask).in_modifier((1 << 31) | this.eq);
}

/// Which EQs a driver wants, and how they interrupt. With MSI-X each has the vector of its index.
pub trait EqSetup {
    /// An EQ's entries.
    type Ring: EventRing;

    /// How many EQs the driver needs, which is also how many share INTx.
    const MIN_EQS: u32;

    /// What the card's firmware says of itself.
    fn firmware(&self) -> &Info;

    /// How many MSI-X vectors the driver can use. Too few mean INTx.
    fn max_vectors(&self) -> u32;

    /// Creates an EQ.
    fn create_eq(&self, index: u32, uses_msix: bool) -> Result<Eq<Self::Ring>>;

    /// A bit for each kind of event, beside completions, that goes to an EQ.
    fn event_mask(&self, index: u32) -> u64;

    /// What `/proc/interrupts` calls an MSI-X vector, or INTx.
    fn name(&self, vector: Option<u32>) -> Result<CString>;

    /// Maps the registers of INTx.
    fn intx(&self) -> Result<Intx>;
}

/// The registers that acknowledge INTx.
pub struct Intx {
    clear: Mmio<4>,
    bit: u32,
    causes: Option<Mmio<0x10>>,
}

impl Intx {
    /// Maps the bit `pin` of the 64-bit register at `offset` of `bar`.
    pub fn map(function: &Arc<Function>, bar: u8, offset: u64, pin: u8) -> Result<Self> {
        let half = offset.checked_add(if pin < 32 { 4 } else { 0 });
        Ok(Self {
            clear: Mmio::map(function, bar, half.ok_or(EINVAL)?)?,
            bit: 1 << (pin % 32),
            causes: None,
        })
    }

    /// Adds the registers in which the card says which EQs have fired.
    pub fn with_causes(self, causes: Mmio<0x10>) -> Self {
        let causes = Some(causes);
        Self { causes, ..self }
    }

    /// Returns a bit for each EQ, modulo 32, that may have fired.
    fn acknowledge(&self) -> u32 {
        self.clear.write32::<0>(self.bit);
        let Some(registers) = &self.causes else {
            return u32::MAX;
        };
        let causes = registers.read32::<CAUSES>();
        if causes != 0 {
            registers.write32::<CLEAR_CAUSES>(causes);
        }
        causes
    }
}

/// EQs that interrupt. While they exist, commands end with an event.
pub struct Interrupts<R: EventRing> {
    commands: Arc<Commands>,
    unmaps: KVec<Undo<UnmapEq>>,
    vectors: Vectors,
    eqs: KVec<Eq<R>>,
}

impl<R: EventRing> Interrupts<R> {
    /// Fails with `ETIMEDOUT` if no kind of interrupt arrives.
    pub fn start<W: EqSetup<Ring = R>>(commands: &Arc<Commands>, setup: &W) -> Result<Self> {
        let function = commands.function();
        if let Ok(vectors) = Vectors::msix(function, W::MIN_EQS..=setup.max_vectors()) {
            match Self::with_msix(commands, setup, vectors) {
                Err(error) if error == ETIMEDOUT => {
                    dev_warn!(
                        function.device(),
                        "no MSI-X interrupt arrives; trying INTx\n"
                    );
                }
                outcome => return outcome,
            }
        }
        Self::with_intx(commands, setup)
    }

    /// The EQs, in the order of their indices.
    pub fn eqs(&self) -> &[Eq<R>] {
        &self.eqs
    }

    fn new(commands: &Arc<Commands>, vectors: Vectors) -> Self {
        Self {
            commands: commands.clone(),
            unmaps: KVec::new(),
            vectors,
            eqs: KVec::new(),
        }
    }

    fn with_msix(
        commands: &Arc<Commands>,
        setup: &impl EqSetup<Ring = R>,
        vectors: Vectors,
    ) -> Result<Self> {
        let mut this = Self::new(commands, vectors);
        for vector in 0..this.vectors.count() {
            let eq = setup.create_eq(vector, true)?;
            let handler = eq.handler.clone();
            let name = setup.name(Some(vector))?;
            this.eqs.push(eq, GFP_KERNEL)?;
            this.vectors.request(vector, name, move || {
                handler.run();
                true
            })?;
        }
        this.map_events(setup)
    }

    fn with_intx<W: EqSetup<Ring = R>>(commands: &Arc<Commands>, setup: &W) -> Result<Self> {
        let intx = setup.intx()?;
        let mut handlers = KVec::new();
        let mut this = Self::new(commands, Vectors::intx(commands.function())?);
        for index in 0..W::MIN_EQS {
            let eq = setup.create_eq(index, false)?;
            handlers.push(eq.handler.clone(), GFP_KERNEL)?;
            this.eqs.push(eq, GFP_KERNEL)?;
        }
        this.vectors.request(0, setup.name(None)?, move || {
            let causes = intx.acknowledge();
            handlers
                .iter()
                .filter(|handler| causes & (1 << (handler.number % 32)) != 0)
                .fold(false, |had_work, handler| had_work | handler.run())
        })?;
        this.map_events(setup)
    }

    /// Fails with `ETIMEDOUT` if no interrupt arrives.
    fn map_events(mut self, setup: &impl EqSetup<Ring = R>) -> Result<Self> {
        for (index, queue) in (0..).zip(&self.eqs) {
            let event_mask = setup.event_mask(index);
            let eq = queue.number();
            if event_mask != 0 {
                let undo = Undo::after(
                    &self.commands,
                    &MapEq { event_mask, eq },
                    UnmapEq { event_mask, eq },
                )?;
                self.unmaps.push(undo, GFP_KERNEL)?;
            }
            // This arms it.
            queue.handler.run();
        }
        self.commands.use_events(setup.firmware())?;
        Ok(self)
    }
}

impl<R: EventRing> Drop for Interrupts<R> {
    fn drop(&mut self) {
        self.commands.use_polling();
    }
}
