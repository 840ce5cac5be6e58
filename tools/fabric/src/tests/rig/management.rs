// SPDX-License-Identifier: MIT OR Apache-2.0

//! Just enough of a subnet manager to join the card's two ports.

use super::*;
use crate::{
    agent::{attribute, class, method},
    link::{Datagram, PERMISSIVE_LID},
};

pub const SWITCH_LID: u16 = 3;
pub const GROUP_LID: u16 = 0xc000;

pub fn lid(port: u8) -> u16 {
    port.into()
}

/// A Get, or with `value` a Set.
pub fn mad(class: u8, attribute: u16, modifier: u32, value: Option<&[u8]>) -> [u8; 256] {
    let mut mad = [0; 256];
    mad.put(
        0,
        &[1, class, 1, value.map_or(method::GET, |_| method::SET)],
    );
    mad.put16(16, attribute);
    mad.put32(20, modifier);
    mad.put(64, value.unwrap_or_default());
    mad
}

/// An SMP as it leaves the first port of `path`.
pub fn directed(path: &[u8], attribute: u16, modifier: u32, value: Option<&[u8]>) -> [u8; 256] {
    let mut smp = mad(class::DIRECTED_ROUTE, attribute, modifier, value);
    smp.put(6, &[1, path.len() as u8]);
    smp.put32(32, u32::MAX);
    smp.put(129, path);
    smp
}

/// The PortInfo that assigns a LID and moves to `state`, with the manager on port 1.
pub fn port_info(lid: u16, state: u8) -> [u8; 64] {
    let mut info = [0; 64];
    info.put64(8, 0xfe80 << 48);
    info.put16(16, lid);
    info.put16(18, 1);
    info[32] = state;
    info
}

/// A card whose ports are active, with a UD QP on each.
pub struct Subnet {
    pub rig: Rig,
    /// Port 1's.
    pub qp0: Qp,
    pub a: Qp,
    pub b: Qp,
}

impl Rig {
    /// MAD_IFC.
    pub fn ask_card(&mut self, port: u8, request: &[u8; 256]) -> [u8; 256] {
        self.command_with(MAD_IFC, port.into(), request);
        self.peek(self.outbox)
    }

    /// The WQE with which a special QP sends `mad`.
    pub fn special_wqe(&mut self, headers: Datagram, mad: &[u8; 256]) -> Vec<u8> {
        let mut control = vec![0; 16];
        control.put32(0, SEND);
        control.put32(
            8,
            (u32::from(headers.vl == 15) << 17) | (u32::from(headers.slid == PERMISSIVE_LID) << 16),
        );
        control.put16(12, headers.dlid);
        [
            control,
            inline(&headers.packet(mad).bytes()[..28]),
            self.gathered(mad),
            inline(&[0; 4]),
        ]
        .concat()
    }

    pub fn send_smp(&mut self, qp0: &mut Qp, dlid: u16, smp: &[u8; 256]) {
        let wqe = self.special_wqe(
            Datagram::smp(if dlid == PERMISSIVE_LID { dlid } else { 0 }, dlid),
            smp,
        );
        self.send_wqe(qp0, &wqe);
    }

    /// Sends an SMP, and returns the one reply.
    #[track_caller]
    pub fn exchange(&mut self, qp0: &mut Qp, dlid: u16, smp: &[u8; 256]) -> [u8; 256] {
        let reply = self.receive(qp0);
        self.send_smp(qp0, dlid, smp);
        assert_eq!(
            self.poll(&mut qp0.cq).len(),
            1,
            "{:?}",
            self.fabric.violations()
        );
        self.peek(reply)
    }
}

impl Subnet {
    pub fn new(card: &str, seed: u64) -> Self {
        let mut rig = Rig::cold(card, seed);
        rig.open();
        Self::around(rig)
    }

    /// Given a card whose HCA is open.
    pub fn around(mut rig: Rig) -> Self {
        let mut qp0 = rig.create_qp(SPECIAL_QPS, 1);
        for port in [1, 2] {
            rig.command(INIT_PORT, port.into(), 0);
            for state in [3, 4] {
                rig.ask_card(
                    port,
                    &mad(
                        class::LID_ROUTED,
                        attribute::PORT_INFO,
                        0,
                        Some(&port_info(lid(port), state)),
                    ),
                );
            }
        }
        let mut settings = vec![
            (
                attribute::SWITCH_INFO,
                0,
                vec![0, 0, 0, 0, 0, 0, 0, SWITCH_LID as u8, 0, 0, 0, 4],
            ),
            (attribute::LINEAR_FORWARDING, 0, vec![0xff, 1, 2, 0]),
            (attribute::MULTICAST_FORWARDING, 0, vec![0, 0b110]),
            (attribute::PORT_INFO, 0, port_info(SWITCH_LID, 0).to_vec()),
        ];
        for (port, state) in [(1, 3), (2, 3), (1, 4), (2, 4)] {
            settings.push((attribute::PORT_INFO, port, port_info(0, state).to_vec()));
        }
        for (attribute, modifier, value) in settings {
            let reply = rig.exchange(
                &mut qp0,
                PERMISSIVE_LID,
                &directed(&[1], attribute, modifier, Some(&value)),
            );
            assert_eq!(reply.be16(4), 0x8000);
        }
        // The high bits of a QPN are the driver's to choose.
        let (a, b) = (rig.create_qp(0x108, 1), rig.create_qp(0x7_0109, 2));
        rig.events();
        rig.assert_no_rule_broken();
        Self { rig, qp0, a, b }
    }

    pub fn cx3() -> Self {
        Self::new("cx3", 0)
    }

    /// Sends a packet from `a` that `b` has room for.
    pub fn ping(&mut self) {
        self.rig.receive(&mut self.b);
        self.rig.send(&mut self.a, &self.b, b"ping");
    }
}

/// A multicast entry.
pub fn group(gid: [u8; 16], members: &[u32], next: u32) -> Vec<u8> {
    let mut entry = vec![0; 32];
    entry.put32(0, next << 6);
    entry.put32(4, members.len() as u32);
    entry.put(16, &gid);
    entry.extend(members.iter().flat_map(|member| member.to_be_bytes()));
    entry
}

/// IPoIB, IPv4 and TCP headers, without lengths or checksums, and with CWR, PSH and FIN set.
pub fn tcp_headers() -> Vec<u8> {
    let mut frame = vec![0; 44];
    frame.put(
        0,
        &[
            0x08, 0, 0, 0, 0x45, 0, 0, 0, 0xff, 0xff, 0x40, 0, 64, 6, 0, 0, 192, 0, 2, 1, 192, 0,
            2, 2,
        ],
    );
    frame.put32(28, 0xffff_ff00);
    frame.put(36, &[0x50, 0x99]);
    frame
}

pub fn lso_segment(headers: &[u8], mss: u16) -> Vec<u8> {
    let mut segment = inline(headers);
    segment.put16(0, mss);
    segment
}
