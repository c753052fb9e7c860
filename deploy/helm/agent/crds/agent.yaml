# Generated from the policy types.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runtimepolicies.agent.internal
spec:
  group: agent.internal
  names:
    kind: RuntimePolicy
    plural: runtimepolicies
    categories:
    - agent
    singular: runtimepolicy
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Nodes
      type: string
      jsonPath: .status.nodes
    - name: Pods
      type: integer
      jsonPath: .status.pods
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              select:
                type: object
                properties:
                  containers:
                    type: boolean
                  container:
                    x-kubernetes-preserve-unknown-fields: true
                  image:
                    x-kubernetes-preserve-unknown-fields: true
                  pod:
                    type: object
                    properties:
                      namespace:
                        x-kubernetes-preserve-unknown-fields: true
                      name:
                        x-kubernetes-preserve-unknown-fields: true
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                      expressions:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              x-kubernetes-preserve-unknown-fields: true
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              x-kubernetes-preserve-unknown-fields: true
                      spare-init-containers:
                        type: boolean
              mode:
                type: string
                enum:
                - always-allow
                - runtime-default
                - enhance-protect
                - behavior-modeling
                - defense-in-depth
              action:
                type: string
                enum:
                - deny
                - audit
              privileged:
                type: boolean
              allow-rootless-mounts:
                type: boolean
              duration:
                type: string
              no-drift:
                type: boolean
              require-signed:
                type: boolean
              builtin:
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: >-
                    ^(?i)(runtime[-_]default|protect[-_]agent|disallow[-_]write[-_]core[-_]pattern|disallow[-_]write[-_]release[-_]agent|disallow[-_]mount[-_]securityfs|disallow[-_]mount[-_]procfs|disallow[-_]mount[-_]cgroupfs|disallow[-_]debug[-_]disk[-_]device|disallow[-_]mount[-_]disk[-_]device|disallow[-_]mount|disallow[-_]umount|disallow[-_]insmod|disallow[-_]load[-_]bpf[-_]prog|disallow[-_]load[-_]ebpf|disallow[-_]load[-_]all[-_]bpf[-_]prog|disallow[-_]load[-_]bpf[-_]via[-_]setsockopt|disallow[-_]userfaultfd[-_]creation|disallow[-_]access[-_]procfs[-_]root|disallow[-_]access[-_]kallsyms|disallow[-_]abuse[-_]user[-_]ns|disallow[-_]create[-_]user[-_]ns|mitigate[-_]sa[-_]leak|mitigate[-_]disk[-_]device[-_]number[-_]leak|mitigate[-_]overlayfs[-_]leak|mitigate[-_]host[-_]ip[-_]leak|block[-_]access[-_]to[-_]metadata[-_]service|disallow[-_]metadata[-_]service|block[-_]access[-_]to[-_]aws[-_]metadata[-_]service|block[-_]access[-_]to[-_]volc[-_]metadata[-_]service|block[-_]access[-_]to[-_]alibaba[-_]metadata[-_]service|block[-_]access[-_]to[-_]oci[-_]metadata[-_]service|block[-_]access[-_]to[-_]kube[-_]apiserver|block[-_]access[-_]to[-_]container[-_]runtime|disable[-_]write[-_]etc|disable[-_]write[-_]skills|disable[-_]access[-_]passwd|disable[-_]access[-_]shadow|disable[-_]access[-_]ssh[-_]dir|disable[-_]shell|disable[-_]busybox|disable[-_]wget|disable[-_]curl|disable[-_]chmod|disable[-_]chmod[-_]x[-_]bit|disable[-_]chmod[-_]s[-_]bit|disable[-_]su[-_]sudo|disable[-_]network|disable[-_]ipv4|disable[-_]inet|disable[-_]ipv6|disable[-_]inet6|disable[-_]unix[-_]domain[-_]socket|disable[-_]icmp|disable[-_]tcp|disable[-_]udp|cgroups[-_]lxcfs[-_]escape[-_]mitigation|runc[-_]override[-_]mitigation|dirty[-_]pipe[-_]mitigation|ingress[-_]nightmare[-_]mitigation|copy[-_]fail[-_]mitigation|disable[-_]cap[-_]privileged|disable[-_]cap[-_]all|disable[-_]cap[-_]all[-_]except[-_]net[-_]bind[-_]service|disable[-_]cap[-_]chown|disable[-_]cap[-_]dac[-_]override|disable[-_]cap[-_]dac[-_]read[-_]search|disable[-_]cap[-_]fowner|disable[-_]cap[-_]fsetid|disable[-_]cap[-_]kill|disable[-_]cap[-_]setgid|disable[-_]cap[-_]setuid|disable[-_]cap[-_]setpcap|disable[-_]cap[-_]linux[-_]immutable|disable[-_]cap[-_]net[-_]bind[-_]service|disable[-_]cap[-_]net[-_]broadcast|disable[-_]cap[-_]net[-_]admin|disable[-_]cap[-_]net[-_]raw|disable[-_]cap[-_]ipc[-_]lock|disable[-_]cap[-_]ipc[-_]owner|disable[-_]cap[-_]sys[-_]module|disable[-_]cap[-_]sys[-_]rawio|disable[-_]cap[-_]sys[-_]chroot|disable[-_]cap[-_]sys[-_]ptrace|disable[-_]cap[-_]sys[-_]pacct|disable[-_]cap[-_]sys[-_]admin|disable[-_]cap[-_]sys[-_]boot|disable[-_]cap[-_]sys[-_]nice|disable[-_]cap[-_]sys[-_]resource|disable[-_]cap[-_]sys[-_]time|disable[-_]cap[-_]sys[-_]tty[-_]config|disable[-_]cap[-_]mknod|disable[-_]cap[-_]lease|disable[-_]cap[-_]audit[-_]write|disable[-_]cap[-_]audit[-_]control|disable[-_]cap[-_]setfcap|disable[-_]cap[-_]mac[-_]override|disable[-_]cap[-_]mac[-_]admin|disable[-_]cap[-_]syslog|disable[-_]cap[-_]wake[-_]alarm|disable[-_]cap[-_]block[-_]suspend|disable[-_]cap[-_]audit[-_]read|disable[-_]cap[-_]perfmon|disable[-_]cap[-_]bpf|disable[-_]cap[-_]checkpoint[-_]restore)$
                  properties:
                    rule:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(runtime[-_]default|protect[-_]agent|disallow[-_]write[-_]core[-_]pattern|disallow[-_]write[-_]release[-_]agent|disallow[-_]mount[-_]securityfs|disallow[-_]mount[-_]procfs|disallow[-_]mount[-_]cgroupfs|disallow[-_]debug[-_]disk[-_]device|disallow[-_]mount[-_]disk[-_]device|disallow[-_]mount|disallow[-_]umount|disallow[-_]insmod|disallow[-_]load[-_]bpf[-_]prog|disallow[-_]load[-_]ebpf|disallow[-_]load[-_]all[-_]bpf[-_]prog|disallow[-_]load[-_]bpf[-_]via[-_]setsockopt|disallow[-_]userfaultfd[-_]creation|disallow[-_]access[-_]procfs[-_]root|disallow[-_]access[-_]kallsyms|disallow[-_]abuse[-_]user[-_]ns|disallow[-_]create[-_]user[-_]ns|mitigate[-_]sa[-_]leak|mitigate[-_]disk[-_]device[-_]number[-_]leak|mitigate[-_]overlayfs[-_]leak|mitigate[-_]host[-_]ip[-_]leak|block[-_]access[-_]to[-_]metadata[-_]service|disallow[-_]metadata[-_]service|block[-_]access[-_]to[-_]aws[-_]metadata[-_]service|block[-_]access[-_]to[-_]volc[-_]metadata[-_]service|block[-_]access[-_]to[-_]alibaba[-_]metadata[-_]service|block[-_]access[-_]to[-_]oci[-_]metadata[-_]service|block[-_]access[-_]to[-_]kube[-_]apiserver|block[-_]access[-_]to[-_]container[-_]runtime|disable[-_]write[-_]etc|disable[-_]write[-_]skills|disable[-_]access[-_]passwd|disable[-_]access[-_]shadow|disable[-_]access[-_]ssh[-_]dir|disable[-_]shell|disable[-_]busybox|disable[-_]wget|disable[-_]curl|disable[-_]chmod|disable[-_]chmod[-_]x[-_]bit|disable[-_]chmod[-_]s[-_]bit|disable[-_]su[-_]sudo|disable[-_]network|disable[-_]ipv4|disable[-_]inet|disable[-_]ipv6|disable[-_]inet6|disable[-_]unix[-_]domain[-_]socket|disable[-_]icmp|disable[-_]tcp|disable[-_]udp|cgroups[-_]lxcfs[-_]escape[-_]mitigation|runc[-_]override[-_]mitigation|dirty[-_]pipe[-_]mitigation|ingress[-_]nightmare[-_]mitigation|copy[-_]fail[-_]mitigation|disable[-_]cap[-_]privileged|disable[-_]cap[-_]all|disable[-_]cap[-_]all[-_]except[-_]net[-_]bind[-_]service|disable[-_]cap[-_]chown|disable[-_]cap[-_]dac[-_]override|disable[-_]cap[-_]dac[-_]read[-_]search|disable[-_]cap[-_]fowner|disable[-_]cap[-_]fsetid|disable[-_]cap[-_]kill|disable[-_]cap[-_]setgid|disable[-_]cap[-_]setuid|disable[-_]cap[-_]setpcap|disable[-_]cap[-_]linux[-_]immutable|disable[-_]cap[-_]net[-_]bind[-_]service|disable[-_]cap[-_]net[-_]broadcast|disable[-_]cap[-_]net[-_]admin|disable[-_]cap[-_]net[-_]raw|disable[-_]cap[-_]ipc[-_]lock|disable[-_]cap[-_]ipc[-_]owner|disable[-_]cap[-_]sys[-_]module|disable[-_]cap[-_]sys[-_]rawio|disable[-_]cap[-_]sys[-_]chroot|disable[-_]cap[-_]sys[-_]ptrace|disable[-_]cap[-_]sys[-_]pacct|disable[-_]cap[-_]sys[-_]admin|disable[-_]cap[-_]sys[-_]boot|disable[-_]cap[-_]sys[-_]nice|disable[-_]cap[-_]sys[-_]resource|disable[-_]cap[-_]sys[-_]time|disable[-_]cap[-_]sys[-_]tty[-_]config|disable[-_]cap[-_]mknod|disable[-_]cap[-_]lease|disable[-_]cap[-_]audit[-_]write|disable[-_]cap[-_]audit[-_]control|disable[-_]cap[-_]setfcap|disable[-_]cap[-_]mac[-_]override|disable[-_]cap[-_]mac[-_]admin|disable[-_]cap[-_]syslog|disable[-_]cap[-_]wake[-_]alarm|disable[-_]cap[-_]block[-_]suspend|disable[-_]cap[-_]audit[-_]read|disable[-_]cap[-_]perfmon|disable[-_]cap[-_]bpf|disable[-_]cap[-_]checkpoint[-_]restore)$
                      pattern: >-
                        ^(?i)(runtime[-_]default|protect[-_]agent|disallow[-_]write[-_]core[-_]pattern|disallow[-_]write[-_]release[-_]agent|disallow[-_]mount[-_]securityfs|disallow[-_]mount[-_]procfs|disallow[-_]mount[-_]cgroupfs|disallow[-_]debug[-_]disk[-_]device|disallow[-_]mount[-_]disk[-_]device|disallow[-_]mount|disallow[-_]umount|disallow[-_]insmod|disallow[-_]load[-_]bpf[-_]prog|disallow[-_]load[-_]ebpf|disallow[-_]load[-_]all[-_]bpf[-_]prog|disallow[-_]load[-_]bpf[-_]via[-_]setsockopt|disallow[-_]userfaultfd[-_]creation|disallow[-_]access[-_]procfs[-_]root|disallow[-_]access[-_]kallsyms|disallow[-_]abuse[-_]user[-_]ns|disallow[-_]create[-_]user[-_]ns|mitigate[-_]sa[-_]leak|mitigate[-_]disk[-_]device[-_]number[-_]leak|mitigate[-_]overlayfs[-_]leak|mitigate[-_]host[-_]ip[-_]leak|block[-_]access[-_]to[-_]metadata[-_]service|disallow[-_]metadata[-_]service|block[-_]access[-_]to[-_]aws[-_]metadata[-_]service|block[-_]access[-_]to[-_]volc[-_]metadata[-_]service|block[-_]access[-_]to[-_]alibaba[-_]metadata[-_]service|block[-_]access[-_]to[-_]oci[-_]metadata[-_]service|block[-_]access[-_]to[-_]kube[-_]apiserver|block[-_]access[-_]to[-_]container[-_]runtime|disable[-_]write[-_]etc|disable[-_]write[-_]skills|disable[-_]access[-_]passwd|disable[-_]access[-_]shadow|disable[-_]access[-_]ssh[-_]dir|disable[-_]shell|disable[-_]busybox|disable[-_]wget|disable[-_]curl|disable[-_]chmod|disable[-_]chmod[-_]x[-_]bit|disable[-_]chmod[-_]s[-_]bit|disable[-_]su[-_]sudo|disable[-_]network|disable[-_]ipv4|disable[-_]inet|disable[-_]ipv6|disable[-_]inet6|disable[-_]unix[-_]domain[-_]socket|disable[-_]icmp|disable[-_]tcp|disable[-_]udp|cgroups[-_]lxcfs[-_]escape[-_]mitigation|runc[-_]override[-_]mitigation|dirty[-_]pipe[-_]mitigation|ingress[-_]nightmare[-_]mitigation|copy[-_]fail[-_]mitigation|disable[-_]cap[-_]privileged|disable[-_]cap[-_]all|disable[-_]cap[-_]all[-_]except[-_]net[-_]bind[-_]service|disable[-_]cap[-_]chown|disable[-_]cap[-_]dac[-_]override|disable[-_]cap[-_]dac[-_]read[-_]search|disable[-_]cap[-_]fowner|disable[-_]cap[-_]fsetid|disable[-_]cap[-_]kill|disable[-_]cap[-_]setgid|disable[-_]cap[-_]setuid|disable[-_]cap[-_]setpcap|disable[-_]cap[-_]linux[-_]immutable|disable[-_]cap[-_]net[-_]bind[-_]service|disable[-_]cap[-_]net[-_]broadcast|disable[-_]cap[-_]net[-_]admin|disable[-_]cap[-_]net[-_]raw|disable[-_]cap[-_]ipc[-_]lock|disable[-_]cap[-_]ipc[-_]owner|disable[-_]cap[-_]sys[-_]module|disable[-_]cap[-_]sys[-_]rawio|disable[-_]cap[-_]sys[-_]chroot|disable[-_]cap[-_]sys[-_]ptrace|disable[-_]cap[-_]sys[-_]pacct|disable[-_]cap[-_]sys[-_]admin|disable[-_]cap[-_]sys[-_]boot|disable[-_]cap[-_]sys[-_]nice|disable[-_]cap[-_]sys[-_]resource|disable[-_]cap[-_]sys[-_]time|disable[-_]cap[-_]sys[-_]tty[-_]config|disable[-_]cap[-_]mknod|disable[-_]cap[-_]lease|disable[-_]cap[-_]audit[-_]write|disable[-_]cap[-_]audit[-_]control|disable[-_]cap[-_]setfcap|disable[-_]cap[-_]mac[-_]override|disable[-_]cap[-_]mac[-_]admin|disable[-_]cap[-_]syslog|disable[-_]cap[-_]wake[-_]alarm|disable[-_]cap[-_]block[-_]suspend|disable[-_]cap[-_]audit[-_]read|disable[-_]cap[-_]perfmon|disable[-_]cap[-_]bpf|disable[-_]cap[-_]checkpoint[-_]restore)$
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                  anyOf:
                  - required:
                    - rule
                    maxProperties: 1
                  - required:
                    - rule
                    - action
                    maxProperties: 2
                  - required:
                    - rule
                    - executable
                    maxProperties: 2
                  - required:
                    - rule
                    - action
                    - executable
                    maxProperties: 3
              allow:
                type: object
                properties:
                  files:
                    type: array
                    items:
                      type: object
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                        access:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(read|write|append)$
                          pattern: ^(?i)(read|write|append)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  exec:
                    type: array
                    items:
                      type: object
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  sockets:
                    type: array
                    items:
                      type: object
                      properties:
                        families:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                          pattern: >-
                            ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                        types:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                          pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                        protocols:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                          pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  network:
                    type: array
                    items:
                      type: object
                      properties:
                        cidr:
                          x-kubernetes-preserve-unknown-fields: true
                        ports:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                          pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                        protocols:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(tcp|udp|other)$
                          pattern: ^(?i)(tcp|udp|other)$
                        operations:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(connect|bind)$
                          pattern: ^(?i)(connect|bind)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  unix:
                    type: array
                    items:
                      type: object
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                        abstract:
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  capabilities:
                    type: array
                    items:
                      type: object
                      properties:
                        names:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                          pattern: >-
                            ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  ptrace:
                    type: array
                    items:
                      type: object
                      properties:
                        access:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                          pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                        strict:
                          type: boolean
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  mounts:
                    type: array
                    items:
                      type: object
                      properties:
                        operations:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                          pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                        type:
                          x-kubernetes-preserve-unknown-fields: true
                        target:
                          x-kubernetes-preserve-unknown-fields: true
                        flags:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                          pattern: >-
                            ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  features:
                    type: array
                    items:
                      type: object
                      properties:
                        names:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                          pattern: >-
                            ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
              files:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      x-kubernetes-preserve-unknown-fields: true
                    access:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(read|write|append)$
                      pattern: ^(?i)(read|write|append)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              exec:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              sockets:
                type: array
                items:
                  type: object
                  properties:
                    families:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                      pattern: >-
                        ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                    types:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                      pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                    protocols:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                      pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              network:
                type: array
                items:
                  type: object
                  properties:
                    cidr:
                      x-kubernetes-preserve-unknown-fields: true
                    ports:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                      pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                    protocols:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(tcp|udp|other)$
                      pattern: ^(?i)(tcp|udp|other)$
                    operations:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(connect|bind)$
                      pattern: ^(?i)(connect|bind)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              unix:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      x-kubernetes-preserve-unknown-fields: true
                    abstract:
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              capabilities:
                type: array
                items:
                  type: object
                  properties:
                    names:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                      pattern: >-
                        ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              ptrace:
                type: array
                items:
                  type: object
                  properties:
                    access:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                      pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                    strict:
                      type: boolean
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              mounts:
                type: array
                items:
                  type: object
                  properties:
                    operations:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                      pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                    type:
                      x-kubernetes-preserve-unknown-fields: true
                    target:
                      x-kubernetes-preserve-unknown-fields: true
                    flags:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                      pattern: >-
                        ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              features:
                type: array
                items:
                  type: object
                  properties:
                    names:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                      pattern: >-
                        ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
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
  name: clusterruntimepolicies.agent.internal
