use super::*;
use crate::gatekeeper::Action;

fn saying(expression: &str) -> String {
    format!(r#"violation[{{"msg": msg}}] {{ msg := json.marshal({expression}) }}"#)
}

#[test]
fn each_action_and_its_scoped_form() {
    let scoped = |action, point| json!({"action": action, "enforcementPoints": [{"name": point}]});
    let listed = [scoped("deny", "audit.gatekeeper.sh"), scoped("warn", "validation.gatekeeper.sh")];
    for (spec, action) in [
        (json!(null), Action::Deny),
        (json!({"enforcementAction": "warn"}), Action::Warn),
        (json!({"enforcementAction": "dryrun"}), Action::Dryrun),
        (json!({"enforcementAction": "scoped", "scopedEnforcementActions": listed}), Action::Warn),
    ] {
        let found =
            review(&load(&[template("A", ALWAYS), constraint("A", spec)], &[]).unwrap(), &creating(pod()), None);
        assert_eq!(
            found.iter().map(|one| (one.action, one.to_string())).collect::<Vec<_>>(),
            [(action, "[a] no".into())]
        );
    }
}

#[test]
fn defaults_fill_parameters_at_every_depth() {
    let item = json!({"type": "object", "properties": {"port": {"type": "integer", "default": 80}}});
    let properties = json!({"mode": {"type": "string", "default": "fast"}, "list": {"type": "array", "items": item}});
    let template =
        template_with("A", json!({"type": "object", "properties": properties}), rego(&saying("input.parameters")));
    for (parameters, expected) in [
        (json!(null), r#"{"mode":"fast"}"#),
        (json!({"mode": null, "list": [{}, {"port": 1}]}), r#"{"list":[{"port":80},{"port":1}],"mode":"fast"}"#),
    ] {
        let constraints = load(&[template.clone(), constraint("A", json!({"parameters": parameters}))], &[]).unwrap();
        assert_eq!(messages(&constraints, &creating(pod())), [expected]);
    }
}

#[test]
fn templates_keep_their_own_packages_and_libraries() {
    let with_library = |kind: &str| {
        let source = json!({
            "rego": "package p\nimport data.lib.words\nviolation contains {\"msg\": words.word} if true",
            "libs": [format!("package lib.words\nword := {kind:?}")],
        });
        let code =
            [json!({"engine": "K8sNativeValidation", "source": {}}), json!({"engine": "Rego", "source": source})];
        [template_with(kind, Json::Null, json!({"code": code})), constraint(kind, json!({}))]
    };
    let peeking = [template("C", &saying("data.lib.words.word")), constraint("C", json!({}))];
    let constraints = load(&[with_library("A"), with_library("B"), peeking].concat(), &[]).unwrap();
    assert_eq!(messages(&constraints, &creating(pod())), ["A", "B"]);
}

#[test]
fn the_inventory_is_filed_as_in_gatekeeper() {
    let names = r#"[data.inventory.namespace.shop.v1.Pod["web-1"].kind, data.inventory.cluster["a.io/v1"].B.c.kind]"#;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object("a.io/v1", "B", json!({"name": "c"}))]});
    let constraints = load(&[template("A", &saying(names)), constraint("A", json!({}))], &[pod(), list]).unwrap();
    assert_eq!(messages(&constraints, &creating(pod())), [r#"["Pod","B"]"#]);
}

#[test]
fn a_deletion_shows_the_old_object_to_templates_that_cover_it() {
    let covering = |operation| {
        let mut target = rego(&saying("input.review.object.metadata.name"));
        target["operations"] = json!([operation]);
        let constraints = load(&[template_with("A", Json::Null, target), constraint("A", json!({}))], &[]).unwrap();
        messages(&constraints, &json!({"operation": "DELETE", "object": null, "oldObject": pod()}))
    };
    assert_eq!(covering("DELETE"), [r#""web-1""#]);
    assert!(covering("CREATE").is_empty());
}

#[test]
fn an_error_or_a_misshapen_violation_is_still_a_violation() {
    for (rules, is_error) in [
        ("x = 1 { input.review }\nx = 2 { input.review }\nviolation[{\"msg\": \"no\"}] { x == 3 }", true),
        (r#"violation[{"message": "no"}] { true }"#, false),
        (r#"violation contains "no" if true"#, false),
    ] {
        let constraints = load(&[template("A", rules), constraint("A", json!({}))], &[]).unwrap();
        let [found] = review(&constraints, &creating(pod()), None).try_into().unwrap();
        assert_eq!((found.action, found.error.is_some()), (Action::Deny, is_error), "{rules}");
    }
}
