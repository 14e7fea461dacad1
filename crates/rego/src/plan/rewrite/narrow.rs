//! Loops that an index can narrow.
//!
//! ```rego
//! some user in data.users
//! lower(user.name) == input.user
//! ```
//!
//! `lower(user.name)` is the key, and `input.user` the probe. The index only leaves out items that cannot pass. The
//! loop's own steps, the comparison among them, still run on the rest, in the same order.
//!
//! Leaving an item out must not hide a conflict in a step before the comparison. So such a step runs as part of the
//! key or of the probe, and if it fails there, the item or the whole collection stays in.

use foldhash::{HashMap, HashSet};

use super::closed::Closed;
use super::{Frame, Rewriter, Runs, reads};
use crate::builtins::{PatternKind, signatures};
use crate::ir::core::{self, Block, Body, Callee, Items, Op, Operand, Origin, Step};
use crate::ir::stored::stored_at;
use crate::ir::table::{Local, LoopIndexId};
use crate::plan::operations::{
    ConstantCollection, LoopIndexPlan, LoopPlan, LoopSource, LoopTest, MIN_INDEXED, Matching,
};
use crate::value::{self, Value};

/// How many of a loop's steps are searched, and how many comparisons are taken from them.
const MAX_STEPS: usize = 64;
const MAX_TESTS: usize = 4;
/// From a small item these make any number of keys.
const RANGES: [&str; 3] = ["net.cidr_expand", "numbers.range", "numbers.range_step"];

/// What a value in a loop follows from.
#[derive(Clone, Copy, Default)]
struct Sources {
    item: bool,
    /// A parameter, or a loop around this one.
    outer: bool,
    /// The input or the clock.
    request: bool,
}

impl Sources {
    fn and(self, other: Self) -> Self {
        Self { item: self.item || other.item, outer: self.outer || other.outer, request: self.request || other.request }
    }
}

/// A comparison that the loop's items must pass.
struct Comparison {
    key: Operand,
    probe: Operand,
    matching: Matching,
    is_spread: bool,
}

/// The steps that work out the two sides of a comparison.
struct Sides {
    comparison: Comparison,
    key_steps: Block,
    probe_steps: Block,
    is_key_constant: bool,
    is_probe_outer: bool,
}

/// A loop, and what is known at its start.
struct Site<'s> {
    each: &'s Step,
    items: &'s Items,
    /// The collection or, of a walk, its root.
    of: &'s Operand,
    /// Of a walk: the call.
    walk: Option<&'s Step>,
    after: &'s [Step],
    closed: &'s Closed,
    repeats: bool,
}

