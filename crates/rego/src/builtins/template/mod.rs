//! `strings.render_template`: Go's text/template, as OPA runs it. What is not supported stops the evaluation.
//!
//! The crates that port it know neither OPA's numbers, which are text to a template, nor the evaluation's limits, and
//! they render some templates that Go refuses.

mod datum;
mod failure;
mod functions;
mod render;
mod syntax;

use serde::de::IgnoredAny;

use super::args::{Args, undefined};
use super::size::check_tree;
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::joined;
use crate::value::{Value, to_rego};

pub(super) const TABLE: BuiltinTable = &[("strings.render_template", render_template)];

fn render_template(context: &Context, args: &[Value]) -> BuiltinResult {
    let template = args.string(0)?;
    args.object(1)?;
    let data = args.value(1);
    check_tree(context, data, 0, 0)?;
    // OPA writes the data as Rego and reads that as JSON, so a set or a control character in it is an error.
    serde_json::from_str::<IgnoredAny>(&to_rego(data)).map_err(|_| undefined("the template's data is not JSON"))?;
    let output = render::render(context, &syntax::parse(context, template)?, data)?;
    Ok(joined(&output.replace(datum::NO_VALUE, "<undefined>")))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::EvalError;
    use crate::tests::HOST;
    use crate::value::json;

    fn stop(template: &str) -> EvalError {
        let context = Context::new(HOST.held_by_thread, Arc::default(), None);
        let data = json::parse(br#"{"n": 1, "list": [1]}"#).unwrap();
        match render_template(&context, &[template.into(), data]) {
            Err(crate::builtins::BuiltinError::Halt(error)) => *error,
            other => panic!("{template:.60} gave {other:?}"),
        }
    }

    #[test]
    fn what_is_not_supported_stops_the_evaluation() {
        for template in [
            r#"{{define "a"}}{{end}}"#,
            r#"{{js "a"}}"#,
            r#"{{printf "%d" .n}}"#,
            r#"{{printf "%[1]v" .list}}"#,
            r#"{{"\x41"}}"#,
            r#"{{index "a" 0}}"#,
            "{{slice .list 0 2}}",
            "{{1.0}}",
            "{{010}}",
            "{{'a'}}",
            "{{.é}}",
            &"{{if 1}}".repeat(100_000),
            &format!("{{{{{}", "(".repeat(100_000)),
        ] {
            assert!(matches!(stop(template), EvalError::Unsupported(_)), "{template:.60}");
        }
    }

    #[test]
    fn text_that_grows_stops_at_the_memory_limit() {
        let doubling = r#"{{$a := "a"}}{{range 64}}{{$a = print $a $a}}{{end}}"#;
        assert!(matches!(stop(doubling), EvalError::MemoryLimit(_)));
    }
}
