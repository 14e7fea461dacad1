//! Rego, from its text to the VM's code. The input is one file, or several with NULs between them.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use regogate_rego::lint::Linter;
use regogate_rego::value::json;
use regogate_rego::{Call, CompileOptions, Environment, EvalError, EvalLimits, Policy, Source, Value};
use regogate_rego_io::HOST;

const DOCUMENT: &str = r#"{"n": 3, "s": "ab", "xs": [1, 2], "no": false, "d": {"users": {"a": {"roles": ["a"]}}}}"#;

static VALUE: LazyLock<Value> = LazyLock::new(|| json::parse(DOCUMENT.as_bytes()).unwrap());
static LINTER: LazyLock<Linter> = LazyLock::new(|| Linter::new(regogate::envoy_contract(), None));
/// With no network, `http.send` and `net.lookup_ip_addr` end the evaluation.
static OFFLINE: LazyLock<Arc<Environment>> = LazyLock::new(|| {
    let limits = EvalLimits { time: Duration::from_millis(10), memory: 16 << 20 };
    Arc::new(Environment { limits, network: None, ..Environment::default() })
});

fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let source = |(number, text)| Source::new(format!("{number}.rego"), text);
    let sources: Vec<_> = text.split('\0').enumerate().map(source).collect();
    let options = CompileOptions { linter: Some(LINTER.clone()), ..CompileOptions::default() };
    match Policy::compile(&HOST, &sources, VALUE.clone(), &options) {
        Ok(policy) => run(&policy),
        Err(errors) => assert!(!errors.render().is_empty()),
    }
});

/// Only running the code shows whether the VM takes it.
fn run(policy: &Policy) {
    _ = policy.warnings();
    _ = LINTER.warnings(policy, &|_| false);
    // `Policy::entry` would compute constant rules, which may rightly take ten seconds.
    let everything = policy.document(&[""; 0]);
    _ = everything.reads_to_decide();
    let outcome = everything.evaluate_here(&VALUE, &OFFLINE, Call::default());
    assert!(!matches!(outcome, Err(EvalError::Internal(_))), "{outcome:?}");
}
