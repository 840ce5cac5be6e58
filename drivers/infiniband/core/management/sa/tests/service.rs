// SPDX-License-Identifier: GPL-2.0

//! Queries for services.

use super::*;

/// Where a datagram has the distance between its records, in words of eight bytes.
const STRIDE: usize = 44;

#[kunit_tests(ironband_sa_services)]
mod suite {
    use super::*;

    #[test]
    fn an_answer_has_records_or_is_an_error() -> Result {
        let bench = Bench::new()?;
        let request = ServiceRequest {
            id: Some(0x1122),
            name: None,
        };
        for (stride, expected) in [(22, Ok(0x1122)), (0, Err(ENODATA)), (21, Err(EIO))] {
            let device = bench.subnet.card.device();
            let query = ServiceQuery::start(device, PORT, &request, bench.notify())?;
            let question = bench.next_mad()?;
            assert_eq!(Header::of(&question).method, Method::GET_TABLE);
            let mut answer = response_to(&question);
            answer[STRIDE + 1] = stride;
            bench.subnet.deliver(MANAGER, &answer)?;
            let records = wait_for(|| query.take_result())?;
            assert_eq!(records.map(|records| records[0].id()), expected);
        }
        Ok(())
    }

    #[test]
    fn a_table_of_any_length_gives_its_whole_records() -> Result {
        let request = ServiceRequest {
            id: None,
            name: None,
        };
        let mut message = KVec::from_elem(0, 1024, GFP_KERNEL)?;
        message[..RECORD].copy_from_slice(&response_to(&request.to_mad())[..RECORD]);
        for stride in 22..64 {
            message[STRIDE + 1] = stride;
            let starts = (RECORD..).step_by(8 * usize::from(stride));
            for len in RECORD..message.len() {
                let whole = starts.clone().take_while(|start| start + 176 <= len);
                let records = ServiceRecord::from_response(&message[..len]);
                assert_eq!(records.map(Iterator::count), Ok(whole.count()));
            }
        }
        Ok(())
    }
}
