// SPDX-License-Identifier: GPL-2.0

//! Runs commands one at a time, and stops a card that no longer obeys.

use super::{
    register::{Outcome, Posting, Register},
    Command, Failure, Input, Reply, Request, Status, MAILBOX_LEN, TIMEOUT,
};
use crate::{commands, reset::reset, Family};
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
    dma::Coherent,
    pci::{Function, ProbeError, Step},
    print::may_log,
    sync::Completion,
    trace,
};

/// How long the interrupt that ends a no-op may take.
const INTERRUPT_TIMEOUT: Delta = Delta::from_secs(10);

commands! {
    /// Does nothing, as soon as it can.
    struct Nop = (0x031, "NOP") -> (), |_| Request::NONE.in_modifier(0x1f);
}

/// The way to a card's firmware. Only the methods that say so work in atomic context.
#[pin_data]
pub struct Commands {
    function: Arc<Function>,
    family: Family,
    events: EventSink,
    has_refused: Atomic<bool>,
    #[pin]
    channel: Mutex<Channel>,
    #[pin]
    awaited: SpinLockIrq<Awaited>,
    #[pin]
    answered: Completion,
}

struct Channel {
    register: Register,
    input: Coherent,
    output: Coherent,
    /// Where layouts are encoded and decoded, out of the card's reach.
    scratch: KVec<u8>,
    uses_events: bool,
    is_stopped: bool,
}

