use super::*;

#[track_caller]
fn assert_refused(loaded: anyhow::Result<ConstraintSet>, cause: &str) {
    let error = format!("{:#}", loaded.err().unwrap_or_else(|| panic!("it loaded, despite: {cause}")));
    assert!(error.contains(cause), "{error}");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let cel = json!({"code": [{"engine": "K8sNativeValidation", "source": {"validations": []}}]});
    let named = json!({"name": "x"});
    for (document, cause) in [
        (template_with("A", Json::Null, cel), "policy.yaml: ConstraintTemplate a: it has only CEL"),
        (template("A", "violation[x] { x := external_data({}) }"), "external data"),
        (object("externaldata.gatekeeper.sh/v1beta1", "Provider", named.clone()), "Provider x: external data"),
        (object("kyverno.io/v1", "ClusterPolicy", named.clone()), "ClusterPolicy x: a Kyverno policy"),
        (object("mutations.gatekeeper.sh/v1", "Assign", named), "mutation"),
        (pod(), "Pod web-1: it is neither"),
        (template("A", "violation[x] { x := data.inventory.cluster }"), "data.inventory, which nobody supplies"),
        (template("A", "violation[x] { x := data.other.x }"), "it reads data.other"),
        (template("A", "violations[1] { true }"), "no `violation` rule"),
        (template("A", "violation[x] { true }"), "rego:2: rego_unsafe_var_error"),
    ] {
        assert_refused(load(&[document], &[]), cause);
    }
}

#[test]
fn a_constraint_that_would_not_hold_as_written_is_refused() {
    let schema = json!({"type": "object", "properties": {"max": {"type": "integer"}}});
    let template = template_with("A", schema, rego(ALWAYS));
    let no_values = json!({"matchExpressions": [{"key": "k", "operator": "In"}]});
    for (spec, cause) in [
        (json!({"parameters": {"max": "3"}}), "spec.parameters.max"),
        (json!({"parameters": {"maks": 3}}), "maks"),
        (json!({"enforcementAction": "block"}), "spec.enforcementAction"),
        (json!({"enforcementAction": "scoped"}), "needs scopedEnforcementActions"),
        (json!({"match": {"namespace": ["a"]}}), "unknown field `namespace`"),
        (json!({"match": {"name": "a*b"}}), "only at its start or end"),
        (json!({"match": {"labelSelector": no_values}}), "In needs values"),
        (json!({"match": {"source": "Generated"}}), "expansion"),
    ] {
        assert_refused(load(&[template.clone(), constraint("A", spec)], &[]), cause);
    }
    assert_refused(load(&[template.clone(), constraint("B", json!({}))], &[]), "no ConstraintTemplate defines");
    let twice = [template, constraint("A", json!({})), constraint("A", json!({"enforcementAction": "warn"}))];
    assert_refused(load(&twice, &[]), "another of the same name");
}

#[test]
fn a_namespace_selector_needs_a_source_of_namespaces() {
    let selecting = |kind, inventory: Json| {
        let matcher = json!({"kinds": [{"kinds": [kind]}], "namespaceSelector": {"matchLabels": {"a": "b"}}});
        let policies = yaml(&[template("A", ALWAYS), constraint("A", json!({"match": matcher}))]);
        ConstraintSet::load(&[file(&policies)], &[file(&yaml(&[inventory]))], false)
    };
    assert_refused(selecting("Pod", pod()), "--look-up-namespaces");
    assert!(selecting("Namespace", pod()).is_ok());
    assert!(selecting("Pod", object("v1", "Namespace", json!({"name": "shop"}))).is_ok());
}

#[test]
fn files_as_people_save_them() {
    let clean = yaml(&[constraint("A", json!({})), template("A", ALWAYS)]);
    let load = |text: &str| ConstraintSet::load(&[file(text)], &[], false);
    let saved = format!("\u{feff}# ours\n---\n{clean}---\n").replace('\n', "\r\n");
    assert_eq!(messages(&load(&saved).unwrap(), &creating(pod())), ["no"]);
    assert_refused(load(&clean.replace("---\n", "")), "put a line of `---`");
    assert_refused(load("\n"), "the file is empty");
    assert_refused(load("# nothing\n"), "no ConstraintTemplate was found");
}

#[test]
fn the_shipped_folder_loads_with_its_suite_in_it() {
    let sources =
        crate::gatekeeper::ConstraintSources { policies: vec!["../../config/gatekeeper".into()], ..Default::default() };
    let constraints = crate::gatekeeper::LiveConstraints::start(sources).unwrap().current();
    assert_eq!(messages(&constraints, &creating(pod())), ["the label app.kubernetes.io/name is missing"]);
}
