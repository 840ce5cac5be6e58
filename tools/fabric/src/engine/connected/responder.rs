// SPDX-License-Identifier: MIT OR Apache-2.0

//! The receiving end of a connection: which request is due, and the responses that are owed.

use std::collections::VecDeque;

use super::{Outgoing, parameters::Parameters};
use crate::{
    engine::{
        Host,
        receive_queue::Taken,
        regions::{Accessor, Regions, RemoteAccess},
    },
    fields::{MASK_24, distance24},
    link::connected::{Answer, Header, Refusal, Response, Target},
};

/// Where a request's sequence number stands to the one that is due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Repeated,
    Due,
    Early,
}

fn order(psn: u32, due: u32) -> Order {
    match distance24(psn, due) {
        0 => Order::Due,
        ahead if ahead <= MASK_24 / 2 => Order::Early,
        _ => Order::Repeated,
    }
}

/// A send or a write of which more is to come.
#[derive(Clone, Copy)]
pub struct Message {
    /// That of a write.
    pub target: Option<Target>,
    pub received: usize,
}

pub enum Content {
    Answer(Answer),
    Original(u64),
    /// What is left of a read. Memory is read as late as it can be, so only a fence keeps a later
    /// write out of it.
    Data {
        by: Accessor,
        rest: Target,
        first: bool,
    },
}

pub struct Reply {
    /// Those of its next packet, and of its last.
    psn: u32,
    last_psn: u32,
    messages: u32,
    /// Whether it is the first response to a read or an atomic operation. A second takes no room,
    /// as the requester may have had the first and gone on.
    takes_room: bool,
    content: Content,
}

pub struct Responder {
    expected: u32,
    messages: u32,
    /// Whether a NAK has asked for `expected`. Later packets are then dropped in silence.
    has_asked: bool,
    /// The results of the latest atomic operations, which must not be carried out twice.
    originals: VecDeque<(u32, u64)>,
    pub has_heard: bool,
    pub message: Option<Message>,
    /// It outlasts an unreliable message that loses a packet, and serves the next.
    pub taken: Option<Taken>,
    pub replies: VecDeque<Reply>,
}

impl Responder {
    pub fn new(psn: u32) -> Self {
        Self {
            expected: psn,
            messages: 0,
            has_asked: false,
            originals: VecDeque::new(),
            has_heard: false,
            message: None,
            taken: None,
            replies: VecDeque::new(),
        }
    }

    pub fn expected(&self) -> u32 {
        self.expected
    }

    pub fn order(&self, psn: u32) -> Order {
        order(psn, self.expected)
    }

    /// Moves past a request that takes `packets` sequence numbers from `psn` on.
    pub fn accept(&mut self, psn: u32, packets: u32) {
        self.expected = (psn + packets) & MASK_24;
        self.messages += u32::from(self.message.is_none());
        self.messages &= MASK_24;
        self.has_asked = false;
    }

    /// Queues a response that takes `packets` sequence numbers from `psn` on. The request of a read
    /// or an atomic operation is accepted after this.
    pub fn reply(&mut self, psn: u32, packets: u32, content: Content) {
        // Any response acknowledges all before it.
        if let Some(Content::Answer(_)) = self.replies.back().map(|reply| &reply.content) {
            self.replies.pop_back();
        }
        let takes_room = psn == self.expected && !matches!(content, Content::Answer(_));
        self.replies.push_back(Reply {
            psn,
            last_psn: (psn + packets - 1) & MASK_24,
            messages: self.messages + u32::from(takes_room),
            takes_room,
            content,
        });
    }

    pub fn answer(&mut self, psn: u32, answer: Answer) {
        self.has_asked |= answer != Answer::Ack;
        self.reply(psn, 1, Content::Answer(answer));
    }

    /// Tells the requester, once, that packets are missing.
    pub fn ask_for_missing(&mut self) {
        if !self.has_asked {
            self.answer(self.expected, Answer::OutOfSequence);
        }
    }

    /// Drops the responses from `psn` on: the requester has gone back, and will ask again.
    pub fn go_back(&mut self, psn: u32) {
        self.replies
            .retain(|reply| order(reply.last_psn, psn) == Order::Repeated);
    }

    /// Whether it can take on another read or atomic operation.
    pub fn has_room(&self, parameters: &Parameters) -> bool {
        self.replies.iter().filter(|reply| reply.takes_room).count() < parameters.peer_reads
    }

    pub fn remember(&mut self, psn: u32, original: u64, parameters: &Parameters) {
        self.originals.truncate(parameters.peer_reads - 1);
        self.originals.push_front((psn, original));
    }

    pub fn recall(&self, psn: u32) -> Option<u64> {
        let found = self.originals.iter().find(|(known, _)| *known == psn);
        found.map(|&(_, original)| original)
    }

    /// Makes the next packet. If the region of a read has gone since its request, that is a NAK.
    pub fn next_packet(&mut self, host: &Host, regions: &Regions, mtu: usize) -> Option<Outgoing> {
        let mut reply = self.replies.pop_front()?;
        let (psn, messages) = (reply.psn, reply.messages);
        let (response, payload) = match reply.content {
            Content::Answer(answer) => (Response::Answer(answer), Vec::new()),
            Content::Original(value) => (Response::Original(value), Vec::new()),
            Content::Data { by, rest, first } => {
                let mut data = vec![0; mtu.min(rest.length as usize)];
                let grant = regions.grant_remote(by, rest, RemoteAccess::Read);
                let last = psn == reply.last_psn;
                if grant.is_none_or(|grant| grant.read(host, 0, &mut data).is_err()) {
                    self.replies.clear();
                    (
                        Response::Answer(Answer::Refused(Refusal::Access)),
                        Vec::new(),
                    )
                } else {
                    if !last {
                        let rest = rest.after(mtu);
                        reply.content = Content::Data {
                            by,
                            rest,
                            first: false,
                        };
                        reply.psn = (psn + 1) & MASK_24;
                        self.replies.push_front(reply);
                    }
                    (Response::Data { first, last }, data)
                }
            }
        };
        Some(Outgoing {
            header: Header::Response { response, messages },
            psn,
            solicited: false,
            wants_ack: false,
            payload,
        })
    }
}
