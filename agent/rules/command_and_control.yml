title: Tunnel opened to the outside
name: tunnel-started
description: Whoever is at its other end can reach this host's network, past the firewall.
author: The agent project
level: medium
tags: [attack.command-and-control, attack.t1572, attack.t1090]
falsepositives: [Developers who share a local service]
logsource: {product: linux, category: process_creation}
detection:
  by_tool:
    Image|endswith: [/ngrok, /chisel, /frpc, /gost, /ligolo-ng, /iodine, /dnscat, /gs-netcat, /devtunnel, /tor]
  by_ssh:
    Image|endswith: /ssh
    CommandLine|re: ' -[fNnqTg]*R'
  by_relay:
    Image|endswith|expand: '/%agent_relays%'
    CommandLine|re|i: 'listen:.* (tcp|ssl|openssl|socks)[0-9a]*(-connect)?:'
  by_service:
    - {Image|endswith: /cloudflared, process.args: --url}
    - {Image|endswith: /code, process.args: tunnel}
  condition: 1 of by_*
---
title: Network relay waits for a connection
name: relay-listens
description: Netcat or a program like it opens a port, as a bind shell or a file transfer does.
author: The agent project
level: medium
tags: [attack.command-and-control, attack.t1095, attack.t1571]
falsepositives: [Port forwarding with socat]
logsource: {product: linux, category: listen}
detection:
  selection:
    Image|endswith|expand: '/%agent_relays%'
  condition: selection
---
title: File or archive piped to a network tool
name: file-piped-to-network
description: Data leaves the host without a trace on its disk.
author: The agent project
level: medium
tags: [attack.exfiltration, attack.t1048.003]
falsepositives: [Backups that are sent this way]
logsource: {product: linux, service: agent}
detection:
  selection:
    event.action: [exec, stream_connect]
    Image|endswith: [/tar, /cat, /dd, /gzip, /zip, /base64, /mysqldump, /pg_dump]
    process.stdout.via: pipeline
  of_a_file:
    process.args_count|gte: 2
  by_tool:
    process.stdout.holder.executable|endswith|expand: ['/%agent_relays%', /curl, /wget, /openssl]
  installed:
    process.stdout.holder.executable|startswith: [/usr/, /bin/, /sbin/, /opt/, /snap/]
  condition: selection and of_a_file and (by_tool or not installed)
---
title: File uploaded from a command line
name: file-uploaded
description: curl or wget sends a file's content.
author: The agent project
level: low
tags: [attack.exfiltration, attack.t1048.002, attack.t1567]
falsepositives: [Scripts that call an API]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/curl, /wget]
    CommandLine|re: ' (-T|--upload-file|--post-file|--body-file)[ =]| (-d|--data(-binary)?) ?@| (-F|--form) ?\S+=@'
  condition: selection
---
title: Folder served by a one-line web server
name: folder-served
description: Anyone who reaches the port can read the folder.
author: The agent project
level: low
tags: [attack.exfiltration, attack.t1048.003]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [http.server, SimpleHTTPServer]
  condition: selection
