// SPDX-License-Identifier: GPL-2.0

//! The slots that commands run in: one for each command that the firmware takes at a time.

use super::{hcr::Outcome, Input, Request, MAILBOX_LEN};
use kernel::{
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, MutexGuard, SetOnce, SpinLockIrq,
    },
    time::Delta,
};
use kernel_ext::{dma::Coherent, pci::Function, sync::Completion};

/// The most commands under way, whatever the firmware offers. Each needs room in an EQ.
const MAX_SLOTS: u8 = 128;

/// The memory through which one command passes what does not fit in the HCR.
pub(super) struct Mailboxes {
    input: Coherent,
    /// Behind so many bytes, `input` is all zeros.
    input_len: usize,
    output: Coherent,
    /// Where layouts are encoded and decoded, out of the card's reach.
    scratch: KVec<u8>,
}

// The copies cannot fail, since the scratch space and the mailboxes are of one size.
impl Mailboxes {
    fn new(function: &Arc<Function>) -> Result<Self> {
        Ok(Self {
            input: Coherent::new(function, MAILBOX_LEN)?,
            input_len: 0,
            output: Coherent::new(function, MAILBOX_LEN)?,
            scratch: KVec::zeroed(MAILBOX_LEN, GFP_KERNEL)?,
        })
    }

    /// Writes the input of `request`, and returns the command's input parameter.
    pub(super) fn in_param(&mut self, request: &Request<'_>) -> u64 {
        match request.input {
            Input::Immediate(value) => value,
            Input::Mailbox(contents) => {
                let len = contents.encoded_len().min(MAILBOX_LEN);
                let stale_len = core::mem::replace(&mut self.input_len, len);
                let bytes = &mut self.scratch[..len.max(stale_len)];
                bytes.fill(0);
                contents.encode(&mut bytes[..len]);
                let _ = self.input.write(0, bytes);
                self.input.address()
            }
        }
    }

    /// Clears the room for a reply of `len` bytes, and returns the command's output parameter.
    pub(super) fn out_param(&mut self, len: usize) -> u64 {
        let zeros = &mut self.scratch[..len];
        zeros.fill(0);
        let _ = self.output.write(0, zeros);
        self.output.address()
    }

    /// The reply of `len` bytes that the firmware has written.
    pub(super) fn reply(&mut self, len: usize) -> &[u8] {
        let reply = &mut self.scratch[..len];
        let _ = self.output.read(0, reply);
        reply
    }
}

/// What a command's event carries. The firmware hands it back unread.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Token {
    slot: u8,
    /// Tells a late event from that of the slot's present command.
    generation: u8,
}

impl From<u16> for Token {
    fn from(raw: u16) -> Self {
        let [generation, slot] = raw.to_be_bytes();
        Self { slot, generation }
    }
}

impl From<Token> for u16 {
    /// Never all ones, which is the token of polled commands, since there are not so many slots.
    fn from(token: Token) -> Self {
        Self::from_be_bytes([token.generation, token.slot])
    }
}

struct Awaited {
    token: Token,
    outcome: Option<Outcome>,
}

/// What one command has to itself. Whoever has locked `mailboxes` owns the slot.
#[doc(alias("mlx4_cmd_context", "mthca_cmd_context"))]
#[pin_data]
pub(super) struct Slot {
    #[pin]
    mailboxes: Mutex<Mailboxes>,
    #[pin]
    awaited: SpinLockIrq<Awaited>,
    #[pin]
    done: Completion,
}

impl Slot {
    fn new(index: u8, mailboxes: impl PinInit<Mutex<Mailboxes>>) -> Result<Pin<KBox<Self>>> {
        let awaited = Awaited {
            token: u16::from(index).into(),
            outcome: None,
        };
        let this = pin_init!(Self {
            mailboxes <- mailboxes,
            awaited <- new_spinlock_irq!(awaited, "ib_mellanox::awaited"),
            done <- Completion::new(),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    fn take(&self) -> SlotGuard<'_> {
        SlotGuard {
            slot: self,
            mailboxes: self.mailboxes.lock(),
        }
    }

    fn try_take(&self) -> Option<SlotGuard<'_>> {
        Some(SlotGuard {
            slot: self,
            mailboxes: self.mailboxes.try_lock()?,
        })
    }
}

/// Owns a [`Slot`]. It must be kept until the card has ended the command or has been stopped.
pub(super) struct SlotGuard<'a> {
    slot: &'a Slot,
    pub(super) mailboxes: MutexGuard<'a, Mailboxes>,
}

