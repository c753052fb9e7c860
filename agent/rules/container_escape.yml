title: Cgroup release agent set
name: release-agent-set
description: The kernel runs the program in this file on the host, as root.
author: The agent project
level: critical
tags: [attack.privilege-escalation, attack.t1611]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.name: release_agent
  init:
    process.executable|expand: '%agent_init%'
    process.vpid: 1
  condition: selection and not init
---
title: Program that the kernel runs is changed
name: kernel-helper-changed
description: The kernel runs the programs in these settings on the host, as root.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1611]
falsepositives: [sysctl run by an administrator]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path|endswith: [/sys/kernel/core_pattern, /sys/kernel/modprobe, /sys/kernel/hotplug,
      /sys/kernel/uevent_helper]
  tuner:
    Image|expand: ['%agent_kernel_tuners%', '%agent_init%']
    container.id: null
  condition: selection and not tuner
---
title: Container mounts a disk
name: container-mounts-disk
description: A privileged container can reach the host's files by mounting its disk.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1611]
falsepositives: [Storage drivers]
logsource: {product: linux, category: mount}
detection:
  selection:
    container.id|exists: true
    mount.source|startswith: [/dev/sd, /dev/vd, /dev/xvd, /dev/nvme, /dev/dm-, /dev/mapper/, /dev/md]
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
    process.parent.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere, and binds devices where it may not make them.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
    mount.is_setup: true
    mount.operation: bind
    file.type: file
  condition: selection and not 1 of runtime*
---
title: Container enters the namespaces of process 1
name: container-enters-init
description: In a container that shares the host's pids, this gives a shell on the host.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1611]
falsepositives: [Node maintenance pods]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    container.id|exists: true
    Image|endswith: /nsenter
    CommandLine|contains: ['t 1 ', '-t1 ', '--target=1 ', /proc/1/ns/]
  condition: selection
---
title: Container connects to the container engine
name: container-talks-to-runtime
description: Whoever can use this socket can start a container that holds the host.
author: The agent project
level: medium
tags: [attack.execution, attack.privilege-escalation, attack.t1610, attack.t1611]
falsepositives: [Monitors and build agents]
logsource: {product: linux, category: connect}
detection:
  selection:
    container.id|exists: true
    destination.address|endswith: [/docker.sock, /containerd.sock, /crio.sock, /podman.sock]
  condition: selection
---
title: Container runtime overwritten
name: container-runtime-replaced
description: The host runs this program as root for each container, as CVE-2019-5736 exploited.
author: The agent project
level: critical
tags: [attack.privilege-escalation, attack.t1611]
falsepositives: [Building an image that holds a runtime]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path|endswith: [/bin/runc, /sbin/runc, /bin/crun, /bin/containerd-shim-runc-v2]
    container.id|exists: true
  condition: selection
---
title: Container started with the host's root folder
name: container-given-host-root
description: A user who may run containers becomes root this way.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.t1610, attack.t1611]
falsepositives: [Monitors of the host]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/docker, /podman, /nerdctl]
    process.args: [run, create]
  root_volume:
    - process.args|startswith: ['/:/', '-v/:/', '--volume=/:/']
    - process.args|contains: ['source=/,', 'src=/,']
  condition: selection and root_volume
---
title: Container enters another process's namespaces
name: container-enters-namespace
description: With the host's pids or a mounted /proc, this leads out of the container, whichever program does it.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1611]
falsepositives: [Node maintenance pods, Containers that run containers]
logsource: {product: linux, category: namespace_change}
detection:
  selection:
    container.id|exists: true
    namespace.call: setns
    event.outcome: success
  # Network plugins enter only that of a pod's network.
  leaves:
    namespace.types: [mnt, pid, null]
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
  condition: selection and leaves and not 1 of runtime*
---
title: Container makes a mount its root
name: container-changes-root
description: With the host's root folder as a volume, or its disk mounted, this gives a shell on the host.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1611]
falsepositives: [Node maintenance pods, Storage drivers, Image builders]
logsource: {product: linux, category: chroot}
detection:
  selection:
    container.id|exists: true
    file.is_mount_point: true
  # The root of another namespace, as in /proc/1/root, is `/` too.
  own_root:
    file.is_own_root: true
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
  condition: selection and not own_root and not 1 of runtime*
---
title: Container runs a program that its image doesn't have
name: container-runs-new-program
description: The program was written after the container started.
author: The agent project
level: medium
tags: [attack.execution, attack.persistence, attack.t1204.003, attack.t1105]
falsepositives: [Builds, Containers that install programs at their start]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    container.id|exists: true
    process.origin: written
  unpacked:
    process.writer.executable|expand: '%agent_image_tools%'
    process.is_upper_layer: false
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
  condition: selection and not unpacked and not 1 of runtime*
---
title: Container started with access to the host
name: container-with-host-access
description: It is privileged, or shares the host's pids.
author: The agent project
level: low
tags: [attack.execution, attack.privilege-escalation, attack.t1610]
falsepositives: [Network and storage drivers, Monitors]
logsource: {product: linux, category: process_creation}
detection:
  started:
    process.parent.executable|expand: '%agent_container_runtimes%'
  access:
    - container.security_context.privileged: true
    - container.host_namespaces: pid
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
  condition: started and access and not 1 of runtime*
---
title: Container's entry point rewritten
name: container-entry-point-changed
description: It runs again at each restart of the container.
author: The agent project
level: high
tags: [attack.persistence, attack.t1525, attack.t1554]
falsepositives: [Image builds]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    container.id|exists: true
    file.name: [entrypoint, entrypoint.sh, docker-entrypoint, docker-entrypoint.sh, docker-init]
  new:
    file.open.creates: true
  condition: selection and not new
---
title: Container installs a package
name: container-installs-package
description: A running container should get nothing that its image doesn't have.
author: The agent project
level: low
tags: [attack.execution, attack.t1072, attack.t1105]
falsepositives: [Image builds]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    container.id|exists: true
    Image|endswith: [/apt, /apt-get, /apk, /dnf, /yum, /microdnf, /zypper]
    process.args: [install, add]
  condition: selection
---
title: Disk's device file made
name: device-file-made
description: Through it, a disk can be read and written past every permission.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.t1611, attack.t1006]
logsource: {product: linux, category: file_create}
detection:
  selection:
    file.type: block_device
  manager:
    process.executable|expand: ['%agent_init%', /usr/bin/udevadm, /usr/sbin/lvm, /usr/sbin/dmsetup]
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
  condition: selection and not manager and not 1 of runtime*
