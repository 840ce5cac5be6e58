// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where things are: what `scripts/prepare` built, and a lab's own directory.

use std::{
    env,
    fs::{self, DirBuilder, File},
    os::{
        fd::AsRawFd,
        unix::{fs::DirBuilderExt, net::UnixStream},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use ironband_fabric::control::Client;
use rustix::fs::{FlockOperation, flock};

use crate::config::{Config, check_name};

/// The supervisor stops the lab when anything connects to this socket.
pub(crate) const STOP_SOCKET: &str = "supervisor.stop";
/// The processes that ended when they should not have, one a line.
pub(crate) const CRASHES: &str = "crashes";
/// What the supervisor, the fabric and the QEMUs print.
pub(crate) const HOST_LOG: &str = "host.txt";
/// Exists from `up` until the lab is judged or abandoned.
pub(crate) const UNJUDGED: &str = "unjudged";
const CONFIG: &str = "config.json";

fn path_from_environment(variable: &str) -> Result<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .with_context(|| format!("{variable} is not set: run this through scripts/lab"))
}

/// The build root, which is also the guests' root.
pub(crate) fn build_root() -> Result<PathBuf> {
    path_from_environment("IRONBAND_ROOT")
}

/// This checkout's part of the cache.
pub(crate) fn out() -> Result<PathBuf> {
    path_from_environment("IRONBAND_OUT")
}

/// A host tool that was built together with this one.
pub(crate) fn tool(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// One lab, running or not. Its logs stay in its directory until the next `up`.
pub struct Lab {
    name: String,
    path: PathBuf,
    dir: File,
}

impl Lab {
    /// The lab that `LAB` selects.
    pub fn selected() -> Result<Self> {
        let name = env::var_os("LAB").filter(|name| !name.is_empty());
        let name = name.map_or("default".into(), |name| name.to_string_lossy().into_owned());
        Self::open(&out()?.join("labs"), &name)
    }

    pub(crate) fn open(labs: &Path, name: &str) -> Result<Self> {
        check_name(name).context("LAB")?;
        let path = labs.join(name);
        // Whoever reaches the sockets is root in the guests, which can write to the share.
        let dir = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .and_then(|()| File::open(&path))
            .with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self {
            name: name.into(),
            path,
            dir,
        })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.path
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn kernel_log(&self, node: &str) -> PathBuf {
        self.file(&format!("{node}.log"))
    }

    /// A path to a socket that fits in `sun_path`, however deep the cache lies.
    pub(crate) fn socket(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.dir.as_raw_fd()).into()
    }

    pub(crate) fn fabric(&self) -> Result<Client> {
        Client::connect(self.socket(""))
            .ok()
            .with_context(|| format!("the fabric has stopped; see {}", self.dir().display()))
    }

    fn lock_file(&self) -> Result<File> {
        Ok(File::create(self.path.with_extension("lock"))?)
    }

    /// Takes the lock that a lab's processes inherit, so that it is held while any of them runs.
    pub(crate) fn claim(&self) -> Result<File> {
        let file = self.lock_file()?;
        if flock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
            bail!(
                "lab '{}' is already up: take it down, or choose another with LAB=NAME",
                self.name
            );
        }
        Ok(file)
    }

    pub(crate) fn is_running(&self) -> Result<bool> {
        Ok(flock(self.lock_file()?, FlockOperation::NonBlockingLockShared).is_err())
    }

    /// Stops the lab and waits for the last of its processes.
    pub(crate) fn stop(&self) -> Result<()> {
        while self.is_running()? {
            // Nothing listens while the supervisor starts or ends.
            let _ = UnixStream::connect(self.socket(STOP_SOCKET));
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        self.remove_all_but_logs()
    }

    /// Removes the sockets and boot images of a lab that has stopped.
    pub(crate) fn remove_all_but_logs(&self) -> Result<()> {
        let kept = [CONFIG, CRASHES, HOST_LOG, UNJUDGED];
        self.remove(|name| !name.ends_with(".log") && !kept.contains(&name))
    }

    fn remove(&self, unwanted: impl Fn(&str) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if unwanted(&entry.file_name().to_string_lossy()) {
                // Two commands may tidy at once.
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
        Ok(())
    }

    /// Forgets the last run. The caller has claimed the lab.
    pub(crate) fn reset(&self, config: &Config) -> Result<()> {
        self.remove(|_| true)?;
        Ok(fs::write(self.file(CONFIG), serde_json::to_vec(config)?)?)
    }

    fn not_up(&self) -> String {
        format!("lab '{}' is not up", self.name)
    }

    /// What the lab was last brought up with.
    pub(crate) fn last_config(&self) -> Result<Config> {
        let json = fs::read(self.file(CONFIG)).ok();
        Ok(serde_json::from_slice(
            &json.with_context(|| self.not_up())?,
        )?)
    }

    /// What the lab runs. Fails if it is not up.
    pub(crate) fn config(&self) -> Result<Config> {
        if !self.is_running()? {
            bail!(self.not_up());
        }
        self.last_config()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn sockets_work_in_a_deep_cache() {
        let cache = tempfile::tempdir().unwrap();
        let lab = Lab::open(&cache.path().join("deep".repeat(50)), "lab").unwrap();
        let name = format!("{}.icount", "n".repeat(48));
        let _listener = UnixListener::bind(lab.socket(&name)).unwrap();
        UnixStream::connect(lab.socket(&name)).unwrap();
        assert!(lab.file(&name).exists());
    }

    #[test]
    fn a_lab_is_claimed_once_and_apart_from_others() {
        let cache = tempfile::tempdir().unwrap();
        let [one, other] = ["one", "other"].map(|name| Lab::open(cache.path(), name).unwrap());
        assert!(!one.is_running().unwrap());
        let _lock = one.claim().unwrap();
        assert!(one.is_running().unwrap() && one.claim().is_err());
        assert!(!other.is_running().unwrap());
    }

    #[test]
    fn a_labs_name_is_no_path() {
        let cache = tempfile::tempdir().unwrap();
        assert!(Lab::open(&cache.path().join("labs"), "../out").is_err());
    }
}
