// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shared receive queues: linked lists of receive requests.

use super::{
    layout::Layout,
    profile::LOG_MAX_WQES,
    qp::check_record,
    ring::Buffer,
    wqe::{END_OF_LIST, ReceiveRequest},
};
use crate::{
    engine::Host,
    fields::Fields,
    rules::{Checked, require},
};

/// The link to the next entry comes before the scatter list.
const LINK_SIZE: usize = 16;

pub struct Srq {
    pub buffer: Buffer,
    pub pd: u32,
    /// An event is raised, once, when fewer requests than this are left.
    pub limit: u16,
    context: [u8; 64],
    size: u32,
    stride: usize,
    record: u64,
    head: u16,
    consumed: u16,
}

impl Srq {
    pub fn new(host: &Host, layout: &Layout, context: [u8; 64]) -> Checked<Self> {
        let (log_size, log_stride) = (context[0] & 0xf, (context[4] & 7) + 4);
        let sound = (1..=LOG_MAX_WQES + 1).contains(&log_size) && (5..=9).contains(&log_stride);
        require!(
            sound,
            QueueGeometry,
            "an SRQ of 2^{log_size} entries of 2^{log_stride} bytes"
        );
        let first_byte = u64::from(context[8] >> 2) << 6;
        let srq = Self {
            buffer: Buffer::for_queue(
                host,
                layout,
                context.array(16),
                first_byte,
                1 << (log_size + log_stride),
            )?,
            pd: layout.check_pd(context.low24(24))?,
            limit: context.be16(28),
            size: 1 << log_size,
            stride: 1 << log_stride,
            record: check_record(host, context.be64(40))?,
            head: 0,
            consumed: 0,
            context,
        };
        for index in 0..srq.size {
            let entry = srq.entry(host, index as u16)?;
            let blank = entry[LINK_SIZE..]
                .chunks(16)
                .all(|segment| segment.be32(4) == END_OF_LIST);
            require!(
                blank,
                SrqList,
                "entry {index} of a new SRQ is not filled with the invalid key"
            );
        }
        Ok(srq)
    }

    fn entry(&self, host: &Host, index: u16) -> Checked<Vec<u8>> {
        let mut entry = vec![0; self.stride];
        self.buffer
            .read(host, u64::from(index) * self.stride as u64, &mut entry)?;
        Ok(entry)
    }

    pub fn posted(&self, host: &Host) -> Checked<u16> {
        let posted = (host.memory.acquire(self.record)? as u16).wrapping_sub(self.consumed);
        require!(
            u32::from(posted) < self.size,
            SrqList,
            "{posted} requests leave no spare entry in an SRQ of {}",
            self.size
        );
        Ok(posted)
    }

    /// Takes the next request, of which there must be one. The link is followed at once: after
    /// the completion, the entry is the driver's.
    pub fn take(&mut self, host: &Host) -> Checked<ReceiveRequest> {
        let index = self.head;
        let mut entry = self.entry(host, index)?;
        let next = entry.be16(2);
        require!(
            u32::from(next) < self.size && next != index,
            SrqList,
            "entry {index} links to {next}"
        );
        self.head = next;
        self.consumed = self.consumed.wrapping_add(1);
        Ok(ReceiveRequest {
            index,
            scatter_list: entry.split_off(LINK_SIZE),
        })
    }

    /// Whether the queue has just run below its limit.
    pub fn crossed_limit(&mut self, host: &Host) -> bool {
        let crossed = self.limit != 0 && self.posted(host).is_ok_and(|posted| posted < self.limit);
        if crossed {
            self.limit = 0;
        }
        crossed
    }

    pub fn query(&self) -> [u8; 64] {
        let mut context = self.context;
        context.put16(28, self.limit);
        context.put16(34, self.consumed);
        context
    }
}
