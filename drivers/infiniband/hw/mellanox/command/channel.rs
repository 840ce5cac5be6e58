// SPDX-License-Identifier: GPL-2.0

//! Runs commands, as many at a time as the firmware takes, and stops a card that no longer obeys.

use super::{
    hcr::{Hcr, Outcome, Posting},
    slots::{SlotGuard, Slots},
    Command, Failure, Reply, Request, Status, TIMEOUT,
};
use crate::{commands, firmware::Info, reset::reset, Family};
use ib_core::device::{Event, EventSink};
use kernel::{
    device::Device,
    fmt::Arguments,
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLockIrq,
    },
    time::Delta,
};
use kernel_ext::{
    pci::{Function, ProbeError, Step},
    print::may_log,
    trace,
};

/// How long the interrupt that ends a no-op may take.
const INTERRUPT_TIMEOUT: Delta = Delta::from_secs(10);

commands! {
    /// Does nothing, as soon as it can.
    struct Nop = (0x031, "NOP") -> (), |_| Request::NONE.in_modifier(0x1f);
}

/// The way to a card's firmware. Only the methods that say so work in atomic context.
///
/// Lock order: a slot, `hcr`, then `has_failed` or a slot's awaited event.
#[doc(alias("mlx4_cmd", "mthca_cmd"))]
#[pin_data]
pub struct Commands {
    function: Arc<Function>,
    family: Family,
    events: EventSink,
    has_refused: Atomic<bool>,
    slots: Slots,
    /// Held to post a command, and until its end only if it is polled for. The card is stopped
    /// under it too, and it is `None` from then on.
    #[pin]
    hcr: Mutex<Option<Hcr>>,
    /// Once this is set no command is posted or waited for, and the card may be in its reset.
    #[pin]
    has_failed: SpinLockIrq<bool>,
}

/// How to wait for the end of a command.
#[derive(Clone, Copy)]
struct Wait {
    uses_event: bool,
    timeout: Delta,
}

impl Commands {
    /// Resets the card and starts out polling. `events` hears if the card has to be stopped.
    pub fn new(
        function: &Arc<Function>,
        family: Family,
        events: EventSink,
    ) -> Result<Arc<Self>, ProbeError> {
        const ALLOCATE: &str = "allocate the mailboxes";
        reset(function, family)?;
        function.start_dma();
        let hcr = Hcr::new(function, family).step("map the command register")?;
        let slots = Slots::new(function).step(ALLOCATE)?;
        let this = pin_init!(Self {
            function: function.clone(),
            family,
            events,
            has_refused: Atomic::new(false),
            slots,
            hcr <- new_mutex!(Some(hcr), "ib_mellanox::hcr"),
            has_failed <- new_spinlock_irq!(false, "ib_mellanox::has_failed"),
        });
        Arc::pin_init(this, GFP_KERNEL).step(ALLOCATE)
    }

    /// The card's PCI function.
    pub fn function(&self) -> &Arc<Function> {
        &self.function
    }

    /// The card's family.
    pub fn family(&self) -> Family {
        self.family
    }

    /// The card, for logging.
    pub fn device(&self) -> &Device {
        self.function.device()
    }

    /// Runs a command, and logs a failure.
    #[doc(alias("mlx4_cmd_box", "mthca_cmd_box"))]
    pub fn execute<C: Command>(&self, command: &C) -> Result<C::Reply> {
        self.attempt(command)
            .map_err(|failure| self.report(C::NAME, failure))
    }

    /// Runs a command that the firmware may well refuse.
    pub fn attempt<C: Command>(&self, command: &C) -> Result<C::Reply, Failure> {
        let request = command.request();
        let (mut slot, uses_event) = self.slots.take(request.is_management);
        let wait = Wait {
            uses_event,
            timeout: TIMEOUT,
        };
        let outcome = self.run::<C>(&mut slot, &request, wait);
        if let Err(failure @ (Failure::TimedOut | Failure::Stopped)) = outcome {
            // Nobody can tell what the card has made of the command, or when it will use the
            // mailboxes, so the slot is kept until the card is cut off from memory.
            self.stop(fmt!("{} failed: {failure}", C::NAME));
        }
        let immediate = outcome?;
        let mailbox = slot.mailboxes.reply(C::Reply::MAILBOX_BYTES);
        Ok(C::Reply::take(immediate, mailbox))
    }

    /// Logs the failure of an [`attempt`](Self::attempt) at the command `name`.
    pub fn report(&self, name: &str, failure: Failure) -> Error {
        // The first may be why a probe fails, so other messages must not crowd it out.
        if matches!(failure, Failure::Refused(_))
            && (!self.has_refused.xchg(true, Relaxed) || may_log())
        {
            dev_err!(self.device(), "{name} failed: {failure}\n");
        }
        failure.into()
    }

    /// Runs a command that takes memory back from the card, and stops the card if it fails. Either
    /// way the card does not touch that memory again.
    pub fn revoke<C: Command<Reply = ()>>(&self, command: &C) {
        self.revoke_unless(command, None);
    }

    /// The same, unless the card refuses with `excuse` and keeps the memory. Returns whether it has
    /// let go.
    pub fn revoke_unless<C: Command<Reply = ()>>(
        &self,
        command: &C,
        excuse: Option<Status>,
    ) -> bool {
        match self.attempt(command) {
            Err(Failure::Refused(status)) if Some(status) == excuse => return false,
            Err(failure) => self.stop(fmt!("{} failed: {failure}", C::NAME)),
            Ok(()) => {}
        }
        true
    }

