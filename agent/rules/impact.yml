title: Disk read or written by a general tool
name: disk-opened
description: That wipes it, or gets at its files past every permission.
author: The agent project
level: medium
tags: [attack.impact, attack.defense-evasion, attack.t1561, attack.t1006]
falsepositives: [Administrators who image a disk]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: [/dev/sda, /dev/sda1, /dev/sda2, /dev/sda3, /dev/sdb, /dev/sdb1, /dev/vda, /dev/vda1, /dev/vda2,
      /dev/vdb, /dev/xvda, /dev/xvda1, /dev/nvme0n1, /dev/nvme0n1p1, /dev/nvme0n1p2, /dev/dm-0]
  by_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  by_one_line:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [-c, -e, -r]
  by_stranger:
    - Image|startswith|expand: '%agent_temporary_folders%'
    - {Image|endswith|expand: '/%agent_interpreters%', process.args|startswith|expand: '%agent_temporary_folders%'}
  by_name:
    Image|endswith: [/debugfs, /shred]
  condition: selection and 1 of by_*
---
title: System folder removed
name: system-folder-removed
description: rm is told to remove the root folder, or all of one that the system needs.
author: The agent project
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: /rm
    process.args: [/, --no-preserve-root, /etc, /usr, /boot, /home, /var, /var/lib, /var/log]
    CommandLine|re: ' (-[a-zA-Z]*[rR]|--recursive)'
  condition: selection
---
title: File gets the name of an encrypted one
name: encrypted-file-appears
description: This alone means nothing.
author: The agent project
level: informational
tags: [attack.impact, attack.t1486]
logsource: {product: linux, category: file_event}
detection:
  selection:
    file.path|endswith: [.enc, .encrypted, .locked, .crypt, .crypted, .ransom, .gpg]
  condition: selection
---
title: Many files encrypted
name: files-encrypted
description: Within a minute, one session gives ten files the names that ransomware gives.
author: The agent project
level: high
tags: [attack.impact, attack.t1486]
falsepositives: [Backups that encrypt each file]
correlation:
  type: value_count
  rules: [encrypted-file-appears]
  group-by: [process.session_leader.pid]
  timespan: 1m
  condition: {field: file.path, gte: 10}
