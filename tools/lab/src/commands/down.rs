// SPDX-License-Identifier: MIT OR Apache-2.0

//! `down`.

use std::{fs, thread};

use anyhow::{Result, ensure};

use crate::{
    lab::{Lab, UNJUDGED},
    verdict,
};

/// Stops the lab, and fails if anything went wrong in it.
pub fn down(lab: &Lab) -> Result<()> {
    let mut problems = Vec::new();
    let was_up = lab.file(UNJUDGED).exists();
    if was_up && lab.is_running()? {
        let config = lab.last_config()?;
        thread::scope(|scope| {
            for node in config.linux_nodes() {
                // A guest that has stopped has no more to say.
                scope.spawn(|| verdict::flush_log(lab, &node.name).ok());
            }
        });
        problems = verdict::broken_rules(lab);
    } else if was_up {
        problems.push("the lab had already stopped, so its rules went unchecked".into());
    }

    lab.stop()?;
    if fs::remove_file(lab.file(UNJUDGED)).is_ok() {
        problems.extend(verdict::crashes(lab));
        problems.extend(verdict::kernel_reports(lab, &lab.last_config()?));
    }
    ensure!(problems.is_empty(), "{}", problems.join("\nlab: "));
    Ok(())
}
