#!/bin/bash
# A one-node Slurm for the tests: `cluster.sh DIR` runs it until its standard input closes.
#
# It gets its own network namespace with loopback alone, since srun listens on every interface,
# and its own mounts, since the executor plugin looks for slurm.conf in /etc/slurm only. It is
# also the first process of its own pid namespace, so all its daemons and jobs end with it.
# Once DIR/ready exists, `nsenter` into this process runs a command on the cluster.
set -eu
dir=$1
node=$(hostname -s)

ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo finds no IPv4 while 127.0.0.1 is the only address
mount --bind "$dir" /etc/slurm
mkdir "$dir/state" "$dir/spool"

cat > "$dir/slurm.conf" << CONF
ClusterName=goldrun
SlurmUser=root
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/node.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ScronParameters=enable
MinJobAge=900
NodeName=$node NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Features=fast
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=special Nodes=ALL State=UP
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=9 State=UP
CONF

retry_until_success() {
    for _ in $(seq 300); do
        "$@" > /dev/null 2>&1 && return
        sleep 0.1
    done
    echo "timed out waiting for: $*"
    exit 1
}

install -m 600 <(head -c 128 /dev/urandom) "$dir/munge.key"
munged --foreground --key-file "$dir/munge.key" --socket "$dir/munge.socket" \
    --pid-file "$dir/munge.pid" --seed-file "$dir/munge.seed" &
retry_until_success munge --no-input --socket "$dir/munge.socket"
slurmctld -D -c &
slurmd -D -N "$node" &
retry_until_success sh -c 'sinfo --noheader --format %T | grep -qx idle'
touch "$dir/ready"
read -r _ || true
