// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fault`.

use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::lab::Lab;

/// What a node is made to suffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its cables lose this percentage of packets.
    Drop(u8),
    /// Ends every fault.
    Clear,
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
            _ if text == "clear" => Ok(Self::Clear),
            _ => bail!("the lab has no such fault, only drop=PERCENT and clear"),
        }
    }
}

/// Starts a fault, or ends them all.
pub fn fault(lab: &Lab, node: &str, fault: Fault) -> Result<()> {
    lab.config()?.node(node)?;
    let percent = match fault {
        Fault::Drop(percent) => percent,
        Fault::Clear => 0,
    };
    lab.fabric()?.set_loss(node, percent)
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
    fn another_kind_is_refused_with_those_that_exist() {
        assert_eq!("clear".parse::<Fault>().unwrap(), Fault::Clear);
        for text in ["", "fatal", "fail-command=3", "clear=1"] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains("drop=PERCENT and clear"), "{text}: {error}");
        }
    }
}
