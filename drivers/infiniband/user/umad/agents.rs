// SPDX-License-Identifier: GPL-2.0

//! A file's MAD agents, and the way from them to its receive queue.

use crate::{
    address::{destination_of, header_for},
    recv_queue::{Limits, RecvQueue},
    reg_req::RegReq,
};
use ib_core::{
    device::Device,
    mad::{Agent, DropReason, Handler, Outcome, Outgoing, Received},
};
use ib_wire::{mad::HEADER_LEN, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma_uapi::user_mad::Header;

/// How many agents a file can have.
#[doc(alias = "IB_UMAD_MAX_AGENTS")]
pub(crate) const MAX_AGENTS: u32 = 32;

/// The state of an open `umadN`.
#[doc(alias = "ib_umad_file")]
#[pin_data]
pub(crate) struct Agents {
    port: PortNum,
    pub(crate) recv_queue: Arc<RecvQueue>,
    #[pin]
    state: Mutex<State>,
}

struct State {
    device: Option<Arc<Device>>,
    /// Indexed by the ID that the program knows.
    slots: KVec<Option<Agent>>,
    use_pkey_index: bool,
    /// The first agent settles the header's layout for good.
    already_used: bool,
}

impl State {
    fn slot(&mut self, id: u32) -> Result<&mut Option<Agent>> {
        self.slots.get_mut(id as usize).ok_or(EINVAL)
    }
}

impl Agents {
    pub(crate) fn new(device: Arc<Device>, port: PortNum) -> Result<Arc<Self>> {
        let mut slots = KVec::with_capacity(MAX_AGENTS as usize, GFP_KERNEL)?;
        for _ in 0..MAX_AGENTS {
            slots.push(None, GFP_KERNEL)?;
        }
        let state = State {
            device: Some(device),
            slots,
            use_pkey_index: false,
            already_used: false,
        };
        let recv_queue = RecvQueue::new(Limits::DEFAULT)?;
        let agents = pin_init!(Self {
            port,
            recv_queue,
            state <- new_mutex!(state, "ib_umad::agents"),
        });
        Arc::pin_init(agents, GFP_KERNEL)
    }

    /// How much of a [`Header`] comes before each MAD.
    pub(crate) fn header_len(&self) -> usize {
        if self.state.lock().use_pkey_index {
            size_of::<Header>()
        } else {
            Header::OLD_LEN
        }
    }

    #[doc(alias = "ib_umad_enable_pkey")]
    pub(crate) fn enable_pkey_index(&self) -> Result {
        let mut state = self.state.lock();
        if state.already_used {
            return Err(EINVAL);
        }
        state.use_pkey_index = true;
        Ok(())
    }

    /// Returns the new agent's ID, which is the lowest free one.
    #[doc(alias("ib_umad_reg_agent", "ib_umad_reg_agent2"))]
    pub(crate) fn register(&self, request: &RegReq) -> Result<u32> {
        let state = &mut *self.state.lock();
        let device = state.device.as_ref().ok_or(EPIPE)?;
        let mut slots = (0..).zip(state.slots.iter_mut());
        let (id, slot) = slots.find(|(_, slot)| slot.is_none()).ok_or(ENOMEM)?;
        let recv_queue = self.recv_queue.clone();
        let handler = Arc::new(AgentHandler { id, recv_queue }, GFP_KERNEL)?;
        *slot = Some(Agent::new(device, &request.config(self.port), handler)?);

        state.use_pkey_index |= request.implies_pkey_index && !state.already_used;
        state.already_used = true;
        Ok(id)
    }

    #[doc(alias = "ib_umad_unreg_agent")]
    pub(crate) fn unregister(&self, id: u32) -> Result {
        let mut state = self.state.lock();
        // The agent goes under the lock, so that none outlasts `disconnect`.
        state.slot(id)?.take().map(drop).ok_or(EINVAL)
    }

    /// Sends `bytes` as `header` says. `EIO` means that the agent or the device is not there.
    pub(crate) fn send(&self, header: &Header, bytes: KVVec<u8>) -> Result {
        let mut state = self.state.lock();
        let agent = state.slot(header.id)?.as_ref().ok_or(EIO)?;
        if !self.recv_queue.has_room_for_timeout() {
            return Err(ENOMEM);
        }
        agent.send(Outgoing {
            to: destination_of(header, self.port),
            bytes,
            timeout_ms: header.timeout_ms,
            retries: header.retries,
            // A timeout gives the header back, and a send has no other place for these.
            context: (u64::from(header.length) << 32) | u64::from(header.qkey.get()),
        })?;
        Ok(())
    }

    /// Ends every agent, and lets go of the device.
    pub(crate) fn disconnect(&self) {
        let mut state = self.state.lock();
        state.slots.fill_with(|| None);
        state.device = None;
        self.recv_queue.close();
    }
}

/// Takes what one agent gets to the file's receive queue.
struct AgentHandler {
    id: u32,
    recv_queue: Arc<RecvQueue>,
}

impl AgentHandler {
    fn deliver(&self, mad: Received) -> Result {
        self.recv_queue
            .push(header_for(self.id, &mad.from), mad.bytes)
    }

    fn report_timeout(&self, send: &Outgoing) -> Result {
        let header = Header {
            status: ETIMEDOUT.to_errno().unsigned_abs(),
            timeout_ms: send.timeout_ms,
            retries: send.retries,
            length: (send.context >> 32) as u32,
            qkey: (send.context as u32).into(),
            ..header_for(self.id, &send.to)
        };
        let mut start = KVVec::new();
        start.extend_from_slice(send.bytes.get(..HEADER_LEN).ok_or(EINVAL)?, GFP_KERNEL)?;
        self.recv_queue.push(header, start)
    }
}

impl Handler for AgentHandler {
    fn on_receive(&self, mad: Received) -> Result<(), DropReason> {
        // As for any datagram that finds no room, the sender tries again.
        self.deliver(mad).map_err(|_| DropReason::NoRoom)
    }

    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        // A program that waits for a response hears of it whenever it will get none.
        let is_unanswered = match outcome {
            Outcome::Sent => false,
            Outcome::Answered(response) => self.deliver(response).is_err(),
            Outcome::TimedOut => true,
            Outcome::Failed(_) => send.timeout_ms != 0,
        };
        if is_unanswered {
            // This fails only without memory, or without a reader.
            let _ = self.report_timeout(&send);
        }
    }
}
