use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::*;

const PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for a change that should be held back to have slipped through.
const WHILE: Duration = Duration::from_millis(400);

fn root(path: &Path) -> Root {
    Root { endings: &[".rego"], ..Root::file(path) }
}

fn contents(generation: Generation) -> String {
    let texts = |files: Vec<File>| files.iter().map(|file| file.text().unwrap()).collect::<Vec<_>>().join("+");
    generation.into_iter().map(|root| root.map_or("error".into(), texts)).collect()
}

struct Followed {
    changes: Receiver<String>,
    _watching: Watching,
}

impl Followed {
    fn new(path: &Path, first: &str) -> Self {
        let mut watcher = Watcher::new(vec![root(path)]);
        assert_eq!(contents(watcher.read().unwrap()), first);
        let (sender, changes) = channel();
        Self { changes, _watching: watcher.follow(move |generation| _ = sender.send(contents(generation))).unwrap() }
    }

    #[track_caller]
    fn reaches(&self, wanted: &str) {
        while self.changes.recv_timeout(PATIENCE).unwrap() != wanted {}
    }
}

#[test]
fn follows_writes_renames_additions_and_deletions() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("policy");
    let at = |name: &str| folder.join(name);
    fs::create_dir(&folder).unwrap();
    fs::write(at("a.rego"), "1").unwrap();
    let followed = Followed::new(&folder, "1");

    fs::write(at("a.rego"), "2").unwrap();
    followed.reaches("2");
    fs::write(at("a.tmp"), "3").unwrap();
    fs::rename(at("a.tmp"), at("a.rego")).unwrap();
    followed.reaches("3");
    fs::create_dir(at("sub")).unwrap();
    fs::write(at("sub/b.rego"), "4").unwrap();
    followed.reaches("3+4");
    fs::remove_file(at("a.rego")).unwrap();
    followed.reaches("4");
    fs::remove_dir_all(&folder).unwrap();
    followed.reaches("error");
    fs::create_dir(&folder).unwrap();
    fs::write(at("a.rego"), "5").unwrap();
    followed.reaches("5");

    fs::write(at("notes.txt"), "not a policy").unwrap();
    assert!(followed.changes.recv_timeout(WHILE).is_err());
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_is_not_handed_over_while_its_writer_has_it_open() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.rego");
    fs::write(&path, "old").unwrap();
    let followed = Followed::new(&path, "old");

    let mut writer = fs::File::create(&path).unwrap();
    writer.write_all(b"half").unwrap();
    assert!(followed.changes.recv_timeout(WHILE).is_err());
    writer.write_all(b" and half").unwrap();
    drop(writer);
    assert_eq!(followed.changes.recv_timeout(PATIENCE).unwrap(), "half and half");
}

/// What is relied on when the file belongs to another user.
#[test]
#[cfg(target_os = "linux")]
fn events_alone_tell_that_a_write_is_unclosed() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().canonicalize().unwrap().join(name);
    let mut events = events::Events::new();
    events.listen(&survey::Survey::take(&[root(folder.path())]));
    let until = |name: &str, unclosed: bool| {
        let mut waits = 0..PATIENCE.as_millis() / 10;
        while events.inbox.is_unclosed(&at(name)) != unclosed {
            assert!(waits.next().is_some() && events.inbox.wait(Duration::from_millis(10)), "{name} {unclosed}");
        }
    };
    let mut writer = fs::File::create(at("a.tmp")).unwrap();
    writer.write_all(b"half").unwrap();
    until("a.tmp", true);
    fs::rename(at("a.tmp"), at("a.rego")).unwrap();
    until("a.rego", true);
    drop(writer);
    until("a.rego", false);
}

#[test]
fn a_mount_is_read_from_behind_its_data_link() {
    let mount = tempfile::tempdir().unwrap();
    let at = |name: &str| mount.path().join(name);
    // The instant after a swap: the new key has no link yet, and the removed key's link dangles.
    fs::create_dir(at("..2")).unwrap();
    fs::write(at("..2/added.rego"), "new").unwrap();
    symlink("..2", at("..data")).unwrap();
    symlink("..data/removed.rego", at("removed.rego")).unwrap();
    let files = read(&[root(mount.path())]).remove(0).unwrap();
    assert_eq!(files, [File { path: at("added.rego"), bytes: b"new".into() }]);
}

#[test]
fn a_link_loop_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    symlink(".", folder.path().join("again")).unwrap();
    assert_eq!(contents(read(&[root(folder.path())])), "error");
}
