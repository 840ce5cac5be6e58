// SPDX-License-Identifier: GPL-2.0

//! Everything below the system calls, on the core's test driver.

use crate::{
    address::{destination_of, header_for},
    agents::{Agents, MAX_AGENTS},
    nodes::{numbers_of, Numbers, Range},
    port::{Port, IS_SM},
    recv_queue::{Limits, RecvQueue},
    reg_req::RegReq,
};
use ib_core::{
    mad::Rmpp,
    testing::{Options, TestDevice},
};
use ib_wire::{
    mad::{self, Class, Method, HEADER_LEN, MAD_LEN},
    PortNum,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{chrdev::Number, kunit::eventually};
use rdma_uapi::user_mad::{Header, MethodMask, Register, Register2};

const PORT: PortNum = PortNum::FIRST;
/// A vendor's class, which the core leaves to agents.
const CLASS: u8 = 0x09;
const OWN_LID: u16 = 1;
const UNUSED_LID: u16 = 77;
const LONG_MS: u32 = 600_000;

/// An open file. Fields drop in order.
struct Bench {
    agents: Arc<Agents>,
    port: Arc<Port>,
    card: TestDevice,
}

impl Bench {
    fn new() -> Result<Self> {
        let card = TestDevice::new(Options::default())?;
        let port = Port::new(card.device(), PORT)?;
        let agents = port.open()?;
        Ok(Self { agents, port, card })
    }

    /// Registers an agent that takes the `Get`s of `class`, or with 0 nothing.
    fn register(&self, class: u8) -> Result<u32> {
        self.agents.register(&RegReq::try_from(&Register {
            methods: MethodMask((1u128 << Method::GET.0).to_le_bytes()),
            qpn: 1,
            class,
            class_version: 1,
            ..Register::default()
        })?)
    }

    fn send(&self, header: &Header, method: Method, tid: u64) -> Result {
        let mut start = mad::Header::new(Class(CLASS), 1, method, 0x10);
        start.tid = tid.into();
        let mut bytes = KVVec::new();
        bytes.extend_from_slice(&start.to_mad(), GFP_KERNEL)?;
        self.agents.send(header, bytes)
    }

    /// Returns the next message's header, length and TID.
    fn next(&self) -> Result<(Header, usize, u64)> {
        let mut message = Err(EAGAIN);
        eventually(|| {
            message = self.agents.recv_queue.pop(false);
            message.is_ok()
        });
        let message = message?;
        let (start, _) = mad::Header::read_from_prefix(&message.bytes).map_err(|_| EINVAL)?;
        Ok((message.header, message.bytes.len(), start.tid.get()))
    }

    fn says_is_sm(&self) -> Result<bool> {
        Ok(self.card.device().query_port(PORT)?.capabilities & IS_SM != 0)
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.port.disconnect();
    }
}

fn to(id: u32, lid: u16, timeout_ms: u32) -> Header {
    Header {
        id,
        timeout_ms,
        qpn: 1.into(),
        lid: lid.into(),
        ..Header::default()
    }
}

fn push(recv_queue: &RecvQueue, id: u32, status: u32, len: usize) -> Result {
    let header = Header {
        id,
        status,
        ..Header::default()
    };
    recv_queue.push(header, KVVec::from_elem(0, len, GFP_KERNEL)?)
}

fn rmpp_of(class: u8, rmpp_version: u8, flags: u32) -> Result<Rmpp> {
    let raw = Register2 {
        qpn: 1,
        class,
        rmpp_version,
        flags,
        ..Register2::default()
    };
    Ok(RegReq::try_from(&raw)?.config(PORT).rmpp)
}

#[kunit_tests(ironband_umad)]
mod suite {
    use super::*;

    #[test]
    fn ports_past_the_first_64_get_dynamic_numbers() {
        let range = |major, ports| Range {
            first: Number::new(major, 0),
            ports,
        };
        let ranges = [range(231, 64), range(500, 100)];
        let numbers = |major, umad, issm| Numbers {
            umad: Number::new(major, umad),
            issm: Number::new(major, issm),
        };
        assert_eq!(numbers_of(ranges, 0), numbers(231, 0, 64));
        assert_eq!(numbers_of(ranges, 63), numbers(231, 63, 127));
        assert_eq!(numbers_of(ranges, 64), numbers(500, 0, 100));
    }

    #[test]
    fn an_address_keeps_every_field() {
        let header = Header {
            sl: 15,
            path_bits: 3,
            grh_present: 1,
            gid_index: 4,
            hop_limit: 5,
            traffic_class: 6,
            gid: [7; 16],
            flow_label: 0xf_ffff.into(),
            pkey_index: 8,
            ..to(9, 10, 0)
        };
        let again = header_for(9, &destination_of(&header, PORT));
        assert_eq!(again.as_bytes(), header.as_bytes());
        let wide = Header {
            sl: 0xff,
            path_bits: 0x83,
            flow_label: u32::MAX.into(),
            ..header
        };
        assert_eq!(destination_of(&wide, PORT), destination_of(&header, PORT));
    }

    #[test]
    fn a_request_chooses_who_runs_rmpp() {
        let user = Register2::USER_RMPP;
        assert_eq!(rmpp_of(Class::SA.0, 0, 0), Ok(Rmpp::Off));
        assert_eq!(rmpp_of(Class::SA.0, 1, 0), Ok(Rmpp::Kernel));
        assert_eq!(rmpp_of(Class::SA.0, 1, user), Ok(Rmpp::User));
        assert_eq!(rmpp_of(Class::SA.0, 2, 0), Err(EINVAL));
        assert_eq!(rmpp_of(0, 1, user), Err(EINVAL));
    }

    #[test]
    fn a_class_without_rmpp_has_no_rmpp_version() -> Result {
        let bench = Bench::new()?;
        for flags in [0, Register2::USER_RMPP] {
            let raw = Register2 {
                qpn: 1,
                class: CLASS,
                rmpp_version: 1,
                flags,
                ..Register2::default()
            };
            let request = RegReq::try_from(&raw)?;
            assert_eq!(bench.agents.register(&request), Err(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn a_full_queue_drops_messages_but_not_timeouts() -> Result {
        let (messages, bytes) = (2, 1000);
        let recv_queue = RecvQueue::new(Limits { messages, bytes })?;
        push(&recv_queue, 1, 0, MAD_LEN)?;
        push(&recv_queue, 2, 0, MAD_LEN)?;
        assert_eq!(push(&recv_queue, 3, 0, MAD_LEN), Err(ENOBUFS));
        push(&recv_queue, 4, 1, HEADER_LEN)?;
        assert!(recv_queue.has_room_for_timeout());
        push(&recv_queue, 5, 1, HEADER_LEN)?;
        assert!(!recv_queue.has_room_for_timeout());

        recv_queue.put_back(recv_queue.pop(false)?);
        for id in [1, 2, 4, 5] {
            assert_eq!(recv_queue.pop(false)?.header.id, id);
        }
        assert_eq!(recv_queue.pop(false).err(), Some(EAGAIN));
        assert!(recv_queue.has_room_for_timeout());

        push(&recv_queue, 6, 0, bytes)?;
        assert_eq!(push(&recv_queue, 7, 0, 1), Err(ENOBUFS));
        Ok(())
    }

    #[test]
    fn agents_get_the_lowest_free_id() -> Result {
        let bench = Bench::new()?;
        for id in 0..MAX_AGENTS {
            assert_eq!(bench.register(0), Ok(id));
        }
        assert_eq!(bench.register(0), Err(ENOMEM));
        bench.agents.unregister(5)?;
        assert_eq!(bench.agents.unregister(5), Err(EINVAL));
        assert_eq!(bench.agents.unregister(MAX_AGENTS), Err(EINVAL));
        assert_eq!(bench.send(&to(5, OWN_LID, 0), Method::GET, 1), Err(EIO));
        assert_eq!(bench.register(0), Ok(5));
        Ok(())
    }

    #[test]
    fn the_first_agent_settles_the_header() -> Result {
        let second_form = RegReq::try_from(&Register2::default())?;
        let old = Bench::new()?;
        old.register(0)?;
        old.agents.register(&second_form)?;
        assert_eq!(old.agents.enable_pkey_index(), Err(EINVAL));
        assert_eq!(old.agents.header_len(), 56);

        let new = Bench::new()?;
        new.agents.register(&second_form)?;
        assert_eq!(new.agents.header_len(), 64);
        Ok(())
    }

    #[test]
    fn a_request_and_its_response_reach_their_agents() -> Result {
        let bench = Bench::new()?;
        let (client, server) = (bench.register(0)?, bench.register(CLASS)?);
        bench.send(&to(client, OWN_LID, LONG_MS), Method::GET, 7)?;
        let (sender, len, tid) = bench.next()?;
        assert_eq!(
            (sender.id, sender.lid.get(), len),
            (server, OWN_LID, MAD_LEN)
        );

        bench.send(&sender, Method::GET_RESPONSE, tid)?;
        let (header, _, tid) = bench.next()?;
        assert_eq!((header.id, header.status, tid as u32), (client, 0, 7));
        Ok(())
    }

    #[test]
    fn an_unanswered_request_comes_back() -> Result {
        let bench = Bench::new()?;
        let sent = Header {
            retries: 1,
            length: 0x1234,
            qkey: 0x8001_0000.into(),
            ..to(bench.register(0)?, UNUSED_LID, 1)
        };
        bench.send(&sent, Method::GET, 7)?;
        let (header, len, tid) = bench.next()?;
        let status = ETIMEDOUT.to_errno().unsigned_abs();
        assert_eq!(header.as_bytes(), Header { status, ..sent }.as_bytes());
        assert_eq!((len, tid as u32), (HEADER_LEN, 7));
        Ok(())
    }

    #[test]
    fn a_tid_that_is_in_use_is_refused() -> Result {
        let bench = Bench::new()?;
        let header = to(bench.register(0)?, UNUSED_LID, LONG_MS);
        bench.send(&header, Method::GET, 7)?;
        assert_eq!(bench.send(&header, Method::GET, 7), Err(EINVAL));
        bench.send(&header, Method::GET, 8)
    }

    #[test]
    fn one_subnet_manager_at_a_time_sets_is_sm() -> Result {
        let bench = Bench::new()?;
        bench.port.claim_for_sm(false)?;
        assert!(bench.says_is_sm()?);
        assert_eq!(bench.port.claim_for_sm(false), Err(EAGAIN));
        bench.port.release_from_sm();
        assert!(!bench.says_is_sm()?);
        bench.port.claim_for_sm(false)
    }

    #[test]
    fn an_open_file_gets_errors_once_its_device_is_gone() -> Result {
        let mut bench = Bench::new()?;
        let header = to(bench.register(0)?, UNUSED_LID, LONG_MS);
        bench.send(&header, Method::GET, 7)?;
        bench.port.claim_for_sm(false)?;
        bench.port.disconnect();
        bench.card.unregister();

        assert_eq!(bench.agents.recv_queue.pop(true).err(), Some(EIO));
        assert_eq!(bench.send(&header, Method::GET, 8), Err(EIO));
        assert_eq!(bench.register(0), Err(EPIPE));
        assert_eq!(bench.port.open().err(), Some(ENXIO));
        assert_eq!(bench.port.claim_for_sm(true), Err(ENXIO));
        Ok(())
    }
}
