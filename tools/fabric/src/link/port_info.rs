// SPDX-License-Identifier: MIT OR Apache-2.0

//! The PortInfo attribute, which holds all of a port's settings.

use super::GUIDS;
use crate::{
    control::{PhysicalState, PortState},
    fields::Fields,
};

/// Bits of the capability mask.
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const TRAPS: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    /// Connection management, SNMP, device management and vendor classes.
    pub const HOST_SERVICES: u32 = 0b11011 << 16;
    pub const MASK_NOTICE: u32 = 1 << 22;
    pub const CLIENT_REREGISTER: u32 = 1 << 25;
    pub const LOCAL_CHANGE_NOTICE: u32 = 1 << 26;
}

const M_KEY: usize = 0;
const GID_PREFIX: usize = 8;
const LID: usize = 16;
const SM_LID: usize = 18;
const CAPABILITIES: usize = 20;
const M_KEY_LEASE: usize = 26;
const LOCAL_PORT: usize = 28;
const WIDTH_ENABLED: usize = 29;
const WIDTH_SUPPORTED: usize = 30;
const WIDTH_ACTIVE: usize = 31;
const SPEEDS_AND_STATE: usize = 32;
const PHYSICAL_AND_DEFAULT: usize = 33;
const PROTECTION_AND_LMC: usize = 34;
const SPEED_ACTIVE_AND_ENABLED: usize = 35;
const MTU_AND_SM_SL: usize = 36;
const VL_CAP: usize = 37;
const VL_HIGH_LIMIT: usize = 38;
const ARBITRATION_CAPS: usize = 39;
const MTU_CAP: usize = 41;
const STALL_AND_LIFETIME: usize = 42;
const OPERATIONAL_VLS: usize = 43;
const M_KEY_VIOLATIONS: usize = 44;
const P_KEY_VIOLATIONS: usize = 46;
const Q_KEY_VIOLATIONS: usize = 48;
const GUID_CAP: usize = 50;
const REREGISTER_AND_TIMEOUT: usize = 51;
const RESPONSE_TIME: usize = 52;
const ERROR_THRESHOLDS: usize = 53;
const EXTENDED_ACTIVE_AND_SUPPORTED: usize = 62;
const EXTENDED_ENABLED: usize = 63;

const WIDTHS_1X_4X: u8 = 3;
const SPEEDS_SDR_TO_QDR: u8 = 7;
/// A bit for each speed. That of FDR stands for the first of the extended speeds.
pub const SDR_TO_FDR: u8 = 0xf;
const NO_EXTENDED_SPEED: u8 = 30;
const MTU_2048: u8 = 4;
const MTU_4096: u8 = 5;

/// What a Set asks of the link, beyond storing values.
pub struct Request {
    pub state: Option<PortState>,
    pub physical: Option<PhysicalState>,
    pub reregister: bool,
}

/// What the ends of a link start with. OpenSM would take a link down again to change its MTU.
#[derive(Clone, Copy)]
pub(super) struct Agreement {
    width: u8,
    speed: u8,
    /// It overrides `speed` unless it is 0.
    extended_speed: u8,
    mtu: u8,
}

/// Kept in its wire format. The two states belong to the port, which passes them to `encode`.
#[derive(Clone)]
pub struct PortInfo([u8; 64]);

impl PortInfo {
    pub fn new(capabilities: u32) -> Self {
        let mut info = [0; 64];
        info.put64(GID_PREFIX, 0xfe80 << 48);
        info.put32(CAPABILITIES, capabilities);
        info[WIDTH_ENABLED] = WIDTHS_1X_4X;
        info[WIDTH_SUPPORTED] = WIDTHS_1X_4X;
        info[WIDTH_ACTIVE] = 2;
        info[SPEEDS_AND_STATE] = SPEEDS_SDR_TO_QDR << 4;
        info[PHYSICAL_AND_DEFAULT] = PhysicalState::Polling as u8;
        info[SPEED_ACTIVE_AND_ENABLED] = (1 << 4) | SPEEDS_SDR_TO_QDR;
        info[MTU_AND_SM_SL] = MTU_2048 << 4;
        info[VL_CAP] = 1 << 4;
        info.put(ARBITRATION_CAPS, &[8, 8]);
        info[MTU_CAP] = MTU_4096;
        info[OPERATIONAL_VLS] = 1 << 4;
        info[GUID_CAP] = GUIDS as u8;
        info[RESPONSE_TIME] = 16;
        Self(info)
    }

