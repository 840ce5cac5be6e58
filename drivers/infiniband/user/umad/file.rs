// SPDX-License-Identifier: GPL-2.0

//! `umadN`: the system calls, and the copying from and to a program's memory.

use crate::{agents::Agents, nodes, port::Port, recv_queue::Packet, reg_req::RegReq};
use core::mem::offset_of;
use ib_core::mad::MAX_MESSAGE_LEN;
use ib_wire::mad::{MAD_LEN, RMPP_HEADER_END};
use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    prelude::*,
    sync::{poll::PollTable, Arc},
    uaccess::{UserSlice, UserSliceReader, UserSliceWriter},
};
use kernel_ext::chrdev::{self, Number, Readiness};
use rdma_uapi::user_mad::{
    Header, Register, Register2, ENABLE_PKEY, REGISTER_AGENT, REGISTER_AGENT2, UNREGISTER_AGENT,
};

pub(crate) struct Umad {
    port: Arc<Port>,
    agents: Arc<Agents>,
}

#[vtable]
impl chrdev::Operations for Umad {
    fn open(number: Number, _file: &File) -> Result<Self> {
        let port = nodes::port_of(number)?;
        let agents = port.open()?;
        Ok(Self { port, agents })
    }

    /// Gives one message, which stays for the next read if this one fails.
    #[doc(alias = "ib_umad_read")]
    fn read(&self, file: &File, buffer: UserSliceWriter) -> Result<usize> {
        if buffer.len() < self.agents.header_len() {
            return Err(EINVAL);
        }
        let message = self.agents.recv_queue.pop(may_wait(file))?;
        // The layout may have been chosen during the wait.
        let outcome = copy_out(&message, self.agents.header_len(), buffer);
        if outcome.is_err() {
            self.agents.recv_queue.put_back(message);
        }
        outcome
    }

    /// Sends one message.
    #[doc(alias = "ib_umad_write")]
    fn write(&self, _file: &File, mut buffer: UserSliceReader) -> Result<usize> {
        let len = buffer.len();
        let header_len = self.agents.header_len();
        if !(RMPP_HEADER_END..=MAX_MESSAGE_LEN).contains(&len.saturating_sub(header_len)) {
            return Err(EINVAL);
        }
        let mut header = Header::default();
        buffer.read_slice(&mut header.as_mut_bytes()[..header_len])?;
        let mut bytes = KVVec::new();
        buffer.read_all(&mut bytes, GFP_KERNEL)?;
        self.agents.send(&header, bytes)?;
        Ok(len)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> Readiness {
        self.agents.recv_queue.poll(file, table)
    }

    #[doc(alias = "ib_umad_ioctl")]
    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        match command {
            REGISTER_AGENT => {
                let raw: Register = get(argument)?;
                let id = argument.wrapping_byte_add(offset_of!(Register, id));
                self.register(&RegReq::try_from(&raw)?, id)
            }
            REGISTER_AGENT2 => {
                let raw: Register2 = get(argument)?;
                if raw.flags & !Register2::USER_RMPP != 0 {
                    let flags = argument.wrapping_byte_add(offset_of!(Register2, flags));
                    put(flags, Register2::USER_RMPP)?;
                    return Err(EINVAL);
                }
                let id = argument.wrapping_byte_add(offset_of!(Register2, id));
                self.register(&RegReq::try_from(&raw)?, id)
            }
            UNREGISTER_AGENT => self.agents.unregister(get(argument)?),
            ENABLE_PKEY => self.agents.enable_pkey_index(),
            _ => Err(ENOTTY),
        }
    }
}

impl Umad {
    fn register(&self, request: &RegReq, id_out: UserPtr) -> Result {
        let id = self.agents.register(request)?;
        put(id_out, id).inspect_err(|_| {
            // It fails only if the agent has gone already.
            let _ = self.agents.unregister(id);
        })
    }
}

impl Drop for Umad {
    fn drop(&mut self) {
        self.port.close(&self.agents);
    }
}

pub(crate) fn may_wait(file: &File) -> bool {
    file.flags() & O_NONBLOCK == 0
}

/// A buffer must hold the header and one MAD. If it is too short for an RMPP message, it gets just
/// those and `ENOSPC`, and the header tells the program how much room to come back with.
#[doc(alias("copy_recv_mad", "copy_send_mad"))]
fn copy_out(message: &Packet, header_len: usize, mut buffer: UserSliceWriter) -> Result<usize> {
    let len = header_len + message.bytes.len();
    let mut header = message.header;
    if !message.is_timeout() {
        header.length = len.try_into()?;
    }
    let (first, rest) = message.bytes.split_at(message.bytes.len().min(MAD_LEN));
    if buffer.len() < header_len + first.len() {
        return Err(EINVAL);
    }
    buffer.write_slice(&header.as_bytes()[..header_len])?;
    buffer.write_slice(first)?;
    if buffer.len() < rest.len() {
        return Err(ENOSPC);
    }
    if !rest.is_empty() {
        buffer.write_slice(rest)?;
    }
    Ok(len)
}

fn get<T: Default + FromBytes + IntoBytes>(from: UserPtr) -> Result<T> {
    let mut value = T::default();
    let mut reader = UserSlice::new(from, size_of::<T>()).reader();
    reader.read_slice(value.as_mut_bytes())?;
    Ok(value)
}

fn put(to: UserPtr, value: u32) -> Result {
    UserSlice::new(to, size_of::<u32>()).writer().write(&value)
}
