// SPDX-License-Identifier: GPL-2.0

//! What the host learns of its own node and ports by asking as a subnet manager would.

use super::{MadIfc, NODE_DESCRIPTION, SL_TO_VL_TABLE};
use crate::{command::Commands, layout, layout::Layout};
use ib_core::device::{LinkLayer, NodeDescription, PortAttr};
use ib_wire::{
    mad::{Class, Header, Method},
    smp::{
        attribute::{GUID_INFO, PKEY_TABLE, PORT_INFO},
        Smp, CLASS_VERSION,
    },
    Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, Pkey, PortNum, PortState, ServiceLevel,
};
use kernel::prelude::*;

const NODE_INFO: u16 = 0x11;
const MELLANOX_PORT_INFO: u16 = 0xff90;

const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;

layout! {
    struct NodeInfo[64] {
        4 => sys_image_guid: u64,
        12 => node_guid: u64,
        30 => part_id: u16,
        32 => revision: u32,
        36 => port_and_vendor: u32,
    }

    /// A byte with two names holds the first in its high bits.
    struct PortInfo[64] {
        8 => gid_prefix: u64,
        16 => lid: u16,
        18 => sm_lid: u16,
        20 => capabilities: u32,
        31 => width: u8,
        32 => speeds_and_state: u8,
        33 => physical_state_and_default: u8,
        34 => protection_and_lmc: u8,
        35 => speed_and_enabled: u8,
        36 => mtu_and_sm_sl: u8,
        37 => lanes_and_init_type: u8,
        41 => init_reply_and_max_mtu: u8,
        46 => pkey_violations: u16,
        48 => qkey_violations: u16,
        51 => reregister_and_timeout: u8,
        62 => extended_speed_and_supported: u8,
    }

    struct MellanoxPortInfo[64] {
        15 => speed: u8,
    }
}

/// The names of a node.
pub struct Node {
    /// The node's GUID.
    pub guid: Guid,
    /// The GUID of the system that the node is part of.
    pub sys_image_guid: Guid,
    /// The OUI of the node's maker.
    pub vendor_id: u32,
    /// The maker's number for the chip.
    pub part_id: u16,
    /// The chip's revision.
    pub revision: u32,
    /// The description in the firmware.
    pub description: NodeDescription,
}

/// The subnet management agent behind one port. It answers whether or not the port is open.
pub struct Agent<'a> {
    /// The card.
    pub commands: &'a Commands,
    /// The port.
    pub port: PortNum,
}

