//! Evaluations through the real evaluator threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use regogate_rego::builtins::{BuiltinResult, Context, Reply};
use regogate_rego::{CompileOptions, EvalError, EvalLimits, Network, Policy, Source};
use tokio::sync::watch;

use super::*;
use crate::HOST;

const RULES: &str = r#"package t
ruinous if { some a in input; some b in input; some c in input; some d in input; a + b + c + d < 0 }
large := [[a, b, c] | some a in input; some b in input; some c in input]
slow := count([a | some a in input; a * 2 >= 0])
paused := count([a | _ = net.lookup_ip_addr(format_int(input[0], 10)); some a in input; a * 2 >= 0])
quick := input[1]
one_call := http.send({"n": input[0]})
many_calls := count([reply | some n in input; reply := http.send({"n": n})])"#;
const LONG: Duration = Duration::from_secs(600);

fn entry(rule: &str) -> Entry {
    let sources = [Source::new("t.rego", RULES)];
    Policy::compile(&HOST, &sources, Value::new_object(), &CompileOptions::default()).unwrap().entry(&["t", rule])
}

fn numbers(count: u64) -> Value {
    (0..count).map(Value::from).collect::<Vec<_>>().into()
}

fn within(time: Duration, memory: usize) -> Arc<Environment> {
    Arc::new(Environment { limits: EvalLimits { time, memory }, ..Environment::default() })
}

/// Answers each `http.send` with true, once it is open.
struct Gate {
    calls: AtomicUsize,
    open: watch::Sender<bool>,
}

impl Gate {
    fn environment(is_open: bool) -> (Arc<Self>, Arc<Environment>) {
        let gate = Arc::new(Self { calls: AtomicUsize::new(0), open: watch::Sender::new(is_open) });
        let environment = Environment { network: Some(gate.clone()), ..Environment::clone(&within(LONG, 1 << 20)) };
        (gate, environment.into())
    }
}

/// As a real request does, it needs its runtime when it is dropped.
struct NeedsRuntime;

static DROPPED_OUTSIDE_RUNTIME: AtomicUsize = AtomicUsize::new(0);

impl Drop for NeedsRuntime {
    fn drop(&mut self) {
        if tokio::runtime::Handle::try_current().is_err() {
            DROPPED_OUTSIDE_RUNTIME.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Network for Gate {
    fn http_send(&self, context: &Context, args: &[Value]) -> BuiltinResult {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let mut open = self.open.subscribe();
        let answer = async move {
            let _request = NeedsRuntime;
            Ok(open.wait_for(|open| *open).await.is_ok().into())
        };
        context.once(args[0].clone(), || Reply::Later(answer.boxed()))
    }

    fn lookup_ip_addr(&self, _: &Context, _: &[Value]) -> BuiltinResult {
        // As if the process were stopped here.
        std::thread::sleep(Duration::from_millis(600));
        Ok(Value::Null)
    }

    fn block_on(&self, _: std::pin::Pin<&mut dyn Future<Output = ()>>) -> bool {
        false
    }
}

async fn until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came true");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn limits_stop_an_evaluation() {
    let short = Duration::from_millis(30);
    let input = numbers(1000);
    let outcome = evaluate(&entry("large"), &input, &within(LONG, 1 << 20), Call::default()).await;
    assert_eq!(outcome, Err(EvalError::MemoryLimit(1 << 20)));
    let ruinous = entry("ruinous");
    let outcome = evaluate(&ruinous, &input, &within(short, 1 << 20), Call::default()).await;
    assert_eq!(outcome, Err(EvalError::TimeLimit(short)));
    let call = Call { deadline: Some(Instant::now() + short), now_ns: None };
    let outcome = evaluate(&ruinous, &input, &within(LONG, 1 << 20), call).await;
    assert!(matches!(outcome, Err(EvalError::Deadline | EvalError::Overloaded)), "{outcome:?}");
}

#[tokio::test]
async fn time_in_which_an_evaluation_does_not_compute_is_not_counted() {
    let environment = within(Duration::from_millis(500), 1 << 20);
    let slow = entry("slow");
    let outcome = offload(environment.limits, None, 0, move |turn| {
        std::thread::sleep(Duration::from_millis(600));
        turn.attempt(&slow, &numbers(100), &environment, Call::default()).outcome
    });
    assert_eq!(outcome.await, Ok(Ok(Some(100_u64.into()))));
}

#[test]
fn a_blocking_evaluation_counts_cpu_time_too() {
    let (gate, _) = Gate::environment(true);
    let limited =
        Environment { network: Some(gate), ..Environment::clone(&within(Duration::from_millis(500), 1 << 20)) };
    let outcome = entry("paused").evaluate_here(&numbers(100), &limited.into(), Call::default());
    assert_eq!(outcome, Ok(Some(100_u64.into())));

    let cpu_deadline = Some(thread_cpu_time() + Duration::from_millis(30));
    let series = Environment { cpu_deadline, ..Environment::clone(&within(LONG, 1 << 20)) };
    let outcome = entry("ruinous").evaluate_here(&numbers(1000), &series.into(), Call::default());
    assert_eq!(outcome, Err(EvalError::Deadline));
}

#[tokio::test]
async fn no_call_repeats_the_work_before_it() {
    let (gate, environment) = Gate::environment(true);
    let outcome = evaluate(&entry("many_calls"), &numbers(100), &environment, Call::default()).await;
    assert_eq!(outcome, Ok(Some(100_u64.into())));
    assert!(gate.calls.load(Ordering::Relaxed) <= 101, "only the first may have been tried in place");
    assert!(!is_quick_lately(), "the next is not tried in place");
}

#[tokio::test]
async fn waiting_evaluations_hold_no_thread_and_a_dropped_one_stops() {
    let (gate, environment) = Gate::environment(false);
    let one_call = entry("one_call");
    let input = numbers(2);
    let ask = || evaluate(&one_call, &input, &environment, Call::default());
    let mut kept = join_all((0..100).map(|_| ask()));
    let dropped = join_all((0..100).map(|_| ask()));
    tokio::select! {
        _ = async { tokio::join!(&mut kept, dropped) } => panic!("they did not wait"),
        () = until(|| gate.open.receiver_count() == 200) => {}
    }
    until(|| gate.open.receiver_count() == 100).await;
    assert_eq!(evaluate(&entry("quick"), &input, &environment, Call::default()).await, Ok(Some(1_u64.into())));
    gate.open.send_replace(true);
    assert!(kept.await.into_iter().all(|outcome| outcome == Ok(Some(true.into()))));
    assert_eq!(DROPPED_OUTSIDE_RUNTIME.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn slow_evaluations_wait_for_as_long_as_their_callers() {
    let environment = within(LONG, 1 << 20);
    let slow = entry("slow");
    let inputs: Vec<_> = (2000..2030).map(numbers).collect();
    let call = Call { deadline: Some(Instant::now() + LONG), now_ns: None };
    let outcomes = join_all(inputs.iter().map(|input| evaluate(&slow, input, &environment, call))).await;
    assert_eq!(outcomes, (2000..2030_u64).map(|count| Ok(Some(count.into()))).collect::<Vec<_>>());
}

#[tokio::test]
async fn work_that_panics_or_cannot_fit_is_an_error() {
    let limits = EvalLimits::default();
    let panicked = offload::<()>(limits, None, 0, |_| panic!("planted")).await;
    assert!(matches!(panicked, Err(EvalError::Internal(_))));
    assert_eq!(offload(limits, None, 0, |turn| turn.make_room(1 << 50)).await, Ok(Err(EvalError::NoRoom)));
}
