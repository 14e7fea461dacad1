//! The process's own metrics, under the names that Prometheus's clients give them.

use std::time::SystemTime;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use super::{Metrics, dropped_lines};

impl Metrics {
    /// Metrics that start with the version, memory, CPU and lost log lines of this process.
    pub fn of_process() -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let mut metrics = Self::default();
        metrics.on_scrape(move |scrape| {
            let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
            scrape.gauges("regogate_build_info", "The running version.", [(version, 1)])?;
            let help = "Log lines lost because standard error was not read fast enough.";
            scrape.counter("regogate_log_lines_dropped_total", help, dropped_lines())?;
            scrape.gauge("process_start_time_seconds", "When the process started, since the Unix epoch.", started)?;
            if let Some(limit) = getrlimit(Resource::Nofile).current {
                scrape.gauge("process_max_fds", "The limit on open file descriptors.", limit as f64)?;
            }
            if let Ok(open) = std::fs::read_dir("/proc/self/fd") {
                scrape.gauge("process_open_fds", "Open file descriptors.", open.count() as u64)?;
            }
            let Some([user, system, threads, mapped, pages]) = stat([14, 15, 20, 23, 24]) else { return Ok(()) };
            let seconds = (user + system) as f64 / clock_ticks_per_second() as f64;
            scrape.counter("process_cpu_seconds_total", "User and system CPU time.", seconds)?;
            scrape.gauge("process_threads", "Threads of the process.", threads)?;
            scrape.gauge("process_virtual_memory_bytes", "Virtual memory.", mapped)?;
            scrape.gauge("process_resident_memory_bytes", "Resident memory.", pages * page_size() as u64)
        });
        metrics
    }
}

/// Fields of `/proc/self/stat`, numbered as in proc(5).
fn stat<const N: usize>(numbers: [usize; N]) -> Option<[u64; N]> {
    let line = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The second field is the program's name, which may hold spaces.
    let from_third: Vec<&str> = line.rsplit_once(')')?.1.split_whitespace().collect();
    let values: Option<Vec<u64>> = numbers.iter().map(|number| from_third.get(number - 3)?.parse().ok()).collect();
    values?.try_into().ok()
}
