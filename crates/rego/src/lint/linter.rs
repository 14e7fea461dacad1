//! Analyses each version of a policy's Rego once, however often its data changes.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::contract::Contract;
use super::data::DataReads;
use super::findings::{self, Finding};
use super::flow::Flow;
use crate::check::program::{MetadataCheck, Program};
use crate::diagnostics::error::LoadWarning;
use crate::diagnostics::source::{SourceFiles, Span};
use crate::policy::compile::{Policy, on_compiler_stack};
use crate::value::Value;
use crate::value::bytes::from_text;

/// Finds the mistakes of policies for one kind of caller. Its clones share what it has found.
///
/// The compiler can show it each program before planning. It builds the program of any other policy again.
#[derive(Clone)]
pub struct Linter {
    contract: Arc<Contract>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    decision: Option<Vec<Value>>,
    last: Option<Analysis>,
}

/// What the Rego shows by itself.
struct Analysis {
    digest: u64,
    findings: Vec<Finding>,
    data_reads: DataReads,
}

impl fmt::Debug for Linter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Linter").finish_non_exhaustive()
    }
}

fn digest(files: &SourceFiles) -> u64 {
    let mut hasher = DefaultHasher::new();
    files.texts().for_each(|text| text.hash(&mut hasher));
    hasher.finish()
}

impl Linter {
    /// `decision` is the path under `data` that the contract's caller asks for, if that is known. Other rules are held
    /// to the contract only if they read one of its [`Contract::signs`].
    pub fn new(contract: Contract, decision: Option<&[String]>) -> Self {
        let linter = Self { contract: Arc::new(contract), state: Arc::default() };
        linter.set_decision(decision);
        linter
    }

    /// Changes what [`Linter::new`] was given.
    pub fn set_decision(&self, decision: Option<&[String]>) {
        let decision = decision.map(|path| path.iter().map(|key| from_text(key)).collect());
        let mut state = self.state();
        if state.decision != decision {
            *state = State { decision, last: None };
        }
    }

    /// It changes with the Rego, and not with the data.
    pub fn digest_of(policy: &Policy) -> u64 {
        digest(&policy.linked.files)
    }

    /// In the order of the files. `may_be_supplied` says whether a path under `data` could get a value from elsewhere.
    pub fn warnings(&self, policy: &Policy, may_be_supplied: &dyn Fn(&[&str]) -> bool) -> Vec<LoadWarning> {
        let linked = &policy.linked;
        let digest = digest(&linked.files);
        if !self.has_analysed(digest) {
            _ = on_compiler_stack(&[], || {
                let program = Program::new(linked.host, &linked.files, None, &linked.data, MetadataCheck::IfUsed);
                self.inspect(&program.map_err(|errors| linked.files.refusal(errors))?, &linked.files);
                Ok(())
            });
        }
        let findings = match self.state().last.as_ref().filter(|last| last.digest == digest) {
            Some(last) => [last.findings.clone(), last.data_reads.unsupplied(policy, may_be_supplied)].concat(),
            None => vec![Finding::new(
                Span::default(),
                "a bug of ours kept the policy from being checked for mistakes".into(),
            )],
        };
        findings::locate(findings, &linked.files)
    }

    /// Takes a program that has not been planned. Call it on the compiler's stack.
    pub(crate) fn inspect(&self, program: &Program, files: &SourceFiles) {
        let digest = digest(files);
        if self.has_analysed(digest) {
            return;
        }
        let mut state = self.state();
        // A bug here must not keep a policy from loading.
        let found = catch_unwind(AssertUnwindSafe(|| Flow::run(program, &self.contract, state.decision.as_deref())));
        state.last = found.ok().map(|(findings, data_reads)| Analysis { digest, findings, data_reads });
    }

    fn has_analysed(&self, digest: u64) -> bool {
        self.state().last.as_ref().is_some_and(|last| last.digest == digest)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
