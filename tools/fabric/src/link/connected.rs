// SPDX-License-Identifier: MIT OR Apache-2.0

//! The packets of the connected transports: their opcodes, and the headers behind the BTH.

use crate::fields::MASK_24;

// The low five bits of an opcode. The first two are each the start of a run: see `Part`.
const SEND: u8 = 0x00;
const WRITE: u8 = 0x06;
const READ: u8 = 0x0c;
const FIRST_DATA: u8 = 0x0d;
const MIDDLE_DATA: u8 = 0x0e;
const LAST_DATA: u8 = 0x0f;
const ONLY_DATA: u8 = 0x10;
const ANSWER: u8 = 0x11;
const ORIGINAL: u8 = 0x12;
const COMPARE_AND_SWAP: u8 = 0x13;
const FETCH_AND_ADD: u8 = 0x14;
const SEND_LAST_WITH_INVALIDATE: u8 = 0x16;
const SEND_ONLY_WITH_INVALIDATE: u8 = 0x17;

pub const ATOMIC_SIZE: u32 = 8;

/// Numbered as in the high three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Reliable = 0x00,
    Unreliable = 0x20,
    /// XRC, whose requests name an SRQ.
    Extended = 0xa0,
}

impl Transport {
    pub fn of(opcode: u8) -> Option<Self> {
        [Self::Reliable, Self::Unreliable, Self::Extended]
            .into_iter()
            .find(|&transport| transport as u8 == opcode & 0xe0)
    }

    pub fn is_reliable(self) -> bool {
        self != Self::Unreliable
    }
}

/// Where a packet stands in its message. Only the last can have immediate data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub first: bool,
    pub last: bool,
    pub immediate: Option<u32>,
    /// The key in the IETH, which the last packet of a send may have instead.
    pub invalidate: Option<u32>,
}

impl Part {
    /// How far its opcode is from that of a first packet.
    fn code(self) -> u8 {
        let plain = match (self.first, self.last) {
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2,
            (true, true) => 4,
        };
        plain + u8::from(self.immediate.is_some())
    }
}

