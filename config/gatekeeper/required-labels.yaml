apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: requiredlabels
spec:
  crd:
    spec:
      names:
        kind: RequiredLabels
      validation:
        openAPIV3Schema:
          type: object
          required: [labels]
          properties:
            labels:
              type: array
              items:
                type: object
                required: [key]
                properties:
                  key:
                    type: string
                  pattern:
                    description: A regular expression that the whole value must match.
                    type: string
                    default: .+
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: Rego
          source:
            version: v1
            rego: |
              package requiredlabels

              labels := {key: value | some key, value in input.review.object.metadata.labels}

              violation contains {"msg": msg, "details": {"label": wanted.key}} if {
                # An object that lacks a label can still be deleted.
                input.review.operation != "DELETE"
                not input.review.object.metadata.deletionTimestamp
                some wanted in input.parameters.labels
                msg := fault(wanted)
              }

              fault(wanted) := sprintf("the label %s is missing", [wanted.key]) if {
                not wanted.key in object.keys(labels)
              } else := sprintf("the label %s must match %s", [wanted.key, wanted.pattern]) if {
                not regex.match(sprintf("^(?:%s)$", [wanted.pattern]), labels[wanted.key])
              }
