// SPDX-License-Identifier: MIT OR Apache-2.0

//! How many objects a card takes, and the parameters that change that.

use anyhow::{Result, ensure};
use ironband_harness::Node;

use super::{c_name, reload, resume_traffic};
use crate::{
    check,
    system::{Bed, guest},
};

fn run(Bed { lab, subject, .. }: Bed, case: &str) -> Result<()> {
    guest::share_program(lab, "limits")?;
    subject.sh(&format!("exec /share/limits {case}")).map(drop)
}

fn limit(node: Node, name: &str) -> Result<u64> {
    check::number(&node.sh("exec ibv_devinfo -v")?, name)
}

pub fn many_cqs(bed: Bed) -> Result<()> {
    let promised = limit(bed.subject, "max_cq")?;
    ensure!(promised > 65_000, "only {promised} CQs are promised");
    run(bed, "many-cqs")
}

pub fn every_cq(bed: Bed) -> Result<()> {
    run(bed, "every-cq")
}

pub fn burst_of_events(bed: Bed) -> Result<()> {
    run(bed, "full-group")
}

pub fn connectx_parameters(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let parameters = "log_num_mgm_entry_size=11 log_mtts_per_seg=3 enable_64b_cqe_eqe=0";
    reload(subject, parameters)?;
    resume_traffic(bed)?;
    check::equal(
        "a group's size",
        limit(subject, "max_mcast_qp_attach")?,
        504,
    )?;
    let abi = subject.read("/sys/class/infiniband_verbs/uverbs0/abi_version")?;
    check::equal("the ABI of narrow entries", abi, "3")?;
    run(bed, "full-group")
}

pub fn infinihost_parameters(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (qps, cqs, regions) = (
        limit(subject, "max_qp")?,
        limit(subject, "max_cq")?,
        limit(subject, "max_mr")?,
    );
    reload(
        subject,
        "num_qp=100000 rdb_per_qp=8 num_cq=131072 num_mcg=16384 num_mpt=262144 num_mtt=65536 \
            log_mtts_per_seg=5 num_udav=131072 tune_pci=1",
    )?;
    resume_traffic(bed)?;
    for (name, expected) in [
        ("max_qp", qps + (1 << 16)),
        ("max_cq", cqs + (1 << 16)),
        ("max_mr", regions + (1 << 17)),
        ("max_qp_rd_atom", 8),
        ("max_mcast_grp", 1 << 14),
    ] {
        check::equal(name, limit(subject, name)?, expected)?;
    }
    let rounded = format!("/sys/module/{}/parameters/num_qp", c_name(subject));
    check::equal("num_qp", subject.read_number(&rounded)?, 1 << 17)?;
    run(bed, "full-group")?;
    run(bed, "largest-queues")
}
