// SPDX-License-Identifier: MIT OR Apache-2.0

//! What users know of each card that the lab offers.

/// The cards that one driver serves.
#[derive(Debug, PartialEq, Eq)]
pub struct Family {
    /// The first device's name.
    pub device: &'static str,
    /// The PCI driver's name in both stacks, and the C module that takes `msi_x`.
    pub pci_driver: &'static str,
    /// The C module that registers the device.
    pub c_module: &'static str,
    pub rust_module: &'static str,
    pub max_mtu: u32,
    pub has_moderation: bool,
    pub has_segmentation: bool,
    pub has_xrc: bool,
    pub has_blueflame: bool,
}

pub const MLX4: Family = Family {
    device: "mlx4_0",
    pci_driver: "mlx4_core",
    c_module: "mlx4_ib",
    rust_module: "mlx4_rs",
    max_mtu: 4096,
    has_moderation: true,
    has_segmentation: true,
    has_xrc: true,
    has_blueflame: true,
};

pub const MTHCA: Family = Family {
    device: "mthca0",
    pci_driver: "ib_mthca",
    c_module: "ib_mthca",
    rust_module: "ib_mthca_rs",
    max_mtu: 2048,
    has_moderation: false,
    has_segmentation: false,
    has_xrc: false,
    has_blueflame: false,
};

#[derive(Debug, PartialEq, Eq)]
pub struct Card {
    pub name: &'static str,
    pub family: &'static Family,
    /// The chip, as `ibstat` names it.
    pub chip: &'static str,
    pub ports: u8,
    pub has_checksums: bool,
    /// That of a link to the switch, as sysfs shows it.
    pub rate: &'static str,
}

const CX3: Card = Card {
    name: "cx3",
    family: &MLX4,
    chip: "MT4099",
    rate: "56 Gb/sec (4X FDR)",
    ports: 2,
    has_checksums: true,
};

const TAVOR: Card = Card {
    name: "tavor",
    family: &MTHCA,
    chip: "MT25208 (MT23108 compat mode)",
    rate: "20 Gb/sec (4X DDR)",
    ports: 2,
    has_checksums: false,
};

const ARBEL: Card = Card {
    name: "arbel",
    chip: "MT25208",
    has_checksums: true,
    ..TAVOR
};

pub static CARDS: [Card; 6] = [
    CX3,
    Card {
        name: "cx2",
        chip: "MT26428",
        rate: "40 Gb/sec (4X QDR)",
        ..CX3
    },
    TAVOR,
    Card {
        name: "tavor-hidden",
        chip: "MT23108",
        rate: "10 Gb/sec (4X SDR)",
        ..TAVOR
    },
    ARBEL,
    Card {
        name: "sinai",
        chip: "MT25204",
        ports: 1,
        ..TAVOR
    },
];

impl Card {
    /// Finds the card of a spelling such as `cx3,port2=eth`.
    pub fn spelled(text: &str) -> Option<&'static Self> {
        let name = text.split(',').next()?;
        CARDS.iter().find(|card| card.name == name)
    }
}
