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
  condition: selection and not login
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
---
title: Network scanner run
name: network-scanned
description: It looks for hosts and services to move on to.
author: The agent project
level: medium
tags: [attack.discovery, attack.t1046]
falsepositives: [Administrators, Inventory scans]
logsource: {product: linux, category: process_creation}
detection:
  by_tool:
    Image|endswith: [/nmap, /masscan, /zmap, /rustscan, /naabu, /fscan, /hydra]
    process.args_count|gte: 2
  by_relay:
    Image|endswith|expand: '/%agent_relays%'
    CommandLine|re: ' -[a-z]*z.* [0-9]+-[0-9]+$'
  condition: 1 of by_*
---
title: Tool that looks for ways to root run
name: enumeration-tool-run
description: It has the name of a well-known script of that kind, or of one that steals passwords.
author: The agent project
level: medium
tags: [attack.discovery, attack.t1082, attack.t1057]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.args|endswith: [linpeas.sh, LinEnum.sh, linux-exploit-suggester.sh, pspy32, pspy64, deepce.sh,
      mimipenguin.sh, mimipenguin.py, laZagne.py]
  condition: selection
