// SPDX-License-Identifier: GPL-2.0

//! What a device and its ports say of themselves.

use ib_wire::{Guid, Lid, LinkSpeed, LinkWidth, Mtu, PortState, ServiceLevel};
use kernel::{prelude::*, str::CString};

/// A node's description: bytes from outside, padded with zeros, and not always text.
pub type NodeDescription = [u8; 64];

/// The fixed facts of a device.
#[doc(alias = "ib_device_attr")]
pub struct DeviceAttr {
    /// The node's GUID.
    pub node_guid: Guid,
    /// The GUID that all nodes of one system share.
    pub sys_image_guid: Guid,
    /// The firmware's version as people read it, such as `2.42.5000`.
    pub firmware_version: CString,
    /// The chip's name, such as `MT4099`.
    pub hca_type: CString,
    /// The board's name.
    pub board_id: CString,
    /// The chip's revision.
    pub hw_ver: u32,
    /// The most requests that one queue of a QP can hold.
    pub max_qp_wr: u32,
    /// The most SGEs in one send.
    pub max_send_sge: u32,
    /// The most SGEs of an RDMA read.
    pub max_sge_rd: u32,
    /// The most bytes of inline data in one send of the kernel's.
    pub max_inline_data: u32,
    /// The most SGEs in one receive.
    pub max_recv_sge: u32,
    /// The most CQEs in one CQ.
    pub max_cqe: u32,
    /// The most receives in one SRQ; 0 if it has no SRQs.
    pub max_srq_wr: u32,
    /// The most reads and atomic operations that a QP can have under way.
    pub max_qp_init_rd_atom: u8,
    /// The most of them that a QP can be answering.
    pub max_qp_rd_atom: u8,
    /// How many interrupt vectors CQs can be spread over; at least 1.
    pub num_comp_vectors: u32,
    /// The largest CQ moderation, if the device has any.
    pub max_cq_moderation: Option<CqModeration>,
    /// Its fast registration, if it has that.
    pub fast_reg: Option<FastRegAttr>,
    /// What the device can do beyond the mandatory.
    pub features: Features,
    /// What programs are told, if they can use the device.
    pub user: Option<UserAttr>,
}

impl DeviceAttr {
    pub(super) fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            firmware_version: CString::try_from(&*self.firmware_version)?,
            hca_type: CString::try_from(&*self.hca_type)?,
            board_id: CString::try_from(&*self.board_id)?,
            ..*self
        })
    }
}

/// What a device offers to programs, beyond or in place of what it offers to the kernel.
#[derive(Clone, Copy)]
pub struct UserAttr {
    /// The number by which libibverbs finds the driver's provider.
    pub driver_id: u32,
    /// The version of what those two exchange.
    pub abi_version: u32,
    /// The firmware's version, in the form that the provider reads.
    pub firmware_version: u64,
    /// The maker's OUI.
    pub vendor_id: u32,
    /// The maker's number for the chip.
    pub part_id: u32,
    /// The bits of [`rdma_uapi::user_verbs::device_cap`].
    pub device_cap_flags: u32,
    /// A bit for each size of page that a region can have.
    pub page_size_cap: u64,
    /// The most protection domains.
    pub max_pd: u32,
    /// The most regions.
    pub max_mr: u32,
    /// The most address handles, or 0 if it does not say.
    pub max_ah: u32,
    /// The most CQs.
    pub max_cq: u32,
    /// The most QPs.
    pub max_qp: u32,
    /// The most SRQs.
    pub max_srq: u32,
    /// The most requests in one queue of a QP.
    pub max_qp_wr: u32,
    /// The most receives in one SRQ.
    pub max_srq_wr: u32,
    /// The most SGEs in one of them.
    pub max_srq_sge: u32,
    /// The most multicast groups.
    pub max_mcast_grp: u32,
    /// The most QPs in one of them.
    pub max_mcast_qp_attach: u32,
    /// The longest message in bytes.
    pub max_msg_sz: u32,
    /// It acknowledges within 4.096 µs times two to this power.
    pub ack_delay: u8,
}

