// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a card has been told to suffer from.

use std::cell::RefCell;

use fastrand::Rng;

/// What a dead card's error buffer is filled with.
pub const LAST_WORD: u32 = 0xdead_f00d;

/// The state of a card's firmware.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Well,
    /// It takes commands, and never runs them. The queues go on.
    Hung,
    /// It refuses every command, and the queues have stopped.
    Dead,
}

#[derive(Default)]
pub struct Ailments {
    /// A reset mends it.
    pub health: Health,
    /// How many commands are to work before one fails.
    pub commands_before_failure: Option<u32>,
    pub holds_creations: bool,
    pub corrupts_completions: bool,
    /// Chooses the bytes of replies that are corrupted, if any are.
    pub reply_noise: Option<RefCell<Rng>>,
    pub freezes_psn: bool,
    pub mutes_msix: bool,
    pub is_unplugged: bool,
    has_refused: bool,
    /// From the reset of a card that has failed until its next command.
    is_recovering: bool,
}

impl Ailments {
    /// Counts a command, and says whether it is to fail.
    pub fn refuses_command(&mut self) -> bool {
        let is_due = self.commands_before_failure == Some(0);
        self.commands_before_failure =
            (self.commands_before_failure).and_then(|n| n.checked_sub(1));
        (self.has_refused, self.is_recovering) = (self.has_refused || is_due, false);
        is_due || self.health == Health::Dead
    }

    /// What the driver gets in place of `reply`.
    pub fn spoil(&self, reply: &[u8]) -> Vec<u8> {
        let Some(mut random) = self.reply_noise.as_ref().map(RefCell::borrow_mut) else {
            return reply.into();
        };
        let spoil = |&byte| match random.u8(..96) {
            0 => 0,
            1 => 0xff,
            2 => random.u8(..),
            _ => byte,
        };
        reply.iter().map(spoil).collect()
    }

    /// Ends all that needs no reset.
    pub fn clear(&mut self) {
        *self = Self {
            health: self.health,
            has_refused: self.has_refused,
            is_recovering: self.is_recovering,
            ..Self::default()
        };
    }

    pub fn on_reset(&mut self) {
        self.is_recovering |= self.has_refused || self.health != Health::Well;
        (self.has_refused, self.health) = (false, Health::Well);
        self.holds_creations = false;
    }

    /// Whether an access to `bar` goes unseen. No driver can keep programs from their doorbells
    /// while it resets a failed card, so those accesses break no rule.
    pub fn misses(&self, bar: u32) -> bool {
        self.is_unplugged || (self.is_recovering && bar != 0)
    }
}
