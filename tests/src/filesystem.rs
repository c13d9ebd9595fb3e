//! Filesystems that a test mounts for itself.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Server, Signal, root_or_skip, skip, stdout_of};

/// A mounted filesystem, which is unmounted when it is dropped.
///
/// Only root may mount, and in most containers not even root. The constructors then call
/// [`skip`] and return `None`.
pub struct Filesystem {
    mount_point: PathBuf,
    _folder: TempDir,
}

impl Filesystem {
    /// A filesystem of `bytes` on a loop device. `mkfs` is the command that makes it.
    pub fn on_disk(mkfs: &str, bytes: u64) -> Option<Self> {
        let folder = root_or_skip().then(|| TempDir::new().expect("a temporary folder"))?;
        let image = folder.path().join("image");
        File::create(&image).and_then(|file| file.set_len(bytes)).expect("an image file");
        run_or_skip(command(mkfs).arg(&image))?;
        Self::mount(folder, command("mount -o loop").arg(&image))
    }

    /// A filesystem without a device, such as `-t tmpfs -o size=0`.
    pub fn in_memory(flags: &str) -> Option<Self> {
        let folder = root_or_skip().then(|| TempDir::new().expect("a temporary folder"))?;
        Self::mount(folder, &mut command(&format!("mount {flags} none")))
    }

    fn mount(folder: TempDir, mount: &mut Command) -> Option<Self> {
        let mount_point = folder.path().join("mount");
        fs::create_dir(&mount_point).expect("a mount point");
        run_or_skip(mount.arg(&mount_point))?;
        Some(Self { mount_point, _folder: folder })
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        &self.mount_point
    }

    /// Starts forebay on a folder in it.
    pub fn start_server(&self, flags: &str) -> Server {
        let mut server = Server::stopped(flags);
        server.dir = self.mount_point.join("store");
        server.launch();
        server
    }

    /// Runs `work` while every write to it hangs.
    pub fn while_frozen(&self, work: impl FnOnce()) {
        stdout_of(command("fsfreeze --freeze").arg(&self.mount_point));
        // A process that waits for such a write cannot even be killed.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        stdout_of(command("fsfreeze --unfreeze").arg(&self.mount_point));
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Takes all free space, as another program might, and returns the file that holds it.
    ///
    /// The server is paused meanwhile. Otherwise it might give up its reserve only for this to take
    /// that too, and no server can work without any space.
    pub fn fill(&self, server: &mut Server) -> PathBuf {
        server.process().signal(Signal::STOP);
        let path = self.mount_point.join("filler");
        let mut file = File::create(&path).expect("a new file");
        // A filesystem may refuse a large write while a small one fits, and find more space in a
        // sync.
        for len in [1 << 20, 4096, 4096] {
            let bytes = vec![1; len];
            let error = std::iter::repeat_with(|| file.write_all(&bytes)).find_map(Result::err);
            assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::StorageFull));
            rustix::fs::syncfs(&file).expect("the filesystem syncs");
        }
        server.process().signal(Signal::CONT);
        path
    }
}

impl Drop for Filesystem {
    fn drop(&mut self) {
        // Lazily, because the kernel closes the files of a killed process's rings in its own time.
        stdout_of(command("umount --lazy").arg(&self.mount_point));
    }
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words);
    command
}

fn run_or_skip(command: &mut Command) -> Option<()> {
    let failure = match command.output() {
        Ok(output) if output.status.success() => return Some(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    skip(&format!("{command:?} to work ({})", failure.trim()));
    None
}
