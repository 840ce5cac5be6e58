// SPDX-License-Identifier: GPL-2.0

//! Looking out for a card that has died, which raises no interrupt to say so.

use crate::{command::Commands, firmware::Info, Family};
use kernel::{device::Device, prelude::*, sync::Arc, time::Delta};
use kernel_ext::{
    new_worker,
    pci::Mmio,
    workqueue::{OrderedQueue, Worker},
};

const PERIOD: Delta = Delta::from_secs(5);
/// So much of the buffer is read.
const MAX_WORDS: usize = 64;
/// InfiniHost gives the buffer's address, of which these bits are its place in BAR 0.
const WITHIN_REGISTERS: u64 = (1 << 20) - 1;

/// Where firmware reports a catastrophic error. On a card that has been pulled out, it is all ones.
#[doc(alias = "catas_err")]
struct ErrorBuffer {
    registers: Mmio<{ MAX_WORDS * 4 }>,
    len: usize,
    /// How many of its first words stay zero while the card is well.
    status_words: usize,
}

impl ErrorBuffer {
    fn map(commands: &Commands, firmware: &Info) -> Result<Self> {
        let address = firmware.error_buffer;
        let len = MAX_WORDS.min(firmware.error_words.try_into()?);
        let (bar, offset, status_words) = match commands.family() {
            Family::InfiniHost => (0, address & WITHIN_REGISTERS, len),
            Family::ConnectX => ((firmware.error_bar >> 6) * 2, address, len.min(1)),
        };
        Ok(Self {
            registers: Mmio::map(commands.function(), bar, offset)?,
            len,
            status_words,
        })
    }

    /// Whether it shows a failure, whose words it then logs. It does not sleep.
    fn reports_failure(&self, card: &Device) -> bool {
        if self
            .registers
            .words()
            .take(self.status_words)
            .all(|word| word == 0)
        {
            return false;
        }
        let mut words = [0; MAX_WORDS];
        let words = &mut words[..self.len];
        words
            .iter_mut()
            .zip(self.registers.words())
            .for_each(|(to, word)| *to = word);
        dev_err!(card, "the firmware has died: {:08x?}\n", &*words);
        true
    }
}

/// Stops a card that has failed, for as long as this lives. Dropping it sleeps.
pub struct Watchdog {
    _worker: Worker,
}

impl Watchdog {
    /// Starts watching a card whose firmware is running.
    pub fn start(commands: &Arc<Commands>, firmware: &Info) -> Result<Self> {
        // A card works well enough without, and a command that times out still stops it.
        let buffer = ErrorBuffer::map(commands, firmware).inspect_err(|error| {
            dev_warn!(
                commands.device(),
                "cannot watch the error buffer: {error:?}\n"
            );
        });
        let queue = OrderedQueue::for_reclaim(c"ib_watchdog")?;
        let mut worker = new_worker!(&queue, "ib_mellanox::watchdog")?;
        let commands = commands.clone();
        let again = worker.trigger().clone();
        worker.start(move || {
            let has_died = || {
                buffer
                    .as_ref()
                    .is_ok_and(|it| it.reports_failure(commands.device()))
            };
            if commands.check_health(has_died).is_ok() {
                again.schedule_after(PERIOD);
            }
        })?;
        Ok(Self { _worker: worker })
    }
}
