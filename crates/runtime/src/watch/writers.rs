//! Asks the kernel whether any process has a file open for writing.

#![allow(unsafe_code)]

use std::path::Path;

/// `None` if the kernel will not say: it tells only a file's owner, or a process with `CAP_LEASE`.
#[cfg(target_os = "linux")]
pub fn is_open_for_writing(path: &Path) -> Option<bool> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    /// NFS, SMB2 and CIFS refuse a lease for other reasons too, with the same error.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xFE53_4D42, 0xFF53_4D42];

    let file = std::fs::File::open(path).ok()?;
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
        return None;
    }
    // SAFETY: both commands take an integer, and `file` keeps the descriptor open.
    let control = |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A read lease is granted only if there is no writer, and ends when `file` closes. A writer who comes in
    // that instant raises a signal, so it is changed from SIGIO, which kills, to one that is ignored.
    if !control(F_SETSIG, libc::SIGURG) {
        return None;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) {
        return Some(false);
    }
    (std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock).then_some(true)
}

#[cfg(not(target_os = "linux"))]
pub fn is_open_for_writing(_: &Path) -> Option<bool> {
    None
}
