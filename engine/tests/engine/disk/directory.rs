//! What only a real directory has: a lock, permissions and links.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use forebay_engine::simulation::{self, Access, Backend, Caching, Mode};

use super::{create, open_real, read};

fn refusal(path: &Path, access: Access) -> std::io::Error {
    simulation::open(path, Backend::Threads, access).err().unwrap()
}

#[test]
fn a_writer_excludes_everyone_and_readers_exclude_writers() {
    let dir = tempfile::tempdir().unwrap();
    let writer = open_real(dir.path(), Backend::Auto);
    for access in [Access::ReadWrite, Access::ReadOnly] {
        let error = refusal(dir.path(), access);
        assert_eq!(error.kind(), ErrorKind::ResourceBusy);
        assert!(error.to_string().contains(dir.path().to_str().unwrap()));
    }
    drop(writer);
    let _readers =
        [(); 2].map(|()| simulation::open(dir.path(), Backend::Auto, Access::ReadOnly).unwrap());
    let error = refusal(dir.path(), Access::ReadWrite);
    assert_eq!(error.kind(), ErrorKind::ResourceBusy);
}

#[test]
fn new_directories_and_files_are_private() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("nested/store");
    create(&*open_real(&path, Backend::Auto), "a", b"secret");
    for (name, mode) in [("..", 0o700), (".", 0o700), ("LOCK", 0o600), ("a", 0o600)] {
        let permissions = fs::metadata(path.join(name)).unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, mode, "{name}");
    }
}

#[test]
fn a_reader_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let missing = refusal(&dir.path().join("missing"), Access::ReadOnly);
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    fs::write(dir.path().join("a"), "copy").unwrap();
    let disk = simulation::open(dir.path(), Backend::Auto, Access::ReadOnly).unwrap();
    assert_eq!(read(&*disk.open("a", Mode::Read).unwrap(), 0, 9), b"copy");
    let changes = [
        disk.open("a", Mode::Write(Caching::Buffered)).map(drop),
        disk.open("b", Mode::Create(Caching::Direct)).map(drop),
        disk.rename("a", "b"),
        disk.remove("a"),
        disk.sync_directory(),
    ];
    for outcome in changes {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_hard_link_is_noticed() {
    let dir = tempfile::tempdir().unwrap();
    let file = create(&*open_real(dir.path(), Backend::Auto), "a", b"x");
    assert!(!file.is_linked().unwrap());
    fs::hard_link(dir.path().join("a"), dir.path().join("b")).unwrap();
    assert!(file.is_linked().unwrap());
}

#[test]
fn backends_parse_by_their_names() {
    for backend in [Backend::Auto, Backend::IoUring, Backend::Threads] {
        assert_eq!(backend.to_string().to_uppercase().parse(), Ok(backend));
    }
    assert!("aio".parse::<Backend>().unwrap_err().contains("io_uring"));
}
