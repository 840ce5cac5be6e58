// SPDX-License-Identifier: GPL-2.0

//! IPoIB's own files in an interface's sysfs directory.

use super::Options;
use crate::shared::Shared;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::{new_directory, sysfs::Directory};

pub(crate) fn attributes(shared: &Arc<Shared>, options: &Arc<Options>) -> Result<Directory> {
    let mut files = new_directory!();

    let shared = shared.clone();
    files.read_only(fmt!("pkey"), move |out| {
        out.line(fmt!("{:#06x}", shared.pkey().0))
    })?;

    files.read_write(
        fmt!("mode"),
        |out| out.line(fmt!("datagram")),
        |text| match text {
            b"datagram" | b"datagram\n" => Ok(()),
            _ => Err(EINVAL),
        },
    )?;

    let (shown, stored) = (options.clone(), options.clone());
    files.read_write(
        fmt!("umcast"),
        move |out| out.line(fmt!("{}", u8::from(shown.umcast.load(Relaxed)))),
        move |text| {
            stored.umcast.store(starts_with_nonzero(text), Relaxed);
            Ok(())
        },
    )?;
    Ok(files)
}

/// Whether `text` starts with a decimal or hexadecimal number other than 0.
pub(crate) fn starts_with_nonzero(text: &[u8]) -> bool {
    let (digits, radix) = match text {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        _ => (text, 10),
    };
    let mut digits = digits
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(radix));
    digits.any(|digit| digit != 0)
}
