// SPDX-License-Identifier: GPL-2.0

//! An interface's files in debugfs, which are named after it.

use super::Settings;
use crate::listing::Listing;
use kernel::{
    new_mutex,
    prelude::*,
    seq_file::SeqFile,
    sync::{Arc, Mutex},
};
use kernel_ext::net::debugfs::{Directory, File};

/// The lock is taken under RTNL. Removing a file waits for its readers, who wait for the control
/// worker.
#[pin_data]
pub(crate) struct Files {
    directory: Arc<Directory>,
    #[pin]
    shown: Mutex<[Option<File>; 2]>,
}

impl Files {
    pub(crate) fn new(directory: Arc<Directory>) -> Result<Pin<KBox<Self>>> {
        let files = pin_init!(Self {
            directory,
            shown <- new_mutex!([None, None], "ipoib::debugfs"),
        });
        KBox::pin_init(files, GFP_KERNEL)
    }

    /// Gives the files another name, or removes them. An interface works without them.
    pub(super) fn rename(&self, settings: &Arc<Settings>, name: Option<&CStr>) {
        let mut shown = self.shown.lock();
        *shown = [None, None];
        if let Some(name) = name {
            *shown = [
                self.add(settings, name, c"_path", Listing::print_paths)
                    .ok(),
                self.add(settings, name, c"_mcg", Listing::print_groups)
                    .ok(),
            ];
        }
    }

    fn add(
        &self,
        settings: &Arc<Settings>,
        stem: &CStr,
        suffix: &CStr,
        print: fn(&Listing, &SeqFile),
    ) -> Result<File> {
        let mut name = KVec::new();
        name.extend_from_slice(stem.to_bytes(), GFP_KERNEL)?;
        name.extend_from_slice(suffix.to_bytes_with_nul(), GFP_KERNEL)?;
        let name = CStr::from_bytes_with_nul(&name).map_err(|_| EINVAL)?;
        let settings = settings.clone();
        File::new(&self.directory, name, move |out| {
            let shared = &settings.shared;
            shared.raise(&shared.alarms.listing_wanted);
            settings.flush_control();
            let listing = shared.listing.lock();
            print(listing.as_ref().map_err(|&error| error)?, out);
            Ok(())
        })
    }
}
