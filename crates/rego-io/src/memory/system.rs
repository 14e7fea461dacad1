//! What the kernel says of this process's memory.

use std::fs::{File, read_to_string};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// States the limit where the cgroup does not show it.
const LIMIT_VARIABLE: &str = "REGOGATE_MEMORY_LIMIT_BYTES";
/// cgroup v1 writes "no limit" as a number near 2^63.
const UNLIMITED: usize = usize::MAX / 4;

static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mounts = read_to_string("/proc/self/mountinfo").unwrap_or_default();
    cgroup_limit(&groups, &mounts).into_iter().chain(stated_limit().ok().flatten()).min()
});

/// Kept open, so that it can still be read when the process has run out of file descriptors.
static SIZES: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());

/// The environment states a limit that is not a number.
#[derive(Debug, thiserror::Error)]
#[error("{LIMIT_VARIABLE} must be a number of bytes above 0, and is {0:?}")]
pub struct LimitError(String);

/// The bytes that the process may use: the lowest limit of its cgroup, of those above it, and of
/// `REGOGATE_MEMORY_LIMIT_BYTES`. It is read once.
pub fn limit() -> Option<usize> {
    *LIMIT
}

/// A server calls it as it starts, so that a mistyped limit is not taken for none.
pub fn check_limit() -> Result<(), LimitError> {
    // Their files are opened now, while that cannot fail for lack of descriptors.
    LazyLock::force(&LIMIT);
    LazyLock::force(&SIZES);
    stated_limit().map(drop)
}

/// The bytes of the process that are in memory now, or 0 without `/proc`. It costs a system call.
pub fn resident() -> usize {
    resident_and_mapped().0
}

/// As [`resident`], but the program's own code counts for at most a sixteenth of the limit. The kernel drops those
/// pages before it kills, and under a very low limit they would leave no room for anything.
pub fn charged() -> usize {
    let (resident, mapped) = resident_and_mapped();
    resident.saturating_sub(mapped.saturating_sub(limit().unwrap_or(usize::MAX) / 16))
}

/// All that is resident, and the part of it that is mapped from files.
fn resident_and_mapped() -> (usize, usize) {
    let mut sizes = [b' '; 160];
    _ = SIZES.as_ref().map(|file| file.read_at(&mut sizes, 0));
    let sizes = str::from_utf8(&sizes).unwrap_or_default();
    let field = |index| sizes.split(' ').nth(index).and_then(|pages| pages.parse::<usize>().ok()).unwrap_or(0);
    let page = page_bytes();
    (field(1) * page, field(2) * page)
}

/// rustix finds it by reading the kernel's own vector, which crashes under valgrind.
#[allow(unsafe_code)]
fn page_bytes() -> usize {
    // SAFETY: sysconf has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(0)
}

fn stated_limit() -> Result<Option<usize>, LimitError> {
    let Some(text) = std::env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
    let text = text.to_string_lossy();
    text.trim().parse().ok().filter(|bytes| *bytes > 0).map(Some).ok_or_else(|| LimitError(text.into()))
}

/// `groups` and `mounts` are the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn cgroup_limit(groups: &str, mounts: &str) -> Option<usize> {
    let files = mounts.lines().filter_map(|mount| limit_files(groups, mount)).flatten();
    let limits = files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|bytes| *bytes < UNLIMITED).min()
}

/// The files in this mount that may hold a limit on the process, from its own cgroup upwards.
fn limit_files(groups: &str, mount: &str) -> Option<Vec<PathBuf>> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let (controller, file) = match filesystem.split(' ').collect::<Vec<_>>().as_slice() {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if options.split(',').any(|option| option == "memory") => {
            ("memory", "memory.limit_in_bytes")
        }
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(group)
    })?;
    let mut fields = place.split(' ').skip(3);
    let mounted_group = fields.next()?;
    let mount_point = Path::new(fields.next()?);
    let below = Path::new(group).strip_prefix(mounted_group).ok()?;
    Some(below.ancestors().map(|group| mount_point.join(group).join(file)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(groups: &str, mounted_group: &str, filesystem: &str, files: &[(&str, &str)]) -> Option<usize> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = folder.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("{text}\n")).unwrap();
        }
        let mount = format!("30 25 0:26 {mounted_group} {} rw shared:4 - {filesystem}", folder.path().display());
        cgroup_limit(groups, &format!("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mount}\n"))
    }

    #[test]
    fn the_lowest_limit_above_the_process_holds() {
        let v2 = "cgroup2 cgroup2 rw";
        let nested = [("pod/memory.max", "500"), ("pod/app/memory.max", "max"), ("other/memory.max", "1")];
        assert_eq!(limit_among("0::/pod/app\n", "/", v2, &nested), Some(500));
        assert_eq!(limit_among("0::/\n", "/", v2, &[("memory.max", "300")]), Some(300));
        assert_eq!(limit_among("0::/\n", "/", v2, &[("memory.max", "max")]), None);

        let v1 = "cgroup cgroup rw,memory";
        let groups = "5:cpu,cpuacct:/elsewhere\n4:memory:/pod/app\n0::/\n";
        assert_eq!(limit_among(groups, "/pod/app", v1, &[("memory.limit_in_bytes", "700")]), Some(700));
        assert_eq!(limit_among(groups, "/", v1, &[("pod/memory.limit_in_bytes", "9223372036854771712")]), None);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_running_process_is_resident() {
        assert!(resident() > 1 << 20);
    }
}
