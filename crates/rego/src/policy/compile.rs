//! A compiled policy, and the documents in it that can be evaluated.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;

use crate::builtins::host::Host;
use crate::check::program::{MetadataCheck, Program};
use crate::diagnostics::error::{ErrorCode, LoadErrors, LoadWarning, Place};
use crate::diagnostics::source::{CompileError, RegoVersion, Source, SourceFiles, Span};
use crate::ir::core;
use crate::ir::stored::{Unpacked, overlaps};
use crate::ir::table::RuleId;
use crate::ir::withheld::Withholdable;
use crate::lint::Linter;
use crate::lower::{is_selected_by_replaced, select_as_opa};
use crate::plan::reads::Reads;
use crate::plan::{self, DocumentPlan, Facts, InputReads};
use crate::syntax;
use crate::trace::{Probing, Trace, add_probes};
use crate::value::bytes::from_text;
use crate::value::{Data, Value};
use crate::vm::{Goal, Linked};

/// The front end recurses as deep as a policy nests, and must not depend on its caller's stack.
const COMPILER_STACK: usize = 64 << 20;

const CHANGED_NOT: &str = "`import future.keywords` changes the meaning of this `not`, which can now hold where it \
    used to fail. Import `future.keywords.not` to accept that, or import the other keywords by name for the old meaning";

/// How to compile a policy. The default is how servers do.
#[derive(Debug, Clone, Default)]
pub struct CompileOptions {
    /// Turns off the rule index, precomputed rules and input pruning. Answers are the same.
    pub unplanned: bool,
    /// A query to compile with the policy, for [`Policy::query`].
    pub query: Option<String>,
    /// The parts of the input that callers may replace by their markers.
    pub withholdable: Vec<&'static Withholdable>,
    /// The version of the query, and of each source that declares none.
    pub version: RegoVersion,
    /// Refuses a malformed `# METADATA` block only if the policy calls `rego.metadata.*`, as Gatekeeper does.
    pub ignore_unused_metadata: bool,
    /// The bytes that unpacked data and tables computed at load may take.
    pub memory: Option<usize>,
    /// Is shown the program before it is planned, which saves it building one of its own.
    pub linter: Option<Linter>,
}

/// Rego files and their data, compiled. Cheap to clone.
#[derive(Clone)]
pub struct Policy {
    pub(crate) linked: Arc<Linked>,
    planned: bool,
    /// How many bytes may be computed at load, and how many have been.
    pub(crate) memory: Option<usize>,
    pub(crate) precomputed: Arc<AtomicIsize>,
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").finish_non_exhaustive()
    }
}

fn keys(path: &[impl AsRef<str>]) -> Vec<Value> {
    path.iter().map(|key| from_text(key.as_ref())).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Planned,
    Unplanned,
    /// Unplanned, with each body's steps in the order written, and with probes.
    Traced(Probing),
}

/// A query is the last of the sources.
fn link(
    host: &'static Host,
    sources: &[Source],
    has_query: bool,
    (data, unpacked): (Data, Arc<Unpacked>),
    mode: Mode,
    metadata: MetadataCheck,
    options: &CompileOptions,
) -> Result<Arc<Linked>, LoadErrors> {
    let query_file = has_query.then(|| sources.len() as u32 - 1);
    let compile = || {
        let files = SourceFiles::new(sources.iter().cloned());
        let mut program =
            Program::new(host, &files, query_file, &data, metadata).map_err(|errors| files.refusal(errors))?;
        options.linter.iter().for_each(|linter| linter.inspect(&program, &files));
        let probing = if let Mode::Traced(probing) = mode { Some(probing) } else { None };
        if probing.is_none() {
            select(&mut program);
        }
        let trace = probing.map(|probing| Trace::new(add_probes(&files, &mut program, probing)).into());
        plan::require_input(&mut program, &options.withholdable);
        if probing.is_none() {
            hoist(&mut program);
        }
        let linked = Linked::new(host, files, program, data, unpacked, mode == Mode::Planned);
        let mut linked = linked.map_err(|(files, error)| files.refusal(vec![error]))?;
        linked.trace = trace;
        linked.withholdable = options.withholdable.clone();
        Ok(Arc::new(linked))
    };
    on_compiler_stack(sources, compile)
}

/// Whether a conflict or an effect would show that a body's steps ran in another order than OPA's.
fn order_shows(facts: &Facts, body: &core::Body) -> bool {
    let behaviour = facts.of(&body.steps);
    behaviour.fallible || behaviour.effect.is_some()
}

