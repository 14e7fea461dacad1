"""Seeded roles and bindings, and questions that are aimed at their edges."""

import random

API = "rbac.authorization.k8s.io"
NAMESPACES = ["shop", "bank"]
VERBS = ["get", "list", "create", "delete", "*"]
GROUPS = ["", "apps", "example.com", "*"]
RESOURCES = ["pods", "pods/log", "pods/*", "deployments", "deployments/scale", "*/scale", "secrets", "widgets", "*"]
NAMES = ["a", "b", "*"]
URLS = ["/orders", "/orders/*", "/ord*", "/a/*/b", "/stats**", "*"]
PATHS = ["/", "/orders", "/orders/", "/orders/7", "/order", "/a/x/b", "/a/*/b", "/stats", "/healthz"]


def named(kind, name, namespace=None, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": {"name": name, **(labels or {})}}
    return {"apiVersion": f"{API}/v1", "kind": kind, "metadata": metadata, **fields}


def by_name(name):
    return {"matchLabels": {"name": name}}


class Generator(random.Random):
    def some(self, pool):
        return self.sample(pool, self.randint(1, 2))

    def rule(self, urls=True):
        if urls and self.random() < 0.25:
            return {"verbs": self.some(VERBS), "nonResourceURLs": self.some(URLS)}
        names = {"resourceNames": self.some(NAMES)} if self.random() < 0.3 else {}
        return {"verbs": self.some(VERBS), "apiGroups": self.some(GROUPS), "resources": self.some(RESOURCES), **names}

    def selector(self, **labels):
        expressions = []
        for key in self.some(["tier", "team"]):
            operator = self.choice(["In", "NotIn", "Exists", "DoesNotExist"])
            values = {"values": self.some(["x", "y", "z"])} if operator.endswith("In") else {}
            expressions.append({"key": key, "operator": operator, **values})
        return {"matchLabels": {"source": "yes", **labels}, "matchExpressions": expressions}

    def cluster_roles(self):
        """Those labelled `kept: no` can be deleted later.

        The controller never takes a rule out of a cycle, so the ring gets none that is deleted or written by hand.
        Nor does it overwrite rules with nothing, so each role of the chain selects at least one that is kept.
        """
        for index in range(24):
            labels = {key: self.choice("xyz") for key in ["tier", "team"] if self.random() < 0.7}
            labels |= {"source": "yes", "kept": "no" if index % 2 else "yes"}
            if index < 6:
                labels[f"{API}/aggregate-to-{['view', 'edit', 'admin'][index % 3]}"] = "true"
            yield named("ClusterRole", f"source-{index}", labels=labels, rules=[self.rule()])
        for index in range(3):
            selectors = [by_name(f"ring-{(index + 1) % 3}"), by_name(f"source-{2 * index}"), self.selector(kept="yes")]
            yield named("ClusterRole", f"ring-{index}", aggregationRule={"clusterRoleSelectors": selectors})
        for index in range(9):
            below = f"chain-{index - 1}" if index % 3 else self.choice(["ring-0", f"chain-{index}"])
            selectors = {"clusterRoleSelectors": [by_name(below), by_name(f"source-{2 * index}"), self.selector()]}
            by_hand = [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}]
            yield named("ClusterRole", f"chain-{index}", aggregationRule=selectors, rules=by_hand)

    def subject(self, in_namespace):
        kind = self.choice(["User", "Group", "ServiceAccount"])
        subject = {"kind": kind, "name": f"s{self.randrange(7)}"}
        if kind == "ServiceAccount" and not (in_namespace and self.random() < 0.5):
            subject["namespace"] = self.choice(NAMESPACES)
        return subject

    def objects(self):
        roles = list(self.cluster_roles())
        names = [role["metadata"]["name"] for role in roles] + ["view", "edit", "admin", "missing"]
        local = ["source-0", "local", "view"]
        objects = roles + [named("Role", name, at, rules=[self.rule(False)]) for name in local for at in NAMESPACES]
        references = [("ClusterRole", name) for name in names] + [("Role", name) for name in [*local, "edit"] * 2]
        for index, (kind, name) in enumerate(references):
            namespace = self.choice(NAMESPACES) if kind == "Role" or self.random() < 0.4 else None
            fields = {"roleRef": {"kind": kind, "name": name}, "subjects": [self.subject(namespace) for _ in "ab"]}
            objects.append(
                named("RoleBinding" if namespace else "ClusterRoleBinding", f"b{index}", namespace, **fields)
            )
        return objects

    def question(self):
        name, groups = f"s{self.randrange(8)}", self.choice([[], ["system:authenticated"], [f"s{self.randrange(7)}"]])
        who = {"user": self.choice([name, f"system:serviceaccount:{self.choice(NAMESPACES)}:{name}"]), "groups": groups}
        if self.random() < 0.25:
            return {**who, "nonResourceAttributes": {"verb": self.choice(VERBS), "path": self.choice(PATHS)}}
        resource, _, subresource = self.choice([*RESOURCES, "widgets/scale", "pods/exec"]).partition("/")
        asked = {"verb": self.choice(VERBS), "group": self.choice(GROUPS), "resource": resource}
        asked |= {"subresource": subresource, "name": self.choice(["", *NAMES])}
        asked["namespace"] = self.choice(["", "other", *NAMESPACES, *NAMESPACES])
        return {**who, "resourceAttributes": {key: value for key, value in asked.items() if value}}
