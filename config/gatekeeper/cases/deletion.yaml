apiVersion: admission.k8s.io/v1
kind: AdmissionReview
request:
  operation: DELETE
  oldObject:
    apiVersion: v1
    kind: Pod
    metadata:
      name: web
      namespace: shop