/// Gives each body the tests of OPA's index where those can be seen, and flattens each `and`.
fn select(program: &mut Program) {
    let facts = Facts::new(&program.tree, &program.definitions, &program.graph);
    let replaced = program.replaced_paths();
    for body in program.definitions.items_mut().flatten().flat_map(|definition| &mut definition.branches) {
        if order_shows(&facts, body) || is_selected_by_replaced(body, &replaced) {
            select_as_opa(body);
        }
        plan::inline_conditions(&mut body.steps);
    }
}

/// Moves the cheapest tests to the front of each body whose order cannot be seen.
fn hoist(program: &mut Program) {
    let facts = Facts::new(&program.tree, &program.definitions, &program.graph);
    let bodies = program.definitions.items_mut().flatten().flat_map(|definition| &mut definition.branches);
    bodies.filter(|body| !order_shows(&facts, body)).for_each(plan::hoist_guards);
}

/// The path under `data` of the file's package.
pub fn package_of(source: &Source) -> Result<Vec<String>, LoadErrors> {
    on_compiler_stack(std::slice::from_ref(source), || {
        let files = SourceFiles::new([source.clone()]);
        let text = files.texts().next().map_or("", |(_, text)| text);
        syntax::parse_package(0, text).map_err(|error| files.refusal(vec![error]))
    })
}

pub(crate) fn on_compiler_stack<T: Send>(
    sources: &[Source],
    compile: impl FnOnce() -> Result<T, LoadErrors> + Send,
) -> Result<T, LoadErrors> {
    let compiled = std::thread::scope(|scope| {
        let compiler = std::thread::Builder::new().name("compiler".into()).stack_size(COMPILER_STACK);
        compiler.spawn_scoped(scope, compile).ok()?.join().ok()
    });
    let failed = || vec![Span::default().error(ErrorCode::Unsupported, "the compiler failed")];
    compiled.unwrap_or_else(|| Err(SourceFiles::new(sources.iter().cloned()).refusal(failed())))
}

impl Policy {
    /// `data` is the base document: an object.
    pub fn compile(
        host: &'static Host,
        sources: &[Source],
        data: impl Into<Data>,
        options: &CompileOptions,
    ) -> Result<Self, LoadErrors> {
        let data = (data.into(), Arc::default());
        let query = options.query.clone().map(|text| Source::new("query", text));
        let mode = if options.unplanned { Mode::Unplanned } else { Mode::Planned };
        let has_query = query.is_some();
        let versioned = |source: Source| Source { version: source.version.or(Some(options.version)), ..source };
        let sources: Vec<Source> = sources.iter().cloned().chain(query).map(versioned).collect();
        let metadata = if options.ignore_unused_metadata { MetadataCheck::IfUsed } else { MetadataCheck::Always };
        let linked = link(host, &sources, has_query, data, mode, metadata, options)?;
        Ok(Self { linked, planned: mode == Mode::Planned, memory: options.memory, precomputed: Arc::default() })
    }

    /// What the policy's author should look at, in the order of the files.
    pub fn warnings(&self) -> Vec<LoadWarning> {
        let Linked { files, program, .. } = &*self.linked;
        let warning = |span: &Span| LoadWarning { message: CHANGED_NOT.into(), place: files.place(*span) };
        let mut warnings: Vec<_> = program.changed_negations.iter().map(warning).collect();
        warnings.dedup_by(|next, one| next.place.file == one.place.file && next.place.line == one.place.line);
        warnings
    }

    /// Plans the document at `path` under `data`, and computes what in it reads no input. What cannot be computed
    /// is left to the evaluations that reach it.
    pub fn entry(&self, path: &[impl AsRef<str>]) -> Entry {
        let (entry, _) = self.plan_entry(path);
        entry
    }

    /// As [`Policy::entry`], for a document that is to be served. It is refused if it needs a rule or data that is
    /// past the limits of loading, or if a conflict in a rule that reads no input keeps it from ever holding.
    pub fn prepare(&self, path: &[impl AsRef<str>]) -> Result<Entry, LoadErrors> {
        let (entry, refusals) = self.plan_entry(path);
        if refusals.is_empty() { Ok(entry) } else { Err(self.linked.files.refusal(refusals)) }
    }

    fn plan_entry(&self, path: &[impl AsRef<str>]) -> (Entry, Vec<CompileError>) {
        let entry = self.document(path);
        let roots = entry.roots();
        let refusals = self.precompute(&roots);
        if !self.planned {
            return (entry, refusals);
        }
        (Entry { reads: Arc::new(InputReads::new(&self.linked.program, &roots).tree()), ..entry }, refusals)
    }

    /// The document at `path` with nothing planned, for a path that is asked for once.
    pub fn document(&self, path: &[impl AsRef<str>]) -> Entry {
        self.goal(Goal::Document(keys(path)))
    }

    /// The query of [`CompileOptions::query`]. Its value is an array of `[values of its expressions, variables]`.
    pub fn query(&self) -> Option<Entry> {
        self.linked.query.map(|unit| self.goal(Goal::Unit(unit)))
    }