    pub fn encode(&self, arrival: u8, state: PortState, physical: PhysicalState) -> [u8; 64] {
        let mut info = self.0;
        info[LOCAL_PORT] = arrival;
        info[SPEEDS_AND_STATE] |= state as u8;
        info[PHYSICAL_AND_DEFAULT] |= (physical as u8) << 4;
        info
    }

    /// Takes the writable fields of a Set on a port in `state`, or none of them if one is invalid.
    pub fn set(&mut self, new: &[u8; 64], state: PortState) -> Option<Request> {
        let request = Request {
            state: match (new[SPEEDS_AND_STATE] & 0xf, state) {
                (0, _) => None,
                (1, _) => Some(PortState::Down),
                (3, PortState::Init | PortState::Armed) => Some(PortState::Armed),
                (4, PortState::Armed | PortState::Active) => Some(PortState::Active),
                _ => return None,
            },
            physical: match new[PHYSICAL_AND_DEFAULT] >> 4 {
                0 => None,
                1 | 2 => Some(PhysicalState::Polling),
                3 => Some(PhysicalState::Disabled),
                _ => return None,
            },
            reregister: new[REREGISTER_AND_TIMEOUT] & 0x80 != 0,
        };
        if new[MTU_AND_SM_SL] >> 4 > self.0[MTU_CAP] {
            return None;
        }

        let speeds = self.0[SPEEDS_AND_STATE] >> 4;
        let mut take =
            |offset: usize, mask: u8| self.0[offset] = self.0[offset] & !mask | new[offset] & mask;
        for offset in (M_KEY..CAPABILITIES)
            .chain(M_KEY_LEASE..LOCAL_PORT)
            .chain(M_KEY_VIOLATIONS..GUID_CAP)
        {
            take(offset, 0xff);
        }
        for offset in [VL_HIGH_LIMIT, STALL_AND_LIFETIME, ERROR_THRESHOLDS] {
            take(offset, 0xff);
        }
        take(PROTECTION_AND_LMC, 0xc7);
        take(MTU_AND_SM_SL, 0x0f);
        take(REREGISTER_AND_TIMEOUT, 0x1f);
        // In these fields, zero means "no change".
        for (offset, mask) in [
            (WIDTH_ENABLED, WIDTHS_1X_4X),
            (SPEED_ACTIVE_AND_ENABLED, speeds),
            (PHYSICAL_AND_DEFAULT, 0x0f),
            (MTU_AND_SM_SL, 0xf0),
            (OPERATIONAL_VLS, 0xf0),
        ] {
            if new[offset] & mask != 0 {
                take(offset, mask);
            }
        }
        match new[EXTENDED_ENABLED] & 0x1f {
            0 => {}
            NO_EXTENDED_SPEED => self.0[EXTENDED_ENABLED] = 0,
            speeds => {
                self.0[EXTENDED_ENABLED] = speeds & self.0[EXTENDED_ACTIVE_AND_SUPPORTED] & 0xf
            }
        }
        Some(request)
    }

    /// The best that both ends allow.
    pub(super) fn negotiate(&self, peer: &Self) -> Option<Agreement> {
        let best =
            |offset: usize| Some(1 << (self.0[offset] & peer.0[offset] & 0xf).checked_ilog2()?);
        Some(Agreement {
            width: best(WIDTH_ENABLED)?,
            speed: best(SPEED_ACTIVE_AND_ENABLED)?,
            extended_speed: best(EXTENDED_ENABLED).unwrap_or(0),
            mtu: self.0[MTU_CAP].min(peer.0[MTU_CAP]),
        })
    }

