title: Sign of a kernel rootkit
name: rootkit-sign
description: A module is hidden, or one of the kernel's tables points outside the kernel.
author: The agent project
level: critical
tags: [attack.defense-evasion, attack.t1014]
logsource: {product: linux, category: rootkit}
detection:
  selection:
    rootkit.check|exists: true
  condition: selection
---
title: Kernel module loaded from an unusual place
name: module-from-unusual-place
description: Installed modules are under /lib/modules.
author: The agent project
level: high
tags: [attack.persistence, attack.t1547.006]
falsepositives: [Driver development]
logsource: {product: linux, category: module_load}
detection:
  selection:
    module.source: file
  installed:
    file.path|startswith: [/usr/lib/modules/, /lib/modules/, /var/lib/dkms/, /var/lib/kpatch/, /usr/lib/kpatch/,
      /snap/, /nix/store/]
  condition: selection and not installed
---
title: Container loads a kernel module
name: container-loads-module
description: A module runs in the kernel that the host and all containers share.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1547.006, attack.t1611]
falsepositives: [Driver installers]
logsource: {product: linux, category: module_load}
detection:
  selection:
    container.id|exists: true
  installed:
    process.name: kmod
    file.path|startswith: [/usr/lib/modules/, /lib/modules/]
  condition: selection and not installed
---
title: BPF program loaded by a temporary file
name: bpf-program-from-temporary-folder
description: BPF programs can hide files and traffic, and the tools that rightly load them are installed.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1014]
falsepositives: [Development with go run]
logsource: {product: linux, category: bpf_load}
detection:
  selection:
    process.executable|startswith|expand: ['%agent_temporary_folders%', '/memfd:']
  runtime:
    process.executable|expand: '%agent_runtime_copies%'
    process.parent.executable|expand: ['%agent_container_runtimes%', '%agent_image_tools%']
  condition: selection and not runtime
---
title: Physical or kernel memory opened
name: kernel-memory-opened
description: Through these files a program reads or changes the kernel and every process.
author: The agent project
level: medium
tags: [attack.credential-access, attack.defense-evasion, attack.t1003, attack.t1014]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: [/dev/mem, /dev/kmem, /proc/kcore]
  tool:
    process.executable: [/usr/sbin/dmidecode, /usr/sbin/kexec, /usr/bin/makedumpfile, /usr/sbin/makedumpfile,
      /usr/bin/perf, /usr/bin/lshw, /usr/lib/xorg/Xorg]
  condition: selection and not tool
---
title: Kernel protection turned off
name: kernel-protection-changed
description: A setting that hinders exploits is turned off after boot, or SELinux's mode or the switch for all kprobes is written.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1562.001]
falsepositives: [sysctl run by an administrator]
logsource: {product: linux, service: agent}
detection:
  by_setting:
    event.action: sysctl
    file.path|endswith: [/kernel/randomize_va_space, /kernel/kptr_restrict, /kernel/yama/ptrace_scope,
      /kernel/ftrace_enabled, /kernel/dmesg_restrict, /kernel/unprivileged_bpf_disabled, /vm/mmap_min_addr,
      /fs/protected_hardlinks, /fs/protected_symlinks]
  by_mode:
    event.action: file_open
    file.path|endswith: [/fs/selinux/enforce, /debug/kprobes/enabled]
    file.open.access: [write, read_write]
  hardens:
    sysctl.value|re: '^[1-9][0-9]*$'
  hardens_partly:
    sysctl.name: kernel.randomize_va_space
    sysctl.value: '1'
  tuner:
    Image|expand: ['%agent_kernel_tuners%', '%agent_init%']
  condition: 1 of by_* and (hardens_partly or not hardens) and not tuner
---
title: Kernel runs a program from a writable place
name: kernel-runs-temporary-file
description: Exploits and container escapes point one of the kernel's helpers at a file of their own.
author: The agent project
level: critical
tags: [attack.privilege-escalation, attack.t1068, attack.t1611]
logsource: {product: linux, category: usermode_helper}
detection:
  selection:
    command.executable|startswith|expand: ['%agent_temporary_folders%', /home/, /proc/, /var/lib/docker/,
      /var/lib/containerd/, /var/lib/containers/, /run/containerd/]
  condition: selection
---
title: Kernel module loaded from memory
name: module-from-memory
description: The system's own tools load modules from files, or unpack those first.
author: The agent project
level: high
tags: [attack.persistence, attack.t1547.006]
logsource: {product: linux, category: module_load}
detection:
  selection:
    module.source: memory
  tool:
    process.executable|expand: ['%agent_init%', /usr/bin/kmod, /bin/kmod, /usr/bin/udevadm, /bin/udevadm,
      /usr/lib/systemd/systemd-modules-load, /usr/lib/systemd/systemd-udevd]
  condition: selection and not tool
---
title: Magic SysRq request sent
name: kernel-request-key-used
description: It restarts the host or kills every process, and leaves no log.
author: The agent project
level: medium
tags: [attack.impact, attack.defense-evasion, attack.t1529]
falsepositives: [Watchdogs that fence a node]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.name: sysrq-trigger
  condition: selection
