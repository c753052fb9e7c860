- rule: miner-arguments
  plain: '@cat /dev/null -- stratum+tcp://a.test:3333 || true'
  near: grep -v '-o stratum+tcp://' /dev/null || true
- rule: known-miner
  plain: '@xmrig'
  near: pgrep xmrig || true
- rule: mining-pool-resolved
  python: resolve('pool.supportxmr.com')
  near: python3 -Sc "exec(open('/prelude.py').read()); resolve('notsupportxmr.com')"
- rule: processor-registers-written
  setup: mkdir -p /dev/cpu/0; mknod /dev/cpu/0/msr c 1 3; cp /usr/bin/tee /usr/sbin/thermald
  plain: echo a | @tee -a /dev/cpu/0/msr
  python: open('/dev/cpu/0/msr', 'a')
  near: thermald /dev/cpu/0/msr
