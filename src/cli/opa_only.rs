//! OPA's commands and flags that regogate lacks, so that one of them is not taken for a typing error.

use clap::error::{ContextKind, ErrorKind};

const COMMANDS: &[&str] = &["bench", "build", "capabilities", "deps", "exec", "fmt", "inspect", "parse", "sign"];

/// For each command that both have, the flags of OPA's that the parser may not know.
const FLAGS: &[(&str, &str)] = &[
    ("check", "--capabilities --rego-v1 --schema -s --v0-v1"),
    (
        "eval",
        "--capabilities --count --coverage --coverage-runs --disable-early-exit --disable-inlining --entrypoint -e \
         --import --instrument --metrics --nondeterminstic-builtins --optimize -O --optimize-store-for-read-speed \
         --package --partial -p --pretty-limit --profile --profile-limit --profile-sort --schema -s --shallow-inlining \
         --strict -S --target -t --unknowns -u --var-values",
    ),
    (
        "test",
        "--bench --benchmem --capabilities --count --coverage-runs --explain --schema -s --sort --strict-builtin-errors \
         --target -t --var-values --watch -w",
    ),
    ("version", "--check -c"),
];

/// What to say instead of the parser's error, if that is about something of OPA's.
pub fn explain(error: &clap::Error, command: &str) -> Option<String> {
    match error.kind() {
        ErrorKind::InvalidSubcommand => match error.get(ContextKind::InvalidSubcommand)?.to_string().as_str() {
            name if COMMANDS.contains(&name) => Some(format!(
                "`{name}` is OPA's command, and regogate does not have it: use `opa {name}` on the same files"
            )),
            _ => None,
        },
        ErrorKind::UnknownArgument => {
            let given = error.get(ContextKind::InvalidArg)?.to_string();
            let (_, flags) = FLAGS.iter().find(|(name, _)| *name == command)?;
            let flag = flags.split(' ').find(|flag| given.split('=').next() == Some(flag))?;
            Some(format!("{flag} is a flag of OPA's that regogate does not have: leave it out, or use `opa {command}`"))
        }
        _ => None,
    }
}
