// SPDX-License-Identifier: GPL-2.0

//! The coded properties of links and paths.

/// Defines an enum whose discriminants are its codes on the wire.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl $name {
            /// Decodes `code`.
            #[inline]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The code.
            #[inline]
            pub const fn code(self) -> u8 {
                self as u8
            }
        }
    };
}

coded! {
    /// The largest payload of a packet.
    #[doc(alias = "ib_mtu")]
    Mtu {
        /// 256 bytes.
        Bytes256 = 1,
        /// 512 bytes.
        Bytes512 = 2,
        /// 1024 bytes.
        Bytes1024 = 3,
        /// 2048 bytes.
        Bytes2048 = 4,
        /// 4096 bytes.
        Bytes4096 = 5,
    }
}

impl Mtu {
    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }
}

coded! {
    /// A port's logical state.
    #[doc(alias = "ib_port_state")]
    PortState {
        /// No link.
        Down = 1,
        /// The link carries subnet management alone.
        Init = 2,
        /// Configured, and about to be activated.
        Armed = 3,
        /// The link carries all traffic.
        Active = 4,
        /// Active, and recovering from a link error.
        ActiveDefer = 5,
    }
}

coded! {
    /// How many lanes a link uses.
    #[doc(alias = "ib_port_width")]
    LinkWidth {
        /// One.
        X1 = 1,
        /// Four.
        X4 = 2,
        /// Eight.
        X8 = 4,
        /// Twelve.
        X12 = 8,
        /// Two.
        X2 = 16,
    }
}

impl LinkWidth {
    /// The number of lanes.
    pub const fn lanes(self) -> u32 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }
}

coded! {
    /// The speed of one lane, coded as in the verbs.
    #[doc(alias = "ib_port_speed")]
    LinkSpeed {
        /// 2.5 Gb/s.
        Sdr = 1,
        /// 5 Gb/s.
        Ddr = 2,
        /// 10 Gb/s.
        Qdr = 4,
        /// 10 Gb/s with 64b/66b coding.
        Fdr10 = 8,
        /// 14 Gb/s.
        Fdr = 16,
        /// 25 Gb/s.
        Edr = 32,
    }
}

impl LinkSpeed {
    /// The nominal speed in Mb/s.
    pub const fn mbps(self) -> u32 {
        match self {
            Self::Sdr => 2_500,
            Self::Ddr => 5_000,
            Self::Qdr | Self::Fdr10 => 10_000,
            Self::Fdr => 14_000,
            Self::Edr => 25_000,
        }
    }
}

/// The rate that a sender must not exceed on a path, coded as in path records.
#[doc(alias = "ib_rate")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(u8);

impl Rate {
    /// No limit but the port's own.
    pub const PORT: Self = Self(0);

    /// Mb/s for each code from 2.
    const MBPS: [u32; 24] = [
        2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000, 14_000, 56_000,
        112_000, 168_000, 25_000, 100_000, 200_000, 300_000, 28_000, 50_000, 400_000, 600_000,
        800_000, 1_200_000, 1_600_000,
    ];

    /// Decodes `code`.
    pub const fn from_code(code: u8) -> Option<Self> {
        if code == 1 || code as usize >= Self::MBPS.len() + 2 {
            return None;
        }
        Some(Self(code))
    }

    /// The code.
    #[inline]
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The nominal rate in Mb/s, unless it is the port's.
    pub fn mbps(self) -> Option<u32> {
        Self::MBPS.get(usize::from(self.0).checked_sub(2)?).copied()
    }
}
