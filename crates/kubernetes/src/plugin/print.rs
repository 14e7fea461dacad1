//! The output of `status`.

use std::io::{self, Write};

use crate::status::{PodStatus, Wiring};

const HEADINGS: [&str; 6] = ["NAMESPACE", "POD", "STATE", "REVISION", "CURRENT", "REASON"];
const GAP: usize = 3;

/// What a pod says must not move the terminal's cursor, or start a line of its own.
pub fn plain(text: &str) -> String {
    text.trim().replace(char::is_control, " ")
}

pub fn table(pods: &[PodStatus], out: &mut impl Write) -> io::Result<()> {
    if pods.is_empty() {
        return writeln!(out, "No pods in labelled namespaces.");
    }
    let mut rows = vec![HEADINGS.map(String::from)];
    for pod in pods {
        let revision = if pod.revision.is_empty() { "-" } else { &pod.revision };
        let current = if pod.current { "yes" } else { "no" };
        rows.push([&*pod.namespace, &pod.pod, pod.state.name(), revision, current, &pod.reason].map(plain));
    }
    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = (cell.chars().count() + GAP).clamp(*width, u8::MAX.into());
        }
    }
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

pub fn json(pods: &[PodStatus], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}", serde_json::to_string_pretty(pods)?)
}

pub fn faults(wiring: &Wiring, out: &mut impl Write) -> io::Result<()> {
    wiring.faults.iter().try_for_each(|fault| writeln!(out, "broken: {}", plain(&fault.message)))
}