spec:
  group: agent.internal
  names:
    kind: ClusterRuntimePolicy
    plural: clusterruntimepolicies
    categories:
    - agent
    singular: clusterruntimepolicy
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Nodes
      type: string
      jsonPath: .status.nodes
    - name: Pods
      type: integer
      jsonPath: .status.pods
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              select:
                type: object
                properties:
                  host:
                    type: boolean
                  containers:
                    type: boolean
                  cgroup:
                    x-kubernetes-preserve-unknown-fields: true
                  unit:
                    x-kubernetes-preserve-unknown-fields: true
                  container:
                    x-kubernetes-preserve-unknown-fields: true
                  image:
                    x-kubernetes-preserve-unknown-fields: true
                  pod:
                    type: object
                    properties:
                      namespace:
                        x-kubernetes-preserve-unknown-fields: true
                      name:
                        x-kubernetes-preserve-unknown-fields: true
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                      expressions:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              x-kubernetes-preserve-unknown-fields: true
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              x-kubernetes-preserve-unknown-fields: true
                      spare-init-containers:
                        type: boolean
              mode:
                type: string
                enum:
                - always-allow
                - runtime-default
                - enhance-protect
                - behavior-modeling
                - defense-in-depth
              action:
                type: string
                enum:
                - deny
                - audit
              privileged:
                type: boolean
              allow-rootless-mounts:
                type: boolean
              duration:
                type: string
              no-drift:
                type: boolean
              require-signed:
                type: boolean
              builtin:
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: >-
                    ^(?i)(runtime[-_]default|protect[-_]agent|disallow[-_]write[-_]core[-_]pattern|disallow[-_]write[-_]release[-_]agent|disallow[-_]mount[-_]securityfs|disallow[-_]mount[-_]procfs|disallow[-_]mount[-_]cgroupfs|disallow[-_]debug[-_]disk[-_]device|disallow[-_]mount[-_]disk[-_]device|disallow[-_]mount|disallow[-_]umount|disallow[-_]insmod|disallow[-_]load[-_]bpf[-_]prog|disallow[-_]load[-_]ebpf|disallow[-_]load[-_]all[-_]bpf[-_]prog|disallow[-_]load[-_]bpf[-_]via[-_]setsockopt|disallow[-_]userfaultfd[-_]creation|disallow[-_]access[-_]procfs[-_]root|disallow[-_]access[-_]kallsyms|disallow[-_]abuse[-_]user[-_]ns|disallow[-_]create[-_]user[-_]ns|mitigate[-_]sa[-_]leak|mitigate[-_]disk[-_]device[-_]number[-_]leak|mitigate[-_]overlayfs[-_]leak|mitigate[-_]host[-_]ip[-_]leak|block[-_]access[-_]to[-_]metadata[-_]service|disallow[-_]metadata[-_]service|block[-_]access[-_]to[-_]aws[-_]metadata[-_]service|block[-_]access[-_]to[-_]volc[-_]metadata[-_]service|block[-_]access[-_]to[-_]alibaba[-_]metadata[-_]service|block[-_]access[-_]to[-_]oci[-_]metadata[-_]service|block[-_]access[-_]to[-_]kube[-_]apiserver|block[-_]access[-_]to[-_]container[-_]runtime|disable[-_]write[-_]etc|disable[-_]write[-_]skills|disable[-_]access[-_]passwd|disable[-_]access[-_]shadow|disable[-_]access[-_]ssh[-_]dir|disable[-_]shell|disable[-_]busybox|disable[-_]wget|disable[-_]curl|disable[-_]chmod|disable[-_]chmod[-_]x[-_]bit|disable[-_]chmod[-_]s[-_]bit|disable[-_]su[-_]sudo|disable[-_]network|disable[-_]ipv4|disable[-_]inet|disable[-_]ipv6|disable[-_]inet6|disable[-_]unix[-_]domain[-_]socket|disable[-_]icmp|disable[-_]tcp|disable[-_]udp|cgroups[-_]lxcfs[-_]escape[-_]mitigation|runc[-_]override[-_]mitigation|dirty[-_]pipe[-_]mitigation|ingress[-_]nightmare[-_]mitigation|copy[-_]fail[-_]mitigation|disable[-_]cap[-_]privileged|disable[-_]cap[-_]all|disable[-_]cap[-_]all[-_]except[-_]net[-_]bind[-_]service|disable[-_]cap[-_]chown|disable[-_]cap[-_]dac[-_]override|disable[-_]cap[-_]dac[-_]read[-_]search|disable[-_]cap[-_]fowner|disable[-_]cap[-_]fsetid|disable[-_]cap[-_]kill|disable[-_]cap[-_]setgid|disable[-_]cap[-_]setuid|disable[-_]cap[-_]setpcap|disable[-_]cap[-_]linux[-_]immutable|disable[-_]cap[-_]net[-_]bind[-_]service|disable[-_]cap[-_]net[-_]broadcast|disable[-_]cap[-_]net[-_]admin|disable[-_]cap[-_]net[-_]raw|disable[-_]cap[-_]ipc[-_]lock|disable[-_]cap[-_]ipc[-_]owner|disable[-_]cap[-_]sys[-_]module|disable[-_]cap[-_]sys[-_]rawio|disable[-_]cap[-_]sys[-_]chroot|disable[-_]cap[-_]sys[-_]ptrace|disable[-_]cap[-_]sys[-_]pacct|disable[-_]cap[-_]sys[-_]admin|disable[-_]cap[-_]sys[-_]boot|disable[-_]cap[-_]sys[-_]nice|disable[-_]cap[-_]sys[-_]resource|disable[-_]cap[-_]sys[-_]time|disable[-_]cap[-_]sys[-_]tty[-_]config|disable[-_]cap[-_]mknod|disable[-_]cap[-_]lease|disable[-_]cap[-_]audit[-_]write|disable[-_]cap[-_]audit[-_]control|disable[-_]cap[-_]setfcap|disable[-_]cap[-_]mac[-_]override|disable[-_]cap[-_]mac[-_]admin|disable[-_]cap[-_]syslog|disable[-_]cap[-_]wake[-_]alarm|disable[-_]cap[-_]block[-_]suspend|disable[-_]cap[-_]audit[-_]read|disable[-_]cap[-_]perfmon|disable[-_]cap[-_]bpf|disable[-_]cap[-_]checkpoint[-_]restore)$
                  properties:
                    rule:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(runtime[-_]default|protect[-_]agent|disallow[-_]write[-_]core[-_]pattern|disallow[-_]write[-_]release[-_]agent|disallow[-_]mount[-_]securityfs|disallow[-_]mount[-_]procfs|disallow[-_]mount[-_]cgroupfs|disallow[-_]debug[-_]disk[-_]device|disallow[-_]mount[-_]disk[-_]device|disallow[-_]mount|disallow[-_]umount|disallow[-_]insmod|disallow[-_]load[-_]bpf[-_]prog|disallow[-_]load[-_]ebpf|disallow[-_]load[-_]all[-_]bpf[-_]prog|disallow[-_]load[-_]bpf[-_]via[-_]setsockopt|disallow[-_]userfaultfd[-_]creation|disallow[-_]access[-_]procfs[-_]root|disallow[-_]access[-_]kallsyms|disallow[-_]abuse[-_]user[-_]ns|disallow[-_]create[-_]user[-_]ns|mitigate[-_]sa[-_]leak|mitigate[-_]disk[-_]device[-_]number[-_]leak|mitigate[-_]overlayfs[-_]leak|mitigate[-_]host[-_]ip[-_]leak|block[-_]access[-_]to[-_]metadata[-_]service|disallow[-_]metadata[-_]service|block[-_]access[-_]to[-_]aws[-_]metadata[-_]service|block[-_]access[-_]to[-_]volc[-_]metadata[-_]service|block[-_]access[-_]to[-_]alibaba[-_]metadata[-_]service|block[-_]access[-_]to[-_]oci[-_]metadata[-_]service|block[-_]access[-_]to[-_]kube[-_]apiserver|block[-_]access[-_]to[-_]container[-_]runtime|disable[-_]write[-_]etc|disable[-_]write[-_]skills|disable[-_]access[-_]passwd|disable[-_]access[-_]shadow|disable[-_]access[-_]ssh[-_]dir|disable[-_]shell|disable[-_]busybox|disable[-_]wget|disable[-_]curl|disable[-_]chmod|disable[-_]chmod[-_]x[-_]bit|disable[-_]chmod[-_]s[-_]bit|disable[-_]su[-_]sudo|disable[-_]network|disable[-_]ipv4|disable[-_]inet|disable[-_]ipv6|disable[-_]inet6|disable[-_]unix[-_]domain[-_]socket|disable[-_]icmp|disable[-_]tcp|disable[-_]udp|cgroups[-_]lxcfs[-_]escape[-_]mitigation|runc[-_]override[-_]mitigation|dirty[-_]pipe[-_]mitigation|ingress[-_]nightmare[-_]mitigation|copy[-_]fail[-_]mitigation|disable[-_]cap[-_]privileged|disable[-_]cap[-_]all|disable[-_]cap[-_]all[-_]except[-_]net[-_]bind[-_]service|disable[-_]cap[-_]chown|disable[-_]cap[-_]dac[-_]override|disable[-_]cap[-_]dac[-_]read[-_]search|disable[-_]cap[-_]fowner|disable[-_]cap[-_]fsetid|disable[-_]cap[-_]kill|disable[-_]cap[-_]setgid|disable[-_]cap[-_]setuid|disable[-_]cap[-_]setpcap|disable[-_]cap[-_]linux[-_]immutable|disable[-_]cap[-_]net[-_]bind[-_]service|disable[-_]cap[-_]net[-_]broadcast|disable[-_]cap[-_]net[-_]admin|disable[-_]cap[-_]net[-_]raw|disable[-_]cap[-_]ipc[-_]lock|disable[-_]cap[-_]ipc[-_]owner|disable[-_]cap[-_]sys[-_]module|disable[-_]cap[-_]sys[-_]rawio|disable[-_]cap[-_]sys[-_]chroot|disable[-_]cap[-_]sys[-_]ptrace|disable[-_]cap[-_]sys[-_]pacct|disable[-_]cap[-_]sys[-_]admin|disable[-_]cap[-_]sys[-_]boot|disable[-_]cap[-_]sys[-_]nice|disable[-_]cap[-_]sys[-_]resource|disable[-_]cap[-_]sys[-_]time|disable[-_]cap[-_]sys[-_]tty[-_]config|disable[-_]cap[-_]mknod|disable[-_]cap[-_]lease|disable[-_]cap[-_]audit[-_]write|disable[-_]cap[-_]audit[-_]control|disable[-_]cap[-_]setfcap|disable[-_]cap[-_]mac[-_]override|disable[-_]cap[-_]mac[-_]admin|disable[-_]cap[-_]syslog|disable[-_]cap[-_]wake[-_]alarm|disable[-_]cap[-_]block[-_]suspend|disable[-_]cap[-_]audit[-_]read|disable[-_]cap[-_]perfmon|disable[-_]cap[-_]bpf|disable[-_]cap[-_]checkpoint[-_]restore)$
                      pattern: >-
                        ^(?i)(runtime[-_]default|protect[-_]agent|disallow[-_]write[-_]core[-_]pattern|disallow[-_]write[-_]release[-_]agent|disallow[-_]mount[-_]securityfs|disallow[-_]mount[-_]procfs|disallow[-_]mount[-_]cgroupfs|disallow[-_]debug[-_]disk[-_]device|disallow[-_]mount[-_]disk[-_]device|disallow[-_]mount|disallow[-_]umount|disallow[-_]insmod|disallow[-_]load[-_]bpf[-_]prog|disallow[-_]load[-_]ebpf|disallow[-_]load[-_]all[-_]bpf[-_]prog|disallow[-_]load[-_]bpf[-_]via[-_]setsockopt|disallow[-_]userfaultfd[-_]creation|disallow[-_]access[-_]procfs[-_]root|disallow[-_]access[-_]kallsyms|disallow[-_]abuse[-_]user[-_]ns|disallow[-_]create[-_]user[-_]ns|mitigate[-_]sa[-_]leak|mitigate[-_]disk[-_]device[-_]number[-_]leak|mitigate[-_]overlayfs[-_]leak|mitigate[-_]host[-_]ip[-_]leak|block[-_]access[-_]to[-_]metadata[-_]service|disallow[-_]metadata[-_]service|block[-_]access[-_]to[-_]aws[-_]metadata[-_]service|block[-_]access[-_]to[-_]volc[-_]metadata[-_]service|block[-_]access[-_]to[-_]alibaba[-_]metadata[-_]service|block[-_]access[-_]to[-_]oci[-_]metadata[-_]service|block[-_]access[-_]to[-_]kube[-_]apiserver|block[-_]access[-_]to[-_]container[-_]runtime|disable[-_]write[-_]etc|disable[-_]write[-_]skills|disable[-_]access[-_]passwd|disable[-_]access[-_]shadow|disable[-_]access[-_]ssh[-_]dir|disable[-_]shell|disable[-_]busybox|disable[-_]wget|disable[-_]curl|disable[-_]chmod|disable[-_]chmod[-_]x[-_]bit|disable[-_]chmod[-_]s[-_]bit|disable[-_]su[-_]sudo|disable[-_]network|disable[-_]ipv4|disable[-_]inet|disable[-_]ipv6|disable[-_]inet6|disable[-_]unix[-_]domain[-_]socket|disable[-_]icmp|disable[-_]tcp|disable[-_]udp|cgroups[-_]lxcfs[-_]escape[-_]mitigation|runc[-_]override[-_]mitigation|dirty[-_]pipe[-_]mitigation|ingress[-_]nightmare[-_]mitigation|copy[-_]fail[-_]mitigation|disable[-_]cap[-_]privileged|disable[-_]cap[-_]all|disable[-_]cap[-_]all[-_]except[-_]net[-_]bind[-_]service|disable[-_]cap[-_]chown|disable[-_]cap[-_]dac[-_]override|disable[-_]cap[-_]dac[-_]read[-_]search|disable[-_]cap[-_]fowner|disable[-_]cap[-_]fsetid|disable[-_]cap[-_]kill|disable[-_]cap[-_]setgid|disable[-_]cap[-_]setuid|disable[-_]cap[-_]setpcap|disable[-_]cap[-_]linux[-_]immutable|disable[-_]cap[-_]net[-_]bind[-_]service|disable[-_]cap[-_]net[-_]broadcast|disable[-_]cap[-_]net[-_]admin|disable[-_]cap[-_]net[-_]raw|disable[-_]cap[-_]ipc[-_]lock|disable[-_]cap[-_]ipc[-_]owner|disable[-_]cap[-_]sys[-_]module|disable[-_]cap[-_]sys[-_]rawio|disable[-_]cap[-_]sys[-_]chroot|disable[-_]cap[-_]sys[-_]ptrace|disable[-_]cap[-_]sys[-_]pacct|disable[-_]cap[-_]sys[-_]admin|disable[-_]cap[-_]sys[-_]boot|disable[-_]cap[-_]sys[-_]nice|disable[-_]cap[-_]sys[-_]resource|disable[-_]cap[-_]sys[-_]time|disable[-_]cap[-_]sys[-_]tty[-_]config|disable[-_]cap[-_]mknod|disable[-_]cap[-_]lease|disable[-_]cap[-_]audit[-_]write|disable[-_]cap[-_]audit[-_]control|disable[-_]cap[-_]setfcap|disable[-_]cap[-_]mac[-_]override|disable[-_]cap[-_]mac[-_]admin|disable[-_]cap[-_]syslog|disable[-_]cap[-_]wake[-_]alarm|disable[-_]cap[-_]block[-_]suspend|disable[-_]cap[-_]audit[-_]read|disable[-_]cap[-_]perfmon|disable[-_]cap[-_]bpf|disable[-_]cap[-_]checkpoint[-_]restore)$
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                  anyOf:
                  - required:
                    - rule
                    maxProperties: 1
                  - required:
                    - rule
                    - action
                    maxProperties: 2
                  - required:
                    - rule
                    - executable
                    maxProperties: 2
                  - required:
                    - rule
                    - action
                    - executable
                    maxProperties: 3
              allow:
                type: object
                properties:
                  files:
                    type: array
                    items:
                      type: object
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                        access:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(read|write|append)$
                          pattern: ^(?i)(read|write|append)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  exec:
                    type: array
                    items:
                      type: object
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  sockets:
                    type: array
                    items:
                      type: object
                      properties:
                        families:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                          pattern: >-
                            ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                        types:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                          pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                        protocols:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                          pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  network:
                    type: array
                    items:
                      type: object
                      properties:
                        cidr:
                          x-kubernetes-preserve-unknown-fields: true
                        ports:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                          pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                        protocols:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(tcp|udp|other)$
                          pattern: ^(?i)(tcp|udp|other)$
                        operations:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(connect|bind)$
                          pattern: ^(?i)(connect|bind)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  unix:
                    type: array
                    items:
                      type: object
                      properties:
                        path:
                          x-kubernetes-preserve-unknown-fields: true
                        abstract:
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  capabilities:
                    type: array
                    items:
                      type: object
                      properties:
                        names:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                          pattern: >-
                            ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  ptrace:
                    type: array
                    items:
                      type: object
                      properties:
                        access:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                          pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                        strict:
                          type: boolean
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  mounts:
                    type: array
                    items:
                      type: object
                      properties:
                        operations:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                          pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                        type:
                          x-kubernetes-preserve-unknown-fields: true
                        target:
                          x-kubernetes-preserve-unknown-fields: true
                        flags:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                          pattern: >-
                            ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
                  features:
                    type: array
                    items:
                      type: object
                      properties:
                        names:
                          x-kubernetes-preserve-unknown-fields: true
                          items:
                            x-kubernetes-int-or-string: true
                            pattern: >-
                              ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                          pattern: >-
                            ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                        name:
                          type: string
                        executable:
                          x-kubernetes-preserve-unknown-fields: true
              files:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      x-kubernetes-preserve-unknown-fields: true
                    access:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(read|write|append)$
                      pattern: ^(?i)(read|write|append)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              exec:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              sockets:
                type: array
                items:
                  type: object
                  properties:
                    families:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                      pattern: >-
                        ^(?i)(unix|inet|ax25|ipx|appletalk|netrom|bridge|atmpvc|x25|inet6|rose|decnet|netbeui|security|key|netlink|packet|ash|econet|atmsvc|rds|sna|irda|pppox|wanpipe|llc|ib|mpls|can|tipc|bluetooth|iucv|rxrpc|isdn|phonet|ieee802154|caif|alg|nfc|vsock|kcm|qipcrtr|smc|xdp|mctp|\d+)$
                    types:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                      pattern: ^(?i)(stream|dgram|raw|rdm|seqpacket|dccp|packet|\d+)$
                    protocols:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                      pattern: ^(?i)(icmp|tcp|udp|icmpv6|sctp|udplite|\d+)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              network:
                type: array
                items:
                  type: object
                  properties:
                    cidr:
                      x-kubernetes-preserve-unknown-fields: true
                    ports:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                      pattern: ^(?i)(\d+( *[-_] *\d+)?)$
                    protocols:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(tcp|udp|other)$
                      pattern: ^(?i)(tcp|udp|other)$
                    operations:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(connect|bind)$
                      pattern: ^(?i)(connect|bind)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              unix:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      x-kubernetes-preserve-unknown-fields: true
                    abstract:
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              capabilities:
                type: array
                items:
                  type: object
                  properties:
                    names:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                      pattern: >-
                        ^(?i)((cap[-_])?(chown|dac[-_]override|dac[-_]read[-_]search|fowner|fsetid|kill|setgid|setuid|setpcap|linux[-_]immutable|net[-_]bind[-_]service|net[-_]broadcast|net[-_]admin|net[-_]raw|ipc[-_]lock|ipc[-_]owner|sys[-_]module|sys[-_]rawio|sys[-_]chroot|sys[-_]ptrace|sys[-_]pacct|sys[-_]admin|sys[-_]boot|sys[-_]nice|sys[-_]resource|sys[-_]time|sys[-_]tty[-_]config|mknod|lease|audit[-_]write|audit[-_]control|setfcap|mac[-_]override|mac[-_]admin|syslog|wake[-_]alarm|block[-_]suspend|audit[-_]read|perfmon|bpf|checkpoint[-_]restore))$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              ptrace:
                type: array
                items:
                  type: object
                  properties:
                    access:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                      pattern: ^(?i)(trace|read|traced[-_]by|read[-_]by)$
                    strict:
                      type: boolean
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              mounts:
                type: array
                items:
                  type: object
                  properties:
                    operations:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                      pattern: ^(?i)(mount|bind|remount|move|propagate|umount|pivot[-_]root)$
                    type:
                      x-kubernetes-preserve-unknown-fields: true
                    target:
                      x-kubernetes-preserve-unknown-fields: true
                    flags:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                      pattern: >-
                        ^(?i)(ro|rw|nosuid|suid|nodev|dev|noexec|exec|sync|async|mand|nomand|dirsync|noatime|atime|nodiratime|diratime|silent|loud|relatime|norelatime|iversion|noiversion|strictatime|nostrictatime)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
              features:
                type: array
                items:
                  type: object
                  properties:
                    names:
                      x-kubernetes-preserve-unknown-fields: true
                      items:
                        x-kubernetes-int-or-string: true
                        pattern: >-
                          ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                      pattern: >-
                        ^(?i)(create[-_]user[-_]namespace|load[-_]bpf[-_]program|attach[-_]socket[-_]filter|userfaultfd|leave[-_]cgroup|splice|chmod[-_]executable|chmod[-_]set[-_]id|open[-_]block[-_]device|mount[-_]block[-_]device|tamper[-_]with[-_]agent)$
                    name:
                      type: string
                    executable:
                      x-kubernetes-preserve-unknown-fields: true
                    action:
                      type: string
                      enum:
                      - deny
                      - audit
            required:
            - select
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
  name: nodepolicyreports.agent.internal
spec:
  group: agent.internal
  names:
    kind: NodePolicyReport
    plural: nodepolicyreports
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: In force
      type: integer
      jsonPath: .status.inForce
    - name: Not in force
      type: integer
      jsonPath: .status.notInForce
    - name: Renewed
      type: date
      jsonPath: .status.renewed
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
