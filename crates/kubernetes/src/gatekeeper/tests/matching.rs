use super::*;

fn matching(matcher: &Json) -> ConstraintSet {
    let shop = object("v1", "Namespace", json!({"name": "shop", "labels": {"env": "prod"}}));
    load(&[template("A", ALWAYS), constraint("A", json!({"match": matcher}))], &[shop]).unwrap()
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Json {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

#[test]
fn each_field_on_a_pod_a_namespace_and_a_cluster_role() {
    let objects = [
        ('p', pod()),
        ('n', object("v1", "Namespace", json!({"name": "bank", "labels": {"env": "test"}}))),
        ('c', object("rbac.authorization.k8s.io/v1", "ClusterRole", json!({"generateName": "web-"}))),
    ];
    for (matcher, expected) in [
        (json!(null), "pnc"),
        (json!({"kinds": [], "namespaces": null, "labelSelector": {}, "scope": "*"}), "pnc"),
        (json!({"kinds": [{"apiGroups": [""], "kinds": ["*"]}]}), "pn"),
        (json!({"kinds": [{"apiGroups": ["*"], "kinds": ["ClusterRole"]}, {"kinds": ["Pod"]}]}), "pc"),
        (json!({"kinds": [{"apiGroups": ["apps"], "kinds": ["Pod"]}]}), ""),
        (json!({"scope": "Cluster"}), "nc"),
        (json!({"scope": "Namespaced"}), "p"),
        (json!({"name": "web-1"}), "p"),
        (json!({"name": "web-"}), ""),
        (json!({"name": "web-*"}), "pc"),
        (json!({"name": "*-"}), ""),
        (json!({"name": "*an*"}), "n"),
        (json!({"namespaces": ["shop"]}), "pc"),
        (json!({"namespaces": ["sho", "*nk"]}), "nc"),
        (json!({"excludedNamespaces": ["sh*"]}), "nc"),
        (json!({"namespaces": ["*"], "excludedNamespaces": ["bank"]}), "pc"),
        (json!({"labelSelector": {"matchLabels": {"tier": "gold"}}}), "p"),
        (json!({"labelSelector": expression("tier", "In", &["tin", "gold"])}), "p"),
        (json!({"labelSelector": expression("tier", "NotIn", &["gold"])}), "nc"),
        (json!({"labelSelector": expression("env", "Exists", &[])}), "n"),
        (json!({"labelSelector": expression("env", "DoesNotExist", &[])}), "pc"),
        (json!({"namespaceSelector": {"matchLabels": {"env": "prod"}}}), "pc"),
        (json!({"namespaceSelector": expression("env", "NotIn", &["prod"])}), "nc"),
        (json!({"scope": "Namespaced", "name": "bank"}), ""),
    ] {
        let constraints = matching(&matcher);
        let matched = objects.iter().filter(|(_, object)| messages(&constraints, &creating(object.clone())) == ["no"]);
        assert_eq!(matched.map(|(letter, _)| letter).collect::<String>(), expected, "{matcher}");
    }
}

#[test]
fn taking_a_label_off_does_not_escape() {
    let constraints = matching(&json!({"labelSelector": {"matchLabels": {"tier": "gold"}}}));
    let bare = object("v1", "Pod", json!({"name": "web-1", "namespace": "shop"}));
    assert_eq!(messages(&constraints, &json!({"operation": "UPDATE", "object": bare, "oldObject": pod()})), ["no"]);
}

#[test]
fn an_object_without_metadata_is_in_the_requests_namespace() {
    let exec = json!({"apiVersion": "v1", "kind": "PodExecOptions"});
    let request = json!({"operation": "CONNECT", "namespace": "shop", "object": exec});
    assert_eq!(messages(&matching(&json!({"namespaces": ["shop"]})), &request), ["no"]);
    assert!(messages(&matching(&json!({"namespaces": ["bank"]})), &request).is_empty());
}

#[test]
fn an_unknown_namespace_is_a_violation_and_a_given_one_beats_the_inventory() {
    let constraints = matching(&json!({"namespaceSelector": {"matchLabels": {"env": "prod"}}, "name": "web-*"}));
    let elsewhere = |name| creating(object("v1", "Pod", json!({"name": name, "namespace": "new"})));
    assert!(messages(&constraints, &elsewhere("web-1"))[0].contains(r#"missing Namespace "new""#));
    assert!(constraints.needs_namespace(&value(&elsewhere("web-1"))));
    assert!(!constraints.needs_namespace(&value(&elsewhere("db-1"))));

    let relabelled = object("v1", "Namespace", json!({"name": "shop"}));
    assert_eq!(review(&constraints, &creating(pod()), Some(&relabelled)), []);
}
