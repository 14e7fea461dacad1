//! `regogate-webhook verify`: finds Suite files, runs them and reports.

mod run;
pub(super) mod suite;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use globset::GlobSet;
use regogate_runtime::watch::{self, WatchRoot};
use run::{CaseOutcome, Runner};
use suite::Suite;

use super::document::Document;

/// Runs the Suites in these files and folders, and writes a line for each case. False if any failed.
/// Call it outside a tokio runtime.
pub fn verify(paths: &[PathBuf], out: &mut impl Write) -> anyhow::Result<bool> {
    let runner = Runner::new()?;
    let mut passed = 0;
    let mut failed = 0;
    let mut report = |name: &str, outcome| match outcome {
        CaseOutcome::Passed => {
            passed += 1;
            writeln!(out, "ok    {name}")
        }
        CaseOutcome::Skipped => writeln!(out, "skip  {name}"),
        CaseOutcome::Failed(cause) => {
            failed += 1;
            writeln!(out, "FAIL  {name}\n      {}", cause.replace('\n', "\n      "))
        }
    };
    for path in paths {
        let documents = match suites_at(path) {
            Ok(documents) => documents,
            Err(error) => {
                report(&path.display().to_string(), error.into())?;
                continue;
            }
        };
        for document in documents {
            match Suite::read(&document) {
                Ok(suite) => {
                    for (name, outcome) in runner.run(&suite) {
                        report(&format!("{}: {name}", document.file), outcome)?;
                    }
                }
                Err(error) => report(&document.file, error.into())?,
            }
        }
    }
    writeln!(out, "{passed} passed, {failed} failed")?;
    Ok(failed == 0)
}

/// A folder is searched to any depth, with or without the `/...` that `gator` wants for that.
fn suites_at(path: &Path) -> anyhow::Result<Vec<Document>> {
    let path = if path.ends_with("...") { path.with_file_name(".") } else { path.into() };
    let root = WatchRoot { path, endings: &[".yaml", ".yml"], ignore: GlobSet::empty() };
    let mut suites = Vec::new();
    for files in watch::read(&[root]) {
        // Other YAML in a folder need not parse: it may be a Helm template.
        for file in files?.iter().filter(|file| String::from_utf8_lossy(&file.bytes).contains(suite::GROUP)) {
            suites.extend(Document::all_in(file)?.into_iter().filter(|document| document.group() == suite::GROUP));
        }
    }
    ensure!(!suites.is_empty(), "no Suite ({}/v1alpha1) was found", suite::GROUP);
    Ok(suites)
}
