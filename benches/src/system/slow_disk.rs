//! A filesystem that behaves like cloud block storage.
//!
//! `nbdkit` keeps the blocks in RAM and delays each request, `nbdfuse` shows them as a file, and a
//! loop device turns that into a disk. Many requests are served at once, and there is no cache to flush.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{run_program, wait_for};

const BLOCK_SERVER: &str =
    "nbdkit -s --threads 32 --filter=delay memory 4G delay-read=1ms delay-write=1ms";

/// It is taken down when dropped.
pub struct SlowDisk {
    pub path: PathBuf,
    /// What undoes each step so far, in the order of the steps.
    undo: Vec<Command>,
    block_server: Child,
    _folder: TempDir,
}

impl SlowDisk {
    pub fn mount() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "mounting the slow disk needs root");
        let folder = tempfile::tempdir()?;
        let [path, served, pid_file] = ["mount", "served", "pid"].map(|it| folder.path().join(it));
        [&path, &served].into_iter().try_for_each(fs::create_dir)?;
        let image = served.join("disk");
        let mut nbdfuse = Command::new("nbdfuse");
        nbdfuse.arg("-P").args([&pid_file, &image]).arg("--command").args(BLOCK_SERVER.split(' '));
        // In a group of its own, it outlives Ctrl-C until the filesystem is unmounted.
        let block_server = (nbdfuse.process_group(0).spawn())
            .context("the slow disk needs nbdfuse, nbdkit and FUSE")?;
        let mut disk = Self { path, undo: Vec::new(), block_server, _folder: folder };
        let is_ready = || Ok(fs::metadata(&pid_file).is_ok_and(|file| file.len() > 0));
        let has_started = wait_for(Duration::from_secs(10), Duration::from_millis(10), is_ready)?;
        ensure!(has_started, "nbdfuse did not start");
        disk.undo.push(command("umount --lazy", &served));

        let device = run_program(&mut command("losetup --find --show --direct-io=on", &image))?;
        let device = Path::new(device.trim());
        disk.undo.push(command("losetup --detach", device));
        run_program(&mut command("mkfs.ext4 -q -E nodiscard,lazy_journal_init=1", device))?;
        let name = device.file_name().context("losetup named no device")?;
        let cache = Path::new("/sys/block").join(name).join("queue/write_cache");
        fs::write(&cache, "write through")?;
        // The setting outlasts the device, and would make its next user's syncs void.
        let mut restore = Command::new("sh");
        restore.args(["-c", r#"echo write back > "$0""#]).arg(&cache);
        disk.undo.push(restore);
        run_program(command("mount -o noinit_itable", device).arg(&disk.path))?;
        disk.undo.push(command("umount --lazy", &disk.path));
        Ok(disk)
    }
}

fn command(words: &str, path: &Path) -> Command {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).arg(path);
    command
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        for undo in self.undo.iter_mut().rev() {
            _ = run_program(undo).inspect_err(|error| eprintln!("{error:#}"));
        }
        if self.undo.is_empty() {
            _ = self.block_server.kill();
        }
        _ = self.block_server.wait();
    }
}