#[derive(Default)]
struct Awaited {
    token: u16,
    outcome: Option<Outcome>,
    /// Once this is set no command is posted or waited for, and the card may be in its reset.
    has_failed: bool,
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
        let channel = Channel {
            register: Register::new(function, family).step("map the command register")?,
            input: Coherent::new(function, MAILBOX_LEN).step(ALLOCATE)?,
            output: Coherent::new(function, MAILBOX_LEN).step(ALLOCATE)?,
            scratch: KVec::from_elem(0, MAILBOX_LEN, GFP_KERNEL).step(ALLOCATE)?,
            uses_events: false,
            is_stopped: false,
        };
        let this = pin_init!(Self {
            function: function.clone(),
            family,
            events,
            has_refused: Atomic::new(false),
            channel <- new_mutex!(channel, "ib_mellanox::commands"),
            awaited <- new_spinlock_irq!(Awaited::default(), "ib_mellanox::awaited"),
            answered <- Completion::new(),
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
    pub fn execute<C: Command>(&self, command: &C) -> Result<C::Reply> {
        self.attempt(command)
            .map_err(|failure| self.report(C::NAME, failure))
    }

    /// Runs a command that the firmware may well refuse.
    pub fn attempt<C: Command>(&self, command: &C) -> Result<C::Reply, Failure> {
        let channel = &mut *self.channel.lock();
        let outcome = self.run(channel, command, TIMEOUT);
        if let Err(failure @ (Failure::TimedOut | Failure::Stopped)) = outcome {
            // Nobody can tell what the card has made of it, or when it will use the mailboxes.
            self.stop(channel, fmt!("{} failed: {failure}", C::NAME));
        }
        Ok(C::Reply::take(outcome?, &channel.scratch))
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
        if let Err(failure) = self.attempt(command) {
            self.stop(
                &mut self.channel.lock(),
                fmt!("{} failed: {failure}", C::NAME),
            );
        }
    }

    /// Has commands end with a call of [`Self::on_event`], if a trial shows that one comes.
    pub fn use_events(&self) -> Result {
        let channel = &mut *self.channel.lock();
        channel.uses_events = true;
        let trial = self.run(channel, &Nop, INTERRUPT_TIMEOUT);
        channel.uses_events = trial.is_ok();
        trial.map(drop).map_err(|failure| match failure {
            Failure::TimedOut => ETIMEDOUT,
            _ => self.report(Nop::NAME, failure),
        })
    }

    /// Goes back to polling.
    pub fn use_polling(&self) {
        self.channel.lock().uses_events = false;
    }

    /// Takes the event that ends a command. Any context.
    pub fn on_event(&self, token: u16, status: Status, immediate: u64) {
        let mut awaited = self.awaited.lock();
        if awaited.token == token && awaited.outcome.is_none() {
            awaited.outcome = Some(Outcome { status, immediate });
            self.answered.complete();
        }
    }

    /// Notes that the card has failed, for the next command or look to act on. Any context.
    pub fn on_failure(&self) {
        self.awaited.lock().has_failed = true;
        self.answered.complete();
    }

    /// Whether the card has failed, and so takes no more commands. Any context.
    pub(crate) fn has_failed(&self) -> bool {
        self.awaited.lock().has_failed
    }

    /// Stops the card for `cause`, with no wait for its answer to a command.
    pub fn abandon(&self, cause: Arguments<'_>) {
        self.on_failure();
        self.stop(&mut self.channel.lock(), cause);
    }

    /// Stops the card if it has failed or `has_died`, with no wait for its answer to a command.
    /// `has_died` is never called during a reset, and must not sleep.
    pub(crate) fn check_health(&self, has_died: impl FnOnce() -> bool) -> Result<(), Failure> {
        let awaited = self.awaited.lock();
        if !awaited.has_failed && !has_died() {
            return Ok(());
        }
        drop(awaited);
        self.abandon(fmt!("{}", Failure::Stopped));
        Err(Failure::Stopped)
    }

    /// Returns the immediate reply, and leaves a mailbox reply in `channel.scratch`.
    fn run<C: Command>(
        &self,
        channel: &mut Channel,
        command: &C,
        timeout: Delta,
    ) -> Result<u64, Failure> {
        let request = command.request();
        let outcome = self.exchange(channel, C::OPCODE, request, C::Reply::IS_MAILBOX, timeout);
        let status = match outcome {
            Ok(_) => Some(Status::OK.0),
            Err(Failure::Refused(status)) => Some(status.0),
            Err(Failure::TimedOut | Failure::Stopped) => None,
        };
        trace::firmware_command(
            self.device(),
            C::NAME,
            C::OPCODE,
            request.in_modifier,
            status,
        );
        outcome
    }

    fn exchange(
        &self,
        channel: &mut Channel,
        opcode: u16,
        request: Request<'_>,
        has_mailbox_reply: bool,
        timeout: Delta,
    ) -> Result<u64, Failure> {
        if self.has_failed() {
            return Err(Failure::Stopped);
        }
        // The copies cannot fail: the scratch space and the mailboxes are of one size.
        channel.scratch.fill(0);
        let mut output = 0;
        if has_mailbox_reply || request.has_unread_reply {
            let _ = channel.output.write(0, &channel.scratch);
            output = channel.output.address();
        }
        let input = match request.input {
            Input::Immediate(value) => value,
            Input::Mailbox(contents) => {
                contents.encode(&mut channel.scratch);
                let _ = channel.input.write(0, &channel.scratch);
                channel.input.address()
            }
        };

        let token = channel.uses_events.then(|| self.expect_event());
        channel.register.post(&Posting {
            opcode,
            op_modifier: request.op_modifier,
            in_modifier: request.in_modifier,
            input,
            output,
            token,
        })?;
        let outcome = match token {
            Some(_) => self.wait_for_event(timeout),
            None => channel.register.poll(timeout),
        }?;

        if outcome.status != Status::OK {
            return Err(Failure::Refused(outcome.status));
        }
        if has_mailbox_reply {
            let _ = channel.output.read(0, &mut channel.scratch);
        }
        Ok(outcome.immediate)
    }

    /// Returns a new token. All ones is left to polled commands.
    fn expect_event(&self) -> u16 {
        let mut awaited = self.awaited.lock();
        awaited.token = (awaited.token + 1) % u16::MAX;
        awaited.outcome = None;
        awaited.token
    }

    fn wait_for_event(&self, timeout: Delta) -> Result<Outcome, Failure> {
        // A trial that was answered late leaves one signal over.
        loop {
            let signal = self.answered.wait(timeout);
            match *self.awaited.lock() {
                Awaited {
                    outcome: Some(outcome),
                    ..
                } => return Ok(outcome),
                Awaited {
                    has_failed: true, ..
                } => return Err(Failure::Stopped),
                _ => {}
            }
            signal.map_err(|_| Failure::TimedOut)?;
        }
    }

    fn stop(&self, channel: &mut Channel, cause: Arguments<'_>) {
        if core::mem::replace(&mut channel.is_stopped, true) {
            return;
        }
        self.awaited.lock().has_failed = true;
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
