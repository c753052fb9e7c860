# `cargo xtask dist` lays the files out, and defines agent_root and agent_version.

# The binary is static and stripped, and may be for another CPU than the builder's.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8
%global _buildhost localhost

Name: agent
Version: %{agent_version}
Release: 1
Summary: Linux runtime security agent
License: MIT OR Apache-2.0
AutoReqProv: no

%description
It reports process, network, file and kernel events, runs Sigma rules on them,
and denies in the kernel what a policy forbids. It needs a kernel with BTF and
the BPF features of Linux 6.1.

%install
mkdir -p "%{buildroot}"
cp -a "%{agent_root}/." "%{buildroot}"

%files
%defattr(-,root,root,-)
%dir /etc/agent
%dir /etc/agent/policies
%dir /etc/agent/rules
%config(noreplace) /etc/agent/agent.yml
/usr/bin/agent
/usr/bin/agent-runc
/usr/lib/systemd/system/agent.service
/usr/share/bash-completion/completions/agent
/usr/share/fish/vendor_completions.d/agent.fish
/usr/share/zsh/site-functions/_agent
%doc /usr/share/doc/agent
%doc /usr/share/man/man1/agent*

%post
# A new installation is enabled and started. After that, the operator's choice stands.
start=try-restart
if [ "$1" = 1 ]; then
    start=restart
    systemctl --quiet enable agent.service || true
fi

# The old agent has run until now, and its pinned policies hold until the new one's do.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl $start agent.service ||
        echo "The agent didn't start. 'journalctl -u agent' and 'agent doctor' say why." >&2
fi

%preun
[ "$1" = 0 ] || exit 0

if [ -d /run/systemd/system ]; then
    systemctl stop agent.service || true
fi
systemctl --quiet disable agent.service || true

for action in thaw release; do
    /usr/bin/agent respond $action --all --config /etc/agent/agent.yml || true
done

# If policies stay pinned, the removal fails, since it would take the one tool that ends them.
status=0
/usr/bin/agent unload --config /etc/agent/agent.yml || status=$?
if [ $status = 2 ]; then
    # The config file is gone or broken, so this tries the usual state folder.
    exec /usr/bin/agent unload
fi
exit $status

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