    /// Has commands run side by side and end with a call of [`Self::on_event`], if a trial shows
    /// that one comes. Fails with `ETIMEDOUT` if none does.
    pub(crate) fn use_events(&self, firmware: &Info) -> Result {
        self.slots
            .allocate_pool(&self.function, firmware.max_commands())?;
        let wait = Wait {
            uses_event: true,
            timeout: INTERRUPT_TIMEOUT,
        };
        // A no-op has no mailbox, so its slot can be used again even if it gets no answer.
        self.slots
            .use_events(|slot| match self.run::<Nop>(slot, &Nop.request(), wait) {
                Ok(_) => Ok(()),
                Err(Failure::TimedOut) => Err(ETIMEDOUT),
                Err(failure) => Err(self.report(Nop::NAME, failure)),
            })
    }

    /// Goes back to polling. Once this has returned, no command needs an EQ.
    pub(crate) fn use_polling(&self) {
        self.slots.use_polling();
    }

    /// Takes the event that ends a command. Any context.
    pub(crate) fn on_event(&self, token: u16, status: Status, immediate: u64) {
        self.slots.complete(token, Outcome { status, immediate });
    }

    /// Notes that the card has failed, for the next command or look to act on. Any context.
    pub fn on_failure(&self) {
        *self.has_failed.lock() = true;
        self.slots.wake_all();
    }

    /// Whether the card has failed, and so takes no more commands. Any context.
    pub(crate) fn has_failed(&self) -> bool {
        *self.has_failed.lock()
    }

    /// Stops the card for `cause`, with no wait for its answers to commands.
    pub fn abandon(&self, cause: Arguments<'_>) {
        self.on_failure();
        self.stop(cause);
    }

    /// Stops the card if it has failed or `has_died`, with no wait for its answers to commands.
    /// `has_died` is never called during a reset, and must not sleep.
    pub(crate) fn check_health(&self, has_died: impl FnOnce() -> bool) -> Result<(), Failure> {
        let has_failed = self.has_failed.lock();
        if !*has_failed && !has_died() {
            return Ok(());
        }
        drop(has_failed);
        self.abandon(fmt!("{}", Failure::Stopped));
        Err(Failure::Stopped)
    }

    /// Returns the immediate reply, and leaves any other in the slot's output mailbox.
    fn run<C: Command>(
        &self,
        slot: &mut SlotGuard<'_>,
        request: &Request<'_>,
        wait: Wait,
    ) -> Result<u64, Failure> {
        let len = C::Reply::MAILBOX_BYTES;
        let reply_len = (len > 0 || request.has_unread_reply).then_some(len);
        let outcome = self.post_and_wait(slot, C::OPCODE, request, reply_len, wait);
        self.check_status(C::NAME, C::OPCODE, request, outcome)
    }

    fn post_and_wait(
        &self,
        slot: &mut SlotGuard<'_>,
        opcode: u16,
        request: &Request<'_>,
        reply_len: Option<usize>,
        wait: Wait,
    ) -> Result<Outcome, Failure> {
        let posting = Posting {
            opcode,
            op_modifier: request.op_modifier,
            in_modifier: request.in_modifier,
            in_param: slot.mailboxes.in_param(request),
            out_param: reply_len.map(|len| slot.mailboxes.out_param(len)),
            token: wait.uses_event.then(|| slot.expect_event()),
        };
        {
            let mut guard = self.hcr.lock();
            let hcr = Option::as_mut(&mut guard);
            let hcr = hcr.filter(|_| !self.has_failed()).ok_or(Failure::Stopped)?;
            hcr.post(&posting)?;
            if !wait.uses_event {
                return hcr.poll(wait.timeout);
            }
        }
        loop {
            let signal = slot.wait(wait.timeout);
            if let Some(outcome) = slot.outcome() {
                return Ok(outcome);
            }
            if self.has_failed() {
                return Err(Failure::Stopped);
            }
            signal.map_err(|_| Failure::TimedOut)?;
        }
    }

    /// Traces the end of a command, and turns a bad status into a failure.
    fn check_status(
        &self,
        name: &str,
        opcode: u16,
        request: &Request<'_>,
        outcome: Result<Outcome, Failure>,
    ) -> Result<u64, Failure> {
        let status = outcome.ok().map(|outcome| outcome.status.0);
        trace::firmware_command(self.device(), name, opcode, request.in_modifier, status);
        let outcome = outcome?;
        if outcome.status == Status::OK {
            return Ok(outcome.immediate);
        }
        let failure = Failure::Refused(outcome.status);
        dev_dbg!(
            self.device(),
            "{name} with in_modifier {:#x} and op_modifier {:#x}: {failure}\n",
            request.in_modifier,
            request.op_modifier
        );
        Err(failure)
    }

    /// Whoever calls this, the card is cut off from memory by the time that it returns.
    fn stop(&self, cause: Arguments<'_>) {
        let mut hcr = self.hcr.lock();
        if hcr.take().is_none() {
            return;
        }
        // The commands that this wakes come here too, and find that the cause has been logged.
        self.on_failure();
        dev_err!(self.device(), "{cause}; stopping the card\n");
        // This alone keeps the card out of memory, even if it cannot be reset.
        self.function.stop_dma();
        if let Err(error) = reset(&self.function, self.family) {
            error.report(self.device());
        }
        self.events.report(Event::Fatal);
        self.function.request_restart();
    }
}
