//! Where the programs under test and their peers are.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::stdout_of;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().expect("the package is inside the workspace")
}

/// A file that `tests/run` installs, such as `redis/bin/redis-cli` or `python/bin/python`.
pub fn peer(relative_path: &str) -> PathBuf {
    let folder = env::var_os("FOREBAY_PEERS").unwrap_or_else(|| ".peers".into());
    let path = repository().join(folder).join(relative_path);
    assert!(path.exists(), "{} is missing; tests/run installs it", path.display());
    path
}

/// The executable of a workspace package, built on first use in the profile of the tests.
///
/// `FOREBAY_BINARIES` names a folder of executables to test instead, such as installed ones.
pub fn binary(package: &str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

    if let Some(folder) = env::var_os("FOREBAY_BINARIES") {
        return Path::new(&folder).join(package);
    }
    let test_binary = env::current_exe().expect("the test knows its own path");
    let profile_folder =
        test_binary.ancestors().nth(2).expect("tests run from target/PROFILE/deps");
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(package) {
        build(package, profile_folder);
        built.insert(package.to_owned());
    }
    profile_folder.join(package)
}

fn build(package: &str, profile_folder: &Path) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--bins", "--package", package]);
    if !profile_folder.ends_with("debug") {
        cargo.arg("--profile").args(profile_folder.file_name());
    }
    // Build scripts watch the variables that cargo set for this test, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    stdout_of(&mut cargo);
}
