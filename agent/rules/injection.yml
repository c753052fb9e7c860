title: Another process's memory written
name: process-memory-written
description: Something other than a debugger changes a running process.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.privilege-escalation, attack.t1055.008]
falsepositives: [Debuggers that are installed elsewhere, MPI and sandboxes]
logsource: {product: linux, category: ptrace}
detection:
  selection:
    ptrace.method: [ptrace_write, process_vm_write]
  debugger:
    process.executable|expand: '%agent_debuggers%'
  condition: selection and not debugger
---
title: Process that handles passwords inspected
name: login-process-inspected
description: Tracing one of these, or reading its memory, reveals passwords and keys.
author: The agent project
level: high
tags: [attack.credential-access, attack.t1003.007, attack.t1055.008]
falsepositives: [An administrator who debugs a login]
logsource: {product: linux, category: ptrace}
detection:
  selection:
    target.thread.name: [sshd, sshd-session, ssh, ssh-agent, gpg-agent, sudo, su, login, passwd]
    ptrace.method: [ptrace_attach, process_vm_read, proc_mem]
    target.pid|fieldref|neq: process.pid
  condition: selection
---
title: Library preloaded from a temporary place
name: temporary-library-preloaded
description: LD_PRELOAD names a library in a folder that anyone may write to, or one that has no name.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1574.006]
falsepositives: [Test suites]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.env_vars|startswith|expand: ['LD_PRELOAD=%agent_temporary_folders%', 'LD_PRELOAD=*:%agent_temporary_folders%',
      'LD_PRELOAD=* %agent_temporary_folders%', 'LD_PRELOAD=/proc/*/fd/', LD_PRELOAD=/dev/fd/]
  condition: selection
---
title: Program poses as a kernel thread
name: posing-as-kernel-thread
description: A program takes a name that makes it look like part of the kernel in a list of processes.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1036.004]
logsource: {product: linux, category: process_rename}
detection:
  selection:
    target.thread.new_name|startswith: [kworker, '[kworker', kthreadd, '[kthreadd', ksoftirqd, '[ksoftirqd', kswapd,
      '[kswapd']
    process.executable|startswith: /
  condition: selection
---
title: Another process traced, or its memory opened
name: process-memory-opened
description: Something other than a debugger gets at a running process's memory.
author: The agent project
level: medium
tags: [attack.credential-access, attack.defense-evasion, attack.t1003.007, attack.t1055.009, attack.t1055.008]
falsepositives: [Profilers and crash reporters, 'Debuggers that aren''t in agent_debuggers']
logsource: {product: linux, category: ptrace}
detection:
  selection:
    ptrace.method: [ptrace_attach, proc_mem]
    target.pid|fieldref|neq: process.pid
  debugger:
    process.executable|expand: ['%agent_debuggers%', /usr/bin/strace, /usr/bin/perf]
  # The agent's own test of this hook.
  canary:
    process.args: canary
    process.executable|fieldref: process.parent.executable
    process.unprivileged: false
  condition: selection and not debugger and not canary
