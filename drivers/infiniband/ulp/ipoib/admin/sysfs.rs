// SPDX-License-Identifier: GPL-2.0

//! IPoIB's own files in an interface's sysfs directory.

use super::{Mode, Options, Settings};
use crate::{children::Children, shared::Shared};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::{
    cred::{self, Capability},
    net::Rtnl,
    new_directory,
    sysfs::Directory,
};

/// The files of a port's own interface.
pub(crate) fn of_parent(settings: &Arc<Settings>, children: &Arc<Children>) -> Result<Directory> {
    let mut files = with_settings(new_directory!(), settings)?;
    let for_create = children.clone();
    let parent = settings.shared.clone();
    files.write_only(fmt!("create_child"), move |text| {
        for_create.create(&parent, read_pkey(text)?)
    })?;
    let for_delete = children.clone();
    files.write_only(fmt!("delete_child"), move |text| {
        for_delete.delete(read_pkey(text)?)
    })?;
    Ok(files)
}

/// The files of a child that was made through sysfs. Their lock class differs from the parent's,
/// one of whose files removes them.
pub(crate) fn of_child(settings: &Arc<Settings>, parent: &Arc<Shared>) -> Result<Directory> {
    let mut files = with_settings(new_directory!(), settings)?;
    let parent = parent.netdev.clone();
    files.read_only(fmt!("parent"), move |out| {
        let rtnl = Rtnl::lock_or_restart()?;
        out.raw_line(parent.registered(&rtnl).ok_or(ENODEV)?.name().to_bytes())
    })?;
    Ok(files)
}

fn with_settings(mut files: Directory, settings: &Arc<Settings>) -> Result<Directory> {
    let shared = settings.shared.clone();
    files.read_only(fmt!("pkey"), move |out| {
        out.line(fmt!("{:#06x}", shared.pkey().0))
    })?;

    let (shown, stored) = (settings.clone(), settings.clone());
    files.read_write(
        fmt!("mode"),
        move |out| match shown.mode() {
            Mode::Datagram => out.raw_line(b"datagram"),
            Mode::Connected => out.raw_line(b"connected"),
        },
        move |text| {
            let mode = Some(match text {
                b"datagram\n" => Mode::Datagram,
                b"connected\n" => Mode::Connected,
                _ => return Err(EINVAL),
            });
            let rtnl = Rtnl::lock_or_restart()?;
            let device = stored.shared.netdev.registered(&rtnl).ok_or(EPERM)?;
            stored
                .change(device, Options { mode, umcast: None })
                .map_err(|refusal| refusal.error)
        },
    )?;

    let (shown, stored) = (settings.shared.clone(), settings.shared.clone());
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

fn read_pkey(text: &[u8]) -> Result<u16> {
    let pkey = leading_number(text).ok_or(EINVAL)?;
    cred::has(Capability::NetAdmin).then_some(pkey).ok_or(EPERM)
}

/// The number that `text` starts with, in the base that C would read it in, if it has 16 bits.
pub(crate) fn leading_number(text: &[u8]) -> Option<u16> {
    let (digits, radix) = match text.trim_ascii_start() {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        digits @ [b'0', ..] => (digits, 8),
        digits => (digits, 10),
    };
    let mut digits = digits
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(radix));
    let first = digits.next()? as u16;
    digits.try_fold(first, |sum, digit| {
        sum.checked_mul(radix as u16)?.checked_add(digit as u16)
    })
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