impl SlotGuard<'_> {
    /// Returns the token for a command that is to end with an event.
    pub(super) fn expect_event(&self) -> u16 {
        let mut awaited = self.slot.awaited.lock();
        awaited.token.generation = awaited.token.generation.wrapping_add(1);
        awaited.outcome = None;
        awaited.token.into()
    }

    /// Sleeps until the event comes or [`Slots::wake_all`] is called, or fails with `ETIMEDOUT`.
    /// An earlier command that was answered late may end the sleep too.
    pub(super) fn wait(&self, timeout: Delta) -> Result {
        self.slot.done.wait(timeout)
    }

    /// What the event has said, if it has come.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.slot.awaited.lock().outcome
    }
}

/// A card's slots, and whether the commands in them end with events.
///
/// While commands are polled for, they all run in the reserved slot, and so one at a time. With
/// events that slot is kept for received MADs, unless it is the only one.
///
/// Lock order: the reserved slot, then one of the pool.
pub(super) struct Slots {
    reserved: Pin<KBox<Slot>>,
    pool: SetOnce<KVec<Pin<KBox<Slot>>>>,
    /// Only the owner of the reserved slot changes it. The slots' locks order the accesses.
    uses_events: Atomic<bool>,
    /// Spreads those who find the pool busy over its slots.
    next_queue: Atomic<usize>,
}

impl Slots {
    /// Starts out polling.
    pub(super) fn new(function: &Arc<Function>) -> Result<Self> {
        let mailboxes = Mailboxes::new(function)?;
        Ok(Self {
            reserved: Slot::new(0, new_mutex!(mailboxes, "ib_mellanox::reserved_slot"))?,
            pool: SetOnce::new(),
            uses_events: Atomic::new(false),
            next_queue: Atomic::new(0),
        })
    }

    /// Allocates the pool for firmware that takes `max_commands` at a time, unless that is done.
    /// It is not left until it is needed, so that no command ever waits for memory.
    pub(super) fn allocate_pool(&self, function: &Arc<Function>, max_commands: u8) -> Result {
        if self.pool.as_ref().is_none() {
            let mut pool = KVec::new();
            for index in 1..max_commands.min(MAX_SLOTS) {
                let mailboxes = Mailboxes::new(function)?;
                let slot = Slot::new(index, new_mutex!(mailboxes, "ib_mellanox::slot"))?;
                pool.push(slot, GFP_KERNEL)?;
            }
            self.pool.populate(pool);
        }
        Ok(())
    }

    fn pool(&self) -> &[Pin<KBox<Slot>>] {
        self.pool.as_ref().map_or(&[], |pool| pool)
    }

    /// Waits for a slot, and says whether its command is to end with an event.
    pub(super) fn take(&self, is_management: bool) -> (SlotGuard<'_>, bool) {
        if self.uses_events.load(Relaxed) {
            // `use_polling` may have come in between. If not, it waits for this slot.
            let pooled = self.take_from_pool(is_management);
            if let Some(slot) = pooled.filter(|_| self.uses_events.load(Relaxed)) {
                return (slot, true);
            }
        }
        let slot = self.reserved.take();
        (slot, self.uses_events.load(Relaxed))
    }

    fn take_from_pool(&self, is_management: bool) -> Option<SlotGuard<'_>> {
        let pool = self.pool();
        let free = pool.iter().find_map(|slot| slot.try_take());
        if free.is_some() || is_management {
            return free;
        }
        // A mutex serves its waiters in turn, so no program's burst can starve another's command.
        let index = self.next_queue.fetch_add(1, Relaxed);
        Some(pool[index.checked_rem(pool.len())?].take())
    }

    /// Has commands end with events from now on, if `trial` of one succeeds.
    pub(super) fn use_events(&self, trial: impl FnOnce(&mut SlotGuard<'_>) -> Result) -> Result {
        let mut reserved = self.reserved.take();
        trial(&mut reserved)?;
        self.uses_events.store(true, Relaxed);
        Ok(())
    }

    /// Goes back to polling, once every command that waits for an event has ended.
    pub(super) fn use_polling(&self) {
        let _reserved = self.reserved.take();
        self.uses_events.store(false, Relaxed);
        for slot in self.pool() {
            drop(slot.take());
        }
    }

    /// Ends the command with `token`. Any other event is late or made up. Any context.
    pub(super) fn complete(&self, token: u16, outcome: Outcome) {
        let token = Token::from(token);
        let slot = match token.slot.checked_sub(1) {
            None => Some(&self.reserved),
            Some(index) => self.pool().get(usize::from(index)),
        };
        let Some(slot) = slot else {
            return;
        };
        let mut awaited = slot.awaited.lock();
        if awaited.token == token && awaited.outcome.is_none() {
            awaited.outcome = Some(outcome);
            slot.done.complete();
        }
    }

    /// Ends the present or the next wait in each slot. Any context.
    pub(super) fn wake_all(&self) {
        self.reserved.done.complete();
        for slot in self.pool() {
            slot.done.complete();
        }
    }
}
