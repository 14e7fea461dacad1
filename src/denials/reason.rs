//! A denial's reason, in words.

use regogate_rego::builtins::BuiltinFailure;
use regogate_rego::{Cause, Finding, MessagePart};
use regogate_runtime::audit::SecretDetector;

use super::builtin_failures;
use super::explaining::Unexplained;

const MAX_MESSAGE_PARTS: usize = 32;

/// The builtins that failed, and then the rules. `of_rules` is `None` if they were not looked for.
pub fn describe(
    failures: &[BuiltinFailure],
    of_rules: Option<Result<Vec<String>, Unexplained>>,
    secrets: &SecretDetector,
) -> Option<String> {
    let mut clauses: Vec<String> = failures.iter().map(|one| builtin_failures::describe(one, secrets)).collect();
    match of_rules {
        Some(Ok(of_rules)) if of_rules.is_empty() => clauses.push("no rule gave the decision".into()),
        Some(Ok(of_rules)) => clauses.extend(of_rules),
        Some(Err(why)) => clauses.push(format!("the rules are not explained: {why}")),
        None => {}
    }
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

pub fn of_baseline(members: Vec<String>) -> Vec<String> {
    members.iter().map(|member| format!("the baseline says `{member}`")).collect()
}

pub fn of_policy(causes: &[Cause], secrets: &SecretDetector) -> Vec<String> {
    causes.iter().map(|one| describe_cause(one, secrets)).collect()
}

fn describe_cause(Cause { rule, place, finding, fed_by, because }: &Cause, secrets: &SecretDetector) -> String {
    let finding = match finding {
        Finding::Failed { expression, builtin } => {
            let error = builtin.map(|builtin| format!(" with an error in {builtin}")).unwrap_or_default();
            format!("failed at `{}`{error}", secrets.show_expression(expression, fed_by))
        }
        Finding::Held => "held".into(),
        Finding::Denied(message) if message.is_empty() => "denied".into(),
        Finding::Denied(message) => format!("says `{}`", describe_message(message, secrets)),
    };
    let deeper: Vec<String> = because.iter().map(|one| describe_cause(one, secrets)).collect();
    let deeper = match deeper.as_slice() {
        [] => String::new(),
        [only] => format!(", because {only}"),
        several => format!(", because ({})", several.join("; ")),
    };
    format!("{place}: {} {finding}{deeper}", secrets.show_source(rule))
}

fn describe_message(message: &[MessagePart], secrets: &SecretDetector) -> String {
    let show = |part: &MessagePart| match part {
        MessagePart::Text(text) => secrets.show_words(text),
        MessagePart::Shown(value) => value.clone(),
        MessagePart::Term(source) => format!("{{{}}}", secrets.show_source(source)),
    };
    message.iter().take(MAX_MESSAGE_PARTS).map(show).collect()
}
