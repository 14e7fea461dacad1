//! A namespace's mode, and what it makes of a team's dry run.

use anyhow::bail;
use regogate_runtime::watch::LoadedFile;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Enforce = 0,
    Audit = 1,
    Locked = 2,
}

/// Whose denials block a request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Enforcement {
    Enforcing,
    /// Only the baseline's.
    DryRun,
    /// Nobody's.
    Audit,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Enforce, Self::Audit, Self::Locked];

    pub fn from_number(number: u8) -> Self {
        Self::ALL.get(usize::from(number)).copied().unwrap_or(Self::Locked)
    }

    pub fn parse(file: &LoadedFile) -> anyhow::Result<Self> {
        let text = file.text()?.trim();
        match Self::ALL.into_iter().find(|mode| text.eq_ignore_ascii_case(mode.name())) {
            Some(mode) => Ok(mode),
            None => bail!("{} must hold one word: audit, enforce or locked", file.path.display()),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
            Self::Locked => "locked",
        }
    }

    pub fn enforcement(self, asks_for_dry_run: bool) -> Enforcement {
        match self {
            Self::Audit => Enforcement::Audit,
            Self::Enforce if asks_for_dry_run => Enforcement::DryRun,
            Self::Enforce | Self::Locked => Enforcement::Enforcing,
        }
    }
}

impl Enforcement {
    /// Whether the denials of the team's own policy are let through.
    pub fn is_dry_run(self) -> bool {
        self != Self::Enforcing
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Enforcing => "enforcing",
            Self::DryRun => "dry-run",
            Self::Audit => "audit",
        }
    }
}
