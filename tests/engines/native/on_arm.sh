#!/usr/bin/env bash
# Runs the native engine's tests on an emulated 64-bit Arm CPU. Needs Debian and qemu-user-static, but not root.
# Debian's arm64 Python and the aarch64 wheels are unpacked into build/arm once. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../../.."
arm=$PWD/build/arm
root=$arm/root

if [ ! -e "$arm/unpacked" ]; then
    mkdir -p "$arm"/apt/{lists,archives}/partial "$root"
    touch "$arm/apt/status"
    # An apt with its own state, to which nothing is installed, fetches every dependency. It runs none of the hooks.
    echo '#clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;' >"$arm/apt/options"
    apt=(apt-get -qq -c "$arm/apt/options" -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$arm/apt" -o Dir::State::status="$arm/apt/status" -o Dir::Cache="$arm/apt" -o Dir::Log="$arm/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$arm"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

    version=$(readlink "$root/usr/bin/python3")
    .venv/bin/pip install --quiet --upgrade --no-compile --target "$arm/wheels" --python-version "${version#python}" \
        --only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64 click h5py imagecodecs llvmlite ml-dtypes numpy pillow platformdirs psutil \
        pyarrow pytest rich safetensors scikit-learn scipy tifffile xxhash
    touch "$arm/unpacked"
fi

export PYTHONPATH=$PWD:$arm/wheels OPENBLAS_NUM_THREADS=1
unset DEEPPRE_ISA OPENBLAS_CORETYPE
python_on() { qemu-aarch64-static -cpu "$1" -L "$root" "$root/usr/bin/python3" "${@:2}"; }
expect_choice() {
    python_on "$1" -c "from deeppre.engines.native.instruction_sets import chosen
assert chosen().name == '$2', f'a $1 gets {chosen().name}, not $2'"
}

expect_choice cortex-a72 neon
expect_choice neoverse-n1 neon-dot
# The test of leaks starts a new Python, which an emulated one cannot do.
python_on neoverse-n1 -m pytest tests/engines/native/test_{instruction_sets,threads,sparse}.py -k "not leak and not inside_their_arrays" "$@"