/// Optional abilities of a device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// It computes and checks IP, TCP and UDP checksums of IPoIB datagrams.
    pub checksum_offload: bool,
    /// It also computes them for inline data.
    pub inline_checksums: bool,
    /// It cuts a TCP send into datagrams.
    pub segmentation_offload: bool,
    /// It can keep a QP's own multicast from coming back to it.
    pub block_multicast_loopback: bool,
    /// It has reliable and unreliable connections.
    pub connections: bool,
    /// Its reliable QPs have atomic operations, which are atomic among all of its QPs.
    pub atomics: bool,
    /// It has extended reliable connections.
    pub xrc: bool,
    /// Its driver reports what a subnet manager changes. Otherwise the MAD layer watches for that.
    pub management_events: bool,
}

/// What a device offers whose RC QPs register and invalidate regions, and send with invalidate.
#[doc(alias = "IB_DEVICE_MEM_MGT_EXTENSIONS")]
#[derive(Clone, Copy, Debug)]
pub struct FastRegAttr {
    /// The most pages of one registration.
    #[doc(alias = "max_fast_reg_page_list_len")]
    pub max_pages: u32,
    /// A page list has big-endian addresses, each with these low bits set.
    pub page_flags: u64,
}

/// Holds a CQ's event back until `count` completions have come, or `period_us` microseconds have
/// passed since the first. All zero turns that off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CqModeration {
    /// The number of completions.
    pub count: u32,
    /// The time in microseconds.
    pub period_us: u32,
}

/// What a port's link carries.
#[doc(alias = "rdma_link_layer")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// InfiniBand packets, in a subnet that has a manager.
    InfiniBand,
    /// Ethernet frames.
    Ethernet,
}

/// A port's present state.
#[doc(alias = "ib_port_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAttr {
    /// The link layer, which never changes while the device is registered.
    pub link_layer: LinkLayer,
    /// The logical state.
    pub state: PortState,
    /// The physical state, coded as in PortInfo.
    pub physical_state: u8,
    /// The base LID.
    pub lid: Lid,
    /// How many low bits of a LID are path bits.
    pub lmc: u8,
    /// Where the master subnet manager is.
    pub sm_lid: Lid,
    /// The service level on which it is reached.
    pub sm_sl: ServiceLevel,
    /// The capability mask, coded as in PortInfo.
    pub capabilities: u32,
    /// The largest MTU that the port can use.
    pub max_mtu: Mtu,
    /// The MTU of the link.
    pub active_mtu: Mtu,
    /// The width of the link.
    pub width: LinkWidth,
    /// The speed of the link's lanes.
    pub speed: LinkSpeed,
    /// A packet crosses the subnet within 4.096 µs times two to this power.
    pub subnet_timeout: u8,
    /// How many virtual lanes it can have, coded as in PortInfo.
    pub max_vl_num: u8,
    /// What the subnet manager says of its initialisation, coded as in PortInfo.
    pub init_type_reply: u8,
    /// How many packets it has dropped for their P_Key.
    pub pkey_violations: u16,
    /// How many for their Q_Key.
    pub qkey_violations: u16,
    /// The number of entries in the GID table, which never changes.
    pub gid_table_len: u16,
    /// The number of entries in the P_Key table, which never changes.
    pub pkey_table_len: u16,
}

impl PortAttr {
    /// How a port looks that its driver has left out. The one entry of each table is zero.
    pub(crate) fn unused() -> Self {
        const DISABLED: u8 = 3;
        Self {
            link_layer: LinkLayer::Ethernet,
            state: PortState::Down,
            physical_state: DISABLED,
            lid: Lid(0),
            lmc: 0,
            sm_lid: Lid(0),
            sm_sl: ServiceLevel::default(),
            capabilities: 0,
            max_mtu: Mtu::Bytes256,
            active_mtu: Mtu::Bytes256,
            width: LinkWidth::X1,
            speed: LinkSpeed::Sdr,
            subnet_timeout: 0,
            max_vl_num: 1,
            init_type_reply: 0,
            pkey_violations: 0,
            qkey_violations: 0,
            gid_table_len: 1,
            pkey_table_len: 1,
        }
    }
}
