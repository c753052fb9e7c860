title: Shell that is driven over a network connection
name: reverse-shell
description: A shell's input or output is a connection, or leads to one through a pipe, a socket pair or a pty.
author: The agent project
level: critical
tags: [attack.execution, attack.t1059.004]
falsepositives: [Shell scripts that inetd or a socket unit serves, 'Web terminals and build agents that aren''t in agent_login_services']
logsource: {product: linux, service: agent}
detection:
  starts:
    event.action: [exec, stream_connect]
  shell:
    - Image|endswith|expand: '/%agent_shells%'
    - {Image|endswith: /busybox, process.args: [sh, ash]}
  dropped:
    process.origin: written
  # As is sshd, just after an upgrade.
  installed:
    process.executable|startswith: [/usr/, /bin/, /sbin/]
  on_socket:
    process.stdin.via: socket
    process.stdout.via: socket
  relayed:
    - process.stdin.via: [socket, pipe, socket_pair, pty]
    - process.stdout.via: [socket, pipeline]
  # It has no script and no -c, so its commands come from its input.
  reads_commands:
    - CommandLine|re: '^\S+( a?sh)?( -[abd-zA-Z]*| --(login|norc|noprofile|posix|noediting))*$'
    - process.args_count: 1
    - process.args: [-s, '-']
  login:
    process.stdin.holder.executable|expand: '%agent_login_services%'
    process.stdin.holder.untrusted: false
    process.stdin.via: [pipe, socket_pair, pty]
  condition: starts and (on_socket and (shell or dropped and not installed) or shell and relayed and reads_commands and not login)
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
    ParentImage|endswith: [/nginx, /apache2, /httpd, /lighttpd, /caddy, '/php-fpm*', '/php-cgi*', /uwsgi,
      /gunicorn]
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
    ParentImage|endswith|expand: '/%agent_databases%'
  replication:
    CommandLine|contains: wsrep_
  condition: selection and not replication
---
title: Command's output goes straight to a connection
name: command-answers-connection
description: A shell or an interpreter runs a command for the other end of a connection, or sends it a file.
author: The agent project
level: high
tags: [attack.execution, attack.command-and-control, attack.t1059.004, attack.t1095]
falsepositives: [Scripts that inetd or a socket unit serves]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.stdout.via: socket
    ParentImage|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
  condition: selection
---
title: Database starts another program
name: database-starts-program
description: A loaded module, a user-defined function or PostgreSQL's COPY runs a command this way.
author: The agent project
level: medium
tags: [attack.initial-access, attack.t1190]
falsepositives: [Archive and restore commands]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    ParentImage|endswith|expand: ['/%agent_databases%', /postgres]
  itself:
    process.executable|fieldref: process.parent.executable
  has_its_own_rule:
    Image|endswith|expand: '/%agent_shells%'
    process.parent.name|expand: '%agent_databases%'
  upkeep:
    CommandLine|contains: [pg_wal/, locale -a, wsrep_]
  condition: selection and not itself and not has_its_own_rule and not upkeep
---
title: Service's own account starts a shell
name: service-account-starts-shell
description: An application that runs as a web server's or a database's user starts a shell, in whatever language it is written.
author: The agent project
level: medium
tags: [attack.persistence, attack.execution, attack.t1505.003, attack.t1059.004]
falsepositives: [Applications that call tools through a shell]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: '/%agent_shells%'
    process.script: null
  account:
    - {User|expand: '%agent_service_accounts%', ParentUser|expand: '%agent_service_accounts%'}
    # www-data, where a container's users have no names.
    - {user.id: 33, process.parent.user.id: 33}
  below_shell:
    process.parent.name|expand: ['%agent_shells%', make]
  mail:
    CommandLine|startswith: ['sh -c /usr/sbin/sendmail ', 'sh -c -- /usr/sbin/sendmail ']
  condition: selection and account and not below_shell and not mail
---
title: Service's own account asks who it is
name: service-account-explores
description: It is the first thing that someone does with an injected command.
author: The agent project
level: medium
tags: [attack.discovery, attack.t1033, attack.t1082]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/id, /whoami]
  account:
    - User|expand: '%agent_service_accounts%'
    - user.id: 33
  script:
    process.parent.script|startswith: /
  condition: selection and account and not script
---
title: Account that is for no person gets a shell
name: system-account-logs-in
description: Such accounts own files and run services, and nobody logs in to them.
author: The agent project
level: medium
tags: [attack.persistence, attack.defense-evasion, attack.t1078.003]
falsepositives: [An administrator who debugs a service]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: ['/%agent_shells%', /login]
    User|expand: ['%agent_service_accounts%', bin, sys, games, man, lp, mail, news, uucp, backup]
  # It has no script and no -c, so its commands come from its input.
  reads_commands:
    - CommandLine|re: '^\S+( a?sh)?( -[abd-zA-Z]*| --(login|norc|noprofile|posix|noediting))*$'
    - process.args_count: 1
    - process.args: [-s, '-']
  condition: selection and reads_commands
---
title: Tool starts an interactive shell
name: tool-escapes-to-shell
description: This is how a restricted shell or a narrow sudo rule is left, and how a bare connection gets a terminal.
author: The agent project
level: medium
tags: [attack.execution, attack.privilege-escalation, attack.t1059.004, attack.t1548.003]
logsource: {product: linux, category: process_creation}
detection:
  shell:
    Image|endswith|expand: '/%agent_shells%'
  # It has no script and no -c, so its commands come from its input.
  reads_commands:
    - CommandLine|re: '^\S+( a?sh)?( -[abd-zA-Z]*| --(login|norc|noprofile|posix|noediting))*$'
    - process.args_count: 1
    - process.args: [-s, '-']
  by_tool:
    ParentImage|endswith: [/awk, /gawk, /mawk, /find, /less, /more, /tar, /zip, /cpan]
  by_one_line:
    ParentImage|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
    ParentCommandLine|re: 'pty\.spawn|^\S+ -c (-- )?(/\S+/)?(ba|da)?sh( &?| -i)?$'
    process.stdin.type: char_device
  condition: shell and reads_commands and 1 of by_*
