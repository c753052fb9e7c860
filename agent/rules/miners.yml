title: Arguments of a cryptocurrency miner
name: miner-arguments
description: The command line has a mining pool's protocol, or an option that only miners take.
author: The agent project
level: high
tags: [attack.impact, attack.t1496]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    process.args|startswith: [stratum+tcp://, stratum+ssl://, stratum2+tcp://, --url=stratum, --donate-level,
      --randomx-, --algo=rx/]
  condition: selection
---
title: Known cryptocurrency miner
name: known-miner
description: The program has the name of a miner, or of malware that installs one.
author: The agent project
level: high
tags: [attack.impact, attack.t1496]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/xmrig, /xmr-stak, /minerd, /cpuminer, /ethminer, /nbminer, /kdevtmpfsi, /kinsing]
  condition: selection
---
title: Mining pool looked up
name: mining-pool-resolved
description: A process asks for the address of a public mining pool.
author: The agent project
level: high
tags: [attack.impact, attack.t1496]
logsource: {product: linux, category: dns}
detection:
  selection:
    dns.question.name|endswith: [.minexmr.com, .supportxmr.com, .moneroocean.stream, .nanopool.org, .hashvault.pro,
      .c3pool.com, .2miners.com, .f2pool.com, .herominers.com]
  condition: selection
---
title: Processor registers opened for writing
name: processor-registers-written
description: Miners turn the processor's prefetchers off to hash faster.
author: The agent project
level: medium
tags: [attack.impact, attack.t1496]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: /dev/cpu/*/msr
  tool:
    process.executable: [/usr/sbin/thermald, /usr/bin/cpupower, /usr/sbin/x86_energy_perf_policy,
      /usr/bin/x86_energy_perf_policy]
  condition: selection and not tool
