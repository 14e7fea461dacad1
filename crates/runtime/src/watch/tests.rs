use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::watcher::{Watcher, Watching};
use super::*;

const TIMEOUT: Duration = Duration::from_secs(20);
/// Long enough for a change that should be held back to have slipped through.
const WHILE: Duration = Duration::from_millis(400);

fn root(path: &Path) -> WatchRoot {
    WatchRoot { endings: &[".rego"], ..WatchRoot::file(path) }
}

fn contents(generation: Generation) -> String {
    let texts = |files: Vec<LoadedFile>| files.iter().map(|file| file.text().unwrap()).collect::<Vec<_>>().join("+");
    generation.into_iter().map(|root| root.map_or("error".into(), texts)).collect()
}

struct Followed {
    changes: Receiver<String>,
    _watching: Watching,
}

impl Followed {
    fn new(path: &Path, first: &str) -> Self {
        Self::by(Watcher::new(vec![root(path)]), first)
    }

    fn by(mut watcher: Watcher, first: &str) -> Self {
        assert_eq!(contents(watcher.read().unwrap()), first);
        let (sender, changes) = channel();
        let changed = move |generation| {
            let text = contents(generation);
            let outcome = if text == "too large" { Outcome::Refused } else { Outcome::Taken };
            _ = sender.send(text);
            outcome
        };
        Self { changes, _watching: watcher.follow(changed).unwrap() }
    }

    #[track_caller]
    fn reaches(&self, wanted: &str) {
        while self.changes.recv_timeout(TIMEOUT).unwrap() != wanted {}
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
    // The silence was not that of a watch that had died.
    fs::write(at("a.rego"), "6").unwrap();
    followed.reaches("6");
}

#[test]
fn a_swapped_mount_is_noticed_without_the_poll() {
    for watched in ["", "a.rego"] {
        let mount = tempfile::tempdir().unwrap();
        let at = |name: &str| mount.path().join(name);
        let swap = |generation: &str| {
            let folder = format!("..{generation}");
            fs::create_dir(at(&folder)).unwrap();
            fs::write(at(&folder).join("a.rego"), generation).unwrap();
            symlink(folder, at("..data_tmp")).unwrap();
            fs::rename(at("..data_tmp"), at("..data")).unwrap();
        };
        swap("0");
        symlink("..data/a.rego", at("a.rego")).unwrap();
        let mut watcher = Watcher::new(vec![root(&at(watched))]);
        watcher.poll = Duration::from_secs(3600);
        let followed = Followed::by(watcher, "0");
        for generation in ["1", "2", "3"] {
            swap(generation);
            followed.reaches(generation);
        }
    }
}

#[test]
fn a_version_that_does_not_load_leaves_the_last_good_one_or_the_fallback() {
    let keep: fn() -> Option<u8> = || None;
    for (fallback, expected) in [(keep, 1), (|| Some(0), 0)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("number");
        let write = |text: &str| {
            fs::write(folder.path().join("next"), text).unwrap();
            fs::rename(folder.path().join("next"), &path).unwrap();
        };
        write("1");
        let (sender, failures) = channel();
        let (reloaded, reloads) = channel();
        let on_reload = move |_: &u8, _| _ = reloaded.send(());
        let load = |generation| anyhow::Ok(contents(generation).parse::<u8>()?);
        let on_error = move |_| _ = sender.send(());
        let watched = Watched::start(vec![WatchRoot::file(&path)], load, on_reload, fallback, on_error).unwrap();

        write("not a number");
        failures.recv_timeout(TIMEOUT).unwrap();
        assert_eq!(**watched.get(), expected);
        write("2");
        reloads.recv_timeout(TIMEOUT).unwrap();
        assert_eq!(**watched.get(), 2);
    }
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
    assert_eq!(followed.changes.recv_timeout(TIMEOUT).unwrap(), "half and half");
}

/// What is relied on when the file belongs to another user.
#[test]
#[cfg(target_os = "linux")]
fn events_alone_tell_that_a_write_is_unclosed() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().canonicalize().unwrap().join(name);
    let mut events = events::FileEvents::new();
    events.listen(&survey::Survey::take(&[root(folder.path())]));
    let until = |name: &str, unclosed: bool| {
        let mut waits = 0..TIMEOUT.as_millis() / 10;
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
    assert_eq!(files, [LoadedFile { path: at("added.rego"), bytes: b"new".into() }]);
}

#[test]
fn a_link_loop_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    symlink(".", folder.path().join("again")).unwrap();
    assert_eq!(contents(read(&[root(folder.path())])), "error");
}

#[test]
fn refused_files_are_read_again_once_memory_has_been_freed() {
    static IS_SHORT: AtomicBool = AtomicBool::new(true);
    let folder = tempfile::tempdir().unwrap();
    let mut watcher = Watcher::new(vec![root(folder.path())]);
    watcher.poll = Duration::from_millis(10);
    watcher.memory_in_use = || if IS_SHORT.load(Ordering::Relaxed) { 0.9 } else { 0.3 };
    let followed = Followed::by(watcher, "");
    fs::write(folder.path().join("next"), "too large").unwrap();
    fs::rename(folder.path().join("next"), folder.path().join("a.rego")).unwrap();
    followed.reaches("too large");
    assert!(followed.changes.recv_timeout(WHILE).is_err());

    IS_SHORT.store(false, Ordering::Relaxed);
    followed.reaches("too large");
    assert!(followed.changes.recv_timeout(WHILE).is_err());
}
