// SPDX-License-Identifier: GPL-2.0

//! The path queries that are under way. Their answers go into the table of destinations.

use super::{state::is_transient, Context, Identity};
use crate::{
    listing::{Listing, Path},
    transmit::{destinations::Failure, routes::Class},
};
use ib_core::{
    sa::{PathQuery, PathRecord, PathRequest, Qos},
    verbs::Ah,
};
use ib_wire::Gid;
use kernel::prelude::*;
use kernel_ext::print::Shown;

/// How many queries a table of destinations has under way: as many as the core sends at once.
pub(super) const MAX_QUERIES: usize = 128;

/// What the link's path queries have in common.
#[derive(Clone, Copy)]
pub(super) struct PathSource {
    pub(super) identity: Identity,
    /// The broadcast group's traffic class.
    pub(super) traffic_class: u8,
}

impl PathSource {
    #[doc(alias = "path_rec_start")]
    pub(super) fn query_path(
        &self,
        Context { shared, .. }: &Context,
        gid: Gid,
    ) -> Result<PathQuery> {
        shared.trace_path(fmt!("asking for the path to {}", Shown(gid)));
        let request = PathRequest {
            sgid: self.identity.gid,
            dgid: gid,
            pkey: self.identity.pkey,
            qos: Qos::TrafficClass(self.traffic_class),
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
    source: PathSource,
    queries: KVVec<(Gid, PathQuery)>,
}

impl Paths {
    pub(super) fn new(source: PathSource) -> Self {
        Self {
            source,
            queries: KVVec::new(),
        }
    }

    fn start_query(&mut self, context: &Context, gid: Gid) -> Result {
        Ok(self
            .queries
            .push((gid, self.source.query_path(context, gid)?), GFP_KERNEL)?)
    }

    pub(super) fn update(&mut self, context: &Context) {
        self.queries.retain(|(gid, query)| {
            let Some(path) = query.result() else {
                return true;
            };
            complete_query(context, *gid, path);
            false
        });
        context.serve_requests(
            MAX_QUERIES - self.queries.len(),
            |transmitter| transmitter.routes()[Class::Peer].take_request(),
            |gid| {
                if let Err(error) = self.start_query(context, gid) {
                    complete_query(context, gid, Err(error));
                }
            },
        );
    }
}

/// Lists the paths of datagrams.
pub(super) fn list(context: &Context, listing: &mut Listing) -> Result {
    let mut previous = None;
    while let Some((gid, path)) = context.queue.with(|transmitter, _| {
        let (gid, ah) = transmitter.routes()[Class::Peer].after(previous)?;
        Some((gid, ah.map(|ah| Path::of(ah.attr()))))
    }) {
        listing.add_path(gid, path)?;
        previous = Some(gid);
    }
    Ok(())
}

#[doc(alias = "path_rec_completion")]
fn complete_query(Context { shared, queue, .. }: &Context, gid: Gid, path: Result<PathRecord>) {
    let ah = path.and_then(|path| {
        let attr = path.to_ah_attr(shared.port()?)?;
        Ah::new(&shared.transport.pd, &attr, GFP_KERNEL)
    });
    let outcome = ah.as_ref().map(|ah| ah.attr().link);
    shared.trace_path(fmt!("the path to {}: {outcome:?}", Shown(gid)));
    queue.with(|transmitter, queue| match &ah {
        Ok(ah) => transmitter.resolve(queue, gid, ah),
        Err(error) if is_transient(*error) => transmitter.fail(gid, Failure::Unanswered),
        Err(_) => transmitter.fail(gid, Failure::Unreachable),
    });
}
