//! `regogate completion`.

use std::io::Write;
use std::process::ExitCode;

use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub struct CompletionArgs {
    /// The shell that will read the script
    shell: Shell,
}

impl CompletionArgs {
    pub fn execute(self, mut program: Command) -> anyhow::Result<ExitCode> {
        // The generator panics if it cannot write, so it gets a buffer.
        let mut script = Vec::new();
        let name = program.get_name().to_owned();
        clap_complete::generate(self.shell, &mut program, name, &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
