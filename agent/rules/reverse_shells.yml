title: Shell that is driven over a network connection
name: reverse-shell
description: A shell starts with an IP connection as its own input and output.
author: The agent project
level: critical
tags: [attack.execution, attack.t1059.004]
falsepositives: [Shell scripts that inetd or a socket unit serves]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: '/%agent_shells%'
    process.stdin.type: socket
    process.stdout.type: socket
    # sshd gives a command Unix sockets, and keeps the connection to itself.
    process.socket.pid|fieldref: process.pid
    process.socket.descriptor|lte: 1
  condition: selection
---
title: Shell started by a network relay
name: shell-behind-relay
description: Netcat or a program like it starts a shell while it holds a connection.
author: The agent project
level: high
tags: [attack.execution, attack.command-and-control, attack.t1059.004, attack.t1095]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: '/%agent_shells%'
    ParentImage|endswith|expand: '/%agent_relays%'
    destination.ip|exists: true
  condition: selection
---
title: Interactive shell redirected to /dev/tcp
name: shell-redirected-to-network
description: A command line ties a shell's input to one of Bash's network files. A check that a port is open doesn't.
author: The agent project
level: high
tags: [attack.execution, attack.t1059.004]
logsource: {product: linux, category: process_creation}
detection:
  network:
    CommandLine|contains: [/dev/tcp/, /dev/udp/]
  interactive:
    CommandLine|contains: ['sh -i', '0>&1', '0<&1', 'sh <&']
  condition: network and interactive
---
title: Network relay told to run a shell
name: relay-told-to-run-shell
description: Netcat or socat is given a shell to connect its peer to.
author: The agent project
level: high
tags: [attack.execution, attack.command-and-control, attack.t1059.004, attack.t1095]
logsource: {product: linux, category: process_creation}
detection:
  relay:
    Image|endswith|expand: '/%agent_relays%'
  runs:
    - process.args: [-e, -c, --exec, --sh-exec]
    - process.args|startswith: ['exec:', 'system:']
  shell:
    CommandLine|contains: [/sh, bash, dash, zsh, ' sh', ':sh']
  condition: all of them
---
title: One-line script that joins a socket to a shell
name: interpreter-reverse-shell
description: An interpreter's command line both opens a socket and hands it to another program.
author: The agent project
level: high
tags: [attack.execution, attack.t1059.006]
logsource: {product: linux, category: process_creation}
detection:
  interpreter:
    Image|endswith|expand: '/%agent_interpreters%'
  connects:
    CommandLine|contains: [socket, fsockopen, net.connect]
  hands_over:
    CommandLine|contains: [dup2, pty.spawn, /bin/sh, /bin/bash, 'sh -i']
  condition: all of them
---
title: Web server starts a shell
name: web-server-starts-shell
description: A web shell or an injected command runs this way.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1505.003]
falsepositives: [CGI scripts and applications that call tools through a shell]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: '/%agent_shells%'
    ParentImage|endswith: [/nginx, /apache2, /httpd, /lighttpd, /caddy, '/php-fpm*']
  mail:
    CommandLine|startswith: ['sh -c /usr/sbin/sendmail ', 'sh -c -- /usr/sbin/sendmail ']
  condition: selection and not mail
---
title: Database starts a shell
name: database-starts-shell
description: These servers run a shell only through a loaded module or a user-defined function.
author: The agent project
level: high
tags: [attack.initial-access, attack.t1190]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: '/%agent_shells%'
    ParentImage|endswith: [/mysqld, /mariadbd, /redis-server, /valkey-server, /mongod, /memcached]
  replication:
    CommandLine|contains: wsrep_
  condition: selection and not replication