    pub(super) fn adopt(&mut self, agreement: Agreement) {
        let Agreement {
            width,
            speed,
            extended_speed,
            mtu,
        } = agreement;
        self.0[EXTENDED_ACTIVE_AND_SUPPORTED] =
            (extended_speed << 4) | self.0[EXTENDED_ACTIVE_AND_SUPPORTED] & 0xf;
        self.0[WIDTH_ACTIVE] = width;
        self.0[SPEED_ACTIVE_AND_ENABLED] = (speed << 4) | self.0[SPEED_ACTIVE_AND_ENABLED] & 0xf;
        self.0[MTU_AND_SM_SL] = (mtu << 4) | self.sm_sl();
    }

    pub fn m_key(&self) -> u64 {
        self.0.be64(M_KEY)
    }

    pub fn m_key_protection(&self) -> u8 {
        self.0[PROTECTION_AND_LMC] >> 6
    }

    pub fn gid_prefix(&self) -> u64 {
        self.0.be64(GID_PREFIX)
    }

    pub fn lid(&self) -> u16 {
        self.0.be16(LID)
    }

    /// The bits of a LID that select a path, not a port.
    pub fn path_mask(&self) -> u16 {
        (1 << (self.0[PROTECTION_AND_LMC] & 7)) - 1
    }

    pub fn sm_lid(&self) -> u16 {
        self.0.be16(SM_LID)
    }

    pub fn sm_sl(&self) -> u8 {
        self.0[MTU_AND_SM_SL] & 0xf
    }

    /// The largest payload, in bytes.
    pub fn mtu(&self) -> usize {
        128 << (self.0[MTU_AND_SM_SL] >> 4)
    }

    pub fn capabilities(&self) -> u32 {
        self.0.be32(CAPABILITIES)
    }

    pub fn set_capabilities(&mut self, mask: u32) {
        self.0.put32(CAPABILITIES, mask);
    }

    /// `speeds` has a bit for each of SDR, DDR, QDR and FDR.
    pub fn set_speeds(&mut self, speeds: u8) {
        let (extended, speeds) = (speeds >> 3, speeds & SPEEDS_SDR_TO_QDR);
        if extended != 0 {
            self.set_capabilities(self.capabilities() | capability::EXTENDED_SPEEDS);
        }
        self.0.put(EXTENDED_ACTIVE_AND_SUPPORTED, &[extended; 2]);
        self.0[SPEEDS_AND_STATE] = speeds << 4;
        self.0[SPEED_ACTIVE_AND_ENABLED] = (1 << 4) | speeds;
    }

    /// `code` is 1 for 256 bytes, up to 5 for 4096.
    pub fn set_mtu_cap(&mut self, code: u8) {
        self.0[MTU_CAP] = code;
        self.0[MTU_AND_SM_SL] = ((self.0[MTU_AND_SM_SL] >> 4).min(code) << 4) | self.sm_sl();
    }

    /// `lanes` is 1, 2, 4 or 8.
    pub fn set_vl_cap(&mut self, lanes: u8) {
        self.0[VL_CAP] = (lanes.ilog2() as u8 + 1) << 4;
    }

    pub fn count_m_key_violation(&mut self) {
        self.count(M_KEY_VIOLATIONS);
    }

    pub fn count_p_key_violation(&mut self) {
        self.count(P_KEY_VIOLATIONS);
    }

    pub fn count_q_key_violation(&mut self) {
        self.count(Q_KEY_VIOLATIONS);
    }

    pub fn clear_q_key_violations(&mut self) {
        self.0.put16(Q_KEY_VIOLATIONS, 0);
    }

    fn count(&mut self, offset: usize) {
        let count = self.0.be16(offset).saturating_add(1);
        self.0.put16(offset, count);
    }
}
