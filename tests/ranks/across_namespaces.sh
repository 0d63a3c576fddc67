#!/bin/sh
# Trains on two "hosts" that only TCP joins: network namespaces at the ends of a veth pair. Linux, with iproute2.
# Usage: tests/ranks/across_namespaces.sh [folder with python and mpiexec]. The namespaces end with the script.
set -eu
[ -n "${INSIDE:-}" ] || INSIDE=1 exec unshare --user --map-root-user --net --mount sh "$0" "$@"
bin=$(realpath "${1:-.venv/bin}") data=$(realpath "$(dirname "$0")/../../data/mnist-500.npz") work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

mount -t tmpfs none /run && mount -t sysfs none /sys  # where MPI looks for interfaces
ip netns add far
ip link add near type veth peer name far netns far
ip address add 10.77.0.1/24 dev near && ip link set near up && ip link set lo up
ip -n far address add 10.77.0.2/24 dev far && ip -n far link set far up && ip -n far link set lo up
cat > enter <<'END'
#!/bin/sh
# Stands in for ssh. The far host also has its own name and its own shared memory.
while [ "$1" != 10.77.0.2 ]; do shift; done
shift
exec ip netns exec far unshare --uts --ipc --mount sh -c "hostname far && mount -t tmpfs none /dev/shm && $*"
END
chmod +x enter

job="-m deeppre pretrain $data --layers 784,64,16 --batch-size 100 --steps 40 --precision float32 --seed 0"
"$bin/python" $job --out alone.h5
UCX_TLS=tcp,self MPIEXEC_TIMEOUT=300 "$bin/mpiexec" -launcher ssh -launcher-exec "$work/enter" -localhost 10.77.0.1 \
    -hosts localhost:1,10.77.0.2:2 -n 3 "$bin/python" $job --out together.h5
"$bin/python" - "$(awk '$1 == "near:" {print $2}' /proc/net/dev)" <<'END'
import sys
import deeppre

pairs = zip(deeppre.load("alone.h5").layers_, deeppre.load("together.h5").layers_, strict=True)
gap = max(abs(a.components_ - b.components_).max() / abs(a.components_).max() for a, b in pairs)
received = int(sys.argv[1])
print(f"{received / 1e6:.1f} MB came over the link, and the weights differ by {gap:.1e} of the largest.")
sys.exit(not (gap < 1e-3 and received > 40 * 784 * 64 * 2 * 4))
END
