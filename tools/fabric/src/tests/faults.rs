// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a card does when it is told to misbehave, and what mends it.

use std::time::Duration;

use super::rig::*;

impl Rig {
    fn suffer(&mut self, fault: &str) {
        self.fabric.inflict("a", fault.parse().unwrap()).unwrap();
        self.settle();
    }

    fn read_error_buffer(&mut self) -> u32 {
        self.read(self.firmware.be32(0x34).into())
    }

    /// Resets a card that this driver owns already.
    fn reset_again(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.read(0xf03fc);
        self.write(0xf0010, 1);
        meanwhile(self);
        self.wait(Duration::from_secs(1));
        self.restore_config();
    }
}

#[test]
fn a_dead_card_says_so_and_does_nothing_until_it_is_reset() {
    let Subnet { rig, a, b, .. } = &mut Subnet::new("cx3", 0);
    assert_eq!(rig.read_error_buffer(), 0);
    rig.suffer("fatal");
    rig.suffer("clear");
    assert_ne!(rig.read_error_buffer(), 0);
    rig.send(a, b, b"hello");
    assert!(rig.poll(&mut a.cq).is_empty());
    assert_eq!(rig.attempt(NOP, 0, 0, 0), 1);

    rig.reset_again(|rig| rig.ring_send(a));
    assert_eq!(rig.read_error_buffer(), 0);
    rig.assert_no_rule_broken();
}

#[test]
fn only_a_failure_excuses_a_doorbell_during_the_reset() {
    let Subnet { rig, a, .. } = &mut Subnet::new("cx3", 0);
    rig.reset_again(|rig| rig.ring_send(a));
    assert_eq!(rig.fabric.violations()[0].rule, "reset-wait");
}

#[test]
fn a_hung_card_ends_no_command_and_goes_on_sending() {
    let Subnet { rig, a, b, .. } = &mut Subnet::new("cx3", 0);
    rig.suffer("hang-commands");
    rig.attempt(NOP, 0, 0, 0);
    rig.pass(Duration::from_secs(100));
    assert_ne!(rig.read(HCR + 24) & GO, 0);
    let payload = rig.receive(b);
    rig.send(a, b, b"hello");
    assert_eq!(&rig.peek(payload), b"hello");
}

#[test]
fn a_held_creation_is_overtaken_and_ends_later() {
    let mut rig = Rig::cold("cx3", 0);
    rig.open();
    let tokens = |rig: &mut Rig| -> Vec<u16> {
        rig.wait(Duration::from_secs(1));
        rig.events().iter().map(|event| event.be16(6)).collect()
    };
    rig.suffer("hold-creations");
    rig.post(EVENT | u32::from(SW2HW_MPT), 0, rig.inbox, 1);
    rig.post(EVENT | u32::from(NOP), 0, 0, 2);
    assert_eq!(tokens(&mut rig), [2]);
    assert_eq!(rig.stats().outstanding_commands, 1);
    rig.suffer("clear");
    assert_eq!(tokens(&mut rig), [1]);
    assert_eq!(rig.stats().outstanding_commands, 0);
}

#[test]
fn commands_take_the_time_that_was_asked_for() {
    let Subnet { rig, .. } = &mut Subnet::cx3();
    rig.fabric.set_command_time(Duration::from_millis(5));
    rig.post(EVENT | u32::from(NOP), 0, 0, 1);
    rig.wait(Duration::from_micros(4_999));
    assert_eq!(rig.stats().outstanding_commands, 1);
    rig.wait(Duration::from_millis(1));
    assert_eq!(rig.stats().outstanding_commands, 0);
}

#[test]
fn stalled_sends_wait_and_are_not_lost() {
    let Subnet { rig, a, b, .. } = &mut Subnet::new("cx3", 0);
    let payload = rig.receive(b);
    rig.suffer("stall-sends");
    rig.send(a, b, b"hello");
    rig.pass(Duration::from_secs(100));
    assert!(rig.poll(&mut a.cq).is_empty());
    rig.suffer("clear");
    assert_eq!(&rig.peek(payload), b"hello");
    rig.assert_no_rule_broken();
}

#[test]
fn corrupt_completions_name_other_qps_until_that_is_cleared() {
    let Subnet { rig, a, b, .. } = &mut Subnet::new("cx3", 0);
    let mut strangers = |fault| {
        rig.suffer(fault);
        let is_strange = |_: &u32| {
            rig.receive(b);
            rig.send(a, b, b"hello");
            rig.poll(&mut b.cq);
            rig.poll(&mut a.cq)[0].low24(0) != a.qpn
        };
        (0..200).filter(is_strange).count()
    };
    assert!((1..50).contains(&strangers("corrupt-completions")));
    assert_eq!(strangers("clear"), 0);
}

#[test]
fn an_unplugged_card_reads_as_all_ones_and_comes_back_cold() {
    let Subnet { rig, .. } = &mut Subnet::new("cx3", 0);
    let vendor = |rig: &mut Rig| {
        let mut id = [0; 2];
        rig.card().host().read_config(0, &mut id);
        u16::from_le_bytes(id)
    };
    rig.suffer("unplug");
    assert_eq!((vendor(rig), rig.read_error_buffer()), (0xffff, u32::MAX));
    rig.suffer("clear");
    assert_eq!(vendor(rig), 0x15b3);
    assert!(!rig.card().host().config.bus_master());
    rig.assert_no_rule_broken();
}

#[test]
fn a_frozen_psn_does_not_show_what_has_arrived() {
    let mut link = Connected::new(RELIABLE);
    let psn = |link: &mut Connected| link.rig.context_of(link.b.qpn).low24(148);
    let first = psn(&mut link);
    link.rig.suffer("freeze-psn");
    link.receive(5);
    link.send(b"hello");
    assert_eq!(psn(&mut link), first);
    link.rig.suffer("clear");
    assert_ne!(psn(&mut link), first);
}

#[test]
fn a_card_with_muted_messages_still_asserts_its_pin() {
    const MSI_X: usize = 0x9c;
    let Subnet { rig, .. } = &mut Subnet::cx3();
    let mut interrupts = |fault, has_msix: bool| {
        rig.suffer(fault);
        rig.write_config(MSI_X, u32::from(has_msix) << 31);
        rig.card().host().interrupts.set_pin(false);
        let before = rig.stats().interrupts;
        rig.post(EVENT | u32::from(NOP), 0, 0, 0);
        rig.wait(Duration::from_secs(1));
        rig.events();
        rig.stats().interrupts - before
    };
    assert_eq!(interrupts("mute-msix", true), 0);
    assert_eq!(interrupts("mute-msix", false), 1);
    assert_eq!(interrupts("clear", true), 1);
}
