// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a QP's context says of its connection, and which transition sets what.

use std::{ops::Range, time::Duration};

use crate::{
    engine::{
        qp::{Context, MTU_AND_MESSAGE_SIZE},
        qp_state::{QpState, Transition},
        regions::RemoteAccess,
        wqe::AddressVector,
    },
    fields::{Fields, bit},
    link::{GUIDS, connected::Transport},
    rules::{Checked, require},
};

// Offsets in the context.
pub const MIGRATION: usize = 2;
const REMOTE_QP: usize = 20;
const SEND_LIMITS: usize = 113;
const RECEIVE_LIMITS: usize = 145;
const REMOTE_RIGHTS: usize = 146;
/// The RNR timer is in the byte above it.
pub const RECEIVE_PSN: usize = 148;
/// In a path.
const ACK_TIMEOUT: usize = 8;

/// What differs between the families in the context of a connected QP.
pub trait PathFormat {
    /// Where the primary path is. The alternate one follows it.
    const PATH: Range<usize>;
    /// The byte whose top three bits are the RNR retry count, and its bit among the optional
    /// parameters.
    const RNR_RETRIES: (usize, u32);
    /// The byte whose top three bits allow the QP to issue reads, writes and atomic operations, if
    /// it needs leave to.
    const LOCAL_RIGHTS: Option<usize>;
    /// Coded as in PortInfo.
    const MAX_MTU: u8;

    /// Reads the primary path, and checks what is the family's own in it.
    fn path(&self, context: &Context) -> Checked<AddressVector>;
}

/// Copies to `kept` what a transition must set, and what it has as `optional` parameters.
pub fn take_parameters<F: PathFormat>(
    kept: &mut Context,
    given: &Context,
    transition: Transition,
    optional: u32,
) {
    let connects = transition.to == QpState::ReadyToReceive;
    let starts = transition.from == Some(QpState::ReadyToReceive);
    let has = |option| bit(optional, option);
    let mut take = |wanted: bool, bytes: Range<usize>, mask: u8| {
        for at in bytes.filter(|_| wanted) {
            kept[at] = kept[at] & !mask | given[at] & mask;
        }
    };
    let (path, byte) = (F::PATH.start, |at: usize| at..at + 1);
    let (rnr_retries, new_rnr_retries) = F::RNR_RETRIES;

    take(connects, REMOTE_QP..REMOTE_QP + 4, 0xff);
    take(connects, RECEIVE_PSN + 1..RECEIVE_PSN + 4, 0xff);
    take(has(0), F::PATH.end..F::PATH.end + F::PATH.len(), 0xff);
    take(has(1), byte(REMOTE_RIGHTS), Rights::READ);
    take(has(2), byte(REMOTE_RIGHTS), Rights::ATOMIC);
    take(has(3), byte(REMOTE_RIGHTS), Rights::WRITE);
    take(has(6) || connects, byte(RECEIVE_PSN), 0x1f);
    take(has(7) || connects, path + 5..path + ACK_TIMEOUT, 0xff);
    take(has(7) || connects, path + ACK_TIMEOUT + 1..path + 32, 0xff);
    take(has(8) || starts, byte(SEND_LIMITS), 0xe0);
    take(has(9) || connects, byte(RECEIVE_LIMITS), 0xe0);
    take(has(10), byte(MIGRATION), 0x18);
    take(has(12) || starts, byte(SEND_LIMITS), 0x07);
    take(has(14) || starts, byte(path + ACK_TIMEOUT), 0xf8);
    take(has(new_rnr_retries) || starts, byte(rnr_retries), 0xe0);
    if let Some(rights) = F::LOCAL_RIGHTS {
        take(has(8) || starts, byte(rights), 0xe0);
    }
}

/// Which RDMA operations a QP allows.
#[derive(Clone, Copy)]
pub struct Rights(u8);

impl Rights {
    const READ: u8 = 0x80;
    const WRITE: u8 = 0x40;
    const ATOMIC: u8 = 0x20;

    pub fn allow(self, access: RemoteAccess) -> bool {
        let right = match access {
            RemoteAccess::Read => Self::READ,
            RemoteAccess::Write => Self::WRITE,
            RemoteAccess::Atomic => Self::ATOMIC,
        };
        self.0 & right != 0
    }
}

pub struct Parameters {
    pub transport: Transport,
    pub path: AddressVector,
    pub remote_qp: u32,
    pub mtu: usize,
    pub max_message: usize,
    /// `None` if it waits for ever.
    pub ack_timeout: Option<Duration>,
    pub retries: u8,
    /// `None` if it tries for ever.
    pub rnr_retries: Option<u8>,
    /// The code of the time that its peer is to wait for a receive request.
    pub rnr_timer: u8,
    /// How many reads and atomic operations may be under way: its own, and its peer's.
    pub own_reads: usize,
    pub peer_reads: usize,
    pub own_rights: Rights,
    pub peer_rights: Rights,
}

impl Parameters {
    pub fn parse<F: PathFormat>(
        format: &F,
        transport: Transport,
        context: &Context,
    ) -> Checked<Self> {
        let (mtu, log_message) = (
            context[MTU_AND_MESSAGE_SIZE] >> 5,
            context[MTU_AND_MESSAGE_SIZE] & 0x1f,
        );
        require!(
            (1..=F::MAX_MTU).contains(&mtu),
            CommandParameter,
            "MTU code {mtu}"
        );
        let path = format.path(context)?;
        let gid_index = path.global.as_ref().map_or(0, |route| route.gid_index);
        require!(
            usize::from(gid_index) < GUIDS,
            AddressVector,
            "GID index {gid_index}"
        );
        let timeout = context[F::PATH.start + ACK_TIMEOUT] >> 3;
        Ok(Self {
            transport,
            path,
            remote_qp: context.low24(REMOTE_QP),
            mtu: 128 << mtu,
            max_message: 1 << log_message,
            ack_timeout: (timeout != 0).then(|| Duration::from_nanos(4096 << timeout)),
            retries: context[SEND_LIMITS] & 7,
            rnr_retries: Some(context[F::RNR_RETRIES.0] >> 5).filter(|&count| count != 7),
            rnr_timer: context[RECEIVE_PSN] & 0x1f,
            own_reads: 1 << (context[SEND_LIMITS] >> 5),
            peer_reads: 1 << (context[RECEIVE_LIMITS] >> 5),
            own_rights: Rights(F::LOCAL_RIGHTS.map_or(0xff, |at| context[at])),
            peer_rights: Rights(context[REMOTE_RIGHTS]),
        })
    }

    /// How many packets carry a message of `length` bytes.
    pub fn packets(&self, length: usize) -> u32 {
        length.div_ceil(self.mtu).max(1) as u32
    }
}

/// The time that an RNR timer code stands for. Each is about 1.4 times the last, and 0 comes last.
pub fn rnr_delay(code: u8) -> Duration {
    Duration::from_micros(match code {
        0 => 10 << 16,
        1 => 10,
        _ if code % 2 == 0 => 10 << (code / 2),
        _ => 15 << (code / 2),
    })
}
