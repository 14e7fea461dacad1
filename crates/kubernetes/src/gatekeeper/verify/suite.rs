//! The `Suite` file of `gator verify`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::gatekeeper::document::{Document, or_empty};

pub const GROUP: &str = "test.gatekeeper.sh";

#[derive(Deserialize)]
pub struct Suite {
    /// What its paths are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
    pub tests: Vec<Test>,
    #[serde(default)]
    pub skip: bool,
}

#[derive(Deserialize)]
pub struct Test {
    #[serde(default, deserialize_with = "any_scalar")]
    pub name: String,
    pub template: PathBuf,
    pub constraint: PathBuf,
    pub expansion: Option<PathBuf>,
    #[serde(default, deserialize_with = "or_empty")]
    pub cases: Vec<Case>,
    /// The Constraint is expected not to fit the template's schema.
    #[serde(default)]
    pub invalid: bool,
    #[serde(default)]
    pub skip: bool,
}

#[derive(Deserialize)]
pub struct Case {
    #[serde(default, deserialize_with = "any_scalar")]
    pub name: String,
    pub object: PathBuf,
    #[serde(default, deserialize_with = "or_empty")]
    pub inventory: Vec<PathBuf>,
    #[serde(default, deserialize_with = "or_empty")]
    pub assertions: Vec<Assertion>,
    #[serde(default)]
    pub skip: bool,
}

/// A misspelt key would leave a weaker assertion that passes, so unknown ones are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    #[serde(default, deserialize_with = "or_empty")]
    violations: Count,
    /// A pattern. Only the violations that hold it are counted.
    #[serde(default, deserialize_with = "any_scalar")]
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
enum Count {
    #[default]
    AtLeastOne,
    Exactly(u64),
}

impl TryFrom<Value> for Count {
    type Error = &'static str;

    /// Unquoted, `yes` and `no` have been read as booleans.
    fn try_from(written: Value) -> Result<Self, Self::Error> {
        match (written.as_bool(), written.as_str()) {
            (Some(true), _) | (_, Some("yes")) => Ok(Self::AtLeastOne),
            (Some(false), _) | (_, Some("no")) => Ok(Self::Exactly(0)),
            _ => written.as_u64().map(Self::Exactly).ok_or("write yes, no or a whole number"),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeastOne => write!(f, "at least 1"),
            Self::Exactly(0) => write!(f, "none"),
            Self::Exactly(count) => write!(f, "exactly {count}"),
        }
    }
}

fn any_scalar<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(from)? {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    })
}

impl Suite {
    pub fn read(document: &Document) -> anyhow::Result<Self> {
        let suite: Self = document.read().with_context(|| document.to_string())?;
        Ok(Self { folder: Path::new(&document.file).parent().map(Into::into).unwrap_or_default(), ..suite })
    }

    /// The objects and inventories of its cases.
    pub fn case_files(&self) -> Vec<PathBuf> {
        let cases = self.tests.iter().flat_map(|test| &test.cases);
        cases.flat_map(|case| case.inventory.iter().chain([&case.object])).map(|path| self.folder.join(path)).collect()
    }
}

impl Assertion {
    pub fn check(&self, messages: &[&str]) -> anyhow::Result<()> {
        let pattern = Regex::new(&self.message).context("an assertion's `message` is not a regular expression")?;
        let found = messages.iter().filter(|message| pattern.is_match(message)).count() as u64;
        let holds = match self.violations {
            Count::AtLeastOne => found > 0,
            Count::Exactly(count) => found == count,
        };
        let matching = if self.message.is_empty() { String::new() } else { format!(" matching {:?}", self.message) };
        ensure!(holds, "got {found} violations{matching} but want {}; the messages are {messages:?}", self.violations);
        Ok(())
    }
}
