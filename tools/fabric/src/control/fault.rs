// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a card can be made to suffer, as people spell it.

use std::{num::NonZeroU32, str::FromStr};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// What a node is made to suffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// Its cables lose this percentage of packets.
    Drop(u8),
    /// This firmware command from now fails with an internal error, and has no effect.
    FailCommand(NonZeroU32),
    /// Until a reset, the card is dead: its error buffer says so, and every command fails.
    Fatal,
    /// Until a reset, no command ends.
    HangCommands,
    /// The commands that register a region or take a QP out of RESET do not end. Others do.
    HoldCreations,
    /// Each QP but QP0 and QP1 sends nothing, until it is reset.
    StallSends,
    /// One completion in eight names a QP or a request at random.
    CorruptCompletions,
    /// One byte in 32 of what commands write to their mailboxes is set at random.
    CorruptReplies,
    /// A query of a QP shows the receive PSN that the driver set, whatever has arrived since.
    FreezePsn,
    /// MSI-X messages are lost. INTx works.
    MuteMsix,
    /// The card loses its power, and reads as all ones.
    Unplug,
    /// Ends every fault that does not need a reset.
    Clear,
}

impl Fault {
    /// How they are spelled.
    pub const KINDS: &str = "drop=PERCENT, fail-command=N, fatal, hang-commands, \
        hold-creations, stall-sends, corrupt-completions, corrupt-replies, freeze-psn, \
        mute-msix, unplug or clear";
}

impl FromStr for Fault {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('=').unwrap_or((text, "")) {
            ("drop", percent) => {
                let percent = percent.parse().ok().filter(|&percent| percent <= 100);
                let percent = percent.context("drop takes a whole percentage, as in drop=5")?;
                Ok(Self::Drop(percent))
            }
            ("fail-command", nth) => {
                let nth = nth
                    .parse()
                    .context("fail-command counts from 1, as in fail-command=3")?;
                Ok(Self::FailCommand(nth))
            }
            _ => Ok(match text {
                "fatal" => Self::Fatal,
                "hang-commands" => Self::HangCommands,
                "hold-creations" => Self::HoldCreations,
                "stall-sends" => Self::StallSends,
                "corrupt-completions" => Self::CorruptCompletions,
                "corrupt-replies" => Self::CorruptReplies,
                "freeze-psn" => Self::FreezePsn,
                "mute-msix" => Self::MuteMsix,
                "unplug" => Self::Unplug,
                "clear" => Self::Clear,
                _ => bail!("there is no such fault, only {}", Self::KINDS),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_takes_a_whole_percentage() {
        for percent in [0, 5, 100] {
            let fault: Fault = format!("drop={percent}").parse().unwrap();
            assert_eq!(fault, Fault::Drop(percent));
        }
        for text in [
            "drop", "drop=", "drop=101", "drop=-1", "drop=0.5", "drop=5%",
        ] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains("percentage"), "{text}: {error}");
        }
    }

    #[test]
    fn commands_count_from_one() {
        let first: Fault = "fail-command=1".parse().unwrap();
        assert_eq!(first, Fault::FailCommand(NonZeroU32::MIN));
        for text in ["fail-command", "fail-command=0", "fail-command=NOP"] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains("counts from 1"), "{text}: {error}");
        }
    }

    #[test]
    fn another_kind_is_refused_with_those_that_exist() {
        assert_eq!("clear".parse::<Fault>().unwrap(), Fault::Clear);
        for text in ["", "melt", "fatal=1", "clear=1"] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains("only drop=PERCENT, "), "{text}: {error}");
        }
    }
}
