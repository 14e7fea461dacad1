//! The policy author's commands. They load and evaluate as the server does.

mod check;
mod eval;
mod test;

use std::sync::Arc;
use std::time::Duration;

pub use check::Check;
use clap::{Args, ValueEnum};
pub use eval::Eval;
use regogate_rego::{CompileOptions, Environment, EvalLimits, Place, Policy};
use regogate_runtime::policy::{self, Paths};
use serde_json::json;
pub use test::Test;

#[derive(Args)]
struct Loading {
    /// Leave out files and folders whose name matches
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Accepted for OPA's sake: each file's syntax tells its version
    #[arg(long, hide = true)]
    v0_compatible: bool,
    #[arg(long, hide = true)]
    v1_compatible: bool,
}

impl Loading {
    fn compile(&self, paths: &[String], bundles: &[String], options: &CompileOptions) -> Result<Policy, policy::Error> {
        Paths { paths: paths.to_vec(), ignore: self.ignore.clone() }.read_with_bundles(bundles)?.compile(options)
    }
}

/// What `check` and `test` load.
#[derive(Args)]
struct Arguments {
    /// Policy and data files, or folders of them
    #[arg(required = true)]
    paths: Vec<String>,
    /// Load each path as a bundle: a folder or a .tar.gz file
    #[arg(long, short)]
    bundle: bool,
    /// Accepted for OPA's sake, and changes nothing
    #[arg(long, short, hide = true, allow_negative_numbers = true)]
    max_errors: Option<i64>,
    #[command(flatten)]
    loading: Loading,
}

impl Arguments {
    fn compile(&self) -> Result<Policy, policy::Error> {
        let (paths, bundles) = self.paths.split_at(if self.bundle { 0 } else { self.paths.len() });
        self.loading.compile(paths, bundles, &CompileOptions::default())
    }
}

/// How `check` and `test` report.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Pretty,
    Json,
}

fn location(place: &Place) -> serde_json::Value {
    json!({"file": place.file, "row": place.line, "col": place.column})
}

/// Says why a policy did not load: on standard output in OPA's JSON, or on standard error for a person.
fn report_refusal(error: &policy::Error, as_json: bool) -> anyhow::Result<()> {
    if !as_json {
        match error {
            policy::Error::Compile(errors) => eprintln!("{}", errors.render()),
            other => eprintln!("error: {other}"),
        }
        return Ok(());
    }
    let errors = match error {
        policy::Error::Compile(errors) => {
            let each = errors.0.iter();
            each.map(|one| json!({"message": one.message, "code": one.code.as_str(), "location": location(&one.place)}))
                .collect()
        }
        other => vec![json!({"message": other.to_string()})],
    };
    print_json(&json!({"errors": errors}))
}

fn print_json(document: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(document)?)
}

/// Unlike `println!`, a closed pipe is an error and no panic.
fn print(text: &str) -> anyhow::Result<()> {
    use std::io::Write;
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Runs `work` where a policy can reach the network, read the environment and print.
fn online<T>(time: Duration, work: impl FnOnce(&Arc<Environment>) -> T) -> anyhow::Result<T> {
    let network = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _entered = network.enter();
    let trusted = regogate_rego_io::trusted_environment(None, Arc::new(|_: &Place, line: &str| eprintln!("{line}")));
    Ok(work(&Arc::new(Environment { limits: EvalLimits { time, memory: 1 << 30 }, ..trusted })))
}

fn duration(text: &str) -> Result<Duration, String> {
    let signed: jiff::SignedDuration = text.parse().map_err(|_| "expected a duration such as 30s or 500ms")?;
    // A year stands for no limit, and leaves room to add it to the clock.
    let forever = Duration::from_secs(365 * 24 * 3600);
    Ok(Some(signed.unsigned_abs().min(forever)).filter(|limit| !limit.is_zero()).unwrap_or(forever))
}
