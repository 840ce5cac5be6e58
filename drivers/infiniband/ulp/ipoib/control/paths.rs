// SPDX-License-Identifier: GPL-2.0

//! The path queries that are under way. Their answers go into the table of destinations.

use super::{plan::is_silence, Context, Identity};
use crate::transmit::destinations::Failure;
use ib_core::{
    sa::{PathQuery, PathRecord, PathRequest, Quality},
    verbs::Ah,
};
use ib_wire::Gid;
use kernel::prelude::*;

const MAX_QUERIES: usize = 1024;

/// What the link's path queries have in common.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) identity: Identity,
    /// The broadcast group's.
    pub(super) traffic_class: u8,
}

impl Origin {
    pub(super) fn ask(&self, Context { shared, .. }: &Context, gid: Gid) -> Result<PathQuery> {
        let request = PathRequest {
            sgid: self.identity.gid,
            dgid: gid,
            pkey: self.identity.pkey,
            quality: Quality::TrafficClass(self.traffic_class),
            service_id: None,
        };
        PathQuery::start(
            shared.device(),
            shared.port,
            &request,
            shared.control.clone(),
        )
    }
}

pub(super) struct Paths {
    origin: Origin,
    queries: KVVec<(Gid, PathQuery)>,
}

impl Paths {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            queries: KVVec::new(),
        }
    }

    pub(super) fn request_route(&mut self, context: &Context, gid: Gid) {
        if let Err(error) = self.start_query(context, gid) {
            answer(context, gid, Err(error));
        }
    }

    fn start_query(&mut self, context: &Context, gid: Gid) -> Result {
        if self.queries.len() >= MAX_QUERIES {
            return Err(EAGAIN);
        }
        Ok(self
            .queries
            .push((gid, self.origin.ask(context, gid)?), GFP_KERNEL)?)
    }

    pub(super) fn update(&mut self, context: &Context) {
        self.queries.retain(|(gid, query)| {
            let Some(path) = query.result() else {
                return true;
            };
            answer(context, *gid, path);
            false
        });
    }
}

fn answer(Context { shared, queue }: &Context, gid: Gid, path: Result<PathRecord>) {
    let ah = path.and_then(|path| {
        let attr = path.to_ah_attr(shared.port()?)?;
        Ah::new(&shared.transport.pd, &attr, GFP_KERNEL)
    });
    queue.with(|transmitter, queue| match ah {
        Ok(ah) => transmitter.resolve(queue, gid, ah),
        Err(error) if is_silence(error) => transmitter.fail(gid, Failure::Unanswered),
        Err(_) => transmitter.fail(gid, Failure::Unreachable),
    });
}
