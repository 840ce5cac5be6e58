// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, there and back.

use crate::commands::qp::attr::{change, describe};
use ib_core::verbs::{QpChange, QpKind, QpState, QpStatus};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{qp_attr::*, ModifyQp, QpAttr, QpDest};

/// Has every attribute, each with a value of its own.
fn request(attr_mask: u32) -> ModifyQp {
    let dest = |port_num, dlid| QpDest {
        dgid: [port_num; 16],
        flow_label: 0x12345,
        dlid,
        reserved: 0,
        sgid_index: 4,
        hop_limit: 5,
        traffic_class: 6,
        sl: 7,
        src_path_bits: 8,
        static_rate: 3,
        is_global: 1,
        port_num,
    };
    let attr = QpAttr {
        qkey: 20,
        rq_psn: 21,
        sq_psn: 22,
        dest_qp_num: 23,
        qp_access_flags: 0b1010,
        pkey_index: 24,
        alt_pkey_index: 25,
        qp_state: 4,
        cur_qp_state: 4,
        path_mtu: 3,
        path_mig_state: 2,
        max_rd_atomic: 16,
        max_dest_rd_atomic: 8,
        min_rnr_timer: 12,
        port_num: 1,
        timeout: 14,
        retry_cnt: 6,
        rnr_retry: 5,
        alt_port_num: 2,
        alt_timeout: 15,
        ..QpAttr::default()
    };
    ModifyQp {
        dest: dest(1, 30),
        alt_dest: dest(2, 31),
        qp_handle: 0,
        attr_mask,
        attr,
    }
}

fn convert(request: &ModifyQp, kind: QpKind) -> Result<QpChange> {
    change(request, kind, QpState::ReadyToSend)
}

#[kunit_tests(ironband_uverbs_attributes)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gives_back_what_was_set() -> Result {
        let asked = request(PLAIN & !SIZES);
        let settings = convert(&asked, QpKind::Reliable)?;
        let told = describe(&QpStatus {
            settings,
            is_draining: false,
        });
        assert_eq!(told.attr.as_bytes(), asked.attr.as_bytes());
        assert_eq!(
            [told.dest, told.alt_dest].as_bytes(),
            [asked.dest, asked.alt_dest].as_bytes()
        );
        Ok(())
    }

    #[test]
    fn only_what_the_mask_names_counts() {
        let unchanged = Ok(QpChange::to(QpState::ReadyToSend));
        assert_eq!(convert(&request(0), QpKind::Reliable), unchanged);
        assert_eq!(
            convert(&request(RNR_TIMER | MAX_PEER_READS), QpKind::XrcInitiator),
            unchanged
        );
        assert_eq!(
            convert(
                &request(RETRIES | RNR_RETRIES | MAX_READS),
                QpKind::XrcTarget
            ),
            unchanged
        );
    }

    #[test]
    fn a_code_without_a_meaning_is_refused() {
        let spoilers: [fn(&mut ModifyQp); 7] = [
            |bad| bad.attr.qp_state = 7,
            |bad| bad.attr.path_mtu = 6,
            |bad| bad.attr.path_mig_state = 3,
            |bad| bad.attr.port_num = 0,
            |bad| bad.attr.alt_port_num = 1,
            |bad| bad.dest.static_rate = 200,
            |bad| bad.attr_mask |= SIZES,
        ];
        for spoil in spoilers {
            let mut bad = request(PLAIN & !SIZES);
            spoil(&mut bad);
            assert_eq!(convert(&bad, QpKind::Reliable), Err(EINVAL));
        }
    }
}