impl Rewriter<'_> {
    pub(super) fn narrow_loops(&mut self, body: &mut Body) {
        let reads = reads(body);
        let repeats = !body.params.is_empty();
        let mut frame = Frame { locals: &mut body.locals, span: body.span };
        self.narrow_in_block(&mut frame, &mut body.steps, &mut Closed::default(), &reads, repeats);
    }

    fn narrow_in_block(
        &mut self,
        frame: &mut Frame,
        steps: &mut Block,
        closed: &mut Closed,
        reads: &HashMap<Local, usize>,
        mut repeats: bool,
    ) {
        // The steps are looked ahead at as they were written, so that a helper made of them is plain.
        let mut written = std::mem::take(steps);
        let mut position = 0;
        while position < written.len() {
            self.loop_for_membership(frame, &mut written, position, closed, reads);
            let Some(rest @ [step, ..]) = written.get(position..) else { break };
            let site = self.site(rest, closed, repeats);
            let narrowed = site.as_ref().and_then(|site| self.narrowed(frame, site, reads));
            let length = if site.is_some_and(|site| site.walk.is_some()) { 2 } else { 1 };
            let own = rest.get(..length).unwrap_or_default();
            match narrowed {
                Some(batched) => steps.extend(batched),
                None if core::loops(own) && step.op.inner().is_none() => steps.extend(own.iter().cloned()),
                None => {
                    let mut copy = step.clone();
                    match &mut copy.op {
                        Op::With { steps, .. } => {
                            self.narrow_in_block(frame, steps, &mut Closed::default(), reads, false)
                        }
                        Op::Every(_, steps) => self.narrow_in_block(frame, steps, closed, reads, true),
                        other => {
                            if let Some(steps) = other.inner_mut() {
                                self.narrow_in_block(frame, steps, closed, reads, repeats);
                            }
                        }
                    }
                    closed.note(self, step);
                    steps.push(copy);
                }
            }
            repeats |= core::loops(own);
            position += length;
        }
    }

    /// Makes a loop of `x in data.names`, so that it gets an index and the names can stay packed.
    fn loop_for_membership(
        &mut self,
        frame: &mut Frame,
        steps: &mut Block,
        position: usize,
        closed: &Closed,
        reads: &HashMap<Local, usize>,
    ) {
        let Some([call, Step { op: Op::NotFalse(tested), .. }, ..]) = steps.get(position..) else { return };
        let Some((result, "internal.member_2", [wanted, collection])) = self.builtin_call(&call.op) else { return };
        let is_only_tested = *tested == Operand::Local(result) && reads.get(&result) == Some(&1);
        if is_only_tested && closed.stored_path(collection).is_some_and(|path| self.stored_len(&path) >= MIN_INDEXED) {
            let items = Items { of: collection.clone(), key: frame.local(), value: frame.local() };
            let equal = Op::Equal(Operand::Local(items.value), wanted.clone());
            let search = call.with(Op::Exists(vec![call.with(Op::Each(items)), call.with(equal)]));
            steps.splice(position..position + 2, [search]);
        }
    }

    fn stored_len(&self, path: &[Value]) -> usize {
        stored_at(self.data, path).map_or(0, |node| node.len())
    }

    fn site<'s>(&self, steps: &'s [Step], closed: &'s Closed, repeats: bool) -> Option<Site<'s>> {
        match (steps, self.walk_at(steps)) {
            ([call, each, after @ ..], Some((of, items))) => {
                Some(Site { each, items, of, walk: Some(call), after, closed, repeats })
            }
            ([each @ Step { op: Op::Each(items), .. }, after @ ..], _) => {
                Some(Site { each, items, of: &items.of, walk: None, after, closed, repeats })
            }
            _ => None,
        }
    }

    fn narrowed(&mut self, frame: &mut Frame, site: &Site, reads: &HashMap<Local, usize>) -> Option<Block> {
        let stored = site.closed.stored_path(site.of);
        let known_len = match (site.of, &stored) {
            (Operand::Const(collection), _) => Some(value::items(collection).count()),
            (_, path) => path.as_ref().map(|path| self.stored_len(path)),
        };
        let is_fixed = site.of.local().is_none_or(|local| site.closed.is_constant(local));
        if known_len.is_some_and(|len| len < MIN_INDEXED) || !(is_fixed || site.repeats) {
            return None;
        }
        let mut found = self.comparisons(site);
        let is_constant = is_fixed && found.iter().any(|sides| sides.is_key_constant);
        found.retain(|sides| if is_constant { sides.is_key_constant } else { site.repeats && sides.is_probe_outer });
        found.truncate(MAX_TESTS);
        if found.is_empty() {
            return None;
        }
        let constant = is_constant.then(|| match stored {
            Some(path) => ConstantCollection::Stored(path),
            None => {
                let steps = site.closed.steps_for(site.of.local().into_iter().collect());
                let body = frame.helper_body(Vec::new(), steps, site.of.clone());
                ConstantCollection::Computed(self.helper(body, false, |_, _| ()))
            }
        });
        let mut captured: Vec<Local> = found.iter().flat_map(Sides::captured).collect();
        captured.sort_unstable();
        captured.dedup();
        let mut tests = Vec::new();
        for sides in found {
            let Sides { comparison: Comparison { key, probe, matching, is_spread }, key_steps, probe_steps, .. } =
                sides;
            let index = self.loop_index(frame, site, key_steps, key, matching, constant.clone());
            let probes =
                self.helper(frame.helper_body(captured.clone(), probe_steps, probe), true, Self::keep_for_each_key);
            tests.push(LoopTest { index, probes, is_spread });
        }
        let plan = LoopPlan {
            source: if site.walk.is_some() { LoopSource::Walk { paths: true } } else { LoopSource::Value },
            needs_keys: reads.contains_key(&site.items.key),
            members: None,
            tests,
            repeats: site.repeats,
        };
        let args = [site.of.clone()].into_iter().chain(captured.into_iter().map(Operand::Local)).collect();
        Some(self.batched_loop(frame, site.each, site.items, plan, args))
    }

    fn keep_for_each_key(&mut self, body: &mut Body) {
        self.keep_values(body, Runs::ForEachKey);
    }

    fn loop_index(
        &mut self,
        frame: &mut Frame,
        site: &Site,
        mut steps: Block,
        key: Operand,
        matching: Matching,
        constant: Option<ConstantCollection>,
    ) -> LoopIndexId {
        let mut params = vec![site.items.value];
        if let Some(call @ Step { op: Op::Call(pairs, walk, _), .. }) = site.walk {
            // The items are the root's members, and the keys of one are those of a walk that finds only it.
            let member = frame.local();
            let name = frame.local();
            params = vec![member, name];
            let alone = frame.local();
            let start = [
                call.with(Op::Object(alone, vec![(Operand::Local(name), Operand::Local(member))])),
                call.with(Op::Call(*pairs, *walk, vec![Operand::Local(alone)])),
                site.each.clone(),
            ];
            steps.splice(0..0, start);
        } else if key == Operand::Local(site.items.key) || core::free_locals(&steps).contains(&site.items.key) {
            params.push(site.items.key);
        }
        let takes_key = params.len() > 1;
        let keys = self.helper(frame.helper_body(params, steps, key), true, Self::keep_for_each_key);
        let indexes = &mut self.rewrites.indexes;
        let known = self.index_ids.entry(keys).or_default();
        let is_same = |id: &&LoopIndexId| indexes[**id].matching == matching && indexes[**id].constant == constant;
        known.iter().find(is_same).copied().unwrap_or_else(|| {
            let id = indexes.push(LoopIndexPlan { keys, takes_key, matching, constant });
            known.push(id);
            id
        })
    }

    /// Each comparison between a key and a probe that nothing before it keeps from being made first.
    fn comparisons(&self, site: &Site) -> Vec<Sides> {
        let item = Sources { item: true, ..Sources::default() };
        let mut flow = Flow {
            closed: site.closed,
            sources: HashMap::from_iter([(site.items.key, item), (site.items.value, item)]),
            steps: Vec::new(),
        };
        let mut found = Vec::new();
        for step in site.after.iter().take(MAX_STEPS) {
            let own = std::slice::from_ref(step);
            let behaviour = self.behaviour(own);
            let reads_input = matches!(step.op, Op::Require(Origin::Input, _));
            let start = Sources { request: reads_input || behaviour.varies().is_some(), ..Sources::default() };
            let sources = core::free_locals(own).into_iter().fold(start, |all, local| all.and(flow.of_local(local)));
            let is_mixed = sources.item && sources.outer;
            if behaviour.is_visible || behaviour.fallible && is_mixed {
                break;
            }
            found.extend(self.compared(step, &flow).into_iter().filter_map(|comparison| flow.sides(comparison)));
            flow.sources.extend(step.op.binds().into_iter().map(|local| (local, sources)));
            // Without its `Require`, a key or a probe could read through a withheld part, and find nothing.
            let must_run = behaviour.fallible || matches!(step.op, Op::Require(..)) && !is_mixed;
            flow.steps.push(FlowStep { step, sources, must_run });
        }
        found
    }

    /// Each way to read the step as a comparison.
    fn compared(&self, step: &Step, flow: &Flow) -> Vec<Comparison> {
        let one = |key: &Operand, probe: &Operand, matching, is_spread| Comparison {
            key: key.clone(),
            probe: probe.clone(),
            matching,
            is_spread,
        };
        let equal =
            |left, right| vec![one(left, right, Matching::Equal, false), one(right, left, Matching::Equal, false)];
        let result = match &step.op {
            Op::Equal(left, right) => return equal(left, right),
            Op::NotFalse(Operand::Local(result)) => *result,
            _ => return Vec::new(),
        };
        let mut calls = flow.steps.iter().filter_map(|earlier| self.builtin_call(&earlier.step.op));
        let Some((_, name, args)) = calls.find(|(dest, ..)| *dest == result) else { return Vec::new() };
        let (kind, pattern, subject) = match (name, args) {
            ("equal", [left, right]) => return equal(left, right),
            ("internal.member_2", [item, collection]) => {
                return vec![
                    one(collection, item, Matching::Among, false),
                    one(item, collection, Matching::Equal, true),
                ];
            }
            ("regex.match", [pattern, subject]) => (PatternKind::Regex, pattern, subject),
            ("glob.match", [pattern, _, subject]) => (PatternKind::Glob, pattern, subject),
            ("net.cidr_contains", [network, address]) => (PatternKind::Cidr, network, address),
            ("startswith", [subject, prefix]) => (PatternKind::Prefix, prefix, subject),
            ("endswith", [subject, suffix]) => (PatternKind::Suffix, suffix, subject),
            ("contains", [subject, part]) => (PatternKind::Substring, part, subject),
            _ => return Vec::new(),
        };
        vec![one(pattern, subject, Matching::Pattern(kind), false)]
    }
}

