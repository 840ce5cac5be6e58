// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes, there and back.

use crate::commands::qp::attr::{decode, encode};
use ib_core::verbs::{self, QpState, QpStatus, QpType};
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

fn convert(request: &ModifyQp, qp_type: QpType) -> Result<verbs::QpAttr> {
    decode(request, qp_type, QpState::Rts)
}

#[kunit_tests(ironband_uverbs_attributes)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gives_back_what_was_set() -> Result {
        let asked = request(STANDARD_BITS & !CAP);
        let settings = convert(&asked, QpType::Rc)?;
        let told = encode(&QpStatus {
            attr: settings,
            sq_draining: false,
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
        let unchanged = Ok(verbs::QpAttr::to(QpState::Rts));
        assert_eq!(convert(&request(0), QpType::Rc), unchanged);
        assert_eq!(
            convert(&request(MIN_RNR_TIMER | MAX_DEST_RD_ATOMIC), QpType::XrcIni),
            unchanged
        );
        assert_eq!(
            convert(
                &request(RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC),
                QpType::XrcTgt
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
            |bad| bad.attr_mask |= CAP,
        ];
        for spoil in spoilers {
            let mut bad = request(STANDARD_BITS & !CAP);
            spoil(&mut bad);
            assert_eq!(convert(&bad, QpType::Rc), Err(EINVAL));
        }
    }
}