/// A span of the responder's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Target {
    /// What is left of it after `bytes`.
    pub fn after(self, bytes: usize) -> Self {
        Self {
            address: self.address.wrapping_add(bytes as u64),
            length: self.length.saturating_sub(bytes as u32),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Swap { expected: u64, new: u64 },
    Add(u64),
}

impl Atomic {
    pub fn apply(self, original: u64) -> u64 {
        match self {
            Self::Swap { expected, new } if original == expected => new,
            Self::Swap { .. } => original,
            Self::Add(amount) => original.wrapping_add(amount),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Send(Part),
    /// The first packet names the target.
    Write(Part, Option<Target>),
    Read(Target),
    Atomic(Target, Atomic),
}

/// Why a responder gives up on a connection. Numbered as in a NAK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    InvalidRequest = 1,
    Access = 2,
    Operation = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Ack,
    /// There is no receive request. It has the code of the time to wait.
    NotReady(u8),
    OutOfSequence,
    Refused(Refusal),
}

impl Answer {
    /// An ACK says that the responder gives no credits.
    fn syndrome(self) -> u8 {
        match self {
            Self::Ack => 0x1f,
            Self::NotReady(timer) => 0x20 | timer,
            Self::OutOfSequence => 0x60,
            Self::Refused(refusal) => 0x60 | refusal as u8,
        }
    }

    fn parse(syndrome: u8) -> Option<Self> {
        Some(match syndrome {
            0x00..0x20 => Self::Ack,
            0x20..0x40 => Self::NotReady(syndrome & 0x1f),
            0x60 => Self::OutOfSequence,
            0x61 => Self::Refused(Refusal::InvalidRequest),
            0x62 => Self::Refused(Refusal::Access),
            0x63 => Self::Refused(Refusal::Operation),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    Answer(Answer),
    /// A part of what a read asked for.
    Data {
        first: bool,
        last: bool,
    },
    /// What an atomic operation found.
    Original(u64),
}

/// What a packet says beside its base headers and payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// `srq` goes on the wire only with XRC.
    Request { request: Request, srq: u32 },
    /// `messages` counts those that the responder has finished.
    Response { response: Response, messages: u32 },
}

impl Header {
    pub fn is_refusal(self) -> bool {
        let Self::Response { response, .. } = self else {
            return false;
        };
        matches!(response, Response::Answer(Answer::Refused(_)))
    }

    /// The opcode, and the bytes that follow the BTH.
    pub fn encode(self, transport: Transport) -> (u8, Vec<u8>) {
        let mut bytes = Vec::new();
        let operation = match self {
            Self::Request { request, srq } => {
                if transport == Transport::Extended {
                    bytes.extend(srq.to_be_bytes());
                }
                encode_request(request, &mut bytes)
            }
            Self::Response { response, messages } => {
                encode_response(response, messages, &mut bytes)
            }
        };
        (transport as u8 | operation, bytes)
    }

    /// Splits the body of a packet into this and the payload.
    pub fn parse(opcode: u8, body: &[u8]) -> Option<(Self, &[u8])> {
        let (transport, operation) = (Transport::of(opcode)?, opcode & 0x1f);
        if operation >= READ && !transport.is_reliable() {
            return None;
        }
        let mut body = Reader(body);
        let header = if (FIRST_DATA..=ORIGINAL).contains(&operation) {
            body.response(operation)?
        } else {
            let srq = match transport {
                Transport::Extended => body.word()? & MASK_24,
                _ => 0,
            };
            let request = body.request(operation)?;
            Self::Request { request, srq }
        };
        Some((header, body.0))
    }
}

fn encode_request(request: Request, bytes: &mut Vec<u8>) -> u8 {
    let (operation, target, last_word) = match request {
        Request::Send(part) => match (part.invalidate, part.first) {
            (None, _) => (SEND + part.code(), None, part.immediate),
            (key, false) => (SEND_LAST_WITH_INVALIDATE, None, key),
            (key, true) => (SEND_ONLY_WITH_INVALIDATE, None, key),
        },
        Request::Write(part, target) => (WRITE + part.code(), target, part.immediate),
        Request::Read(target) => (READ, Some(target), None),
        Request::Atomic(target, Atomic::Swap { .. }) => (COMPARE_AND_SWAP, Some(target), None),
        Request::Atomic(target, Atomic::Add(_)) => (FETCH_AND_ADD, Some(target), None),
    };
    if let Some(target) = target {
        bytes.extend(target.address.to_be_bytes());
        bytes.extend(target.key.to_be_bytes());
        match request {
            Request::Atomic(_, Atomic::Swap { expected, new }) => {
                bytes.extend([new, expected].map(u64::to_be_bytes).as_flattened());
            }
            Request::Atomic(_, Atomic::Add(amount)) => {
                bytes.extend([amount, 0].map(u64::to_be_bytes).as_flattened());
            }
            _ => bytes.extend(target.length.to_be_bytes()),
        }
    }
    bytes.extend(last_word.into_iter().flat_map(u32::to_be_bytes));
    operation
}

fn encode_response(response: Response, messages: u32, bytes: &mut Vec<u8>) -> u8 {
    let (operation, answer) = match response {
        Response::Answer(answer) => (ANSWER, answer),
        Response::Original(_) => (ORIGINAL, Answer::Ack),
        Response::Data { first, last } => match (first, last) {
            (true, false) => (FIRST_DATA, Answer::Ack),
            (false, false) => return MIDDLE_DATA,
            (false, true) => (LAST_DATA, Answer::Ack),
            (true, true) => (ONLY_DATA, Answer::Ack),
        },
    };
    bytes.extend(((u32::from(answer.syndrome()) << 24) | messages & MASK_24).to_be_bytes());
    if let Response::Original(value) = response {
        bytes.extend(value.to_be_bytes());
    }
    operation
}

/// What is left of a packet's body.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes;
        (bytes, self.0) = self.0.split_first_chunk()?;
        Some(*bytes)
    }

    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn target(&mut self) -> Option<Target> {
        Some(Target {
            address: self.long()?,
            key: self.word()?,
            length: self.word()?,
        })
    }

    fn part(&mut self, code: u8) -> Option<Part> {
        Some(Part {
            first: matches!(code, 0 | 4 | 5),
            last: code >= 2,
            immediate: match code {
                3 | 5 => Some(self.word()?),
                _ => None,
            },
            invalidate: None,
        })
    }

    fn request(&mut self, operation: u8) -> Option<Request> {
        Some(match operation {
            SEND..WRITE => Request::Send(self.part(operation - SEND)?),
            SEND_LAST_WITH_INVALIDATE | SEND_ONLY_WITH_INVALIDATE => Request::Send(Part {
                first: operation == SEND_ONLY_WITH_INVALIDATE,
                last: true,
                immediate: None,
                invalidate: Some(self.word()?),
            }),
            WRITE..READ => {
                let target = match operation - WRITE {
                    0 | 4 | 5 => Some(self.target()?),
                    _ => None,
                };
                Request::Write(self.part(operation - WRITE)?, target)
            }
            READ => Request::Read(self.target()?),
            COMPARE_AND_SWAP | FETCH_AND_ADD => {
                let target = Target {
                    address: self.long()?,
                    key: self.word()?,
                    length: ATOMIC_SIZE,
                };
                let (new, expected) = (self.long()?, self.long()?);
                let atomic = match operation {
                    COMPARE_AND_SWAP => Atomic::Swap { expected, new },
                    _ => Atomic::Add(new),
                };
                Request::Atomic(target, atomic)
            }
            _ => return None,
        })
    }

    fn response(&mut self, operation: u8) -> Option<Header> {
        let aeth = match operation {
            MIDDLE_DATA => 0,
            _ => self.word()?,
        };
        let response = match operation {
            ANSWER => Response::Answer(Answer::parse((aeth >> 24) as u8)?),
            ORIGINAL => Response::Original(self.long()?),
            _ => Response::Data {
                first: matches!(operation, FIRST_DATA | ONLY_DATA),
                last: matches!(operation, LAST_DATA | ONLY_DATA),
            },
        };
        let messages = aeth & MASK_24;
        Some(Header::Response { response, messages })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_parses_back_and_not_when_cut_short() {
        let mut body: Vec<u8> = (1..=40).collect();
        let mut known = 0;
        for opcode in 0..=u8::MAX {
            // The SRQ's reserved byte or an ACK's syndrome, and the unused operand of an addition.
            body[0] = if (0x0d..=0x12).contains(&(opcode & 0x1f)) {
                0x1f
            } else {
                0
            };
            body[20..32].fill(0);
            let Some((header, payload)) = Header::parse(opcode, &body) else {
                continue;
            };
            let length = body.len() - payload.len();
            let transport = Transport::of(opcode).unwrap();
            assert_eq!(header.encode(transport), (opcode, body[..length].to_vec()));
            assert!((0..length).all(|cut| Header::parse(opcode, &body[..cut]).is_none()));
            known += 1;
        }
        assert_eq!(known, 23 + 12 + 23);
    }
}
