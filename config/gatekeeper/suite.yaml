# regogate-webhook verify config/gatekeeper/suite.yaml
apiVersion: test.gatekeeper.sh/v1alpha1
kind: Suite
tests:
  - name: pods-have-a-name
    template: required-labels.yaml
    constraint: pods-have-a-name.yaml
    cases:
      - name: named
        object: cases/named.yaml
        assertions:
          - violations: no
      - name: unlabelled
        object: cases/unlabelled.yaml
        assertions:
          - violations: 1
            message: app.kubernetes.io/name is missing
      - name: empty-name
        object: cases/empty-name.yaml
        assertions:
          - violations: 1
            message: must match
      - name: system-pod
        object: cases/system-pod.yaml
        assertions:
          - violations: no
      - name: deletion
        object: cases/deletion.yaml
        assertions:
          - violations: no
