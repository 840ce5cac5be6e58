// SPDX-License-Identifier: GPL-2.0

//! The path queries that are under way. Their answers go into the table of destinations.

use super::{plan::is_silence, Context, Identity};
use crate::transmit::destinations::Failure;
use ib_core::{
    sa::{PathQuery, PathRecord, PathRequest},
    verbs::Ah,
};
use ib_wire::Gid;
use kernel::prelude::*;

const MAX_QUERIES: usize = 1024;

pub(super) struct Paths {
    identity: Identity,
    /// The broadcast group's.
    traffic_class: u8,
    queries: KVVec<(Gid, PathQuery)>,
}

impl Paths {
    pub(super) fn new(identity: Identity, traffic_class: u8) -> Self {
        Self {
            identity,
            traffic_class,
            queries: KVVec::new(),
        }
    }

    pub(super) fn request_route(&mut self, context: &Context, gid: Gid) {
        if let Err(error) = self.start_query(context, gid) {
            answer(context, gid, Err(error));
        }
    }

    fn start_query(&mut self, Context { shared, .. }: &Context, gid: Gid) -> Result {
        if self.queries.len() >= MAX_QUERIES {
            return Err(EAGAIN);
        }
        let request = PathRequest {
            sgid: self.identity.gid,
            dgid: gid,
            pkey: self.identity.pkey,
            traffic_class: self.traffic_class,
        };
        let query = PathQuery::start(
            shared.device(),
            shared.port,
            &request,
            shared.control.clone(),
        )?;
        Ok(self.queries.push((gid, query), GFP_KERNEL)?)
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
