title: Root gained by unknown means
name: root-by-unknown-means
description: A program starts as root below an unprivileged process, with no known set-uid program between them.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.t1068]
falsepositives: ['Set-uid programs that aren''t in agent_setuid_programs', What pkexec runs]
logsource: {product: linux, category: privilege_escalation}
detection:
  known:
    - process.executable|expand: '%agent_setuid_programs%'
    - process.parent.executable|expand: '%agent_setuid_programs%'
  condition: not known
---
title: Shell with root as only its effective user
name: setuid-shell
description: A set-uid shell, interpreter or copy of a tool runs. sudo and su set the real user too.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1548.001]
logsource: {product: linux, category: process_creation}
detection:
  raised:
    user.effective.id: 0
    user.id|neq: 0
  program:
    - Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
    - Image|startswith|expand: ['%agent_temporary_folders%', /home/]
    - Image|endswith: [/env, /find, /cp, /vim.basic]
  helper:
    process.parent.executable|expand: '%agent_setuid_programs%'
  # PAM may have these run a script, but what they start for their caller has all of its ids set.
  for_caller:
    process.parent.name: [su, sudo, doas, pkexec]
    process.script: null
  condition: raised and program and not (helper and not for_caller)
---
title: Set-uid or set-gid bit set
name: setuid-bit-set
description: Whoever runs the file will act as its owner, or in its group.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.persistence, attack.t1548.001]
logsource: {product: linux, service: agent}
detection:
  selection:
    event.action: [file_chmod, file_create]
    event.outcome: success
  bit:
    - file.mode|startswith: ['4', '5', '6', '7']
    - {file.mode|startswith: ['2', '3'], file.type: file}
  condition: selection and bit
---
title: Sudo rules changed
name: sudo-rules-changed
description: Something other than visudo or a package changes who may act as root.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1548.003]
falsepositives: [Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/sudoers, '/etc/sudoers.d/*', /etc/doas.conf]
  editor:
    - process.executable: /usr/sbin/visudo
    - process.parent.executable: /usr/sbin/visudo
  condition: selection and not editor
---
title: Account files changed directly
name: account-files-changed
description: The files of users or of their passwords are written without the tools for that.
author: The agent project
level: high
tags: [attack.persistence, attack.privilege-escalation, attack.t1098]
falsepositives: [An expired password that is changed at a login]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/passwd, /etc/shadow, /etc/group, /etc/gshadow]
  tool:
    - process.executable|expand: '%agent_account_tools%'
    - process.parent.executable: /usr/sbin/vipw
  condition: selection and not tool
---
title: pkexec run without even its own name
name: pkexec-without-arguments
description: Only an exploit for CVE-2021-4034 starts it with an empty list of arguments.
author: The agent project
level: critical
tags: [attack.privilege-escalation, attack.t1068]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: /pkexec
    CommandLine: ['', null]
    process.args_count|lte: 1
  condition: selection
---
title: File given a capability that amounts to root
name: root-capability-given-to-file
description: Any of these lets whoever runs the file become root.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.t1548]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: /setcap
    process.args|contains: [cap_setuid, cap_sys_admin, cap_sys_module, cap_sys_ptrace, cap_dac_override]
  condition: selection
---
title: File gains a capability that amounts to root
name: file-capability-set
description: Any of these lets whoever runs the file become root, whichever tool has set it.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.persistence, attack.t1548]
logsource: {product: linux, category: file_attribute}
detection:
  selection:
    file.attribute.capabilities: [CAP_SETUID, CAP_SETGID, CAP_SYS_ADMIN, CAP_SYS_MODULE, CAP_SYS_PTRACE,
      CAP_SYS_RAWIO, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_CHOWN, CAP_FOWNER, CAP_SETFCAP]
    event.outcome: success
  condition: selection
---
title: System file opened to other users
name: system-file-opened-to-all
description: Anyone may now write to a program or a setting, read the password hashes, or has got an ACL on them.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.privilege-escalation, attack.t1222.002]
logsource: {product: linux, service: agent}
detection:
  system:
    event.outcome: success
    file.path|startswith: [/etc/, /usr/, /bin/, /sbin/, /lib/, /boot/, /root/]
  by_mode:
    event.action: file_chmod
    file.mode|endswith: ['2', '3', '6', '7']
    file.mode|startswith: '0'
  by_reading:
    event.action: file_chmod
    file.path: [/etc/shadow, /etc/gshadow]
    file.mode|endswith: ['4', '5']
  by_acl:
    file.attribute.name: system.posix_acl_access
    file.attribute.operation: set
    file.path: [/etc/shadow, /etc/passwd, /etc/sudoers]
  tool:
    process.executable|expand: '%agent_account_tools%'
  condition: system and 1 of by_* and not tool
---
title: Symlink to system settings or secrets
name: symlink-to-secrets
description: A privileged program that follows it reads or changes them for its maker.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.credential-access, attack.t1555]
logsource: {product: linux, category: file_symlink}
detection:
  selection:
    file.target_path: [/etc, /etc/, /etc/shadow, /etc/gshadow, /etc/sudoers, '/etc/sudoers.d*', '/etc/pam.d*',
      /etc/pam.conf, /etc/ld.so.preload, /root, /root/, '/root/.ssh*']
  in_place:
    file.path|startswith: /etc/
  condition: selection and not in_place
---
title: sudo run as its exploits run it
name: sudo-exploit-arguments
description: Only exploits for CVE-2019-14287 and CVE-2021-3156 give it these arguments.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1068, attack.t1548.003]
logsource: {product: linux, category: process_creation}
detection:
  sudo:
    Image|endswith: [/sudo, /sudoedit]
  by_user:
    process.args|endswith: ['#-1', '#4294967295']
  by_escape:
    CommandLine|re: '^\S*sudoedit .*-[a-zA-Z]*[si] .*\\( |$)'
  condition: sudo and 1 of by_*
---
title: Search for set-uid programs or capabilities
name: search-for-setuid
description: They are the usual ways from a user to root.
author: The agent project
level: low
tags: [attack.discovery, attack.t1083]
falsepositives: [Compliance checks]
logsource: {product: linux, category: process_creation}
detection:
  by_mode:
    Image|endswith: /find
    CommandLine|re: '-perm [-/+]?(0?[246]000|[ug][=+]s)'
  by_capability:
    Image|endswith: /getcap
    process.args: -r
  condition: 1 of by_*
