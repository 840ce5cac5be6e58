// SPDX-License-Identifier: MIT OR Apache-2.0

//! The firmware commands. Where both families have one, it has the same number, and here the name
//! that it has on ConnectX. Those that move a QP are in `qp_state`.

pub const SYS_EN: u16 = 0x01;
pub const SYS_DIS: u16 = 0x02;
pub const QUERY_DEV_CAP: u16 = 0x03;
pub const QUERY_FW: u16 = 0x04;
pub const QUERY_DDR: u16 = 0x05;
pub const QUERY_ADAPTER: u16 = 0x06;
pub const INIT_HCA: u16 = 0x07;
pub const CLOSE_HCA: u16 = 0x08;
pub const INIT_PORT: u16 = 0x09;
pub const CLOSE_PORT: u16 = 0x0a;
pub const QUERY_HCA: u16 = 0x0b;
pub const SET_PORT: u16 = 0x0c;
pub const SW2HW_MPT: u16 = 0x0d;
pub const QUERY_MPT: u16 = 0x0e;
pub const HW2SW_MPT: u16 = 0x0f;
pub const WRITE_MTT: u16 = 0x11;
pub const MAP_EQ: u16 = 0x12;
pub const SW2HW_EQ: u16 = 0x13;
pub const HW2SW_EQ: u16 = 0x14;
pub const SW2HW_CQ: u16 = 0x16;
pub const HW2SW_CQ: u16 = 0x17;
pub const RST2INIT_QP: u16 = 0x19;
pub const QUERY_QP: u16 = 0x22;
pub const CONF_SPECIAL_QP: u16 = 0x23;
pub const MAD_IFC: u16 = 0x24;
pub const READ_MCG: u16 = 0x25;
pub const WRITE_MCG: u16 = 0x26;
pub const MGID_HASH: u16 = 0x27;
pub const MODIFY_CQ: u16 = 0x2c;
pub const SYNC_TPT: u16 = 0x2f;
pub const DIAG_RPRT: u16 = 0x30;
pub const NOP: u16 = 0x31;
pub const MOD_STAT_CFG: u16 = 0x34;
pub const SW2HW_SRQ: u16 = 0x35;
pub const HW2SW_SRQ: u16 = 0x36;
pub const QUERY_SRQ: u16 = 0x37;
pub const ARM_SRQ: u16 = 0x40;
pub const QUERY_PORT: u16 = 0x43;
pub const SENSE_PORT: u16 = 0x4d;
pub const QUERY_IF_STAT: u16 = 0x54;
pub const QUERY_FUNC: u16 = 0x56;
pub const SET_NODE: u16 = 0x5a;
pub const MAD_DEMUX: u16 = 0x203;
pub const RUN_FW: u16 = 0xff6;
pub const DISABLE_LAM: u16 = 0xff7;
pub const ENABLE_LAM: u16 = 0xff8;
pub const UNMAP_ICM: u16 = 0xff9;
pub const MAP_ICM: u16 = 0xffa;
pub const UNMAP_ICM_AUX: u16 = 0xffb;
pub const MAP_ICM_AUX: u16 = 0xffc;
pub const SET_ICM_SIZE: u16 = 0xffd;
pub const UNMAP_FA: u16 = 0xffe;
pub const MAP_FA: u16 = 0xfff;
