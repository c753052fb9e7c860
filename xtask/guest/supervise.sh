#!/bin/sh
# Runs the job, leaves its exit status for xtask, and powers the guest off.
export PATH=/opt/bin:/usr/bin:/usr/sbin HOME=/root TERM=xterm
cd /root || exit
busybox setsid busybox cttyhack /bin/sh /job/script
status=$?
# A job may hand the guest over to another init, which then has to run this file again.
[ $$ != 1 ] || [ ! -e /opt/next-init ] || exec /bin/sh /opt/next-init
if busybox dmesg | busybox grep -E -A25 'BUG:|WARNING: CPU|Oops'; then
    echo "The guest's kernel reported a fault."
    status=1
fi
echo "$status" >/job/status
echo 0 >/proc/sys/kernel/printk
busybox poweroff -f
