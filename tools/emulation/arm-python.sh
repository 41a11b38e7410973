#!/bin/sh
# arm-python.sh aarch64|armhf DIR
# Unpacks Debian's ARM Python into DIR, with NumPy, flatbuffers and the serial packages, to run
# under qemu-user. The 32-bit one has Debian's NumPy, as a Raspberry Pi does. It creates:
#   DIR/python       the interpreter; QEMU_CPU selects the core
#   DIR/pip-install  installs wheels for it
set -eu

case "${1:-}" in
  aarch64) arch=arm64 qemu=qemu-aarch64 cpu=cortex-a53 debs= wheels=numpy platform=aarch64 ;;
  armhf) arch=armhf qemu=qemu-arm cpu=cortex-a7 debs=python3-numpy wheels= platform=armv7l ;;
  *) echo "usage: $0 aarch64|armhf DIR" >&2; exit 2 ;;
esac
command -v $qemu >/dev/null || { echo "$qemu not found: install qemu-user" >&2; exit 1; }
mkdir -p "${2:?DIR is required}"
dir=$(cd "$2" && pwd)
stamp="$1 $(cksum <"$0")"
[ "$(cat "$dir/.stamp" 2>/dev/null)" = "$stamp" ] && exit 0
if [ ! -e "$dir/.stamp" ] && [ -n "$(ls -A "$dir")" ]; then
  echo "$dir is not empty, and was not created by this script" >&2
  exit 1
fi
: >"$dir/.stamp"
rm -rf "$dir/apt" "$dir/root" "$dir/site" "$dir/cpu" "$dir/pyc"
mkdir -p "$dir/apt/lists/partial" "$dir/apt/archives/partial" "$dir/root" "$dir/site"
: >"$dir/apt/status"

# Use a private apt state directory, which needs no privileges and leaves the system's unchanged.
run_apt() {
  apt-get -qq -o APT::Architecture=$arch -o APT::Architectures=$arch -o Dir::State="$dir/apt" \
    -o Dir::State::status="$dir/apt/status" -o Dir::Cache="$dir/apt" -o Debug::NoLocking=1 \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 "$@"
}
run_apt update || echo "some apt sources have no $arch packages; using the rest" >&2
run_apt install -y --download-only --no-install-recommends python3 libstdc++6 libgomp1 $debs
for deb in "$dir"/apt/archives/*.deb; do dpkg-deb -x "$deb" "$dir/root"; done
rm -rf "$dir/apt" "$dir/root/usr/share/doc" "$dir/root/usr/share/man" "$dir/root/usr/share/locale"

# Do what dpkg would: merge /usr, make absolute symlinks relative, and select the BLAS libraries.
cd "$dir/root"
[ -e lib ] || ln -s usr/lib lib
find . -type l -lname '/*' | while read -r link; do ln -sfnr "./$(readlink "$link")" "$link"; done
for library in usr/lib/*/blas/*.so.3 usr/lib/*/lapack/*.so.3; do
  [ ! -e "$library" ] || ln -sfr "$library" "$(dirname "$library")/.."
done

# create_core_root NAME ARCHITECTURE PART FEATURES
# QEMU passes the host's /proc/cpuinfo to the guest, so each core has a root that overrides it.
create_core_root() {
  mkdir -p "$dir/cpu/$1/proc"
  ln -s ../../root/usr ../../root/lib ../../root/etc "$dir/cpu/$1"
  for index in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: %s\nCPU implementer\t: 0x41\n' "$index" "$4"
    printf 'CPU architecture: %s\nCPU variant\t: 0x0\nCPU part\t: %s\nCPU revision\t: 0\n\n' "$2" "$3"
  done >"$dir/cpu/$1/proc/cpuinfo"
}
if [ $arch = arm64 ]; then
  v8="fp asimd aes pmull sha1 sha2 crc32"
  v82="$v8 atomics fphp asimdhp asimdrdm asimddp"
  create_core_root cortex-a53 8 0xd03 "$v8"
  create_core_root cortex-a72 8 0xd08 "$v8"
  create_core_root cortex-a76 8 0xd0b "$v82"
  create_core_root max 8 0x000 "$v82 i8mm"
else
  v7="half thumb fastmult vfp edsp neon vfpv3 tls vfpd32"
  create_core_root cortex-a7 7 0xc07 "$v7 vfpv4 idiva idivt"
  create_core_root cortex-a9 7 0xc09 "$v7"
fi

cat >"$dir/python" <<END
#!/bin/sh
dir=\$(dirname "\$(readlink -f "\$0")")
cpu=\${QEMU_CPU:-$cpu}
root=\$dir/cpu/\${cpu%%,*}
[ -d "\$root" ] || root=\$dir/root
exec $qemu -cpu "\$cpu" -L "\$root" -0 "\$dir/python" \\
  -U LD_LIBRARY_PATH -U LD_PRELOAD -U PYTHONDONTWRITEBYTECODE -U OPENBLAS_CORETYPE \\
  -E PYTHONPYCACHEPREFIX="\$dir/pyc" -E PYTHONHOME="\$dir/root/usr" -E PYTHONNOUSERSITE=1 \\
  "\$dir/root/usr/bin/python3" "\$@"
END
chmod +x "$dir/python"

version=$(readlink usr/bin/python3)
glibc=$("$dir/python" -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])')
mkdir -p usr/lib/python3/dist-packages
echo ../../../../../site >usr/lib/python3/dist-packages/site.pth
cat >"$dir/pip-install" <<END
#!/bin/sh
exec python3 -m pip install -q --no-compile --upgrade --only-binary=:all: \\
  --target "\$(dirname "\$(readlink -f "\$0")")/site" --python-version ${version#python} \\
  --platform manylinux2014_$platform \\
  $(seq -s ' ' -f "--platform manylinux_2_%g_$platform" 17 "$glibc") "\$@"
END
chmod +x "$dir/pip-install"
"$dir/pip-install" $wheels flatbuffers pyserial

# cobs has no wheel for these platforms, so use its pure Python fallback.
python3 -m pip install -q --no-compile --target "$dir/site" cobs
find "$dir/site/cobs" -name '*.so' -delete

"$dir/python" -c 'import cobs.cobs, ctypes, flatbuffers, numpy, serial'
echo "$stamp" >"$dir/.stamp"
