- rule: discovery-over-connection
  plain: |-
    @bash -c 'exec 3<>/dev/tcp/127.0.0.1/4444; id; uname; whoami; hostname; true'
  python: s = connect(); [os.spawnvp(os.P_WAIT, name, [name]) for name in ('id', 'uname', 'whoami', 'hostname')]
  near: id; uname; whoami; hostname
- rule: network-scanned
  plain: '@nmap 127.0.0.1'
  python: |-
    [socket().connect_ex(('127.0.0.1', port)) for port in range(1, 20)]
  missed: [python]
  near: nc.openbsd -z 127.0.0.1 9 || true
- rule: enumeration-tool-run
  setup: echo true | tee /opt/linpeas.sh /opt/check.sh
  plain: '@dash /opt/linpeas.sh'
  near: sh /opt/check.sh