    /// The text of each of the query's expressions, and where it is.
    pub fn query_expressions(&self) -> Vec<(&str, Place)> {
        let files = &self.linked.files;
        self.linked.program.query_expressions.iter().map(|span| (files.text(*span), files.place(*span))).collect()
    }

    /// The paths at which rules other than tests read base data, each as far as its keys are constants.
    pub fn data_paths(&self) -> BTreeSet<Vec<Value>> {
        let program = &self.linked.program;
        let served = program.tree.rules.iter().filter(|(_, head)| !head.is_named("test_"));
        let reads = served.flat_map(|(rule, _)| program.data_reads(rule));
        reads.map(|path| path.into_iter().map_while(|key| key).collect()).collect()
    }

    pub(crate) fn goal(&self, goal: Goal) -> Entry {
        Entry { linked: self.linked.clone(), goal: Arc::new(goal), reads: Arc::new(Reads::All) }
    }
}

/// One document of a policy, ready to evaluate. Cheap to clone.
#[derive(Clone)]
pub struct Entry {
    pub(crate) linked: Arc<Linked>,
    pub(crate) goal: Arc<Goal>,
    reads: Arc<Reads>,
}

impl Entry {
    fn path(&self) -> &[Value] {
        match &*self.goal {
            Goal::Document(path) => path,
            _ => &[],
        }
    }

    /// The same document in a copy of the policy that has probes.
    pub(crate) fn traced(&self, probing: Probing) -> Result<Self, LoadErrors> {
        let Linked { host, files, query, data, unpacked, withholdable, .. } = &*self.linked;
        let linked = link(
            host,
            &files.sources(),
            query.is_some(),
            (data.clone(), unpacked.clone()),
            Mode::Traced(probing),
            MetadataCheck::IfUsed,
            &CompileOptions { withholdable: withholdable.clone(), ..CompileOptions::default() },
        )?;
        if probing == Probing::Progress {
            linked.share_tables(&self.linked);
        }
        let goal = match (&*self.goal, linked.query) {
            (Goal::Unit(_), Some(query)) => Arc::new(Goal::Unit(query)),
            _ => self.goal.clone(),
        };
        Ok(Self { linked, goal, reads: Arc::new(Reads::All) })
    }

    pub(crate) fn roots(&self) -> Vec<RuleId> {
        self.linked.program.tree.reachable(&self.path().iter().map(Some).collect::<Vec<_>>(), false)
    }

    /// Whether any rule or data could give this document a value.
    pub fn exists(&self) -> bool {
        self.has_rules() || self.linked.data.at(self.path()).is_some()
    }

    /// Whether any rule is at, above or under this document.
    pub fn has_rules(&self) -> bool {
        !self.roots().is_empty()
    }

    /// The parts of the input that an evaluation needs.
    pub fn reads(&self) -> &Reads {
        &self.reads
    }

    /// Whether the policy was compiled to stop at this part's marker. If not, the marker must not be given to it.
    pub fn may_withhold(&self, part: &Withholdable) -> bool {
        self.linked.withholdable.iter().any(|known| std::ptr::eq(*known, part))
    }

    /// As [`Entry::reads`], without what is only printed.
    pub fn reads_to_decide(&self) -> DecidingReads {
        let reads = InputReads::deciding(&self.linked.program, &self.roots());
        DecidingReads { tree: reads.tree(), named: reads.paths.into_keys().collect() }
    }

    /// What planning made of this document, for its author.
    pub fn plan(&self) -> DocumentPlan {
        plan::report(&self.linked.files, &self.linked.program, &self.roots())
    }

    /// Whether a rule under this document can read base data at or under `path`.
    pub fn reads_data(&self, path: &[&str]) -> bool {
        let path = keys(path);
        self.data_reads().iter().any(|read| overlaps(read.iter().map(Option::as_ref), &path))
    }

    /// The paths at which rules under this document read base data. A key that is computed is `None`.
    pub fn data_reads(&self) -> Vec<Vec<Option<Value>>> {
        let program = &self.linked.program;
        program.graph.closure(self.roots()).into_iter().flat_map(|rule| program.data_reads(rule)).collect()
    }
}

/// The parts of the input on which a decision can depend.
pub struct DecidingReads {
    tree: Reads,
    named: Vec<Vec<Value>>,
}

impl DecidingReads {
    /// Whether a rule can read anything at this path, also by reading the whole of an object above it.
    pub fn touches(&self, path: &[&str]) -> bool {
        self.tree.touches(path.iter().copied())
    }

    /// Whether a rule spells out this path.
    pub fn names(&self, path: &[&str]) -> bool {
        let path = keys(path);
        self.named.iter().any(|read| read.starts_with(&path))
    }
}
