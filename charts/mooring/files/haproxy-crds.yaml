apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balanceraddresses.haproxy.mooring.nlb
spec:
  group: haproxy.mooring.nlb
  scope: Cluster
  names:
    kind: BalancerAddress
    plural: balanceraddresses
    singular: balanceraddress
    categories: [mooring]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.service.namespace}
        - {name: Service, type: string, jsonPath: .spec.service.name}
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Retained, type: boolean, jsonPath: .spec.retained}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            An address that Mooring has given to a Service, and what it serves.
            Its name is the address; IPv6 is written in full, with hyphens.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name:
                  type: string
                  pattern: '^((0|[1-9][0-9]{0,2})(\.(0|[1-9][0-9]{0,2})){3}|[0-9a-f]{4}(-[0-9a-f]{4}){7})$'
            spec:
              description: Written by the controller.
              type: object
              required: [service]
              properties:
                cluster:
                  description: The controller's --cluster-name.
                  type: string
                service:
                  description: The Service that holds the address, or that left it.
                  type: object
                  required: [namespace, name]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    uid: {type: string}
                pool: {type: string}
                retain:
                  description: The Service wants the address to outlive it.
                  type: boolean
                retained:
                  description: The Service left the address for another to adopt.
                  type: boolean
                change:
                  description: The approved change that assigned the address, if it took one.
                  type: object
                  properties:
                    id: {type: string}
                    steps: {type: array, items: {type: string}}
                affinity:
                  description: Each client address goes to the same target.
                  type: boolean
                sourceRanges:
                  description: If there are any, only these clients are admitted.
                  type: array
                  maxItems: 1000
                  items: {type: string, format: cidr}
                listeners:
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [port, nodePort, idleTimeoutSeconds, check]
                    properties:
                      port: {type: integer, minimum: 1, maximum: 65535}
                      nodePort: {type: integer, minimum: 1, maximum: 65535}
                      proxyProtocol: {type: boolean}
                      idleTimeoutSeconds: {type: integer, format: int32, minimum: 1}
                      check:
                        type: object
                        required: [protocol, intervalSeconds, timeoutSeconds, healthyThreshold, unhealthyThreshold]
                        properties:
                          protocol: {type: string, enum: [TCP, HTTP, HTTPS]}
                          port:
                            description: The default is the listener's node port.
                            type: integer
                            minimum: 1
                            maximum: 65535
                          path: {type: string, maxLength: 1000}
                          successCodes: {type: string, maxLength: 200}
                          intervalSeconds: {type: integer, format: int32, minimum: 1}
                          timeoutSeconds: {type: integer, format: int32, minimum: 1}
                          healthyThreshold: {type: integer, minimum: 1, maximum: 100}
                          unhealthyThreshold: {type: integer, minimum: 1, maximum: 100}
                targets:
                  description: The nodes, which all listeners share.
                  type: array
                  maxItems: 5000
                  items:
                    type: object
                    required: [node, address]
                    properties:
                      node: {type: string}
                      address:
                        type: string
                        anyOf: [{format: ipv4}, {format: ipv6}]
            status:
              type: object
              properties:
                hosts:
                  description: >-
                    Each agent's report. One is current only while the
                    BalancerHost of the same name is being renewed.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [host]
                  items:
                    type: object
                    required: [host, observedGeneration]
                    properties:
                      host: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      error:
                        description: Why the host does not serve the observed generation in full.
                        type: string
                      listeners:
                        description: The listeners that accept connections.
                        type: array
                        items:
                          type: object
                          required: [port]
                          properties:
                            port: {type: integer, minimum: 1, maximum: 65535}
                            targets:
                              type: array
                              items:
                                type: object
                                required: [health, addresses]
                                properties:
                                  health: {type: string, enum: [registering, healthy, unhealthy, draining]}
                                  detail: {type: string}
                                  addresses:
                                    type: array
                                    items:
                                      type: string
                                      anyOf: [{format: ipv4}, {format: ipv6}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancerhosts.haproxy.mooring.nlb
spec:
  group: haproxy.mooring.nlb
  scope: Cluster
  names:
    kind: BalancerHost
    plural: balancerhosts
    singular: balancerhost
    categories: [mooring]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Active, type: boolean, jsonPath: .status.active}
        - {name: Renewed, type: date, jsonPath: .status.renewTime}
        - {name: Version, type: string, jsonPath: .status.agentVersion}
        - {name: Error, type: string, jsonPath: .status.error}
      schema:
        openAPIV3Schema:
          description: The heartbeat of mooring-agent on one balancer host. Delete it when the host is retired.
          type: object
          required: [status]
          properties:
            status:
              type: object
              required: [renewTime]
              properties:
                renewTime: {type: string, format: date-time}
                active:
                  description: keepalived has given the addresses to this host.
                  type: boolean
                error:
                  description: Why the host cannot serve at all.
                  type: string
                agentVersion: {type: string}
