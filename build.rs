//! Has the linker put the functions that a sidecar runs side by side.

use std::collections::BTreeSet;
use std::env;
use std::error::Error;
use std::path::PathBuf;

const LINK_ORDER: &str = "src/bin/regogate.order";

/// Linux maps code 64 KiB at a time. A sidecar runs a quarter of its functions, and if they lie scattered among the
/// others, most of the program becomes resident.
fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={LINK_ORDER}");
    let is_linux_release = env::var("CARGO_CFG_TARGET_OS")? == "linux" && env::var("PROFILE")? == "release";
    // The default linkers take this kind of script. gold and mold do not.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let chooses_linker = flags.contains("-fuse-ld") || flags.contains("--ld-path");
    if !is_linux_release || chooses_linker {
        return Ok(());
    }
    let order = std::fs::read_to_string(LINK_ORDER)?;
    let mut script = String::from("SECTIONS {\n  .text.sidecar : {\n");
    // The hashes tell a generic function's copies apart, but change with the compiler or a dependency. The names then
    // match without them, and bring along the copies that are not run.
    for pattern in [str::to_owned, without_hash] {
        for paragraph in order.split("\n\n") {
            let names: BTreeSet<_> = paragraph.lines().filter(|line| !line.starts_with('#')).map(pattern).collect();
            let sections: Vec<_> = names.iter().map(|name| format!(".text.{name} .text.unlikely.{name}")).collect();
            if !sections.is_empty() {
                script += &format!("    *({})\n", sections.join(" "));
            }
        }
    }
    script += "  }\n} INSERT BEFORE .text;\n";
    let path = PathBuf::from(env::var("OUT_DIR")?).join("order.ld");
    std::fs::write(&path, script)?;
    println!("cargo::rustc-link-arg-bin=regogate=-T{}", path.display());
    Ok(())
}

/// A pattern for the name with any hash.
fn without_hash(name: &str) -> String {
    const HASH: &str = "0123456789abcdefE";
    let start = name.len().checked_sub(HASH.len()).and_then(|end| name.get(..end));
    start.filter(|start| start.ends_with("17h")).map_or_else(|| name.to_owned(), |start| format!("{start}*"))
}
