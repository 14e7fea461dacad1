//! `regogate version`.

use std::env::consts::{ARCH, OS};
use std::io::Write;
use std::process::ExitCode;

/// Scripts read these lines of OPA's, so they have its names, and Go's for the processor.
pub fn execute() -> anyhow::Result<ExitCode> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let lines = [
        concat!("Version: ", env!("CARGO_PKG_VERSION")),
        &format!("Platform: {OS}/{architecture}"),
        "Rego Version: v1",
        "WebAssembly: unavailable",
    ];
    writeln!(std::io::stdout(), "{}", lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}
