// SPDX-License-Identifier: MIT OR Apache-2.0

//! The cards that the fabric offers, and how they are spelled.

use std::{fmt, str::FromStr};

/// A modelled chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// ConnectX-3: 64-byte CQEs and EQEs, port-management events.
    Cx3,
    /// ConnectX-2: 32-byte entries; the driver snoops SMPs for its events.
    Cx2,
    /// InfiniHost III Ex in Tavor mode: contexts in the card's DDR, which BAR 4 shows.
    Tavor,
    /// InfiniHost, with its DDR hidden.
    TavorHidden,
    /// InfiniHost III Ex in mem-free mode: contexts in host memory, doorbell records.
    Arbel,
    /// InfiniHost III Lx: mem-free, with one port.
    Sinai,
}

impl Chip {
    /// Every chip, in the order that help texts list them.
    pub const ALL: [Self; 6] = [
        Self::Cx3,
        Self::Cx2,
        Self::Tavor,
        Self::TavorHidden,
        Self::Arbel,
        Self::Sinai,
    ];

    /// The name on command lines.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cx3 => "cx3",
            Self::Cx2 => "cx2",
            Self::Tavor => "tavor",
            Self::TavorHidden => "tavor-hidden",
            Self::Arbel => "arbel",
            Self::Sinai => "sinai",
        }
    }

    /// Whether it is a card for mlx4. The others are for mthca.
    pub fn is_connectx(self) -> bool {
        matches!(self, Self::Cx3 | Self::Cx2)
    }
}

/// A chip and its settings, spelled `CHIP[,portN=eth]...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardKind {
    chip: Chip,
    ethernet: [bool; 2],
}

impl CardKind {
    /// The chip on the card.
    pub fn chip(self) -> Chip {
        self.chip
    }

    /// The number of ports, which count from 1.
    pub fn ports(self) -> u8 {
        if self.chip == Chip::Sinai { 1 } else { 2 }
    }

    /// Whether the firmware has `port` set to Ethernet. Such a port never gets a link.
    pub fn is_ethernet(self, port: u8) -> bool {
        matches!(port, 1 | 2) && self.ethernet[usize::from(port - 1)]
    }
}

impl From<Chip> for CardKind {
    fn from(chip: Chip) -> Self {
        Self {
            chip,
            ethernet: [false; 2],
        }
    }
}

/// Says what is wrong with a card's spelling.
#[derive(Debug, PartialEq, Eq)]
pub struct ParseCardError(String);

impl fmt::Display for ParseCardError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParseCardError {}

impl FromStr for CardKind {
    type Err = ParseCardError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut words = text.split(',');
        let name = words.next().unwrap_or_default();
        let chip = Chip::ALL
            .into_iter()
            .find(|chip| chip.name() == name)
            .ok_or_else(|| {
                let known = Chip::ALL.map(Chip::name).join(", ");
                ParseCardError(format!("unknown card {name:?}; the cards are {known}"))
            })?;
        let mut kind = Self::from(chip);
        for setting in words {
            match setting {
                _ if !chip.is_connectx() => {
                    return Err(ParseCardError(format!(
                        "{name} takes no settings, such as {setting:?}"
                    )));
                }
                "port1=eth" => kind.ethernet[0] = true,
                "port2=eth" => kind.ethernet[1] = true,
                _ => {
                    return Err(ParseCardError(format!(
                        "unknown card setting {setting:?}; the settings are port1=eth, port2=eth"
                    )));
                }
            }
        }
        Ok(kind)
    }
}

impl fmt::Display for CardKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.chip.name())?;
        (1..=self.ports())
            .filter(|&port| self.is_ethernet(port))
            .try_for_each(|port| write!(f, ",port{port}=eth"))
    }
}

/// A node of the fabric, spelled `NAME=CARD`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: String,
    pub card: CardKind,
}

impl FromStr for NodeSpec {
    type Err = ParseCardError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The name becomes part of a socket's path.
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        match text.split_once('=') {
            Some((name, card)) if !name.is_empty() && name.chars().all(plain) => Ok(Self {
                name: name.into(),
                card: card.parse()?,
            }),
            _ => Err(ParseCardError(format!(
                "{text:?} is not NAME=CARD with a name of letters, digits, - and _"
            ))),
        }
    }
}