impl Sides {
    /// The locals from outside the loop that the probe needs.
    fn captured(&self) -> Vec<Local> {
        let mut captured = core::free_locals(&self.probe_steps);
        let probe = self.comparison.probe.local();
        captured.extend(probe.filter(|probe| !self.probe_steps.iter().any(|step| step.op.binds().contains(probe))));
        captured
    }
}

struct FlowStep<'s> {
    step: &'s Step,
    sources: Sources,
    /// Its failure can be seen, so it may not be skipped.
    must_run: bool,
}

/// The steps of a loop so far.
struct Flow<'s> {
    closed: &'s Closed,
    sources: HashMap<Local, Sources>,
    steps: Vec<FlowStep<'s>>,
}

impl Flow<'_> {
    fn of_local(&self, local: Local) -> Sources {
        self.sources.get(&local).copied().unwrap_or_else(|| {
            let is_closed = self.closed.contains(local);
            Sources { item: false, outer: !is_closed, request: is_closed && !self.closed.is_constant(local) }
        })
    }

    fn of(&self, operand: &Operand) -> Sources {
        operand.local().map(|local| self.of_local(local)).unwrap_or_default()
    }

    fn sides(&self, comparison: Comparison) -> Option<Sides> {
        let key = self.of(&comparison.key);
        let probe = self.of(&comparison.probe);
        if !key.item || key.outer || probe.item {
            return None;
        }
        let (for_key, mut key_reads) = self.needed_for(&comparison.key, true);
        let (for_probe, mut probe_reads) = self.needed_for(&comparison.probe, false);
        // Such a loop could multiply the work of the index, or be far longer than the loop that it is to narrow.
        let is_loop = |one: &FlowStep| matches!(one.step.op, Op::Each(_));
        let has_other_loop = for_key.iter().any(|one| is_loop(one) && !one.sources.item)
            || for_probe.iter().any(|one| is_loop(one) && !one.sources.outer && !one.sources.request);
        let spells_out_range = |one: &&FlowStep| matches!(&one.step.op, Op::Call(_, Callee::Builtin(id), _) if RANGES.contains(&signatures::get(*id).name));
        if has_other_loop || for_key.iter().any(spells_out_range) {
            return None;
        }
        key_reads.retain(|local| !self.sources.contains_key(local));
        probe_reads.retain(|local| !self.sources.contains_key(local) && self.closed.is_constant(*local));
        let block = |reads, own: &[&FlowStep]| {
            let mut steps = self.closed.steps_for(reads);
            steps.extend(own.iter().map(|one| one.step.clone()));
            steps
        };
        Some(Sides {
            key_steps: block(key_reads, &for_key),
            probe_steps: block(probe_reads, &for_probe),
            is_key_constant: !key.request && for_key.iter().all(|one| !one.sources.request),
            is_probe_outer: probe.outer,
            comparison,
        })
    }

    /// The steps that compute `result`, with those on its side that must run, and every local that they read.
    fn needed_for(&self, result: &Operand, is_key: bool) -> (Vec<&FlowStep<'_>>, Vec<Local>) {
        let mut wanted: HashSet<Local> = result.local().into_iter().collect();
        let mut needed = Vec::new();
        for one in self.steps.iter().rev() {
            let must_run = one.must_run && one.sources.item == is_key;
            if must_run || one.step.op.binds().iter().any(|local| wanted.contains(local)) {
                wanted.extend(core::free_locals(std::slice::from_ref(one.step)));
                needed.push(one);
            }
        }
        needed.reverse();
        (needed, wanted.into_iter().collect())
    }
}
