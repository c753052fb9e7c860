title: Command that describes the host
name: discovery-command
description: One of these alone means nothing.
author: The agent project
level: informational
tags: [attack.discovery, attack.t1082]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/whoami, /id, /uname, /hostname, /ifconfig, /netstat, /ss, /lsb_release, /w, /last, /arp]
    destination.ip|exists: true
  login:
    process.ancestors.executable: [/usr/sbin/sshd, /usr/lib/openssh/sshd-session, /usr/libexec/openssh/sshd-session]
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and not login and not installing
---
title: Host explored over a connection that is no login
name: discovery-over-connection
description: Within a minute, one process that serves a connection runs four different commands that describe the host.
author: The agent project
level: medium
tags: [attack.discovery, attack.t1082, attack.t1033]
falsepositives: [Build agents and inventory tools]
correlation:
  type: value_count
  rules: [discovery-command]
  group-by: [process.parent.entity_id]
  timespan: 1m
  condition: {field: process.invoked_as, gte: 4}