impl Agent<'_> {
    /// `None` means that the agent does not have the attribute.
    fn get<T: Layout>(&self, attribute: u16, modifier: u32) -> Result<Option<T>> {
        let mut command = MadIfc::local(self.port.get());
        let mut header = Header::new(Class::SM_LID_ROUTED, CLASS_VERSION, Method::GET, attribute);
        header.modifier.set(modifier);
        command.input.mad = header.to_mad();
        let reply = self.commands.execute(&command)?;
        let reply = Smp::of(&reply);
        Ok(reply.has_succeeded().then(|| T::decode(&reply.data)))
    }

    fn get_or_zero<T: Layout>(&self, attribute: u16, modifier: u32) -> Result<T> {
        Ok(self.get(attribute, modifier)?.unwrap_or(T::ZERO))
    }

    fn port_info(&self) -> Result<PortInfo> {
        self.get(PORT_INFO, self.port.get().into())?.ok_or(EIO)
    }

    /// The names of the node.
    pub fn node(&self) -> Result<Node> {
        let info: NodeInfo = self.get(NODE_INFO, 0)?.ok_or(EIO)?;
        Ok(Node {
            guid: Guid(info.node_guid),
            sys_image_guid: Guid(info.sys_image_guid),
            vendor_id: info.port_and_vendor & 0xff_ffff,
            part_id: info.part_id,
            revision: info.revision,
            description: self.get_or_zero(NODE_DESCRIPTION, 0)?,
        })
    }

    /// The port's capability mask.
    pub fn capabilities(&self) -> Result<u32> {
        Ok(self.port_info()?.capabilities)
    }

    /// The port's state. A code that means nothing, as on a dead link, reads as the lowest value.
    pub fn attr(&self, gid_table_len: u16, pkey_table_len: u16) -> Result<PortAttr> {
        let info = self.port_info()?;
        let state = PortState::from_code(info.speeds_and_state & 0xf).unwrap_or(PortState::Down);
        let mtu = |code| Mtu::from_code(code).unwrap_or(Mtu::Bytes256);
        Ok(PortAttr {
            link_layer: LinkLayer::InfiniBand,
            state,
            physical_state: info.physical_state_and_default >> 4,
            lid: Lid(info.lid),
            lmc: info.protection_and_lmc & 0x7,
            sm_lid: Lid(info.sm_lid),
            sm_sl: ServiceLevel::from_low_bits(info.mtu_and_sm_sl),
            capabilities: info.capabilities,
            max_mtu: mtu(info.init_reply_and_max_mtu & 0xf),
            active_mtu: mtu(info.mtu_and_sm_sl >> 4),
            width: LinkWidth::from_code(info.width & 0xf).unwrap_or(LinkWidth::X1),
            speed: match state {
                PortState::Down if self.commands.family().misreports_idle_speed() => LinkSpeed::Sdr,
                _ => self.speed(&info)?,
            },
            subnet_timeout: info.reregister_and_timeout & 0x1f,
            max_vl_num: info.lanes_and_init_type >> 4,
            init_type_reply: info.init_reply_and_max_mtu >> 4,
            pkey_violations: info.pkey_violations,
            qkey_violations: info.qkey_violations,
            gid_table_len,
            pkey_table_len,
        })
    }

    fn speed(&self, info: &PortInfo) -> Result<LinkSpeed> {
        let is_extended = info.capabilities & HAS_EXTENDED_SPEEDS != 0;
        let speed = match info.extended_speed_and_supported >> 4 {
            1 if is_extended => LinkSpeed::Fdr,
            2 if is_extended => LinkSpeed::Edr,
            _ => LinkSpeed::from_code(info.speed_and_enabled >> 4).unwrap_or(LinkSpeed::Sdr),
        };
        // FDR10 is Mellanox's own, and passes for QDR in the standard attribute.
        if speed == LinkSpeed::Qdr && self.commands.family().has_extended_agents() {
            let port = self.port.get().into();
            let vendor: MellanoxPortInfo = self.get_or_zero(MELLANOX_PORT_INFO, port)?;
            if vendor.speed & 1 != 0 {
                return Ok(LinkSpeed::Fdr10);
            }
        }
        Ok(speed)
    }

    /// Fills `table` from the start of the GID table.
    pub fn read_gids(&self, table: &mut [Gid]) -> Result {
        let prefix = self.port_info()?.gid_prefix;
        self.read_table::<_, _, 8>(GUID_INFO, table, |guid| Gid::new(prefix, Guid(guid)))
    }

    /// Fills `table` from the start of the P_Key table.
    pub fn read_pkeys(&self, table: &mut [Pkey]) -> Result {
        self.read_table::<_, _, 32>(PKEY_TABLE, table, Pkey)
    }

    fn read_table<Raw: Layout, T, const BLOCK: usize>(
        &self,
        attribute: u16,
        table: &mut [T],
        convert: impl Fn(Raw) -> T,
    ) -> Result {
        for (entries, number) in table.chunks_mut(BLOCK).zip(0..) {
            let block: [Raw; BLOCK] = self.get_or_zero(attribute, number)?;
            for (entry, raw) in entries.iter_mut().zip(block) {
                *entry = convert(raw);
            }
        }
        Ok(())
    }

    /// The virtual lane of each service level: four bits each, from the top.
    pub fn sl2vl(&self) -> Result<u64> {
        self.get_or_zero(SL_TO_VL_TABLE, 0)
    }
}
