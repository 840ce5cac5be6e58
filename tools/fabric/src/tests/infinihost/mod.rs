// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tests of the InfiniHost cards, and the minimal driver that they and the rules' tests use.

mod connected;
mod datapath;
pub mod driver;
mod events;
pub mod queues;

pub const CARDS: [&str; 4] = ["tavor", "tavor-hidden", "arbel", "sinai"];

#[test]
fn no_port_can_be_set_to_ethernet() {
    for card in CARDS {
        let error = format!("{card},port1=eth")
            .parse::<crate::CardKind>()
            .unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with(&format!("{card} takes no settings"))
        );
    }
}
