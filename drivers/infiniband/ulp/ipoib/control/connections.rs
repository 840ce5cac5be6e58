// SPDX-License-Identifier: GPL-2.0

//! A link's connections. Each carries packets one way, from the end that has asked for it.
//!
//! An interface accepts connections in either mode, as its address says, and asks for them only in
//! connected mode.

use super::{acceptor::Acceptor, paths::PathSource, senders::Senders, Context};
use crate::listing::Listing;
use kernel::{prelude::*, sync::atomic::Relaxed};

pub(super) struct Connections {
    source: PathSource,
    acceptor: Option<Acceptor>,
    senders: Option<Senders>,
}

impl Connections {
    pub(super) fn new(source: PathSource) -> Self {
        Self {
            source,
            acceptor: None,
            senders: None,
        }
    }

    /// Follows the mode, and acts on answers and requests.
    pub(super) fn update(&mut self, context: &Context) -> Result {
        let shared = &context.shared;
        let Some(mtu) = shared.transport.connected_mtu() else {
            return Ok(());
        };
        if shared.is_connected.load(Relaxed) {
            let start = || Senders::start(context, self.source, mtu);
            self.senders.get_or_insert_with(start).update(context);
        } else if let Some(senders) = self.senders.take() {
            senders.stop(context);
        }
        let acceptor = match &mut self.acceptor {
            Some(acceptor) => acceptor,
            none => none.insert(Acceptor::new(context, self.source.identity.pkey, mtu)?),
        };
        acceptor.update(context)
    }

    /// Paths may have changed.
    pub(super) fn on_reroute(&mut self, context: &Context) {
        self.senders
            .iter_mut()
            .for_each(|senders| senders.on_reroute(context));
    }

    /// Lists the paths of the connections that this end has asked for.
    pub(super) fn list(&self, listing: &mut Listing) -> Result {
        self.senders
            .iter()
            .try_for_each(|senders| senders.list(listing))
    }

    /// Ends the connections that are idle.
    pub(super) fn sweep(&mut self, context: &Context) {
        self.senders
            .iter_mut()
            .for_each(|senders| senders.forget_idle(context));
        self.acceptor.iter_mut().for_each(Acceptor::sweep);
    }

    pub(super) fn close(self, context: &Context) {
        if let Some(senders) = self.senders {
            senders.stop(context);
        }
    }
}
