# Generated from the policy types.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: varmorpolicies.crd.varmor.org
spec:
  group: crd.varmor.org
  names:
    kind: VarmorPolicy
    plural: varmorpolicies
    categories:
    - agent
    singular: varmorpolicy
  scope: Namespaced
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Ready
      type: boolean
      jsonPath: .status.ready
    - name: Status
      type: string
      jsonPath: .status.phase
    - name: Message
      type: string
      jsonPath: .status.conditions[0].message
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: varmorclusterpolicies.crd.varmor.org
spec:
  group: crd.varmor.org
  names:
    kind: VarmorClusterPolicy
    plural: varmorclusterpolicies
    categories:
    - agent
    singular: varmorclusterpolicy
  scope: Cluster
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Ready
      type: boolean
      jsonPath: .status.ready
    - name: Status
      type: string
      jsonPath: .status.phase
    - name: Message
      type: string
      jsonPath: .status.conditions[0].message
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    subresources:
      status: {}
