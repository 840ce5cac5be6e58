// SPDX-License-Identifier: MIT OR Apache-2.0

//! The performance management agent.

use super::{Mad, Node, Status};
use crate::{
    fields::{Fields, bit},
    link::Counter,
};

const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const PORT_COUNTERS_EXTENDED: u16 = 0x1d;
const HAS_EXTENDED_COUNTERS: u16 = 1 << 9;
const RESPONSE_TIME: u32 = 18;

/// A counter, its bit in CounterSelect, and its offset and size in the attribute.
type Column = (Counter, u32, usize, usize);

/// The counters that are left out are of physical errors, which cannot happen here.
const BASIC: &[Column] = &[
    (Counter::LinkDowned, 2, 7, 1),
    (Counter::ReceiveErrors, 3, 8, 2),
    (Counter::RelayErrors, 5, 12, 2),
    (Counter::TransmitDiscards, 6, 14, 2),
    (Counter::Vl15Dropped, 11, 22, 2),
    (Counter::TransmitWords, 12, 24, 4),
    (Counter::ReceiveWords, 13, 28, 4),
    (Counter::TransmitPackets, 14, 32, 4),
    (Counter::ReceivePackets, 15, 36, 4),
];

const EXTENDED: &[Column] = &[
    (Counter::TransmitWords, 0, 8, 8),
    (Counter::ReceiveWords, 1, 16, 8),
    (Counter::TransmitPackets, 2, 24, 8),
    (Counter::ReceivePackets, 3, 32, 8),
    (Counter::UnicastTransmitted, 4, 40, 8),
    (Counter::UnicastReceived, 5, 48, 8),
    (Counter::MulticastTransmitted, 6, 56, 8),
    (Counter::MulticastReceived, 7, 64, 8),
];

impl Node {
    /// Carries out a Get or Set that came in on port `arrival`.
    pub fn performance_attribute(
        &mut self,
        arrival: u8,
        request: &Mad,
    ) -> Result<[u8; 192], Status> {
        let mut data = [0; 192];
        let extended = match request.attribute() {
            CLASS_PORT_INFO => {
                data.put(0, &[1, 1]);
                data.put16(2, HAS_EXTENDED_COUNTERS);
                data.put32(4, RESPONSE_TIME);
                return Ok(data);
            }
            PORT_COUNTERS => false,
            PORT_COUNTERS_EXTENDED => true,
            _ => return Err(Status::Unsupported),
        };
        data.put(0, &request.0[Mad::DATA..Mad::DATA + 4]);
        let number = if data[1] == 0 {
            self.end_port(arrival)
        } else {
            data[1]
        };
        let counters = &mut self
            .find_port(number.into())
            .ok_or(Status::InvalidValue)?
            .counters;
        let (values, columns) = if extended {
            (&mut counters.extended, EXTENDED)
        } else {
            (&mut counters.basic, BASIC)
        };
        let cleared = request.new_value().map_or(0, |new| new.be16(2));
        for &(counter, select, offset, size) in columns {
            let value = &mut values[counter as usize];
            if bit(cleared, select) {
                *value = 0;
            }
            // Counters stop at their maximum.
            let shown = (*value).min(u64::MAX >> (64 - 8 * size));
            data.put(offset, &shown.to_be_bytes()[8 - size..]);
        }
        Ok(data)
    }
}
