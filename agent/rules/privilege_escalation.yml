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
description: A set-uid copy of a shell or an interpreter runs. sudo and su set the real user too.
author: The agent project
level: high
tags: [attack.privilege-escalation, attack.t1548.001]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
    user.effective.id: 0
    user.id|neq: 0
  helper:
    process.parent.executable|expand: '%agent_setuid_programs%'
  condition: selection and not helper
---
title: Set-uid bit set
name: setuid-bit-set
description: Whoever runs the file will act as its owner.
author: The agent project
level: medium
tags: [attack.privilege-escalation, attack.persistence, attack.t1548.001]
logsource: {product: linux, category: file_chmod}
detection:
  selection:
    file.mode|startswith: ['4', '5', '6', '7']
    event.outcome: success
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and not installing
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
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and not editor and not installing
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
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and not tool and not installing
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
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and not installing
