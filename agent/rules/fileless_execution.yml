title: Program run from memory
name: program-run-from-memory
description: The executable or script is a memfd, so it was never on a disk.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1620]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.is_memfd: true
  runtime:
    process.executable|expand: '%agent_runtime_copies%'
    process.parent.executable|expand: ['%agent_container_runtimes%', '%agent_image_tools%']
  runtime_out_of_scope:
    process.executable|expand: '%agent_runtime_copies%'
    process.parent.executable: null
    container.id|exists: true
  condition: selection and not 1 of runtime*
---
title: Deleted program run
name: deleted-program-run
description: The executable or script was unlinked before it started.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1070.004]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.is_deleted: true
    process.is_memfd: false
  # A server that starts copies of itself goes on doing so after an upgrade.
  upgraded:
    - process.executable|fieldref: process.parent.executable
    - process.executable|expand: '%agent_init%'
  binary:
    process.script: null
  condition: selection and not (upgraded and binary)
---
title: Program run from shared memory
name: program-in-shared-memory
description: Anyone may write to these folders, and a restart leaves no trace of them.
author: The agent project
level: high
tags: [attack.execution, attack.defense-evasion, attack.t1564]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    - Image|startswith: [/dev/shm/, /run/shm/, /dev/mqueue/]
    - Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
      CommandLine|re: '^\S+( -\S+)* /(dev|run)/shm/'
      process.args|startswith: [/dev/shm/, /run/shm/]
  condition: selection
---
title: Hidden program run from a temporary folder
name: hidden-temporary-program
description: The program, or the folder that it is in, has a name that listings leave out.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1564.001]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|startswith: [/tmp/., /var/tmp/.]
  app_image:
    - Image|startswith: /tmp/.mount_
    # Its user mounts it.
    - {Image|startswith: /tmp/.mount_, process.untrusted: writable}
  condition: selection and not app_image
---
title: Download piped to a shell
name: download-piped-to-shell
description: A script is run straight from the network.
author: The agent project
level: medium
tags: [attack.command-and-control, attack.execution, attack.t1105]
falsepositives: [Installers that are published this way]
logsource: {product: linux, service: agent}
detection:
  starts:
    event.action: [exec, stream_connect]
    Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
  fed:
    process.stdin.via: pipeline
  # It has no script and no -c, so its commands come from its input.
  reads_commands:
    - CommandLine|re: '^\S+( a?sh)?( -[abd-zA-Z]*| --(login|norc|noprofile|posix|noediting))*$'
    - process.args_count: 1
    - process.args: [-s, '-']
  substituted:
    CommandLine|contains: ['$(curl ', '$(wget ', '<(curl ', '<(wget ']
    CommandLine|re: '(sh( -c)?|eval|source|\.) +"?[$<]\((curl|wget) '
  told:
    CommandLine|contains: ['curl ', 'wget ']
    CommandLine|re: '(curl|wget) [^|]*\| *(sudo )?(/[a-z/]*/)?(ba|da|z)?sh\b'
  condition: starts and (fed and reads_commands or substituted or told)
---
title: Decoded text piped to a shell
name: decoded-text-piped-to-shell
description: A command is hidden in Base64, and run without touching a file.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1140, attack.t1027]
logsource: {product: linux, category: process_creation}
detection:
  shell:
    Image|endswith|expand: '/%agent_shells%'
  decodes:
    CommandLine|contains: 'base64 -'
  pipes:
    CommandLine|re: 'base64 (-d|--decode)[^|]*\| *(sudo )?(/[a-z/]*/)?(ba|da|z)?sh\b'
  condition: all of them
---
title: Dynamic loader runs a temporary file
name: loader-runs-temporary-file
description: Running a file through the loader needs no permission to execute it.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1218]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/ld-linux-x86-64.so.2, /ld-linux.so.2, /ld-musl-x86_64.so.1,
      /ld-linux-aarch64.so.1, /ld-linux-armhf.so.3, /ld-musl-aarch64.so.1]
    process.args|startswith|expand: '%agent_temporary_folders%'
  ldd:
    - process.args: [--verify, --list]
    - process.parent.script: /usr/bin/ldd
  condition: selection and not ldd
---
title: Decoder writes to a pipe
name: decoder-writes-pipe
description: This alone means nothing.
author: The agent project
level: informational
tags: [attack.defense-evasion, attack.t1140]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/base64, /base32, /basenc, /xxd, /openssl, /rev, /gunzip, /zcat]
    process.stdout.type: fifo
  condition: selection
---
title: Shell reads its commands from a pipe
name: shell-reads-pipe
description: This alone means nothing.
author: The agent project
level: informational
tags: [attack.execution, attack.t1059.004]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
    process.stdin.type: fifo
  # It has no script and no -c, so its commands come from its input.
  reads_commands:
    - CommandLine|re: '^\S+( a?sh)?( -[abd-zA-Z]*| --(login|norc|noprofile|posix|noediting))*$'
    - process.args_count: 1
    - process.args: [-s, '-']
  condition: selection and reads_commands
---
title: Decoder feeds a shell
name: decoded-text-run
description: A hidden command is decoded and run, without a file or a command line that shows it.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1140, attack.t1027]
correlation:
  type: temporal
  rules: [decoder-writes-pipe, shell-reads-pipe]
  group-by: [pipe]
  aliases:
    pipe: {decoder-writes-pipe: process.stdout.inode, shell-reads-pipe: process.stdin.inode}
  timespan: 10s
---
title: Download is run
name: downloaded-program-run
description: The program or script was written by a process that had been on the network, and is no package's.
author: The agent project
level: medium
tags: [attack.command-and-control, attack.execution, attack.t1105, attack.t1204.002]
falsepositives: [Installers, Build agents, Programs that update themselves]
logsource: {product: linux, category: process_creation}
detection:
  by_exec:
    process.writer.is_networked: true
    process.origin: written
  by_interpreter:
    Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%']
    process.names_download: true
  installer:
    process.writer.executable|expand: ['%agent_package_managers%', '%agent_image_tools%']
  library:
    - Image|contains|expand: '%agent_library_folders%'
    # A user's own files are no less a language's packages.
    - {Image|contains|expand: '%agent_library_folders%', process.untrusted: [writable, script]}
    - process.args|contains|expand: '%agent_library_folders%'
  condition: 1 of by_* and not installer and not library
---
title: Copy of a shell or a network tool run
name: tool-run-under-another-name
description: It has the content of the installed program, and is somewhere else or has another name.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1036.003]
falsepositives: [Chroots and build sandboxes]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.copy_of|endswith|expand: ['/%agent_shells%', '/%agent_relays%', /curl, /wget]
  same_name:
    process.copy_of|fieldref|endswith: process.name
    process.origin: [image, package]
  condition: selection and not same_name
---
title: Program whose name misleads
name: program-with-misleading-name
description: Its name ends in a space or as a picture's does, its folder looks like `..`, or a temporary file is named as a service is.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1036.005, attack.t1036.006, attack.t1036.008]
logsource: {product: linux, category: process_creation}
detection:
  by_path:
    - Image|endswith: [' ', .jpg, .jpeg, .png, .gif, .pdf, .txt]
    - Image|contains: [/.../, '/.. /', '/. /']
  by_name:
    Image|startswith|expand: '%agent_temporary_folders%'
    process.name: [sshd, cron, crond, systemd, 'systemd-*', init, rsyslogd, dbus-daemon, 'kworker*']
  by_first_argument:
    process.args|startswith: ['[kworker', '[kthreadd', '[ksoftirqd', '[kswapd', '[migration', '[rcu_']
    CommandLine|startswith: '['
  condition: 1 of by_*
