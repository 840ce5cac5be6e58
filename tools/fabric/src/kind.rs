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

/// What the firmware has a port set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortType {
    InfiniBand,
    /// Such a port never gets a link.
    Ethernet,
    /// It suggests Ethernet, and senses InfiniBand while its cable is in.
    Auto,
}

/// A chip and its settings, spelled `CHIP[,portN=eth|auto]...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardKind {
    chip: Chip,
    port_types: [PortType; 2],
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

    /// What `port`, which must exist, is set to.
    pub fn port_type(self, port: u8) -> PortType {
        self.port_types[usize::from(port - 1)]
    }
}

impl From<Chip> for CardKind {
    fn from(chip: Chip) -> Self {
        Self {
            chip,
            port_types: [PortType::InfiniBand; 2],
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
                "port1=eth" => kind.port_types[0] = PortType::Ethernet,
                "port2=eth" => kind.port_types[1] = PortType::Ethernet,
                "port1=auto" if chip == Chip::Cx3 => kind.port_types[0] = PortType::Auto,
                "port2=auto" if chip == Chip::Cx3 => kind.port_types[1] = PortType::Auto,
                _ => {
                    return Err(ParseCardError(format!(
                        "unknown card setting {setting:?}; the settings are port1=eth, \
                         port2=eth, and on cx3 port1=auto, port2=auto"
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
        (1..=self.ports()).try_for_each(|port| match self.port_type(port) {
            PortType::InfiniBand => Ok(()),
            PortType::Ethernet => write!(f, ",port{port}=eth"),
            PortType::Auto => write!(f, ",port{port}=auto"),
        })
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
