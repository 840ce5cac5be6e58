// SPDX-License-Identifier: GPL-2.0

//! What a program asks for when it registers an agent, in either of the two forms.

use ib_core::mad::{AgentConfig, Filter, Rmpp, SpecialQp};
use ib_wire::{mad::Class, PortNum};
use kernel::prelude::*;
use rdma_uapi::user_mad::{Register, Register2};

#[doc(alias("ib_user_mad_reg_req", "ib_user_mad_reg_req2"))]
pub(crate) struct RegReq {
    qp_type: SpecialQp,
    filter: Option<Filter>,
    rmpp: Rmpp,
    /// Whether, as a file's first, it chooses the header that has a P_Key index.
    pub(crate) implies_pkey_index: bool,
}

impl RegReq {
    pub(crate) fn config(&self, port: PortNum) -> AgentConfig {
        AgentConfig {
            port,
            qp_type: self.qp_type,
            filter: self.filter,
            rmpp: self.rmpp,
        }
    }
}

impl TryFrom<&Register> for RegReq {
    type Error = Error;

    fn try_from(raw: &Register) -> Result<Self> {
        Ok(Self {
            qp_type: qp_type(raw.qpn.into())?,
            filter: (raw.class != 0).then_some(Filter {
                class: Class(raw.class),
                class_version: raw.class_version,
                methods: raw.methods.get(),
                oui: raw.oui,
            }),
            rmpp: rmpp(raw.rmpp_version)?,
            implies_pkey_index: false,
        })
    }
}

impl TryFrom<&Register2> for RegReq {
    type Error = Error;

    fn try_from(raw: &Register2) -> Result<Self> {
        let filter = match (raw.class, raw.oui.to_be_bytes()) {
            (0, _) => None,
            (class, [0, oui @ ..]) => Some(Filter {
                class: Class(class),
                class_version: raw.class_version,
                methods: raw.methods.get(),
                oui,
            }),
            _ => return Err(EINVAL),
        };
        let mut rmpp = rmpp(raw.rmpp_version)?;
        // The flag needs a class, and means nothing for one without RMPP.
        if raw.flags & Register2::USER_RMPP != 0 && filter.ok_or(EINVAL)?.class.has_rmpp() {
            rmpp = Rmpp::User;
        }
        Ok(Self {
            qp_type: qp_type(raw.qpn)?,
            filter,
            rmpp,
            implies_pkey_index: true,
        })
    }
}

fn qp_type(qpn: u32) -> Result<SpecialQp> {
    match qpn {
        0 => Ok(SpecialQp::Smi),
        1 => Ok(SpecialQp::Gsi),
        _ => Err(EINVAL),
    }
}

fn rmpp(version: u8) -> Result<Rmpp> {
    match version {
        0 => Ok(Rmpp::Off),
        1 => Ok(Rmpp::Kernel),
        _ => Err(EINVAL),
    }
}
